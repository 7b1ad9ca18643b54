package quorum

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/tracker"

	"github.com/ottla-dev/ottla/controller/internal/wire"
	"github.com/ottla-dev/ottla/internal/wait"
)

// Elections do not wait for Raft's timeout. Each follower keeps a call parked at the leader, and
// forgets the leader when a redial is refused or the call goes unanswered. Voters without a leader
// then campaign in the order of their node ids. Pre-voting makes this safe to get wrong: a voter
// that still hears the leader ignores the campaign, so it takes a majority to depose one.
const (
	rankGap = 30 * time.Millisecond
	// A campaign that gathers no votes is repeated ever more slowly, up to maxCampaignGap.
	minCampaignGap = 50 * time.Millisecond
	maxCampaignGap = 400 * time.Millisecond
	// ballotTime is what a candidate is given to win. It doubles with each term that elects
	// nobody, so that slow disks cannot keep every ballot from finishing.
	ballotTime = 200 * time.Millisecond
	// abdicationLimit bounds a handover, which may wait for this node's disk and for its heir's.
	abdicationLimit = 2 * time.Second
)

type election struct {
	timer   *time.Timer   // for the next campaign
	gap     time.Duration // between campaigns
	ballot  time.Duration // granted to the ballot under way; zero if there is none
	reason  string
	lost    Peer
	elected uint64 // the last term whose leader was logged
	// since is when this node began to lead, and so to hear from the others.
	since time.Time
}

// synced restarts a ballot's time, which is not meant to be spent on this node's own disk.
func (e *election) synced() {
	if e.ballot > 0 {
		e.timer.Reset(e.ballot)
	}
}

// rank is this node's turn among the voters that may be alive.
func (r *raftNode) rank() time.Duration {
	var ahead time.Duration
	for _, p := range r.replay.roster.voters() {
		if p.NodeID < r.self.NodeID && p.RaftID != r.election.lost.RaftID {
			ahead++
		}
	}
	return ahead
}

func (r *raftNode) hurry(reason string) {
	r.election.reason, r.election.gap = reason, minCampaignGap
	r.election.timer.Reset(r.rank() * rankGap)
}

func (r *raftNode) campaign() {
	if r.node.BasicStatus().Lead != raft.None {
		return
	}
	_ = r.node.Campaign() // does nothing on a learner
	e := &r.election
	e.timer.Reset(e.gap + r.rank()*rankGap)
	e.gap = min(2*e.gap, maxCampaignGap)
}

func (r *raftNode) leadershipChanged(oldTerm, oldLeader uint64) {
	e := &r.election
	switch {
	case r.leader != raft.None:
		if r.term == e.elected {
			e.lost = Peer{} // a false alarm
		} else {
			if e.reason == "" {
				e.reason = "another voter called an election"
			}
			r.log.Info("the metadata quorum has a leader",
				"leader", r.peer(r.leader).NodeID, "term", r.term, "reason", e.reason)
		}
		e.elected, e.reason, e.ballot, e.since = r.term, "", 0, time.Now()
		e.timer.Stop()
	case r.term != oldTerm:
		e.ballot = min(max(2*e.ballot, ballotTime+r.rank()*ballotTime/2), electionTicks*tickInterval)
		e.gap = minCampaignGap
		e.timer.Reset(e.ballot)
	case oldLeader == r.self.RaftID:
		r.log.Warn("no longer leading the metadata quorum: a majority of the voters stopped answering")
		r.hurry("the leader lost its majority")
	case e.reason == "":
		r.hurry("the leader sent no Raft heartbeats")
	}
	if r.term != oldTerm && oldLeader != raft.None {
		e.lost = Peer{} // this election is not about a leader that this node lost
	}
}

