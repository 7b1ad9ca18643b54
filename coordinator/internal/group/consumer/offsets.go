package consumer

import (
	"maps"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/coordinator/internal/assign"
	"github.com/ottla-dev/ottla/coordinator/internal/group"
)

// AdmitCommit accepts an older epoch than the member's for partitions that it has held ever since
// then, because a commit may cross a heartbeat that raises the epoch (KIP-1251).
func (c *Group) AdmitCommit(commit group.Commit) error {
	if commit.Generation < 0 && len(c.members) == 0 || commit.Transactional && commit.Anonymous() {
		return nil
	}
	m, err := c.find(commit.MemberID, nil)
	switch {
	case err != nil:
		return err
	case commit.KnowsNoEpochs && m.metadata.classic == nil:
		return kerr.UnsupportedVersion
	case commit.Generation > m.current.epoch:
		return m.staleEpoch()
	case commit.Generation == m.current.epoch:
		return nil
	}
	for _, o := range commit.Offsets {
		since, held := m.current.since[assign.Partition{Topic: o.TopicID, Index: o.Partition}]
		if !held || commit.Generation < since {
			return m.staleEpoch()
		}
	}
	return nil
}

func (m *member) staleEpoch() error {
	if m.metadata.classic != nil {
		return kerr.IllegalGeneration
	}
	return kerr.StaleMemberEpoch
}

// AdmitFetch checks the member that an OffsetFetch names, if it names one.
func (c *Group) AdmitFetch(memberID *string, epoch int32) error {
	if text(memberID) == "" && epoch < 0 {
		return nil
	}
	m, err := c.find(text(memberID), nil)
	if err == nil && epoch != m.current.epoch {
		return m.staleEpoch()
	}
	return err
}

// Consumes reports whether any member subscribes to the topic.
func (c *Group) Consumes(topic string) bool {
	if c.names[topic] > 0 {
		return true
	}
	for _, p := range c.patterns {
		if has(p.topics, topic) {
			return true
		}
	}
	return false
}

// Subscriptions implements [group.Membership].
func (c *Group) Subscriptions() []string {
	topics := slices.Collect(maps.Keys(c.names))
	for _, p := range c.patterns {
		topics = append(topics, p.topics...)
	}
	return topics
}

// AdmitOffsetDelete never refuses, since [Group.Consumes] knows every topic that the members use.
func (c *Group) AdmitOffsetDelete() error { return nil }

// Unused implements [group.Membership].
func (c *Group) Unused(topic string) (unused bool, emptySince int64) {
	if len(c.members) == 0 {
		return true, c.assignedAt
	}
	return !c.Consumes(topic), math.MinInt64
}
