package offsets

import (
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/protocol"
)

// Never is the expiry time of an offset that is in use.
const Never = math.MaxInt64

// A Usage says whether a group is known not to consume a topic. If it has had members and has none
// now, emptySince is when the last one went, in Unix milliseconds. Otherwise it is math.MinInt64.
type Usage func(topic string) (unused bool, emptySince int64)

// Expired returns those of a group's keys whose offsets are due at now, and when the next will be if
// the group stays as it is (KIP-211, KIP-496). Times are Unix milliseconds. With a retention of 0,
// only offsets that were committed with their own expire.
func (s *Store) Expired(
	id string, now int64, retention time.Duration, usage Usage,
) (keys []Key, next int64) {
	next = Never
	keys = s.keys(id, func(topic string) func(entry) bool {
		orphaned, hidden := s.orphanTest(topic), s.hiddenTest(topic)
		unused, emptySince := usage(topic)
		return func(at entry) bool {
			if at.awaits(orphaned) {
				return false // the marker brings the group up again
			}
			due := int64(Never)
			if unused && !hidden(at.value) { // a deleted topic's offsets stay as long as it does
				due = expiryTime(at.value, emptySince, retention)
			}
			if due > now && !at.all(orphaned) {
				next = min(next, due)
				return false
			}
			return true
		}
	})
	return keys, next
}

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
	return later(max(value.CommitTimestamp, emptySince), retention.Milliseconds())
}

// IdleSince returns when a group last used any of the offsets that it does not use now, or Never if it
// has none such.
func (s *Store) IdleSince(id string, usage Usage) int64 {
	since, found := int64(math.MinInt64), false
	for topic, entries := range s.groups[id] {
		if unused, emptySince := usage(topic); unused {
			for _, at := range entries {
				since, found = max(since, emptySince, at.value.CommitTimestamp), true
			}
		}
	}
	if !found {
		return Never
	}
	return since
}

// later adds milliseconds to a time without overflowing.
func later(at, delay int64) int64 {
	if delay > 0 && at > math.MaxInt64-delay {
		return math.MaxInt64
	}
	return at + delay
}
