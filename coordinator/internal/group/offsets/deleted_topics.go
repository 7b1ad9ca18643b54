package offsets

import (
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/protocol"
)

// orphanTest returns a test for offsets that belong to a deleted topic of this name. They are
// never served, even before their tombstones are written: a new topic of the same name would
// have its first records skipped.
func (s *Store) orphanTest(topic string) func(kmsg.OffsetCommitValue) bool {
	id, _, exists := s.topics.Lookup(topic)
	deletedAt, deleted := s.deletedAt[topic]
	return func(value kmsg.OffsetCommitValue) bool {
		if value.TopicID == (protocol.TopicID{}) {
			return !exists || deleted && value.CommitTimestamp <= deletedAt
		}
		return !exists || value.TopicID != id
	}
}

// TopicDeleted notes that a topic went from the metadata, or was replaced there, at a time in Unix
// milliseconds.
func (s *Store) TopicDeleted(name string, at int64) { s.deletedAt[name] = at }

// SuspectAllTopics is for the end of a load: any topic may have been deleted while no coordinator
// was there to see it.
func (s *Store) SuspectAllTopics() {
	for _, topics := range s.groups {
		for topic := range topics {
			s.deletedAt[topic] = math.MinInt64
		}
	}
}

// GroupsWithOrphans returns, in order, the groups with offsets of the topics that were reported.
func (s *Store) GroupsWithOrphans() (ids []string) {
	for id := range s.groups {
		if s.hasOrphans(id) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

func (s *Store) hasOrphans(id string) bool {
	for topic, partitions := range s.groups[id] {
		if _, suspect := s.deletedAt[topic]; !suspect {
			continue
		}
		orphaned := s.orphanTest(topic)
		for _, at := range partitions {
			if at.all(orphaned) {
				return true
			}
		}
	}
	return false
}

// Orphans returns those of a group's keys whose offsets all belong to deleted topics.
func (s *Store) Orphans(id string) []Key {
	return s.keys(id, func(topic string) func(entry) bool {
		orphaned := s.orphanTest(topic)
		return func(at entry) bool { return at.all(orphaned) }
	})
}

// OrphansRemoved says that the offsets of the reported topics all have their tombstones.
func (s *Store) OrphansRemoved() { clear(s.deletedAt) }
