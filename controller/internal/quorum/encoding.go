package quorum

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/ottla-dev/ottla/controller/internal/quorum/quorumpb"
	"github.com/ottla-dev/ottla/internal/format"
)

// A stored roster is a version byte, the length of the body in 4 big-endian bytes, and the body. In a
// snapshot, the state machine's bytes follow it.
const (
	rosterJSON        = 1 // at format level 1
	rosterProtobuf    = 2
	rosterHeaderBytes = 5
)

func (r roster) encode(level format.Level) []byte {
	// Neither encoding can fail on numbers and bytes.
	var version byte
	var body []byte
	if level < format.Level2 {
		version = rosterJSON
		body, _ = json.Marshal(r)
	} else {
		version = rosterProtobuf
		body, _ = proto.Marshal(r.toProto())
	}
	return append(binary.BigEndian.AppendUint32([]byte{version}, uint32(len(body))), body...)
}

func decodeRoster(data []byte) (r roster, rest []byte, err error) {
	if len(data) > 0 && data[0] > rosterProtobuf {
		return r, nil, fmt.Errorf("the quorum's membership has version %d, and this release reads "+
			"up to %d; upgrade this node", data[0], rosterProtobuf)
	}
	if len(data) < rosterHeaderBytes ||
		uint64(binary.BigEndian.Uint32(data[1:])) > uint64(len(data)-rosterHeaderBytes) {
		return r, nil, errors.New("the quorum's membership is cut short")
	}
	end := rosterHeaderBytes + int(binary.BigEndian.Uint32(data[1:]))
	body := data[rosterHeaderBytes:end]
	if data[0] == rosterProtobuf {
		r, err = rosterFromProto(body)
	} else {
		err = json.Unmarshal(body, &r)
	}
	if err != nil {
		return r, nil, fmt.Errorf("the quorum's membership is unreadable: %w", err)
	}
	unknownRole := func(m member) bool { return m.Role < learner || m.Role > outgoing }
	if slices.ContainsFunc(r.Members, unknownRole) {
		return r, nil, errors.New("a member of the quorum has an unknown role")
	}
	if r.Lineage == 0 || len(r.voters()) == 0 || r.has(0) {
		return r, nil, errors.New("the quorum's membership is incomplete")
	}
	return r, data[end:], nil
}

func (r roster) toProto() *quorumpb.Roster {
	m := &quorumpb.Roster{ClusterId: []byte(r.ClusterID), Lineage: r.Lineage, Removed: r.Removed}
	for _, each := range r.Members {
		m.Members = append(m.Members, &quorumpb.Member{Peer: each.toProto(), Role: int32(each.Role)})
	}
	return m
}

func rosterFromProto(data []byte) (roster, error) {
	var m quorumpb.Roster
	if err := proto.Unmarshal(data, &m); err != nil {
		return roster{}, err
	}
	r := roster{ClusterID: string(m.ClusterId), Lineage: m.Lineage, Removed: m.Removed}
	for _, each := range m.Members {
		peer, err := peerFromProto(each.Peer)
		if err != nil {
			return roster{}, err
		}
		r.Members = append(r.Members, member{peer, role(each.Role)})
	}
	return r, nil
}

func (p Peer) toProto() *quorumpb.Peer {
	m := &quorumpb.Peer{NodeId: p.NodeID, RaftId: p.RaftID, Address: []byte(p.Address)}
	if p.Directory != [16]byte{} {
		m.Directory = p.Directory[:]
	}
	return m
}

func peerFromProto(m *quorumpb.Peer) (Peer, error) {
	p := Peer{NodeID: m.GetNodeId(), RaftID: m.GetRaftId(), Address: string(m.GetAddress())}
	if size := len(m.GetDirectory()); size != 0 && size != len(p.Directory) {
		return Peer{}, fmt.Errorf("the directory id of node %d has %d bytes", p.NodeID, size)
	}
	copy(p.Directory[:], m.GetDirectory())
	return p, nil
}

// The two messages that carry Raft's bytes implement [wire.Protobuf].

func (f *raftFrame) AppendBinary(data []byte) ([]byte, error) {
	return proto.MarshalOptions{}.MarshalAppend(data,
		&quorumpb.RaftFrame{From: f.From.toProto(), Lineage: f.Lineage, Messages: f.Messages})
}

func (f *raftFrame) UnmarshalBinary(data []byte) error {
	var m quorumpb.RaftFrame
	if err := proto.Unmarshal(data, &m); err != nil {
		return err
	}
	from, err := peerFromProto(m.From)
	*f = raftFrame{From: from, Lineage: m.Lineage, Messages: m.Messages}
	return err
}

func (reply *fetchReply) AppendBinary(data []byte) ([]byte, error) {
	return proto.MarshalOptions{}.MarshalAppend(data, &quorumpb.FetchReply{
		From: reply.From.toProto(), ClusterId: []byte(reply.ClusterID), Lineage: reply.Lineage,
		Level: int32(reply.Level), FoundingLevel: int32(reply.FoundingLevel),
		Founders: reply.Founders, HasData: reply.HasData,
		Term: reply.Term, Leader: reply.Leader.toProto(), Applied: reply.Applied,
		Member: reply.Member, Listed: reply.Listed, StalledDir: []byte(reply.StalledDir),
		Trimmed: reply.Trimmed, Snapshot: reply.Snapshot, Entries: reply.Entries,
	})
}

func (reply *fetchReply) UnmarshalBinary(data []byte) error {
	var m quorumpb.FetchReply
	if err := proto.Unmarshal(data, &m); err != nil {
		return err
	}
	if min(m.Level, m.FoundingLevel) < 0 || max(m.Level, m.FoundingLevel) > math.MaxInt16 {
		return errors.New("a format level is out of range")
	}
	from, fromErr := peerFromProto(m.From)
	leader, leaderErr := peerFromProto(m.Leader)
	*reply = fetchReply{
		From: from, ClusterID: string(m.ClusterId), Lineage: m.Lineage,
		Level: format.Level(m.Level), FoundingLevel: format.Level(m.FoundingLevel),
		Founders: m.Founders, HasData: m.HasData,
		Term: m.Term, Leader: leader, Applied: m.Applied, Member: m.Member, Listed: m.Listed,
		StalledDir: string(m.StalledDir),
		Trimmed:    m.Trimmed, Snapshot: m.Snapshot, Entries: m.Entries,
	}
	return errors.Join(fromErr, leaderErr)
}
