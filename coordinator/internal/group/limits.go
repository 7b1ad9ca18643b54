package group

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/internal/refusal"
)

// RoomForGroup refuses a new group in a shard that is full, unless an idle one can go. A replay knows no
// limit, so nothing that is in use is lost to a lowered one.
func (s *State) RoomForGroup(id string) error {
	full := func() bool { return s.groups[id] == nil && len(s.groups) >= s.settings.MaxGroups }
	if err := s.evictGroups(id, full); err != nil || !full() {
		return err
	}
	return s.full("groups", len(s.groups), "ottla.max.groups.per.partition")
}

// roomForOffsets refuses a commit that adds offsets beyond the limit. Those that exist can always move.
func (s *State) roomForOffsets(commit Commit) error {
	err := s.RoomForGroup(commit.Group)
	if err != nil || s.offsets.Len()+len(commit.Offsets) <= s.settings.MaxOffsets {
		return err
	}
	added := 0
	for i := range commit.Offsets {
		if !s.offsets.Has(commit.key(&commit.Offsets[i])) {
			added++
		}
	}
	full := func() bool { return added > 0 && s.offsets.Len()+added > s.settings.MaxOffsets }
	if err := s.evictOffsets(commit.Group, full); err != nil || !full() {
		return err
	}
	return s.full("offsets", s.offsets.Len(), "ottla.max.offsets.per.partition")
}

// full also logs, since only the consumer protocol carries the explanation to the client.
func (s *State) full(what string, held int, setting string) error {
	err := refusal.New(kerr.PolicyViolation, "The coordinator holds %d %s and takes no more. "+
		"Delete groups that are not in use, set a lower offsets.retention.minutes, or raise %s.", held, what, setting)
	s.fullWarning.Do(func() { s.Logger.Warn("refusing new "+what, "err", err) })
	return err
}
