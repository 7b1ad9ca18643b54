package offsets

// This file keeps the offsets of deleted topics. Unlike Kafka, Ottla keeps a deleted topic for a while,
// so that it can be undeleted together with its offsets. Meanwhile a new topic can take its name.
//
// An offset's key has the topic's name, and its value has the topic's id. So the offsets must follow
// their topic:
//
//   - When it is deleted, they are moved to keys with its [protocol.DeletedName].
//   - When it is undeleted, they are moved back.
//   - When it is purged, they are orphaned, and are removed.
//
// Correctness does not depend on how soon a move happens. A read compares topic ids, and a commit that
// would overwrite another topic's offset has that offset moved first.

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/protocol"
)

// A releasedName records which topic stopped using a name, and when.
type releasedName struct {
	topicID protocol.TopicID // zero if the name is only being checked after a load
	at      int64            // in Unix milliseconds
}

// topicOf returns the id of the topic to which an offset under a name belongs.
//
// Most values hold the id. One that was written at format level 1 with its own expiry time does not. It
// belongs to the topic that released the name if it was committed before then, or else to the topic
// that has the name now, or else to the last deleted topic that had it.
func (s *Store) topicOf(name string, value kmsg.OffsetCommitValue) protocol.TopicID {
	if value.TopicID != (protocol.TopicID{}) {
		return value.TopicID
	}
	if released := s.releasedNames[name]; released.topicID != (protocol.TopicID{}) && value.CommitTimestamp <= released.at {
		return released.topicID
	}
	if id, _, exists := s.topics.Lookup(name); exists {
		return id
	}
	id, _ := s.topics.LastDeleted(name)
	return id
}

// keyNameOf returns the topic name that the keys of a topic's offsets should have now. It returns "" if
// the topic is purged or unknown.
func (s *Store) keyNameOf(id protocol.TopicID) string {
	name, deleted := s.topics.Stored(id)
	if deleted {
		return protocol.DeletedName(name, id)
	}
	return name
}

// servedTopic returns the topic whose offsets a client gets when it asks for a name: the existing
// topic, or else one that is being undeleted under that name. It returns the zero id if there is
// neither.
func (s *Store) servedTopic(name string) protocol.TopicID {
	if id, _, exists := s.topics.Lookup(name); exists {
		return id
	}
	return s.topics.Returning(name)
}

// hiddenUnder returns a function that reports whether an offset under a name must be hidden from
// clients, because it belongs to an earlier topic of that name. A consumer of the new topic would
// otherwise start at the old offset and skip records.
func (s *Store) hiddenUnder(name string) func(kmsg.OffsetCommitValue) bool {
	id := s.servedTopic(name)
	return func(value kmsg.OffsetCommitValue) bool {
		return id == protocol.TopicID{} || s.topicOf(name, value) != id
	}
}

// orphanedUnder returns a function that reports whether an offset under a name belongs to a topic that
// is purged or unknown.
func (s *Store) orphanedUnder(name string) func(kmsg.OffsetCommitValue) bool {
	return func(value kmsg.OffsetCommitValue) bool { return s.keyNameOf(s.topicOf(name, value)) == "" }
}

// underDeletedName returns a group's offsets for an undeleted topic that are still stored under the
// topic's [protocol.DeletedName].
func (s *Store) underDeletedName(group, name string) map[int32]entry {
	return s.groups[group][protocol.DeletedName(name, s.servedTopic(name))]
}

// servedName returns the name by which clients ask for the offsets that a group has stored under name.
// The two differ only for an undeleted topic whose offsets have not been moved back yet.
func (s *Store) servedName(group, name string) string {
	if protocol.IsDeletedName(name) {
		for _, e := range s.groups[group][name] { // all entries here have the same topic id, so one is enough
			if own, _ := s.topics.Stored(e.value.TopicID); s.servedTopic(own) == e.value.TopicID {
				return own
			}
			break
		}
	}
	return name
}

// NameReleased records that a topic stopped using a name, at a time in Unix milliseconds. The caller
// then moves or removes the offsets of [Store.GroupsToRelocate], and finally calls
// [Store.ForgetReleasedNames].
func (s *Store) NameReleased(name string, id protocol.TopicID, at int64) {
	s.releasedNames[name] = releasedName{topicID: id, at: at}
}

