package offsets

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/protocol/record"
)

// stage adds an offset to a producer's open transaction, in place of one that it staged at key before.
func (s *Store) stage(producerID int64, key Key, value kmsg.OffsetCommitValue) {
	e := s.get(key)
	e.staged = slices.DeleteFunc(e.staged, func(o stagedOffset) bool {
		return o.producerID == producerID
	})
	e.staged = append(e.staged, stagedOffset{producerID: producerID, value: value})
	s.set(key, e)
	if s.transactions[producerID] == nil {
		s.transactions[producerID] = map[Key]struct{}{}
	}
	s.transactions[producerID][key] = struct{}{}
}

// unstage forgets that a producer's transaction holds an offset for key.
func (s *Store) unstage(producerID int64, key Key) {
	delete(s.transactions[producerID], key)
	if len(s.transactions[producerID]) == 0 {
		delete(s.transactions, producerID)
	}
}

// ApplyMarker commits or aborts the offsets that a producer has staged. It returns the ids of the
// groups affected, sorted, and how many offsets it committed.
//
// A marker may find nothing staged. Markers are retried, and compaction removes a transaction's records
// before it removes the marker.
func (s *Store) ApplyMarker(producerID int64, marker record.Marker) (groups []string, committed int) {
	touched := map[string]bool{}
	for key := range s.transactions[producerID] {
		e := s.get(key)
		i := slices.IndexFunc(e.staged, func(o stagedOffset) bool { return o.producerID == producerID })
		if marker.Commit && !e.staged[i].superseded {
			e.commit(e.staged[i].value, i)
			committed++
		}
		e.staged = slices.Delete(e.staged, i, i+1)
		s.set(key, e)
		touched[key.Group] = true
	}
	delete(s.transactions, producerID)
	return sortedKeys(touched), committed
}
