package group

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/internal/refusal"
)

// RoomForGroup refuses a new group in a shard that is full. A replay knows no limit, so nothing that
// exists is lost to a lowered one.
func (s *State) RoomForGroup(id string) error {
	if s.groups[id] != nil || len(s.groups) < s.settings.MaxGroups {
		return nil
	}
	return s.full("groups", len(s.groups), "ottla.max.groups.per.partition")
}

// roomForOffsets refuses a commit that adds offsets beyond the limit. Those that exist can always move.
func (s *State) roomForOffsets(commit Commit) error {
	held := s.offsets.Len()
	if err := s.RoomForGroup(commit.Group); err != nil || held+len(commit.Offsets) <= s.settings.MaxOffsets {
		return err
	}
	added := 0
	for i := range commit.Offsets {
		if !s.offsets.Has(commit.key(&commit.Offsets[i])) {
			added++
		}
	}
	if added == 0 || held+added <= s.settings.MaxOffsets {
		return nil
	}
	return s.full("offsets", held, "ottla.max.offsets.per.partition")
}

// full also logs, since only the consumer protocol carries the explanation to the client.
func (s *State) full(what string, held int, setting string) error {
	err := refusal.New(kerr.PolicyViolation, "The coordinator holds %d %s and takes no more. "+
		"Delete groups that are not in use, lower offsets.retention.minutes, or raise %s.", held, what, setting)
	s.fullWarning.Do(func() { s.Logger.Warn("refusing new "+what, "err", err) })
	return err
}
