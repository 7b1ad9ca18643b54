package quorum

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/ottla-dev/ottla/internal/refusal"
)

const (
	// liveWithin is how recently a node must have called to count as running.
	liveWithin = time.Second
	// forgetAfter is when a silent learner or observer is dropped.
	forgetAfter = 5 * time.Minute
)

// A contact is the last word from a node.
type contact struct {
	Peer
	heard     time.Time
	caughtUp  time.Time // when it last had all that is committed
	observing bool      // it pulls the log
	volunteer bool
	applied   uint64
}

// sawFetch never waits: the next fetch will say the same.
func (r *raftNode) sawFetch(request fetchRequest) {
	c := contact{
		Peer: request.From, heard: time.Now(),
		observing: request.Entries, volunteer: request.Volunteer, applied: request.Applied,
	}
	select {
	case r.events <- func() { r.noteContact(c) }:
	default:
	}
}

func (r *raftNode) noteContact(c contact) {
	maps.DeleteFunc(r.callers, func(_ int32, c contact) bool { return time.Since(c.heard) > forgetAfter })
	// A second process with a member's node id must not displace it while it runs.
	old := r.callers[c.NodeID]
	if old.RaftID != c.RaftID && r.replay.roster.has(old.RaftID) && r.live(old.Peer) {
		return
	}
	if c.applied >= r.replay.index {
		c.caughtUp = c.heard
	} else if old.RaftID == c.RaftID {
		c.caughtUp = old.caughtUp
	}
	remember(r.callers, c.NodeID, c)
}

func (r *raftNode) live(p Peer) bool {
	c := r.callers[p.NodeID]
	return p.RaftID == r.self.RaftID || c.RaftID == p.RaftID && time.Since(c.heard) < liveWithin
}

func (r *raftNode) liveVoters() []Peer {
	return slices.DeleteFunc(r.replay.roster.voters(), func(p Peer) bool { return !r.live(p) })
}

func (r *raftNode) matches() map[uint64]uint64 {
	matches := map[uint64]uint64{}
	r.node.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) { matches[id] = p.Match })
	return matches
}

// mayChange reports whether the leader may propose a change of membership: one at a time.
func (r *raftNode) mayChange() bool {
	return r.leading && !r.changing && r.node.BasicStatus().LeadTransferee == raft.None
}

// reconcile takes the next step, if there is one, towards the membership that is wanted.
func (r *raftNode) reconcile() {
	if !r.mayChange() {
		return
	}
	now := r.replay.roster
	if now.joint() {
		r.leaveJoint()
		return
	}
	for _, m := range now.Members {
		if r.reconcileMember(m) {
			return
		}
	}
	for _, id := range slices.Sorted(maps.Keys(r.callers)) {
		c := r.callers[id]
		_, replaces := now.voter(id)
		wanted := replaces || c.volunteer && !slices.Contains(now.Removed, id)
		if wanted && r.admissible(c) {
			r.addLearner(c.Peer)
			return
		}
	}
}

// admissible reports whether c is a running controller that has no place in the roster yet.
func (r *raftNode) admissible(c contact) bool {
	_, learning := r.replay.roster.find(func(m member) bool {
		return m.NodeID == c.NodeID && m.Role == learner
	})
	return c.observing && c.RaftID != 0 && c.Address != "" && c.NodeID != r.self.NodeID &&
		r.live(c.Peer) && !learning && !r.replay.roster.has(c.RaftID)
}

func (r *raftNode) addLearner(p Peer) {
	r.log.Info("adding a learner to the metadata quorum", "node", p.NodeID, "address", p.Address)
	next := r.replay.roster.with(member{p, learner}).markRemoved(p.NodeID, false)
	r.change(next, step(pb.ConfChangeAddLearnerNode, p.RaftID))
}

func (r *raftNode) reconcileMember(m member) (changed bool) {
	now, c := r.replay.roster, r.callers[m.NodeID]
	if m.RaftID == r.self.RaftID {
		c = contact{Peer: r.self}
	}
	old, replaces := now.voter(m.NodeID)
	switch {
	case c.RaftID == m.RaftID && c.Peer != m.Peer:
		r.change(now.with(member{c.Peer, m.Role}), step(pb.ConfChangeUpdateNode, m.RaftID))
	case m.Role != learner:
		return false
	case slices.Contains(now.Removed, m.NodeID): // it was to replace a voter that has been removed since
		r.change(now.without(m.RaftID), step(pb.ConfChangeRemoveNode, m.RaftID))
	case !r.live(m.Peer):
		superseded := c.RaftID != m.RaftID && r.live(c.Peer)
		gone := time.Since(c.heard) > forgetAfter && time.Since(r.election.since) > forgetAfter
		if !superseded && !gone {
			return false
		}
		r.change(now.without(m.RaftID), step(pb.ConfChangeRemoveNode, m.RaftID))
	case r.matches()[m.RaftID] < r.replay.index:
		return false
	case replaces:
		// One joint step, since a quorum that held both disks would count one node twice.
		r.log.Info("replacing a voter's lost disk", "node", m.NodeID)
		r.change(now.with(member{m.Peer, incoming}).with(member{old.Peer, outgoing}),
			step(pb.ConfChangeAddNode, m.RaftID), step(pb.ConfChangeRemoveNode, old.RaftID))
	default:
		r.log.Info("promoting a learner to voter", "node", m.NodeID)
		r.change(now.with(member{m.Peer, voter}), step(pb.ConfChangeAddNode, m.RaftID))
	}
	return true
}

func (r *raftNode) leaveJoint() {
	next := r.replay.roster
	for _, m := range r.replay.roster.Members {
		switch m.Role {
		case incoming:
			next = next.with(member{m.Peer, voter})
		case outgoing:
			next = next.without(m.RaftID)
		case learner, voter:
		}
	}
	r.change(next)
}

