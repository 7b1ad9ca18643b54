package group

import (
	"math"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/protocol"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	never = math.MaxInt64
	// longestSleep keeps a far-off expiry time within the range of a time.Duration.
	longestSleep    = 365 * 24 * time.Hour
	purgeRetryDelay = 5 * time.Second
)

// watchExpiry notes that g has changed, so that it is examined within the check interval. There
// is no periodic sweep: a group that does not change sleeps until its next offset is due.
func (s *State) watchExpiry(g *group) {
	interval := s.settings.RetentionCheckInterval
	if at, running := g.expiry.Deadline(); !running || at.Sub(s.env.Now()) > interval {
		s.env.Schedule(&g.expiry, interval, func() { s.expire(g) })
	}
}

// expire removes the offsets that are due, and the group once nothing is left of it.
func (s *State) expire(g *group) {
	now, next, expired := s.env.Now().UnixMilli(), int64(never), 0
	for _, topic := range sortedKeys(g.offsets) {
		orphaned := s.orphanTest(topic)
		err := s.removeOffsets(g, topic, func(at position) bool {
			if at.awaits(orphaned) {
				return false // the marker brings the group up again
			}
			due := s.expiryTime(g, topic, at.value)
			if due > now && !at.all(orphaned) {
				next = min(next, due)
				return false
			}
			expired++
			return true
		})
		if err != nil {
			s.watchExpiry(g)
			return
		}
	}
	if expired > 0 {
		s.logger.Info("offsets expired", "group", g.id, "offsets", expired)
		s.counters.OffsetExpirations.Add(int64(expired))
	}
	switch {
	case len(g.offsets) == 0 && !g.hasMembers() && len(g.classic.pending) == 0:
		if s.deleteGroup(g) != nil {
			s.watchExpiry(g)
		}
	case next != never:
		sleep := time.Duration(min(next-now, longestSleep.Milliseconds())) * time.Millisecond
		s.env.Schedule(&g.expiry, max(sleep, s.settings.RetentionCheckInterval), func() { s.expire(g) })
	}
}

// expiryTime says when an offset expires if its group stays as it is (KIP-211, KIP-496).
func (s *State) expiryTime(g *group, topic string, value kmsg.OffsetCommitValue) int64 {
	unused, emptySince := g.abandoned(topic)
	switch {
	case !unused:
		return never
	case value.ExpireTimestamp != -1:
		return value.ExpireTimestamp
	}
	return later(max(value.CommitTimestamp, emptySince), s.settings.Retention.Milliseconds())
}

// abandoned reports whether the group is known not to consume a topic. If it has had members and
// has none now, emptySince says when the last one went.
func (g *group) abandoned(topic string) (unused bool, emptySince int64) {
	switch c, modern := g.classic, g.modern(); {
	case modern != nil && len(modern.members) == 0:
		return true, modern.assignedAt
	case modern != nil:
		return !modern.consumes(topic), math.MinInt64
	case c.phase == empty && c.protocolType != "":
		return true, c.since
	default:
		return c.phase == empty || c.phase == stable && c.subscribed != nil && !c.subscribed[topic], math.MinInt64
	}
}

// orphanTest returns a test for offsets that belong to a deleted topic of this name. They are
// never served, even before their tombstones are written: a new topic of the same name would
// have its first records skipped.
func (s *State) orphanTest(topic string) func(kmsg.OffsetCommitValue) bool {
	id, _, exists := s.topics.Lookup(topic)
	deletedAt, deleted := s.deletedAt[topic]
	return func(value kmsg.OffsetCommitValue) bool {
		if value.TopicID == (protocol.TopicID{}) {
			return !exists || deleted && value.CommitTimestamp <= deletedAt
		}
		return !exists || value.TopicID != id
	}
}

// TopicsDeleted removes the offsets of topics that are gone from the metadata, or replaced there.
func (s *State) TopicsDeleted(names []string) {
	for _, name := range names {
		s.deletedAt[name] = s.env.Now().UnixMilli()
	}
	s.purgeDeletedTopics()
}

func (s *State) purgeDeletedTopics() {
	var affected []string
	for id, g := range s.groups {
		if s.hasOrphans(g) {
			affected = append(affected, id)
		}
	}
	slices.Sort(affected)
	for _, id := range affected {
		g := s.groups[id]
		s.watchExpiry(g)
		for _, topic := range sortedKeys(g.offsets) {
			orphaned := s.orphanTest(topic)
			if s.removeOffsets(g, topic, func(at position) bool { return at.all(orphaned) }) != nil {
				s.env.Schedule(&s.purgeRetry, purgeRetryDelay, s.purgeDeletedTopics)
				return
			}
		}
	}
	clear(s.deletedAt)
}

func (s *State) hasOrphans(g *group) bool {
	for topic, partitions := range g.offsets {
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
