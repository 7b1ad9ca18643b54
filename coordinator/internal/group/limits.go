package group

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/internal/refusal"
)

// MakeRoomForGroup returns nil if the group exists or the shard has room for it. A full shard first
// tries to evict idle groups. Loading ignores the limit, so lowering it loses no group that is in use.
func (s *State) MakeRoomForGroup(id string) error {
	full := func() bool { return s.groups[id] == nil && len(s.groups) >= s.settings.MaxGroups }
	if err := s.evictGroups(id, full); err != nil || !full() {
		return err
	}
	return s.refuseAsFull("groups", len(s.groups), "ottla.max.groups.per.partition")
}

// makeRoomForOffsets refuses a commit that would take the shard above its limit of offsets, unless
// evicting idle ones makes room. A commit that only updates existing offsets is always allowed.
func (s *State) makeRoomForOffsets(commit Commit) error {
	err := s.MakeRoomForGroup(commit.Group)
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
	return s.refuseAsFull("offsets", s.offsets.Len(), "ottla.max.offsets.per.partition")
}

// refuseAsFull returns the error for a full shard. It also logs it, because only ConsumerGroupHeartbeat
// can carry the message to the client.
func (s *State) refuseAsFull(what string, held int, setting string) error {
	err := refusal.New(kerr.PolicyViolation, "The coordinator holds %d %s and takes no more. "+
		"Delete groups that are not in use, set a lower offsets.retention.minutes, or raise %s.", held, what, setting)
	s.fullWarning.Do(func() { s.Logger.Warn("refusing new "+what, "err", err) })
	return err
}
