package offsets

import (
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/protocol"
)

// Never is the expiry time of an offset that is in use.
const Never = math.MaxInt64

// A Usage reports whether a group is known not to consume a topic. Only the offsets of such a topic can
// expire. If the group once had members and is empty now, emptySince is when the last one left, in Unix
// milliseconds. Otherwise it is math.MinInt64.
type Usage func(topic string) (unused bool, emptySince int64)

// Expired returns those of a group's keys whose offsets have expired at now (KIP-211, KIP-496), or
// belong to topics that no longer exist. next is when the next one will expire if the group does not
// change. Times are in Unix milliseconds.
//
// If retention is 0, an offset expires only if its commit request set a retention time.
func (s *Store) Expired(
	id string, now int64, retention time.Duration, usage Usage,
) (keys []Key, next int64) {
	next = Never
	keys = s.keys(id, func(topic string) func(entry) bool {
		orphaned, hidden := s.orphanedUnder(topic), s.hiddenUnder(topic)
		unused, emptySince := usage(topic)
		return func(e entry) bool {
			if e.hasStagedOtherThan(orphaned) {
				return false // the transaction's marker schedules another check
			}
			due := int64(Never)
			if unused && !hidden(e.value) { // a deleted topic's offsets stay until it is purged
				due = expiryTime(e.value, emptySince, retention)
			}
			if due > now && !e.all(orphaned) {
				next = min(next, due)
				return false
			}
			return true
		}
	})
	return keys, next
}

// expiryTime returns when an unused offset expires. A time that came with the commit takes precedence.
// Otherwise retention counts from the commit or from when the group became empty, whichever is later.
func expiryTime(value kmsg.OffsetCommitValue, emptySince int64, retention time.Duration) int64 {
	if value.ExpireTimestamp != -1 {
		return value.ExpireTimestamp
	}
	if at := protocol.OffsetTag(&value.UnknownTags, expiryTag); at >= 0 {
		return at
	}
	if retention == 0 {
		return Never
	}
	return addMillis(max(value.CommitTimestamp, emptySince), retention.Milliseconds())
}

// IdleSince looks at the offsets that a group does not use now, and returns the latest time at which it
// used any of them. It returns Never if the group uses all of its offsets.
func (s *Store) IdleSince(id string, usage Usage) int64 {
	since, found := int64(math.MinInt64), false
	for topic, entries := range s.groups[id] {
		if unused, emptySince := usage(topic); unused {
			for _, e := range entries {
				since, found = max(since, emptySince, e.value.CommitTimestamp), true
			}
		}
	}
	if !found {
		return Never
	}
	return since
}

// addMillis adds milliseconds to a time without overflowing.
func addMillis(at, delay int64) int64 {
	if delay > 0 && at > math.MaxInt64-delay {
		return math.MaxInt64
	}
	return at + delay
}
