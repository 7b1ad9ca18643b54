package group

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// roomForGroup refuses a new group in a shard that is full. A replay knows no limit, so nothing that
// exists is lost to a lowered one.
func (s *State) roomForGroup(id string) error {
	if s.groups[id] != nil || len(s.groups) < s.settings.MaxGroups {
		return nil
	}
	return s.full("groups", len(s.groups), "ottla.max.groups.per.partition")
}

// roomForOffsets refuses a commit that adds offsets beyond the limit. Those that exist can always move.
func (s *State) roomForOffsets(commit Commit) error {
	if err := s.roomForGroup(commit.Group); err != nil || s.positions+len(commit.Offsets) <= s.settings.MaxOffsets {
		return err
	}
	var held map[string]map[int32]position
	if g := s.groups[commit.Group]; g != nil {
		held = g.offsets
	}
	added := 0
	for _, o := range commit.Offsets {
		if _, ok := held[o.Topic][o.Partition]; !ok {
			added++
		}
	}
	if added == 0 || s.positions+added <= s.settings.MaxOffsets {
		return nil
	}
	return s.full("offsets", s.positions, "ottla.max.offsets.per.partition")
}

// full also logs, since only the consumer protocol carries the explanation to the client.
func (s *State) full(what string, held int, setting string) error {
	err := Refuse(kerr.PolicyViolation, "The coordinator holds %d %s and takes no more. "+
		"Delete groups that are not in use, lower offsets.retention.minutes, or raise %s.", held, what, setting)
	if now := s.env.Now(); now.Sub(s.warnedFull) >= time.Minute {
		s.warnedFull = now
		s.logger.Warn("refusing new "+what, "err", err)
	}
	return err
}
