package quorum

import (
	"context"
	"errors"
	"time"

	"github.com/ottla-dev/ottla/internal/wait"
)

// avoidFor is how long an observer keeps pulling from a follower after the leader has failed to answer.
const avoidFor = time.Second

// An observer pulls the committed log. It prefers to pull from the leader, because that is how the leader
// learns of it. But any member that knows a leader will do.
type observer struct {
	*Quorum
	source     string // the address to pull from, or "" to try the next known one
	turn       int    // counts the addresses tried
	timeout    time.Duration
	avoided    string // the address that last failed, until avoidUntil
	avoidUntil time.Time
}

// observe follows the log as an observer. It returns once the roster lists this node, after storing what
// it has pulled.
func (q *Quorum) observe(ctx context.Context) error {
	o := observer{Quorum: q, timeout: fetchPark + fetchTimeout}
	warnings := newWarningLimiter()
	// A member that missed its own removal starts here with a roster that still lists it. So pull at
	// least one entry before looking at the roster.
	start := q.replay.index
	for q.replay.index == start || !q.replay.roster.has(q.self.RaftID) {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		reply, ok := o.pull(ctx)
		if ok {
			if err := q.replay.applyFetched(reply); err != nil {
				return err
			}
			q.publishReplay(func(v *View) {
				if reply.Term > v.Term || reply.Term == v.Term && reply.Leader.RaftID != 0 {
					v.Term, v.Leader = reply.Term, reply.Leader
				}
			})
		}
		if ok && reply.Member && reply.Leader.RaftID != 0 {
			warnings = newWarningLimiter()
			continue
		}
		warnings.do(func() {
			q.publish(func(v *View) { v.Leader = Peer{} })
			q.noteNoLeader(q.queryAll(ctx))
		})
	}
	q.log.Info("joining the metadata quorum", "index", q.replay.index)
	return q.storePulledLog()
}

// pull makes one fetch and chooses the source of the next.
func (o *observer) pull(ctx context.Context) (fetchReply, bool) {
	if o.source == "" {
		all := o.addresses.allAddresses(o.replay.roster, o.self)
		o.turn++
		if len(all) == 0 || o.turn%len(all) == 0 {
			wait.Sleep(ctx, fetchPark/4) // pause once per round, so that refused connections cause no busy loop
		}
		if len(all) == 0 {
			return fetchReply{}, false
		}
		o.source = all[o.turn%len(all)]
	}
	address, request := o.source, o.newFetch()
	request.Park, request.Entries = true, true
	reply, err := o.fetch(ctx, address, request, o.timeout)
	if err == nil && reply.Trimmed {
		request.Snapshot = true
		reply, err = o.fetch(ctx, address, request, transferTimeout)
	}
	o.source = ""
	if err != nil || reply.Lineage == 0 {
		if errors.Is(err, errNoAnswer) {
			// The cause may be a large entry on a slow link, so allow more time for the next try.
			o.timeout = min(o.timeout*3/2, transferTimeout)
		}
		if leader := o.View().Leader; address == o.addresses.address(leader) {
			o.addresses.failed(leader, address)
		}
		o.avoided = address
		o.avoidUntil = time.Now().Add(avoidFor)
		return reply, false
	}
	o.timeout = fetchPark + fetchTimeout
	if reply.Leader.RaftID == 0 || reply.Term < request.Term {
		return reply, true
	}
	// The reply may name a leader that has since lost its disk. Its address then belongs to an observer,
	// which may be this very node.
	leader := o.addresses.address(reply.Leader)
	avoided := leader == o.avoided && time.Now().Before(o.avoidUntil)
	if !avoided && leader != address && reply.Leader.NodeID != o.self.NodeID {
		o.source = leader
	} else if reply.Member {
		o.source = address
	}
	return reply, true
}

// noteNoLeader is called every 10 s or so while the node knows of no leader.
func (q *Quorum) noteNoLeader(results []queryResult) {
	q.forgetCommitted(results)
	voters := q.View().Voters
	q.log.Warn("the metadata quorum has no leader: topics, leaders and in-sync replicas cannot "+
		"change until a majority of the voters are up and reach each other",
		"voters", NodeIDs(voters), "needed", len(voters)/2+1, "peers", describe(results))
}
