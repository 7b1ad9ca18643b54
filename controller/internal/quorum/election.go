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

// Elections do not wait for Raft's own election timeout. Each follower keeps a fetch parked at the leader
// (watchLeader). It forgets the leader as soon as a connection is refused or the fetch goes unanswered.
// Voters without a leader then campaign one after another, in the order of their node ids.
//
// A follower that is wrong about the leader does no harm, because of Raft's pre-vote: a voter that still
// hears the leader ignores the campaign, so it takes a majority to replace a leader.
const (
	// rankGap is the time between the campaigns of two voters.
	rankGap = 30 * time.Millisecond
	// A campaign that gathers no votes is repeated ever more slowly, up to maxCampaignGap.
	minCampaignGap = 50 * time.Millisecond
	maxCampaignGap = 400 * time.Millisecond
	// baseVoteTimeout is how long a candidate gets to win before this node campaigns again. The time
	// doubles with each term that elects nobody, so that an election can finish even on slow disks.
	baseVoteTimeout = 200 * time.Millisecond
	// leadershipTransferLimit bounds a transfer of the leadership, which may wait for this node's disk
	// and for its successor's.
	leadershipTransferLimit = 2 * time.Second
)

// An election holds the timers and the history with which a member decides when to campaign.
type election struct {
	timer       *time.Timer   // fires when the next campaign is due
	gap         time.Duration // between campaigns
	voteTimeout time.Duration // how long the vote under way may take, or zero if there is none
	reason      string        // why there is an election, for the log
	lost        Peer          // see [View].Lost
	elected     uint64        // the last term whose leader was logged
	// since is when the current leader became known. On the leader, it is when the other nodes began to call.
	since time.Time
}

// restartVoteTimeout is called after each sync, so that time spent waiting for this node's own disk does
// not count against the vote.
func (e *election) restartVoteTimeout() {
	if e.voteTimeout > 0 {
		e.timer.Reset(e.voteTimeout)
	}
}

// rank returns the number of voters that campaign before this node: those with lower node ids, except for
// the leader that was just lost.
func (r *raftNode) rank() time.Duration {
	var ahead time.Duration
	for _, p := range r.replay.roster.voters() {
		if p.NodeID < r.self.NodeID && p.RaftID != r.election.lost.RaftID {
			ahead++
		}
	}
	return ahead
}

