package quorum

import (
	"context"
	"errors"
	"time"

	"github.com/ottla-dev/ottla/internal/wait"
)

// shunFor is how long an observer makes do with a follower after the leader failed to answer.
const shunFor = time.Second

// An observer pulls the committed log. It prefers the leader, which thereby learns of it, but any
// member that has a leader will do.
type observer struct {
	*Quorum
	source   string // empty when the next address is to be tried
	turn     int
	patience time.Duration
	shunned  string
	shunEnd  time.Time
}

// observe returns once the log names this node, having stored the log.
func (q *Quorum) observe(ctx context.Context) error {
	o := observer{Quorum: q, patience: fetchPark + fetchPatience}
	complaints := newReminder()
	// A member that has found itself removed starts with a roster that still names it.
	start := q.replay.index
	for q.replay.index == start || !q.replay.roster.has(q.self.RaftID) {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		reply, ok := o.pull(ctx)
		if ok {
			if err := q.replay.take(reply); err != nil {
				return err
			}
			q.publishReplay(func(v *View) {
				if reply.Term > v.Term || reply.Term == v.Term && reply.Leader.RaftID != 0 {
					v.Term, v.Leader = reply.Term, reply.Leader
				}
			})
		}
		if ok && reply.Member && reply.Leader.RaftID != 0 {
			complaints = newReminder()
			continue
		}
		complaints.remind(func() {
			q.publish(func(v *View) { v.Leader = Peer{} })
			q.noteNoLeader(q.survey(ctx))
		})
	}
	q.log.Info("joining the metadata quorum", "index", q.replay.index)
	return q.adopt()
}

// pull makes one fetch and chooses the source of the next.
func (o *observer) pull(ctx context.Context) (fetchReply, bool) {
	if o.source == "" {
		all := o.book.everywhere(o.replay.roster, o.self)
		o.turn++
		if len(all) == 0 || o.turn%len(all) == 0 {
			wait.Sleep(ctx, fetchPark/4) // once a round, so as not to spin on refusals
		}
		if len(all) == 0 {
			return fetchReply{}, false
		}
		o.source = all[o.turn%len(all)]
	}
	address, request := o.source, o.newFetch()
	request.Park, request.Entries = true, true
	reply, err := o.fetch(ctx, address, request, o.patience)
	if err == nil && reply.Trimmed {
		request.Snapshot = true
		reply, err = o.fetch(ctx, address, request, transferPatience)
	}
	o.source = ""
	if err != nil || reply.Lineage == 0 {
		if errors.Is(err, errNoAnswer) { // perhaps only a large entry on a slow link
			o.patience = min(o.patience*3/2, transferPatience)
		}
		if leader := o.View().Leader; address == o.book.address(leader) {
			o.book.failed(leader, address)
		}
		o.shunned, o.shunEnd = address, time.Now().Add(shunFor)
		return reply, false
	}
	o.patience = fetchPark + fetchPatience
	if reply.Leader.RaftID == 0 || reply.Term < request.Term {
		return reply, true
	}
	// The leader named may be a lost disk, whose address is now this node's or another observer's.
	leader := o.book.address(reply.Leader)
	shunned := leader == o.shunned && time.Now().Before(o.shunEnd)
	if !shunned && leader != address && reply.Leader.NodeID != o.self.NodeID {
		o.source = leader
	} else if reply.Member {
		o.source = address
	}
	return reply, true
}

// noteNoLeader is called now and then while the node knows of no leader.
func (q *Quorum) noteNoLeader(answers []answer) {
	q.forgetCommitted(answers)
	voters := q.View().Voters
	q.log.Warn("the metadata quorum has no leader: topics, leaders and in-sync replicas cannot "+
		"change until a majority of the voters are up and reach each other",
		"voters", NodeIDs(voters), "needed", len(voters)/2+1, "peers", describe(answers))
}
