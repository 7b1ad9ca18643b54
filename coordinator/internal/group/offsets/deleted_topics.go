package offsets

// An offset's key has its topic's name, and its value the topic's id. A deleted topic gives up its
// name, so while the cluster keeps it, its offsets are moved to keys with its [protocol.DeletedName].
// They are moved back when it is undeleted, and removed when it is purged.
//
// Nothing depends on how soon a move is made. A read goes by the ids, and a commit that would
// overwrite another topic's offset has that moved first.

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/protocol"
)

// A departure is a topic's giving up a name.
type departure struct {
	topicID protocol.TopicID // zero if it is not known that any did
	at      int64            // in Unix milliseconds
}

// owner returns the topic whose offset a value under a name is. A value with its own expiry time has no
// id if it was written at format level 1, and is told apart by its time.
func (s *Store) owner(name string, value kmsg.OffsetCommitValue) protocol.TopicID {
	if value.TopicID != (protocol.TopicID{}) {
		return value.TopicID
	}
	if left := s.departures[name]; left.topicID != (protocol.TopicID{}) && value.CommitTimestamp <= left.at {
		return left.topicID
	}
	if id, _, exists := s.topics.Lookup(name); exists {
		return id
	}
	id, _ := s.topics.LastDeleted(name)
	return id
}

// home returns the name under which a topic's offsets belong, or "" if it is gone for good.
func (s *Store) home(id protocol.TopicID) string {
	name, deleted := s.topics.Stored(id)
	if deleted {
		return protocol.DeletedName(name, id)
	}
	return name
}

// served returns the topic whose offsets clients get for a name, or zero.
func (s *Store) served(name string) protocol.TopicID {
	if id, _, exists := s.topics.Lookup(name); exists {
		return id
	}
	return s.topics.Returning(name)
}

// hiddenTest returns a test for the offsets under a name that belong to another topic than clients mean
// by it. A new topic of the same name would have its first records skipped.
func (s *Store) hiddenTest(name string) func(kmsg.OffsetCommitValue) bool {
	id := s.served(name)
	return func(value kmsg.OffsetCommitValue) bool {
		return id == protocol.TopicID{} || s.owner(name, value) != id
	}
}

// orphanTest returns a test for the offsets under a name whose topic is gone for good.
func (s *Store) orphanTest(name string) func(kmsg.OffsetCommitValue) bool {
	return func(value kmsg.OffsetCommitValue) bool { return s.home(s.owner(name, value)) == "" }
}

// unmoved returns a group's offsets for a name that are still where they were while its topic was deleted.
func (s *Store) unmoved(group, name string) map[int32]entry {
	return s.groups[group][protocol.DeletedName(name, s.served(name))]
}

// servedName is the name by which clients ask for the offsets that a group has under a name.
func (s *Store) servedName(group, name string) string {
	if protocol.IsDeletedName(name) {
		for _, at := range s.groups[group][name] { // all have one id
			if own, _ := s.topics.Stored(at.value.TopicID); s.served(own) == at.value.TopicID {
				return own
			}
			break
		}
	}
	return name
}

// TopicLeft notes that a topic has given up a name, at a time in Unix milliseconds.
func (s *Store) TopicLeft(name string, id protocol.TopicID, at int64) {
	s.departures[name] = departure{topicID: id, at: at}
}

// SuspectAllTopics is for the end of a load: any topic may have been deleted or undeleted while no
// coordinator was there to see it.
func (s *Store) SuspectAllTopics() {
	for _, topics := range s.groups {
		for topic := range topics {
			s.departures[topic] = departure{}
		}
	}
}

// UnsettledGroups returns, in order, the groups with offsets that a topic has left under a name.
func (s *Store) UnsettledGroups() (ids []string) {
	for id := range s.groups {
		if s.isUnsettled(id) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

func (s *Store) isUnsettled(id string) bool {
	for name, partitions := range s.groups[id] {
		if _, suspect := s.departures[name]; !suspect {
			continue
		}
		atHome := func(value kmsg.OffsetCommitValue) bool { return s.home(s.owner(name, value)) == name }
		for _, at := range partitions {
			if !at.all(atHome) {
				return true
			}
		}
	}
	return false
}

// Orphans returns those of a group's keys whose offsets all belong to topics that are gone for good.
func (s *Store) Orphans(id string) []Key {
	return s.keys(id, func(topic string) func(entry) bool {
		orphaned := s.orphanTest(topic)
		return func(at entry) bool { return at.all(orphaned) }
	})
}

// Settled says that the offsets under the reported names have been moved or removed.
func (s *Store) Settled() { clear(s.departures) }

// Displaces reports whether a commit for a topic would overwrite what belongs to a deleted one.
func (s *Store) Displaces(key Key, topicID protocol.TopicID) bool {
	return !s.get(key).all(func(value kmsg.OffsetCommitValue) bool {
		owner := s.owner(key.Topic, value)
		return owner == topicID || s.home(owner) == ""
	})
}

// A Move takes an offset to the key where it belongs, which one batch must do: it removes From, and
// sets To unless Value is nil.
type Move struct {
	From, To Key
	Value    *kmsg.OffsetCommitValue
}

// Misplaced returns those of a group's keys whose offsets belong under another name. Those under a
// deleted topic's name come last, since the others may have to make way for them.
func (s *Store) Misplaced(id string) []Key {
	var leaving, returning []Key
	for _, key := range s.keys(id, s.misplacedTest) {
		if protocol.IsDeletedName(key.Topic) {
			returning = append(returning, key)
		} else {
			leaving = append(leaving, key)
		}
	}
	return append(leaving, returning...)
}

func (s *Store) misplacedTest(name string) func(entry) bool {
	return func(at entry) bool {
		if !at.committed {
			return false
		}
		home := s.home(s.owner(name, at.value))
		return home != "" && home != name
	}
}

// MoveOf says how to move a misplaced offset. It reports false while a transaction has an offset
// staged at either key, which a record written now would override.
func (s *Store) MoveOf(from Key) (Move, bool) {
	at := s.get(from)
	owner := s.owner(from.Topic, at.value)
	to := Key{Group: from.Group, Topic: s.home(owner), Partition: from.Partition}
	there := s.get(to)
	if to.Topic == "" || to == from || s.Displaces(to, owner) ||
		at.awaits(s.orphanTest(from.Topic)) || there.awaits(s.orphanTest(to.Topic)) {
		return Move{}, false
	}
	// Clients commit only under a topic's own name, so of two offsets the one there is the newer.
	if protocol.IsDeletedName(from.Topic) && there.committed && s.owner(to.Topic, there.value) == owner {
		return Move{From: from, To: to}, true
	}
	return Move{From: from, To: to, Value: new(withTopicID(at.value, owner))}, true
}
