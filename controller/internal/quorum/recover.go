package quorum

import (
	"errors"

	"github.com/ottla-dev/ottla/controller/internal/store"
)

// recoveryGap is how far Rebuild advances the index, so that it does not reuse the indexes of entries
// that only the lost voters had.
const recoveryGap = 1_000_000

// A Survivor is the log of a stopped voter, replayed to its end. That includes entries that are not known
// to be committed, because the lost majority may have committed them.
type Survivor struct {
	NodeID      int32
	Term, Index uint64
	Voters      []int32

	store  store.Store
	stored store.State
	replay replay
	self   Peer
}

// ReadSurvivor replays the log in s into machine, and changes nothing.
func ReadSurvivor(s store.Store, machine Machine) (*Survivor, error) {
	stored, err := s.Load()
	if err != nil {
		return nil, err
	}
	if stored.Snapshot == nil {
		return nil, errors.New("this node holds no metadata; recover on a node that was a voter")
	}
	r := replay{machine: machine}
	if err := r.restore(stored.Snapshot); err != nil {
		return nil, err
	}
	self, _ := r.roster.byRaftID(stored.RaftID)
	for _, entry := range stored.Entries {
		if _, err := r.apply(entry); err != nil {
			return nil, err
		}
	}
	return &Survivor{
		NodeID: self.NodeID, Term: r.term, Index: r.index, Voters: NodeIDs(r.roster.voters()),
		store: s, stored: stored, replay: r, self: self.Peer,
	}, nil
}

// Rebuild applies one last entry, and makes the survivor the only voter of a new lineage. Voters of the
// old lineage can then neither join it by accident nor disturb it.
func (s *Survivor) Rebuild(data []byte) error {
	index, machine := s.Index+recoveryGap, s.replay.machine
	if err := machine.Apply(index, data); err != nil {
		return err
	}
	alone := roster{ClusterID: s.replay.roster.ClusterID, Lineage: randomID(nil)}.with(member{s.self, voter})
	term := max(s.Term, s.stored.Hard.GetTerm()) + 1
	snapshot := newSnapshot(index, term, machine.Level(), alone, machine.Snapshot())
	return saveSnapshot(s.store, s.stored, snapshot)
}
