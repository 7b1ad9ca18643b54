// Package offsets holds the offsets of one partition of __consumer_offsets. An offset is either
// committed, or staged: written by a transaction that is still open. Kafka calls those pending
// transactional offsets.
//
// Offsets outlive a group's members and do not depend on its rebalance protocol, so this package knows
// about neither. It never writes to the log. The caller writes a record first, and then calls
// [Store.Apply] or [Store.Replay].
//
// Start with [Store] and entry.go. transactions.go applies markers, expiry.go applies retention, and
// deleted_topics.go handles topics that are deleted and undeleted.
package offsets

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/protocol"
)

// Topics is the cluster's current metadata.
type Topics interface {
	Lookup(name string) (id protocol.TopicID, partitions int32, ok bool)
	DeletedTopics
}

// DeletedTopics finds the topics that were deleted but not yet purged, and so can still be undeleted.
type DeletedTopics interface {
	// Stored returns the name that clients gave a topic, and whether it is deleted. The name is "" if
	// the topic is unknown or purged.
	Stored(id protocol.TopicID) (name string, deleted bool)
	// LastDeleted returns the most recently deleted topic that had a name.
	LastDeleted(name string) (id protocol.TopicID, ok bool)
	// Returning returns the topic that is being undeleted under a name, or the zero id.
	Returning(name string) protocol.TopicID
}

// A Key names one group's offset in one partition.
type Key struct {
	Group, Topic string
	Partition    int32
}

// A Store holds the offsets of all groups of a shard. It is not safe for concurrent use.
//
// Compaction may have removed any earlier record, so applying a record never assumes that the group,
// offset or transaction it names exists.
type Store struct {
	topics Topics

	groups map[string]map[string]map[int32]entry // by group, topic and partition; no inner map is empty
	count  int                                   // the number of entries in groups

	// transactions holds, for each producer id, the keys at which its open transaction has staged an
	// offset.
	transactions map[int64]map[Key]struct{}

	// releasedNames holds the topic names under which offsets may have to be moved or removed.
	releasedNames map[string]releasedName
}

// NewStore returns an empty store.
func NewStore(topics Topics) *Store {
	return &Store{
		topics: topics, groups: map[string]map[string]map[int32]entry{},
		transactions: map[int64]map[Key]struct{}{}, releasedNames: map[string]releasedName{},
	}
}

// Len counts the keys that have an offset, committed or staged.
func (s *Store) Len() int { return s.count }

// HasGroup reports whether a group has any offset, committed or staged.
func (s *Store) HasGroup(id string) bool { return len(s.groups[id]) > 0 }

// Has reports whether key has an offset, committed or staged.
func (s *Store) Has(key Key) bool {
	_, ok := s.groups[key.Group][key.Topic][key.Partition]
	return ok
}

// Keys returns all of a group's keys, in order.
func (s *Store) Keys(id string) []Key {
	return s.keys(id, func(string) func(entry) bool { return func(entry) bool { return true } })
}

// keys returns, in order, those of a group's keys whose entries pass a test. testFor is called once for
// each topic, and returns the test for that topic's entries.
func (s *Store) keys(id string, testFor func(topic string) func(entry) bool) (keys []Key) {
	for _, topic := range sortedKeys(s.groups[id]) {
		entries, test := s.groups[id][topic], testFor(topic)
		for _, partition := range sortedKeys(entries) {
			if test(entries[partition]) {
				keys = append(keys, Key{id, topic, partition})
			}
		}
	}
	return keys
}

// Apply sets a committed offset. If value is nil, it removes the committed offset and all staged ones.
func (s *Store) Apply(key Key, value *kmsg.OffsetCommitValue) {
	e := s.get(key)
	if value != nil {
		e.commit(*value, len(e.staged))
		s.set(key, e)
		return
	}
	for _, staged := range e.staged {
		s.unstage(staged.producerID, key)
	}
	s.remove(key)
}

func (s *Store) get(key Key) entry { return s.groups[key.Group][key.Topic][key.Partition] }

// set stores e, or forgets the key if e holds nothing.
func (s *Store) set(key Key, e entry) {
	if !e.committed && len(e.staged) == 0 {
		s.remove(key)
		return
	}
	topics := s.groups[key.Group]
	if topics == nil {
		topics = map[string]map[int32]entry{}
		s.groups[key.Group] = topics
	}
	entries := topics[key.Topic]
	if entries == nil {
		entries = map[int32]entry{}
		topics[key.Topic] = entries
	}
	before := len(entries)
	entries[key.Partition] = e
	s.count += len(entries) - before
}

func (s *Store) remove(key Key) {
	if !s.Has(key) {
		return
	}
	s.count--
	topics := s.groups[key.Group]
	delete(topics[key.Topic], key.Partition)
	if len(topics[key.Topic]) == 0 {
		delete(topics, key.Topic)
	}
	if len(topics) == 0 {
		delete(s.groups, key.Group)
	}
}

func sortedKeys[K string | int32, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }
