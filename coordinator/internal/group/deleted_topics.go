package group

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/coordinator/internal/group/offsets"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
	"github.com/ottla-dev/ottla/protocol"
)

const relocateRetryDelay = 5 * time.Second

// TopicNamesReleased moves or removes the offsets of topics that were deleted, undeleted or purged. ids
// maps the name that each topic had until now to its id. offsets/deleted_topics.go explains the scheme.
func (s *State) TopicNamesReleased(ids map[string]protocol.TopicID) {
	for name, id := range ids {
		s.offsets.NameReleased(name, id, s.Env.Now().UnixMilli())
	}
	s.relocateOffsets()
}

// relocateOffsets removes the offsets of topics that no longer exist, and moves those of deleted and
// undeleted topics to their new keys. If a write is refused, it tries again after relocateRetryDelay.
func (s *State) relocateOffsets() {
	for _, id := range s.offsets.GroupsToRelocate() {
		s.ScheduleExpiryCheck(s.groups[id])
		err := s.removeOffsets(s.offsets.Orphans(id)...)
		if err == nil {
			err = s.moveOffsets(id)
		}
		if err != nil {
			s.Env.Schedule(&s.relocateRetry, relocateRetryDelay, s.relocateOffsets)
			return
		}
	}
	s.offsets.ForgetReleasedNames()
}

// moveOffsets moves a group's offsets to the names that their topics have now. It skips an offset while
// an open transaction has one staged at the old or the new key. That transaction's marker schedules an
// expiry check, which calls moveOffsets again.
func (s *State) moveOffsets(id string) error {
	for _, key := range s.offsets.Misplaced(id) {
		move, ok := s.offsets.MoveOf(key)
		if !ok {
			continue
		}
		var records []shard.Record
		if move.Value != nil {
			records = append(records, offsets.Record(move.To, move.Value))
		}
		if err := s.WriteAndReplay(id, append(records, offsets.Record(move.From, nil))...); err != nil {
			return err
		}
	}
	return nil
}

// clearKeyFor keeps a commit from overwriting the offset of a deleted topic that had the same name, by
// moving that offset first. If an open transaction prevents the move, it returns
// COORDINATOR_LOAD_IN_PROGRESS, and the client retries the commit.
func (s *State) clearKeyFor(key offsets.Key, topicID protocol.TopicID) error {
	if !s.offsets.WouldOverwrite(key, topicID) {
		return nil
	}
	if err := s.moveOffsets(key.Group); err != nil {
		return err
	}
	if s.offsets.WouldOverwrite(key, topicID) {
		return kerr.CoordinatorLoadInProgress
	}
	return nil
}
