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
	UncleanElections       uint64        // counts those that this process has made
	Stale                  bool          // see [Node.Stale]
	MetadataDir            string        // "" on a node that is not a controller
	MetadataDirStalled     bool          // a sync in that directory has hung for 2 s
	Traffic                wire.Traffic  // of this process's calls to controllers
}

// A Voter is a voting member of the quorum. Its address is "" if it has no controller listener.
type Voter = config.Voter

// Status returns what this node knows now, without asking any other node.
func (n *Node) Status() Status {
	v := n.quorum.View()
	s := Status{
		Active: v.Leading, State: cmp.Or(v.VoterState.State, "observer"), LeaderID: -1, VoteID: -1,
		Term: v.Term, CommitIndex: v.Applied, LastIndex: max(v.Applied, v.VoterState.LastIndex),
		CommitLatency: time.Duration(n.commitLatency.Load()), UncleanElections: n.uncleanElections.Load(),
		Stale: v.Stale() > 0, MetadataDirStalled: v.Stalled, Traffic: n.pool.Traffic(),
	}
	if n.cfg.IsController {
		s.MetadataDir = n.cfg.MetadataDir
	}
	if v.VoterState.Vote.RaftID != 0 {
		s.VoteID = v.VoterState.Vote.NodeID
	}
	if v.HasLeader() {
		s.LeaderID = v.Leader.NodeID
	}
	for _, p := range v.Voters {
		s.Voters = append(s.Voters, Voter{ID: p.NodeID, Address: p.Address})
	}
	return s
}

// Stale returns an error if this node has known for 2 s of a committed entry that it has not applied. The
// error gives the likely cause. A node that merely cannot reach a quorum knows of no such entry, and is
// not stale.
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

// StaleFor returns for how long the node has lacked a committed entry. It returns zero while [Node.Stale]
// returns nil.
func (n *Node) StaleFor() time.Duration { return n.quorum.View().Stale() }

// A StalledDir is a controller's metadata directory in which a sync has hung for 2 s.
type StalledDir = quorum.StalledDir

// StalledDirs lists the stalled metadata directories of this node and of the voters. It needs no quorum,
// and waits at most half a second for a voter that does not answer.
func (n *Node) StalledDirs(ctx context.Context) []StalledDir {
	ctx, cancel := n.untilStopped(ctx)
	defer cancel()
	return n.quorum.StalledDirs(ctx)
}
