package group

import (
	"time"

	"github.com/ottla-dev/ottla/coordinator/internal/group/offsets"
)

// longestSleep keeps a far-off expiry time within the range of a time.Duration.
const longestSleep = 365 * 24 * time.Hour

// Changed must follow any change to g that could let an offset expire, or leave g with nothing. It
// has g examined within the check interval. There is no periodic sweep: a group that does not change
// sleeps until its next offset is due.
func (s *State) Changed(g *Group) {
	interval := s.settings.RetentionCheckInterval
	if at, running := g.expiry.Deadline(); !running || at.Sub(s.Env.Now()) > interval {
		s.Env.Schedule(&g.expiry, interval, func() { s.expire(g) })
	}
}

// expire removes the offsets that are due, and the group once nothing is left of it.
func (s *State) expire(g *Group) {
	if s.moveOffsets(g.ID) != nil {
		s.Changed(g)
		return
	}
	now := s.Env.Now().UnixMilli()
	expired, next := s.offsets.Expired(g.ID, now, s.settings.Retention, g.rules().Unused)
	if s.removeOffsets(expired...) != nil {
		s.Changed(g)
		return
	}
	if len(expired) > 0 {
		s.Logger.Info("offsets expired", "group", g.ID, "offsets", len(expired))
		s.counters.OffsetExpirations.Add(int64(len(expired)))
	}
	switch {
	case !s.offsets.HasGroup(g.ID) && g.isVacant():
		if s.deleteGroup(g) != nil {
			s.Changed(g)
		}
	case next != offsets.Never:
		sleep := time.Duration(min(next-now, longestSleep.Milliseconds())) * time.Millisecond
		s.Env.Schedule(&g.expiry, max(sleep, s.settings.RetentionCheckInterval), func() { s.expire(g) })
	}
}