// scheduleCampaign has this node campaign as soon as it is its turn.
func (r *raftNode) scheduleCampaign(reason string) {
	r.election.reason = reason
	r.election.gap = minCampaignGap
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

// leadershipChanged updates the election timer after a change of term or leader.
func (r *raftNode) leadershipChanged(oldTerm, oldLeader uint64) {
	e := &r.election
	switch {
	case r.leader != raft.None:
		if r.term == e.elected {
			e.lost = Peer{} // the same leader is back in the same term, so it was never lost
		} else {
			if e.reason == "" {
				e.reason = "another voter called an election"
			}
			r.log.Info("the metadata quorum has a leader",
				"leader", r.peer(r.leader).NodeID, "term", r.term, "reason", e.reason)
		}
		e.elected = r.term
		e.reason = ""
		e.voteTimeout = 0
		e.since = time.Now()
		e.timer.Stop()
	case r.term != oldTerm:
		e.voteTimeout = min(max(2*e.voteTimeout, baseVoteTimeout+r.rank()*baseVoteTimeout/2), electionTicks*tickInterval)
		e.gap = minCampaignGap
		e.timer.Reset(e.voteTimeout)
	case oldLeader == r.self.RaftID:
		r.log.Warn("no longer leading the metadata quorum: a majority of the voters stopped answering")
		r.scheduleCampaign("the leader lost its majority")
	case e.reason == "":
		r.scheduleCampaign("the leader sent no Raft heartbeats")
	}
	if r.term != oldTerm && oldLeader != raft.None {
		e.lost = Peer{} // this node still had a leader, so it did not see one fail
	}
}

// watchLeader detects the loss of the leader. It runs on its own goroutine for as long as the node is a
// member.
func (r *raftNode) watchLeader() {
	warnings := newWarningLimiter()
	for r.ctx.Err() == nil {
		v := r.View()
		switch {
		case v.Leader.RaftID == r.self.RaftID:
			_, _ = r.Await(r.ctx, func(v View) bool { return v.Leader.RaftID != r.self.RaftID })
		case v.HasLeader():
			r.parkAtLeader(v)
		default:
			if !r.awaitFor(r.ctx, fetchTimeout, View.HasLeader).HasLeader() {
				r.searchForLeader(warnings)
			}
			continue
		}
		warnings = newWarningLimiter()
	}
}

// parkAtLeader sends the leader one fetch that parks. If that shows the leader to be gone, it makes Raft
// forget the leader, and schedules a campaign.
func (r *raftNode) parkAtLeader(v View) {
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	defer context.AfterFunc(v.TermOver, cancel)()
	address, request := r.addresses.address(v.Leader), r.newFetch()
	request.Park = true
	reply, err := r.fetch(ctx, address, request, fetchPark+fetchTimeout)
	var reason string
	switch {
	case err == nil && reply.From.RaftID == v.Leader.RaftID && reply.Leader.RaftID == v.Leader.RaftID:
		r.leaveIfRemoved(reply)
		return
	case err == nil && reply.Term > v.Term: // there is a newer term, and Raft is about to hear of it
	case err == nil:
		reason = "the leader restarted or stepped down"
	case errors.Is(err, errNoAnswer):
		reason = "the leader stopped answering"
	default:
		switch r.opts.Pool.Probe(ctx, address, fetchTimeout) {
		case wire.Dead:
			reason = "the leader's process is gone"
		case wire.Silent:
			reason = "the leader cannot be reached"
		case wire.Alive:
		}
	}
	if reason != "" && ctx.Err() == nil {
		r.addresses.failed(v.Leader, address)
		_ = r.do(ctx, func() { r.forgetLeader(v, reason) }) // fails only if the term is over
	}
	wait.Sleep(ctx, rankGap)
}

func (r *raftNode) forgetLeader(v View, reason string) {
	if status := r.node.BasicStatus(); status.GetTerm() == v.Term && status.Lead == v.Leader.RaftID {
		_ = r.node.ForgetLeader() // never fails on a follower
		r.election.lost = v.Leader
		r.scheduleCampaign(reason)
	}
}

// searchForLeader calls every known node. That tells them this node's address, shows whether this node
// has been removed, and supplies the details for the warning that there is no leader.
func (r *raftNode) searchForLeader(warnings *warningLimiter) {
	results := r.queryAll(r.ctx)
	for _, a := range results {
		if a.err == nil {
			r.leaveIfRemoved(a.fetchReply)
		}
	}
	if r.ctx.Err() == nil && !r.View().HasLeader() {
		warnings.do(func() { r.noteNoLeader(results) })
	}
}

// leaveIfRemoved ends this node's membership if a node with a newer roster does not list it. A node that
// was down during its own removal has no other way to learn of it, because no leader sends it entries any
// more.
func (r *raftNode) leaveIfRemoved(reply fetchReply) {
	if reply.Lineage != 0 && !reply.Listed && reply.Applied > r.View().Applied {
		r.stop()
	}
}

// TransferLeadership hands Raft's leadership to another voter, if this node has it and another voter is
// running. It returns once another voter leads, or after 2 s.
func (q *Quorum) TransferLeadership(ctx context.Context, reason string) {
	if !q.View().Leading {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, leadershipTransferLimit)
	defer cancel()
	started := false
	err := q.onLeader(ctx, func(r *raftNode, done chan error) {
		started = r.transfer(reason)
		done <- nil
	})
	if err == nil && started {
		_, _ = q.Await(ctx, func(v View) bool {
			return v.HasLeader() && v.Leader.RaftID != q.self.RaftID
		})
	}
}

// transfer starts to transfer the leadership to the running voter with the longest log. It reports false
// if there is none.
func (r *raftNode) transfer(reason string) bool {
	var successor, best uint64
	live := r.liveVoters()
	r.node.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
		alive := slices.ContainsFunc(live, func(p Peer) bool { return p.RaftID == id })
		if alive && id != r.self.RaftID && p.Match > best {
			successor, best = id, p.Match
		}
	})
	if successor == 0 {
		return false
	}
	r.log.Info("handing over the metadata quorum", "to", r.peer(successor).NodeID, "reason", reason)
	r.node.TransferLeader(successor)
	return true
}
