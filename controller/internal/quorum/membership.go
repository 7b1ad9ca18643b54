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

// A contact is what a node said in its last call.
type contact struct {
	Peer
	heard     time.Time
	caughtUp  time.Time // when it last had every committed entry
	observing bool      // it pulls the log
	volunteer bool      // it asks to become a voter
	applied   uint64
	// contested says that a process with the same node id and another disk has called since. Most likely this
	// one is gone, so it is not reported as running.
	contested bool
}

// sawFetch records a contact. If the Raft goroutine is busy it drops the contact, because the next fetch
// will say the same.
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
	maps.DeleteFunc(r.contacts, func(_ int32, c contact) bool { return time.Since(c.heard) > forgetAfter })
	// While a member is running, ignore a second process that has its node id but another disk.
	old := r.contacts[c.NodeID]
	if old.RaftID != c.RaftID && r.replay.roster.has(old.RaftID) && r.live(old.Peer) {
		old.contested = true
		r.contacts[c.NodeID] = old
		return
	}
	if c.applied >= r.replay.index {
		c.caughtUp = c.heard
	} else if old.RaftID == c.RaftID {
		c.caughtUp = old.caughtUp
	}
	remember(r.contacts, c.NodeID, c)
}

func (r *raftNode) live(p Peer) bool {
	c := r.contacts[p.NodeID]
	return p.RaftID == r.self.RaftID || c.RaftID == p.RaftID && time.Since(c.heard) < liveWithin
}

func (r *raftNode) liveVoters() []Peer {
	return slices.DeleteFunc(r.replay.roster.voters(), func(p Peer) bool {
		return !r.live(p) || r.contacts[p.NodeID].contested
	})
}

// matches returns Raft's match index for each member, by Raft id.
func (r *raftNode) matches() map[uint64]uint64 {
	matches := map[uint64]uint64{}
	r.node.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) { matches[id] = p.Match })
	return matches
}

// mayChange reports whether this node may propose a change of membership. It must lead, with no other
// change and no transfer of the leadership under way.
func (r *raftNode) mayChange() bool {
	return r.leading && !r.changing && r.node.BasicStatus().LeadTransferee == raft.None
}

// reconcile proposes the next change of membership, if one is needed. A controller becomes a voter in
// steps: the leader adds it as a learner, waits until it has caught up, and then promotes it.
//
// The leader adds a controller that asks for a vote, unless an operator has removed it. It also adds one
// that has a voter's node id but a new disk, to replace that voter.
func (r *raftNode) reconcile() {
	if !r.mayChange() {
		return
	}
	current := r.replay.roster
	if current.joint() {
		r.leaveJoint()
		return
	}
	for _, m := range current.Members {
		changed := r.reconcileMember(m)
		if changed {
			return
		}
	}
	for _, id := range slices.Sorted(maps.Keys(r.contacts)) {
		c := r.contacts[id]
		_, replaces := current.voter(id)
		wanted := replaces || c.volunteer && !slices.Contains(current.Removed, id)
		if wanted && r.canBecomeLearner(c) {
			r.addLearner(c.Peer)
			return
		}
	}
}

// canBecomeLearner reports whether c is a running controller that follows the log as an observer, and is
// not in the roster yet.
func (r *raftNode) canBecomeLearner(c contact) bool {
	_, learning := r.replay.roster.find(func(m member) bool {
		return m.NodeID == c.NodeID && m.Role == learner
	})
	return c.observing && c.RaftID != 0 && c.Address != "" && c.NodeID != r.self.NodeID &&
		r.live(c.Peer) && !learning && !r.replay.roster.has(c.RaftID)
}

func (r *raftNode) addLearner(p Peer) {
	r.log.Info("adding a learner to the metadata quorum", "node", p.NodeID, "address", p.Address)
	next := r.replay.roster.with(member{p, learner}).clearRemoved(p.NodeID)
	r.proposeChange(next, step(pb.ConfChangeAddLearnerNode, p.RaftID))
}

