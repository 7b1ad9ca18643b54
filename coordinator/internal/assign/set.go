package assign

import (
	"bytes"
	"cmp"
	"iter"
	"slices"

	"github.com/ottla-dev/ottla/protocol"
)

// A Partition names a partition by topic id, so a topic that is deleted and created again has different
// partitions.
type Partition struct {
	Topic protocol.TopicID
	Index int32
}

func compare(a, b Partition) int {
	if a.Topic != b.Topic {
		return bytes.Compare(a.Topic[:], b.Topic[:])
	}
	return cmp.Compare(a.Index, b.Index)
}

// A Set is a sorted list of distinct partitions. It is immutable.
type Set []Partition

// NewSet sorts partitions in place, removes the repeats and returns the result. The caller must not use
// the slice afterwards.
func NewSet(partitions []Partition) Set {
	slices.SortFunc(partitions, compare)
	return slices.Compact(partitions)
}

// Contains reports whether p is in s.
func (s Set) Contains(p Partition) bool {
	_, found := slices.BinarySearchFunc(s, p, compare)
	return found
}

// Overlaps reports whether the sets have a partition in common.
func (s Set) Overlaps(other Set) bool { return slices.ContainsFunc(s, other.Contains) }

// Split returns the partitions that pass the test, and the rest.
func (s Set) Split(test func(Partition) bool) (passed, failed Set) {
	for _, p := range s {
		if test(p) {
			passed = append(passed, p)
		} else {
			failed = append(failed, p)
		}
	}
	return passed, failed
}

// Without returns the partitions of s that are not in other.
func (s Set) Without(other Set) Set {
	_, rest := s.Split(other.Contains)
	return rest
}

// With returns the partitions that are in either set.
func (s Set) With(other Set) Set { return NewSet(slices.Concat(s, other)) }

// ByTopic yields each topic with the indexes of its partitions, in a new slice.
func (s Set) ByTopic() iter.Seq2[protocol.TopicID, []int32] {
	return func(yield func(protocol.TopicID, []int32) bool) {
		for rest := s; len(rest) > 0; {
			topic := rest[0].Topic
			var indexes []int32
			for ; len(rest) > 0 && rest[0].Topic == topic; rest = rest[1:] {
				indexes = append(indexes, rest[0].Index)
			}
			if !yield(topic, indexes) {
				return
			}
		}
	}
}
