package group

import (
	"time"

	"github.com/ottla-dev/ottla/coordinator/internal/group/offsets"
)

// longestSleep keeps a far-off expiry time within the range of a time.Duration.
const longestSleep = 365 * 24 * time.Hour

// ScheduleExpiryCheck has g checked within offsets.retention.check.interval.ms. Call it after any
// change that could let one of g's offsets expire, or leave g with no members and no offsets.
//
// Unlike Kafka, Ottla has no periodic scan of all groups. A group that does not change is next checked
// when its earliest offset is due.
func (s *State) ScheduleExpiryCheck(g *Group) {
	interval := s.settings.RetentionCheckInterval
	if at, running := g.expiry.Deadline(); !running || at.Sub(s.Env.Now()) > interval {
		s.Env.Schedule(&g.expiry, interval, func() { s.expire(g) })
	}
}

// expire removes g's expired offsets, and deletes g if it then has neither offsets nor members.
// Otherwise it schedules the next check.
func (s *State) expire(g *Group) {
	if err := s.moveOffsets(g.ID); err != nil {
		s.ScheduleExpiryCheck(g)
		return
	}
	now := s.Env.Now().UnixMilli()
	expired, next := s.offsets.Expired(g.ID, now, s.settings.Retention, g.membershipOrNone().Unused)
	if err := s.removeOffsets(expired...); err != nil {
		s.ScheduleExpiryCheck(g)
		return
	}
	if len(expired) > 0 {
		s.Logger.Info("offsets expired", "group", g.ID, "offsets", len(expired))
		s.counters.OffsetExpirations.Add(int64(len(expired)))
	}
	switch {
	case !s.offsets.HasGroup(g.ID) && g.hasNoMembers():
		if err := s.deleteGroup(g); err != nil {
			s.ScheduleExpiryCheck(g)
		}
	case next != offsets.Never:
		sleep := time.Duration(min(next-now, longestSleep.Milliseconds())) * time.Millisecond
		s.Env.Schedule(&g.expiry, max(sleep, s.settings.RetentionCheckInterval), func() { s.expire(g) })
	}
}
