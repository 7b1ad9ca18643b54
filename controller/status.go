package controller

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/internal/quorum"
	"github.com/ottla-dev/ottla/controller/internal/wire"
)

// Status is what a node knows of the quorum.
type Status struct {
	Active                 bool   // this node is the active controller
	State                  string // leader, follower, candidate, prospective, unattached or observer
	LeaderID               int32  // -1 while none is known
	VoteID                 int32  // -1 if this node has cast none in this term
	Term                   uint64
	CommitIndex, LastIndex uint64
	Voters                 []Voter
	CommitLatency          time.Duration // a moving average over the entries that this process proposed
	UncleanElections       uint64        // made by this process
	Stale                  bool          // see [Node.Stale]
	MetadataDir            string        // "" on a node that is no controller
	MetadataDirStalled     bool          // its disk does not answer
	Traffic                wire.Traffic  // of this process's calls to controllers
}

// A Voter is a voting member of the quorum. Its address is "" if it has no controller listener.
type Voter = config.Voter

// Status returns at once.
func (n *Node) Status() Status {
	v := n.quorum.View()
	s := Status{
		Active: v.Leading, State: cmp.Or(v.Ballot.State, "observer"), LeaderID: -1, VoteID: -1,
		Term: v.Term, CommitIndex: v.Applied, LastIndex: max(v.Applied, v.Ballot.LastIndex),
		CommitLatency: time.Duration(n.commitLatency.Load()), UncleanElections: n.unclean.Load(),
		Stale: v.Stale() > 0, MetadataDirStalled: v.Stalled, Traffic: n.pool.Traffic(),
	}
	if n.cfg.IsController {
		s.MetadataDir = n.cfg.MetadataDir
	}
	if v.Ballot.Vote.RaftID != 0 {
		s.VoteID = v.Ballot.Vote.NodeID
	}
	if v.HasLeader() {
		s.LeaderID = v.Leader.NodeID
	}
	for _, p := range v.Voters {
		s.Voters = append(s.Voters, Voter{ID: p.NodeID, Address: p.Address})
	}
	return s
}

// Stale returns an error that says why, if the node knows that the quorum has committed metadata
// which it has lacked for two seconds. A node that merely cannot reach a quorum knows no
// such thing.
func (n *Node) Stale() error {
	v := n.quorum.View()
	age := v.Stale().Round(time.Second)
	switch {
	case age == 0:
		return nil
	case v.Stalled:
		return fmt.Errorf("this node's metadata has been out of date for %v, because the disk of "+
			"its metadata directory %s does not answer", age, n.cfg.MetadataDir)
	}
	return fmt.Errorf("this node's metadata has been out of date for %v; check its connection to "+
		"the active controller, and the load on its disk", age)
}

// StaleFor says for how long [Node.Stale] has had cause, and is zero if it has none.
func (n *Node) StaleFor() time.Duration { return n.quorum.View().Stale() }

// A StalledDir is a controller's metadata directory whose disk does not answer.
type StalledDir = quorum.StalledDir

// StalledDirs asks the voters for theirs, and adds this node's own. It needs no quorum, and waits
// at most half a second for a voter that does not answer.
func (n *Node) StalledDirs(ctx context.Context) []StalledDir {
	ctx, cancel := n.bind(ctx)
	defer cancel()
	return n.quorum.StalledDirs(ctx)
}
