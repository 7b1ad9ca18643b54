package group

import (
	"cmp"
	"slices"
	"time"
)

const (
	// evictableAfter is how long offsets must have been unused before a full shard may evict them. It
	// is Kafka's default for offsets.retention.minutes.
	evictableAfter = 7 * 24 * time.Hour
	// idleSearchInterval is the least time between two searches, each of which reads every offset.
	idleSearchInterval = time.Minute
)

// idleQueues holds the ids of the groups that the last search found to have evictable offsets, the
// longest idle first. A group that qualified after the search has been idle for less time than these,
// so the order stays right. A group may have become active again, so each is checked once more before
// it is evicted.
type idleQueues struct {
	withoutMembers []string // these are deleted whole
	withMembers    []string // these lose only the offsets of topics that they no longer subscribe to
	searched       time.Time
}

// evictGroups deletes idle groups for as long as full reports true, but never the group named except.
// If offsets.retention.minutes is set, nothing is evicted: only that setting then removes offsets.
func (s *State) evictGroups(except string, full func() bool) error {
	return s.evictFrom(&s.idle.withoutMembers, except, full, s.evictGroup)
}

// evictOffsets is like evictGroups. If the shard is still full afterwards, it also removes the offsets
// that groups with members have for topics they no longer subscribe to.
func (s *State) evictOffsets(except string, full func() bool) error {
	if err := s.evictGroups(except, full); err != nil {
		return err
	}
	return s.evictFrom(&s.idle.withMembers, except, full, s.evictUnusedOffsets)
}

func (s *State) evictFrom(queue *[]string, except string, full func() bool, evict func(*Group) error) error {
	for s.settings.Retention == 0 && full() {
		if len(*queue) == 0 {
			s.searchIdle()
		}
		if len(*queue) == 0 {
			return nil
		}
		if g := s.groups[(*queue)[0]]; g != nil && g.ID != except && s.isEvictable(s.idleSince(g)) {
			if err := s.moveOffsets(g.ID); err != nil {
				return err
			}
			if err := evict(g); err != nil {
				return err
			}
		}
		*queue = (*queue)[1:]
	}
	return nil
}

func (s *State) idleSince(g *Group) int64 {
	return s.offsets.IdleSince(g.ID, g.membershipOrNone().Unused)
}

func (s *State) isEvictable(idleSince int64) bool {
	return idleSince <= s.Env.Now().Add(-evictableAfter).UnixMilli()
}

// searchIdle refills the idle queues, unless it has done so within idleSearchInterval.
func (s *State) searchIdle() {
	now := s.Env.Now()
	if now.Sub(s.idle.searched).Abs() < idleSearchInterval {
		return
	}
	type candidate struct {
		*Group
		since int64
	}
	var found []candidate
	for _, g := range s.groups {
		if since := s.idleSince(g); s.isEvictable(since) {
			found = append(found, candidate{g, since})
		}
	}
	slices.SortFunc(found, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.since, b.since), cmp.Compare(a.ID, b.ID))
	})
	s.idle = idleQueues{searched: now}
	for _, c := range found {
		if c.hasNoMembers() {
			s.idle.withoutMembers = append(s.idle.withoutMembers, c.ID)
		} else if c.membershipOrNone().Status().Members > 0 {
			s.idle.withMembers = append(s.idle.withMembers, c.ID)
		}
	}
}

// evictGroup deletes g if all of its offsets are evictable, and otherwise does nothing. An offset is
// not evictable while it is in an open transaction, or belongs to a deleted topic that can still be
// undeleted.
func (s *State) evictGroup(g *Group) error {
	due, _ := s.offsets.Expired(g.ID, s.Env.Now().UnixMilli(), evictableAfter, g.membershipOrNone().Unused)
	if !g.hasNoMembers() || len(due) < len(s.offsets.Keys(g.ID)) {
		return nil
	}
	if err := s.deleteGroup(g); err != nil {
		return err
	}
	s.noteEviction(g, len(due))
	return nil
}

func (s *State) evictUnusedOffsets(g *Group) error {
	due, _ := s.offsets.Expired(g.ID, s.Env.Now().UnixMilli(), evictableAfter, g.membershipOrNone().Unused)
	if err := s.removeOffsets(due...); err != nil || len(due) == 0 {
		return err
	}
	s.ScheduleExpiryCheck(g)
	s.noteEviction(g, len(due))
	return nil
}

func (s *State) noteEviction(g *Group, offsets int) {
	s.Logger.Warn("removed offsets that were idle for over 7 days, to make room for new ones",
		"group", g.ID, "offsets", offsets)
	s.counters.OffsetExpirations.Add(int64(offsets))
}
