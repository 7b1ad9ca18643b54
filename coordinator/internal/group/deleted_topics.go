package group

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/coordinator/internal/group/offsets"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
	"github.com/ottla-dev/ottla/protocol"
)

const settleRetryDelay = 5 * time.Second

// TopicsLeft follows the deletion, undeletion or purge of topics, given by the names that they had and
// their ids. It moves or removes their offsets.
func (s *State) TopicsLeft(ids map[string]protocol.TopicID) {
	for name, id := range ids {
		s.offsets.TopicLeft(name, id, s.Env.Now().UnixMilli())
	}
	s.settleOffsets()
}

func (s *State) settleOffsets() {
	for _, id := range s.offsets.UnsettledGroups() {
		s.Changed(s.groups[id])
		if s.removeOffsets(s.offsets.Orphans(id)...) != nil || s.moveOffsets(id) != nil {
			s.Env.Schedule(&s.settleRetry, settleRetryDelay, s.settleOffsets)
			return
		}
	}
	s.offsets.Settled()
}

// moveOffsets puts a group's offsets under the names that their topics have now. Those that wait for a
// transaction are left to the group's next check for expiry, which the marker brings about.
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

// makeWayFor keeps a commit from overwriting a deleted topic's offset. If that waits for a transaction,
// so must the commit, which its client sends again.
func (s *State) makeWayFor(key offsets.Key, topicID protocol.TopicID) error {
	if !s.offsets.Displaces(key, topicID) {
		return nil
	}
	if err := s.moveOffsets(key.Group); err != nil {
		return err
	}
	if s.offsets.Displaces(key, topicID) {
		return kerr.CoordinatorLoadInProgress
	}
	return nil
}