// watchLeader runs beside the Raft goroutine for as long as the node is a member.
func (r *raftNode) watchLeader() {
	complaints := newReminder()
	for r.ctx.Err() == nil {
		v := r.View()
		switch {
		case v.Leader.RaftID == r.self.RaftID:
			_, _ = r.Await(r.ctx, func(v View) bool { return v.Leader.RaftID != r.self.RaftID })
		case v.HasLeader():
			r.watch(v)
		default:
			if !r.awaitFor(r.ctx, fetchPatience, View.HasLeader).HasLeader() {
				r.lookAround(complaints)
			}
			continue
		}
		complaints = newReminder()
	}
}

// watch parks one call at the leader.
func (r *raftNode) watch(v View) {
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	defer context.AfterFunc(v.TermOver, cancel)()
	address, request := r.book.address(v.Leader), r.newFetch()
	request.Park = true
	reply, err := r.fetch(ctx, address, request, fetchPark+fetchPatience)
	var reason string
	switch {
	case err == nil && reply.From.RaftID == v.Leader.RaftID && reply.Leader.RaftID == v.Leader.RaftID:
		r.leaveIfRemoved(reply)
		return
	case err == nil && reply.Term > v.Term: // Raft is about to hear of it
	case err == nil:
		reason = "the leader restarted or stepped down"
	case errors.Is(err, errNoAnswer):
		reason = "the leader stopped answering"
	default:
		switch r.opts.Pool.Probe(ctx, address, fetchPatience) {
		case wire.Dead:
			reason = "the leader's process is gone"
		case wire.Silent:
			reason = "the leader cannot be reached"
		case wire.Alive:
		}
	}
	if reason != "" && ctx.Err() == nil {
		r.book.failed(v.Leader, address)
		_ = r.do(ctx, func() { r.forget(v, reason) }) // fails only if the term is over
	}
	wait.Sleep(ctx, rankGap)
}

func (r *raftNode) forget(v View, reason string) {
	if status := r.node.BasicStatus(); status.GetTerm() == v.Term && status.Lead == v.Leader.RaftID {
		_ = r.node.ForgetLeader() // never fails on a follower
		r.election.lost = v.Leader
		r.hurry(reason)
	}
}

// lookAround tells the others where this node is, and finds out why it has no leader.
func (r *raftNode) lookAround(complaints *reminder) {
	answers := r.survey(r.ctx)
	for _, a := range answers {
		if a.err == nil {
			r.leaveIfRemoved(a.fetchReply)
		}
	}
	if r.ctx.Err() == nil && !r.View().HasLeader() {
		complaints.remind(func() { r.noteNoLeader(answers) })
	}
}

// leaveIfRemoved ends the membership of a node that missed its own removal: no leader sends
// entries to a node once it is out.
func (r *raftNode) leaveIfRemoved(reply fetchReply) {
	if reply.Lineage != 0 && !reply.Listed && reply.Applied > r.View().Applied {
		r.stop()
	}
}

// Abdicate hands Raft's leadership to another voter if this node has it and one is there to take
// it, and returns once that voter leads or the time for it is up.
func (q *Quorum) Abdicate(ctx context.Context, reason string) {
	if !q.View().Leading {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, abdicationLimit)
	defer cancel()
	started := false
	err := q.ask(ctx, func(r *raftNode, done chan error) {
		started = r.transfer(reason)
		done <- nil
	})
	if err == nil && started {
		_, _ = q.Await(ctx, func(v View) bool {
			return v.HasLeader() && v.Leader.RaftID != q.self.RaftID
		})
	}
}

func (r *raftNode) transfer(reason string) bool {
	var heir, best uint64
	live := r.liveVoters()
	r.node.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
		alive := slices.ContainsFunc(live, func(p Peer) bool { return p.RaftID == id })
		if alive && id != r.self.RaftID && p.Match > best {
			heir, best = id, p.Match
		}
	})
	if heir == 0 {
		return false
	}
	r.log.Info("handing over the metadata quorum", "to", r.peer(heir).NodeID, "reason", reason)
	r.node.TransferLeader(heir)
	return true
}
