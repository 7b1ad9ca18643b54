package quorum

import (
	"errors"
	"fmt"
)

// ErrSecondCluster stops a node that has founded a cluster by itself, while another cluster has it as a
// voter. That happens when a single node is grown into a cluster, keeps settings that name no other
// voter, and then loses its disk.
var ErrSecondCluster = errors.New("this node has founded a second cluster")

// An expectation is what the sender of a fetch takes the node at the other end for.
type expectation struct {
	ClusterID string
	Voter     Peer
}

// expectationAt returns nil unless the roster has a voter at address.
func (r roster) expectationAt(address string) *expectation {
	m, ok := r.find(func(m member) bool { return m.votes() && m.Address == address })
	if !ok {
		return nil
	}
	return &expectation{ClusterID: r.ClusterID, Voter: m.Peer}
}

// checkExpectation looks at a fetch from another quorum. An address in someone's settings proves nothing,
// so that quorum must have recorded this node id at this address, with another disk.
func (q *Quorum) checkExpectation(request fetchRequest, own roster) {
	e := request.Expects
	if e == nil || e.Voter.NodeID != q.self.NodeID || e.Voter.RaftID == q.self.RaftID ||
		!q.alone() || len(own.Members) > 1 {
		return
	}
	q.stop(fmt.Errorf("%w, %q: node %d still has it as a voter of cluster %q, so it has lost its disk or started "+
		"without its volume", ErrSecondCluster, own.ClusterID, request.From.NodeID, e.ClusterID))
}
