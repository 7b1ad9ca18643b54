package group

import (
	"cmp"
	"slices"
	"time"
)

const (
	// evictableAfter is how long offsets are kept at the least. It is Kafka's default retention.
	evictableAfter = 7 * 24 * time.Hour
	// idleSearchInterval is the least time between two searches, each of which reads every offset.
	idleSearchInterval = time.Minute
)

// idleQueues are the candidates for eviction that the last search found, the longest idle first. Whatever
// has become a candidate since has been idle for less. Each is checked again when its turn comes.
type idleQueues struct {
	groups   []string // without members
	topics   []string // groups with members, and with offsets in topics that those have left
	searched time.Time
}

// evictGroups deletes idle groups other than spared, while the shard is full. If the operator has set a
// retention, that alone says when offsets go.
func (s *State) evictGroups(spared string, full func() bool) error {
	return s.evictFrom(&s.idle.groups, spared, full, s.evictGroup)
}

// evictOffsets is evictGroups that then turns to the topics which running groups have left.
func (s *State) evictOffsets(spared string, full func() bool) error {
	if err := s.evictGroups(spared, full); err != nil {
		return err
	}
	return s.evictFrom(&s.idle.topics, spared, full, s.evictLeftTopics)
}

func (s *State) evictFrom(queue *[]string, spared string, full func() bool, evict func(*Group) error) error {
	for s.settings.Retention == 0 && full() {
		if len(*queue) == 0 {
			s.searchIdle()
		}
		if len(*queue) == 0 {
			return nil
		}
		if g := s.groups[(*queue)[0]]; g != nil && g.ID != spared && s.isEvictable(s.idleSince(g)) {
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

func (s *State) idleSince(g *Group) int64 { return s.offsets.IdleSince(g.ID, g.rules().Unused) }

func (s *State) isEvictable(idleSince int64) bool {
	return idleSince <= s.Env.Now().Add(-evictableAfter).UnixMilli()
}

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
		if c.isVacant() {
			s.idle.groups = append(s.idle.groups, c.ID)
		} else if c.rules().Status().Members > 0 {
			s.idle.topics = append(s.idle.topics, c.ID)
		}
	}
}

// evictGroup takes all of a group or nothing. An open transaction keeps it, and so does a deleted topic
// that may come back.
func (s *State) evictGroup(g *Group) error {
	due, _ := s.offsets.Expired(g.ID, s.Env.Now().UnixMilli(), evictableAfter, g.rules().Unused)
	if !g.isVacant() || len(due) < len(s.offsets.Keys(g.ID)) {
		return nil
	}
	if err := s.deleteGroup(g); err != nil {
		return err
	}
	s.noteEviction(g, len(due))
	return nil
}

func (s *State) evictLeftTopics(g *Group) error {
	due, _ := s.offsets.Expired(g.ID, s.Env.Now().UnixMilli(), evictableAfter, g.rules().Unused)
	if err := s.removeOffsets(due...); err != nil || len(due) == 0 {
		return err
	}
	s.Changed(g)
	s.noteEviction(g, len(due))
	return nil
}

func (s *State) noteEviction(g *Group, offsets int) {
	s.Logger.Warn("removed offsets that were idle for over 7 days, to make room for new ones",
		"group", g.ID, "offsets", offsets)
	s.counters.OffsetExpirations.Add(int64(offsets))
}
