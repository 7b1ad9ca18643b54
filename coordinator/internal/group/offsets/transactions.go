package offsets

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/protocol/record"
)

func (s *Store) stage(producerID int64, key Key, value kmsg.OffsetCommitValue) {
	at := s.get(key)
	at.staged = slices.DeleteFunc(at.staged, func(o stagedOffset) bool {
		return o.producerID == producerID
	})
	at.staged = append(at.staged, stagedOffset{producerID: producerID, value: value})
	s.set(key, at)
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

// ApplyMarker ends a producer's transaction. It returns the groups that this touched, in order, and
// how many offsets it committed. There may be none: markers are retried, and compaction removes what
// a transaction wrote before it removes the marker.
func (s *Store) ApplyMarker(producerID int64, marker record.Marker) (groups []string, committed int) {
	touched := map[string]bool{}
	for key := range s.transactions[producerID] {
		at := s.get(key)
		i := slices.IndexFunc(at.staged, func(o stagedOffset) bool { return o.producerID == producerID })
		if marker.Commit && !at.staged[i].overtaken {
			at.commit(at.staged[i].value, i)
			committed++
		}
		at.staged = slices.Delete(at.staged, i, i+1)
		s.set(key, at)
		touched[key.Group] = true
	}
	delete(s.transactions, producerID)
	return sortedKeys(touched), committed
}
