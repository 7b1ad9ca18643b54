package quorum

import (
	"cmp"
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"
)

// A Peer says who a node is and where it listens.
type Peer struct {
	NodeID int32
	// RaftID is random, and lasts as long as the node's disk. It is zero on a node that is only a broker.
	RaftID    uint64
	Address   string
	Directory [16]byte `json:",omitzero"`
}

// A role is a member's part in Raft. These numbers are stored.
type role int32

const (
	learner  role = iota
	voter         // in both halves of a joint configuration
	incoming      // the new disk of a node, while joint consensus replaces the old
	outgoing      // the old disk of that node
)

type member struct {
	Peer
	Role role
}

// A roster is the membership of the quorum: its voters and learners. Every change of membership carries
// the whole new roster, so that observers can follow it without running Raft.
//
// Rosters are immutable. At format level 1 they are stored as JSON, so the fields of roster, member and
// Peer are never renamed.
type roster struct {
	ClusterID string
	// Lineage is a random id that distinguishes quorums with the same cluster id but different logs. That
	// happens when a cluster is founded twice under a configured id, and after recovery from a lost
	// majority.
	Lineage uint64
	Members []member // by node id
	Removed []int32  // nodes that do not rejoin until an operator adds them
}

func (r roster) find(match func(member) bool) (member, bool) {
	if i := slices.IndexFunc(r.Members, match); i >= 0 {
		return r.Members[i], true
	}
	return member{}, false
}

func (r roster) byRaftID(id uint64) (member, bool) {
	return r.find(func(m member) bool { return m.RaftID == id })
}

func (r roster) has(raftID uint64) bool {
	_, ok := r.byRaftID(raftID)
	return ok
}

func (r roster) voter(nodeID int32) (member, bool) {
	return r.find(func(m member) bool { return m.NodeID == nodeID && m.votes() })
}

func (m member) votes() bool { return m.Role == voter || m.Role == incoming }

func (r roster) voters() []Peer {
	var peers []Peer
	for _, m := range r.Members {
		if m.votes() {
			peers = append(peers, m.Peer)
		}
	}
	return peers
}

// reportedAsVoter reports whether DescribeQuorum lists m as a voter. While a node's disk is being
// replaced, it lists the old disk and not the new one. An operator who sees the new one may take another
// node down, and that is not safe until the old one is out.
func (m member) reportedAsVoter() bool { return m.Role == voter || m.Role == outgoing }

func (r roster) reportedVoters() (peers []Peer) {
	for _, m := range r.Members {
		if m.reportedAsVoter() {
			peers = append(peers, m.Peer)
		}
	}
	return peers
}

// joint reports whether the quorum is in Raft's joint configuration.
func (r roster) joint() bool {
	_, ok := r.find(func(m member) bool { return m.Role == outgoing })
	return ok
}

// with adds m, or replaces the member that has its Raft id.
func (r roster) with(m member) roster {
	r = r.without(m.RaftID)
	r.Members = append(r.Members, m)
	slices.SortFunc(r.Members, func(a, b member) int {
		return cmp.Or(cmp.Compare(a.NodeID, b.NodeID), cmp.Compare(a.RaftID, b.RaftID))
	})
	return r
}

func (r roster) without(raftID uint64) roster {
	r.Members = slices.DeleteFunc(slices.Clone(r.Members),
		func(m member) bool { return m.RaftID == raftID })
	return r
}

// markRemoved keeps a node from rejoining by itself.
func (r roster) markRemoved(nodeID int32) roster {
	r = r.clearRemoved(nodeID)
	r.Removed = append(r.Removed, nodeID)
	return r
}

func (r roster) clearRemoved(nodeID int32) roster {
	r.Removed = slices.DeleteFunc(slices.Clone(r.Removed), func(id int32) bool { return id == nodeID })
	return r
}

func (r roster) confState() *pb.ConfState {
	state := &pb.ConfState{AutoLeave: new(false)}
	for _, m := range r.Members {
		if m.Role == learner {
			state.Learners = append(state.Learners, m.RaftID)
		}
		if m.votes() {
			state.Voters = append(state.Voters, m.RaftID)
		}
		if r.joint() && (m.Role == voter || m.Role == outgoing) {
			state.VotersOutgoing = append(state.VotersOutgoing, m.RaftID)
		}
	}
	return state
}

// NodeIDs lists the node ids of peers.
func NodeIDs(peers []Peer) []int32 {
	ids := make([]int32, len(peers))
	for i, p := range peers {
		ids[i] = p.NodeID
	}
	return ids
}