// reconcileMember proposes a change for one member, if it needs one: a new address, the removal of a
// learner that is gone, or the promotion of one that has caught up.
func (r *raftNode) reconcileMember(m member) (changed bool) {
	current, c := r.replay.roster, r.contacts[m.NodeID]
	if m.RaftID == r.self.RaftID {
		c = contact{Peer: r.self}
	}
	old, replaces := current.voter(m.NodeID)
	switch {
	case c.RaftID == m.RaftID && c.Peer != m.Peer:
		r.proposeChange(current.with(member{c.Peer, m.Role}), step(pb.ConfChangeUpdateNode, m.RaftID))
	case m.Role != learner:
		return false
	case slices.Contains(current.Removed, m.NodeID): // it was to replace a voter that has been removed since
		r.proposeChange(current.without(m.RaftID), step(pb.ConfChangeRemoveNode, m.RaftID))
	case !r.live(m.Peer):
		superseded := c.RaftID != m.RaftID && r.live(c.Peer)
		gone := time.Since(c.heard) > forgetAfter && time.Since(r.election.since) > forgetAfter
		if !superseded && !gone {
			return false
		}
		r.proposeChange(current.without(m.RaftID), step(pb.ConfChangeRemoveNode, m.RaftID))
	case r.matches()[m.RaftID] < r.replay.index:
		return false
	case replaces:
		// Swap the two disks in one joint configuration. A quorum that had both as voters would count one
		// node twice.
		r.log.Info("replacing a voter's lost disk", "node", m.NodeID)
		r.proposeChange(current.with(member{m.Peer, incoming}).with(member{old.Peer, outgoing}),
			step(pb.ConfChangeAddNode, m.RaftID), step(pb.ConfChangeRemoveNode, old.RaftID))
	default:
		r.log.Info("promoting a learner to voter", "node", m.NodeID)
		r.proposeChange(current.with(member{m.Peer, voter}), step(pb.ConfChangeAddNode, m.RaftID))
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
	r.proposeChange(next)
}

func step(kind pb.ConfChangeType, raftID uint64) *pb.ConfChangeSingle {
	return &pb.ConfChangeSingle{Type: kind.Enum(), NodeId: &raftID}
}

func (r *raftNode) proposeChange(next roster, steps ...*pb.ConfChangeSingle) {
	change := &pb.ConfChangeV2{Changes: steps, Context: next.encode(r.replay.machine.Level())}
	if len(steps) > 1 {
		change.Transition = pb.ConfChangeTransitionJointExplicit.Enum()
	}
	r.changing = r.node.ProposeConfChange(change) == nil
}

// retryOnLeader calls try on the leader's Raft goroutine whenever the membership may be changed, until
// try reports that it has finished or fails.
func (q *Quorum) retryOnLeader(ctx context.Context, try func(r *raftNode) (finished bool, err error)) error {
	for {
		v, finished := q.View(), false
		err := q.onLeader(ctx, func(r *raftNode, done chan error) {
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

// sameDirectory compares two directory ids. A zero id matches any other.
func sameDirectory(a, b [16]byte) bool { return a == b || a == [16]byte{} || b == [16]byte{} }

// AddVoter gives a vote to a controller that is running as an observer, and returns once it has
// caught up and the change is committed.
func (q *Quorum) AddVoter(ctx context.Context, nodeID int32, directory [16]byte) error {
	asked, waited := false, time.Now()
	return q.retryOnLeader(ctx, func(r *raftNode) (bool, error) {
		_, votes := r.replay.roster.voter(nodeID)
		c := r.contacts[nodeID]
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
		case r.canBecomeLearner(c):
			r.addLearner(c.Peer)
		}
		asked = true
		return false, nil
	})
}

// RemoveVoter removes a voter, which then stays out until AddVoter adds it again.
//
// If the voter is the leader itself, it transfers the leadership and returns NOT_CONTROLLER. The caller
// then repeats the request at the new leader, which can see the change commit.
func (q *Quorum) RemoveVoter(ctx context.Context, nodeID int32, directory [16]byte) error {
	asked, waited := false, time.Now()
	return q.retryOnLeader(ctx, func(r *raftNode) (bool, error) {
		current := r.replay.roster
		m, votes := current.voter(nodeID)
		remaining := len(current.voters()) - 1
		live := slices.DeleteFunc(r.liveVoters(), func(p Peer) bool { return p.NodeID == nodeID })
		switch {
		case !votes && asked:
			return true, nil
		case !votes || !sameDirectory(directory, m.Directory):
			return false, refusal.New(kerr.VoterNotFound,
				"no voter has node id %d and this directory id; the voters are %v",
				nodeID, NodeIDs(current.voters()))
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
			r.proposeChange(current.without(m.RaftID).markRemoved(nodeID),
				step(pb.ConfChangeRemoveNode, m.RaftID))
			asked = true
		}
		return false, nil
	})
}

// A Replica describes one node's copy of the metadata log, as the leader sees it.
type Replica struct {
	Peer
	Votes bool
	Index uint64
	// Heard is when the node last called, and CaughtUp when it last had every committed entry. Each is
	// zero if that has never happened.
	Heard, CaughtUp time.Time
}

// Replicas lists the voters and the nodes that have followed the log lately, by node id.
func (q *Quorum) Replicas(ctx context.Context) ([]Replica, error) {
	var all []Replica
	err := q.onLeader(ctx, func(r *raftNode, done chan error) {
		matches := r.matches()
		describe := func(c contact) Replica {
			index := max(c.applied, matches[c.RaftID])
			if index >= r.replay.index {
				c.caughtUp = c.heard
			}
			return Replica{Peer: c.Peer, Index: index, Heard: c.heard, CaughtUp: c.caughtUp}
		}
		for _, p := range r.replay.roster.reportedVoters() {
			c := r.contacts[p.NodeID]
			if p.RaftID == r.self.RaftID {
				c = contact{heard: time.Now()}
			} else if c.RaftID != p.RaftID || c.contested {
				c = contact{}
			}
			c.Peer = p
			replica := describe(c)
			replica.Votes = true
			all = append(all, replica)
		}
		for _, c := range r.contacts {
			if m, _ := r.replay.roster.byRaftID(c.RaftID); !m.reportedAsVoter() && time.Since(c.heard) < forgetAfter {
				all = append(all, describe(c))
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