// RecheckAllNames makes [Store.GroupsToRelocate] look at every topic name. Call it after loading,
// because any topic may have been deleted or undeleted while the partition had no coordinator.
func (s *Store) RecheckAllNames() {
	for _, topics := range s.groups {
		for topic := range topics {
			s.releasedNames[topic] = releasedName{}
		}
	}
}

// GroupsToRelocate returns the groups that have offsets under a released name which must be moved or
// removed, sorted by id.
func (s *Store) GroupsToRelocate() (ids []string) {
	for id := range s.groups {
		if s.needsRelocation(id) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

func (s *Store) needsRelocation(id string) bool {
	for name, partitions := range s.groups[id] {
		if _, released := s.releasedNames[name]; !released {
			continue
		}
		isUnderRightName := func(value kmsg.OffsetCommitValue) bool { return s.keyNameOf(s.topicOf(name, value)) == name }
		for _, e := range partitions {
			if !e.all(isUnderRightName) {
				return true
			}
		}
	}
	return false
}

// Orphans returns those of a group's keys at which every offset, committed or staged, belongs to a
// topic that is purged or unknown.
func (s *Store) Orphans(id string) []Key {
	return s.keys(id, func(topic string) func(entry) bool {
		orphaned := s.orphanedUnder(topic)
		return func(e entry) bool { return e.all(orphaned) }
	})
}

// ForgetReleasedNames is called once the offsets under the released names have been moved or removed.
func (s *Store) ForgetReleasedNames() { clear(s.releasedNames) }

// WouldOverwrite reports whether writing an offset of the topic topicID at key would overwrite an
// offset of another topic that has not been purged.
func (s *Store) WouldOverwrite(key Key, topicID protocol.TopicID) bool {
	return !s.get(key).all(func(value kmsg.OffsetCommitValue) bool {
		owner := s.topicOf(key.Topic, value)
		return owner == topicID || s.keyNameOf(owner) == ""
	})
}

// A Move takes an offset to the key where it belongs. The caller must write it as one batch: Value at
// To, unless Value is nil, and a tombstone at From.
type Move struct {
	From, To Key
	Value    *kmsg.OffsetCommitValue
}

// Misplaced returns those of a group's keys whose offsets belong under another name. Keys under a
// [protocol.DeletedName] come last, because the offsets of an undeleted topic can move back only after
// those of a later topic of that name have moved away.
func (s *Store) Misplaced(id string) []Key {
	var leaving, returning []Key
	for _, key := range s.keys(id, s.misplacedUnder) {
		if protocol.IsDeletedName(key.Topic) {
			returning = append(returning, key)
		} else {
			leaving = append(leaving, key)
		}
	}
	return append(leaving, returning...)
}

func (s *Store) misplacedUnder(name string) func(entry) bool {
	return func(e entry) bool {
		if !e.committed {
			return false
		}
		keyName := s.keyNameOf(s.topicOf(name, e.value))
		return keyName != "" && keyName != name
	}
}

// MoveOf returns the move for a misplaced offset. It reports false if the offset cannot move yet:
// either the new key holds another topic's offset, or a transaction has an offset staged at one of the
// two keys, which a record written now would override.
func (s *Store) MoveOf(from Key) (Move, bool) {
	e := s.get(from)
	topicID := s.topicOf(from.Topic, e.value)
	to := Key{Group: from.Group, Topic: s.keyNameOf(topicID), Partition: from.Partition}
	existing := s.get(to)
	if to.Topic == "" || to == from || s.WouldOverwrite(to, topicID) ||
		e.hasStagedOtherThan(s.orphanedUnder(from.Topic)) || existing.hasStagedOtherThan(s.orphanedUnder(to.Topic)) {
		return Move{}, false
	}
	// If the undeleted topic already has an offset under its own name, a client committed that after
	// the undeletion. It is the newer one, so only remove the old one.
	if protocol.IsDeletedName(from.Topic) && existing.committed && s.topicOf(to.Topic, existing.value) == topicID {
		return Move{From: from, To: to}, true
	}
	return Move{From: from, To: to, Value: new(withTopicID(e.value, topicID))}, true
}
