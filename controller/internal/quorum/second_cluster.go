package quorum

import (
	"errors"
	"fmt"
)

// ErrSecondCluster stops a node that has founded a cluster by itself while another cluster still lists it
// as a voter. That happens when a single node is grown into a cluster, keeps settings that name no other
// voter, and then loses its disk.
var ErrSecondCluster = errors.New("this node has founded a second cluster")

// An expectedVoter is the voter that the sender of a fetch has in its roster for the address that it
// calls.
type expectedVoter struct {
	ClusterID string
	Voter     Peer
}

// expectedVoterAt returns nil unless the roster has a voter at address.
func (r roster) expectedVoterAt(address string) *expectedVoter {
	m, ok := r.find(func(m member) bool { return m.votes() && m.Address == address })
	if !ok {
		return nil
	}
	return &expectedVoter{ClusterID: r.ClusterID, Voter: m.Peer}
}

// stopIfSecondCluster examines a fetch from another quorum, and stops this node if it has founded a
// second cluster by mistake. It requires that the other quorum's roster lists this node id, at this
// address, with another disk. A fetch alone proves nothing, because anyone's settings may name this
// address.
func (q *Quorum) stopIfSecondCluster(request fetchRequest, own roster) {
	e := request.Expects
	if e == nil || e.Voter.NodeID != q.self.NodeID || e.Voter.RaftID == q.self.RaftID ||
		!q.configuredAlone() || len(own.Members) > 1 {
		return
	}
	q.stop(fmt.Errorf("%w, %q: node %d still has it as a voter of cluster %q, so it has lost its disk or started "+
		"without its volume", ErrSecondCluster, own.ClusterID, request.From.NodeID, e.ClusterID))
}
