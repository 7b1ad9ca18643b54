package quorum

import (
	"fmt"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/ottla-dev/ottla/internal/format"
)

// A Machine is the state that the quorum replicates. One goroutine calls it. An error stops the
// node, because skipping an entry would leave it with a different state from the others.
type Machine interface {
	// InitialSnapshot returns the snapshot with which a new cluster begins at index.
	InitialSnapshot(index uint64, clusterID string, level format.Level) ([]byte, error)
	// Apply is called for every committed index in turn. The quorum's own entries have no data.
	Apply(index uint64, data []byte) error
	// Level is the cluster's format level as of the last index applied.
	Level() format.Level
	Snapshot() []byte
	Restore(snapshot []byte) error
}

// A replay holds the result of applying the committed log up to an index. Members, observers and offline
// recovery all apply entries through it.
type replay struct {
	machine     Machine
	roster      roster
	index, term uint64
}

// apply applies the next entry. It returns the change of membership that the entry holds, if any.
func (r *replay) apply(e *pb.Entry) (change *pb.ConfChangeV2, err error) {
	if e.GetIndex() != r.index+1 {
		return nil, fmt.Errorf("metadata entry %d follows entry %d", e.GetIndex(), r.index)
	}
	data, next := e.GetData(), r.roster
	if e.GetType() != pb.EntryNormal {
		change = &pb.ConfChangeV2{}
		err = proto.Unmarshal(data, change)
		if err == nil {
			next, _, err = decodeRoster(change.GetContext())
		}
		data = nil
	}
	if err == nil {
		err = r.machine.Apply(e.GetIndex(), data)
	}
	if err != nil {
		return nil, fmt.Errorf("apply metadata entry %d: %w", e.GetIndex(), err)
	}
	r.roster, r.index, r.term = next, e.GetIndex(), e.GetTerm()
	return change, nil
}

func (r *replay) restore(s *pb.Snapshot) error {
	next, data, err := decodeRoster(s.GetData())
	if err == nil {
		err = r.machine.Restore(data)
	}
	if err != nil {
		return fmt.Errorf("load the metadata snapshot at %d: %w", s.GetMetadata().GetIndex(), err)
	}
	r.roster, r.index, r.term = next, s.GetMetadata().GetIndex(), s.GetMetadata().GetTerm()
	return nil
}

func (r *replay) snapshot() *pb.Snapshot {
	return newSnapshot(r.index, r.term, r.machine.Level(), r.roster, r.machine.Snapshot())
}

func newSnapshot(
	index, term uint64, level format.Level, members roster, state []byte,
) *pb.Snapshot {
	return &pb.Snapshot{
		Data:     append(members.encode(level), state...),
		Metadata: &pb.SnapshotMetadata{Index: &index, Term: &term, ConfState: members.confState()},
	}
}
