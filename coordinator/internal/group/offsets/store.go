// Package offsets holds the committed offsets of one partition of __consumer_offsets, and those that
// open transactions have staged there.
//
// Offsets outlive a group's members, and do not depend on the protocol that those speak, so this
// package knows nothing of either. It writes nothing: its caller stores a record, and then applies it.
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

// DeletedTopics are those that the cluster keeps after their deletion.
type DeletedTopics interface {
	// Stored finds a topic, deleted or not, and gives the name that clients gave it, or "".
	Stored(id protocol.TopicID) (name string, deleted bool)
	// LastDeleted finds the latest that had a name.
	LastDeleted(name string) (id protocol.TopicID, ok bool)
	// Returning finds the one that is being undeleted under a name, or gives zero.
	Returning(name string) protocol.TopicID
}

// A Key names one group's offset in one partition.
type Key struct {
	Group, Topic string
	Partition    int32
}

// A Store has the offsets of all the groups of a shard. Compaction may have removed whatever came
// before a record, so nothing that a record names is assumed to exist.
type Store struct {
	topics Topics

	groups map[string]map[string]map[int32]entry // by group, topic and partition; none is empty
	count  int                                   // of the entries of all groups

	// transactions has, by producer id, the entries in which its open transaction staged offsets.
	transactions map[int64]map[Key]struct{}

	// departures has the names under which offsets may have to be moved or removed.
	departures map[string]departure
}

// NewStore returns an empty store.
func NewStore(topics Topics) *Store {
	return &Store{
		topics: topics, groups: map[string]map[string]map[int32]entry{},
		transactions: map[int64]map[Key]struct{}{}, departures: map[string]departure{},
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

// keys returns, in order, those of a group's keys that pass the test for their topic.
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

// Apply sets an offset, or removes it and the staged ones if value is nil.
func (s *Store) Apply(key Key, value *kmsg.OffsetCommitValue) {
	at := s.get(key)
	if value != nil {
		at.commit(*value, len(at.staged))
		s.set(key, at)
		return
	}
	for _, staged := range at.staged {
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