func step(kind pb.ConfChangeType, raftID uint64) *pb.ConfChangeSingle {
	return &pb.ConfChangeSingle{Type: kind.Enum(), NodeId: &raftID}
}

func (r *raftNode) change(next roster, steps ...*pb.ConfChangeSingle) {
	change := &pb.ConfChangeV2{Changes: steps, Context: next.encode(r.replay.machine.Level())}
	if len(steps) > 1 {
		change.Transition = pb.ConfChangeTransitionJointExplicit.Enum()
	}
	r.changing = r.node.ProposeConfChange(change) == nil
}

// until repeats try on the leader, whenever the membership may be changed, until try says that it
// is finished or fails.
func (q *Quorum) until(ctx context.Context, try func(r *raftNode) (finished bool, err error)) error {
	for {
		v, finished := q.View(), false
		err := q.ask(ctx, func(r *raftNode, done chan error) {
			var err error
			if r.mayChange() && !r.replay.roster.joint() {
				finished, err = try(r)
			}
			done <- err
		})
		if err != nil || finished {
			return err
		}
		q.awaitFor(ctx, tickInterval, func(now View) bool { return now.Applied != v.Applied })
	}
}

// sameDirectory takes a missing id on either side for a match.
func sameDirectory(a, b [16]byte) bool { return a == b || a == [16]byte{} || b == [16]byte{} }

// AddVoter gives a vote to a controller that is running as an observer, and returns once it has
// caught up and the change is committed.
func (q *Quorum) AddVoter(ctx context.Context, nodeID int32, directory [16]byte) error {
	asked, waited := false, time.Now()
	return q.until(ctx, func(r *raftNode) (bool, error) {
		_, votes := r.replay.roster.voter(nodeID)
		c := r.callers[nodeID]
		switch {
		case votes && asked:
			return true, nil
		case votes:
			return false, refusal.New(kerr.DuplicateVoter, "node %d is already a voter", nodeID)
		case c.RaftID == 0 || !r.live(c.Peer):
			if time.Since(waited) > liveWithin {
				return false, refusal.New(kerr.RequestTimedOut, "node %d is not following the quorum; "+
					"start it with the controller role and the quorum's address", nodeID)
			}
		case !sameDirectory(directory, c.Directory):
			return false, refusal.New(kerr.InvalidRequest,
				"node %d is running with a different metadata directory", nodeID)
		case r.admissible(c):
			r.addLearner(c.Peer)
		}
		asked = true
		return false, nil
	})
}

// RemoveVoter takes a node's vote away for good. A leader that is to go hands over first and
// answers NOT_CONTROLLER, so that its successor makes the change and knows that it committed.
func (q *Quorum) RemoveVoter(ctx context.Context, nodeID int32, directory [16]byte) error {
	asked, waited := false, time.Now()
	return q.until(ctx, func(r *raftNode) (bool, error) {
		now := r.replay.roster
		m, votes := now.voter(nodeID)
		remaining := len(now.voters()) - 1
		live := slices.DeleteFunc(r.liveVoters(), func(p Peer) bool { return p.NodeID == nodeID })
		switch {
		case !votes && asked:
			return true, nil
		case !votes || !sameDirectory(directory, m.Directory):
			return false, refusal.New(kerr.VoterNotFound,
				"no voter has node id %d and this directory id; the voters are %v",
				nodeID, NodeIDs(now.voters()))
		case remaining == 0:
			return false, refusal.New(kerr.InvalidRequest, "node %d is the only voter", nodeID)
		case len(live) <= remaining/2:
			if time.Since(waited) > liveWithin {
				return false, refusal.New(kerr.InvalidRequest, "without node %d only %v of %d voters "+
					"would be running, which is no majority; remove the stopped voters first",
					nodeID, NodeIDs(live), remaining)
			}
		case m.RaftID == r.self.RaftID:
			r.transfer("the leader is being removed")
		default:
			r.log.Info("removing a voter from the metadata quorum", "node", nodeID)
			r.change(now.without(m.RaftID).markRemoved(nodeID, true),
				step(pb.ConfChangeRemoveNode, m.RaftID))
			asked = true
		}
		return false, nil
	})
}

// A Replica is how far one node has got, as the leader sees it.
type Replica struct {
	Peer
	Votes bool
	Index uint64
	// When it last called, and last had all that is committed. Both are zero if it never has.
	Heard, CaughtUp time.Time
}

// Replicas lists the voters and the nodes that have followed the log lately, by node id.
func (q *Quorum) Replicas(ctx context.Context) ([]Replica, error) {
	var all []Replica
	err := q.ask(ctx, func(r *raftNode, done chan error) {
		matches := r.matches()
		add := func(c contact, votes bool) {
			index := max(c.applied, matches[c.RaftID])
			if index >= r.replay.index {
				c.caughtUp = c.heard
			}
			all = append(all, Replica{c.Peer, votes, index, c.heard, c.caughtUp})
		}
		for _, p := range r.replay.roster.settledVoters() {
			c := r.callers[p.NodeID]
			if p.RaftID == r.self.RaftID {
				c = contact{heard: time.Now()}
			} else if c.RaftID != p.RaftID {
				c = contact{}
			}
			c.Peer = p
			add(c, true)
		}
		for _, c := range r.callers {
			if m, _ := r.replay.roster.byRaftID(c.RaftID); !m.settled() && time.Since(c.heard) < forgetAfter {
				add(c, false)
			}
		}
		done <- nil
	})
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(all, func(a, b Replica) int { return cmp.Compare(a.NodeID, b.NodeID) })
	return all, nil
}
