package consumer

import (
	"maps"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/coordinator/internal/assign"
	"github.com/ottla-dev/ottla/coordinator/internal/group"
)

// ValidateOffsetCommit checks the member and its epoch. It accepts an older epoch for partitions that
// the member has held ever since that epoch, because a commit can race with a heartbeat that raises it
// (KIP-1251).
func (c *Group) ValidateOffsetCommit(commit group.Commit) error {
	if commit.Generation < 0 && len(c.members) == 0 || commit.Transactional && commit.Anonymous() {
		return nil
	}
	m, err := c.find(commit.MemberID, nil)
	switch {
	case err != nil:
		return err
	case commit.PredatesMemberEpochs && m.metadata.classic == nil:
		return kerr.UnsupportedVersion
	case commit.Generation > m.current.epoch:
		return m.staleEpoch()
	case commit.Generation == m.current.epoch:
		return nil
	}
	for _, o := range commit.Offsets {
		since, held := m.current.assignmentEpochs[assign.Partition{Topic: o.TopicID, Index: o.Partition}]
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

// ValidateOffsetFetch checks the member that an OffsetFetch names, if it names one.
func (c *Group) ValidateOffsetFetch(memberID *string, epoch int32) error {
	if valueOrEmpty(memberID) == "" && epoch < 0 {
		return nil
	}
	m, err := c.find(valueOrEmpty(memberID), nil)
	if err == nil && epoch != m.current.epoch {
		return m.staleEpoch()
	}
	return err
}

// IsSubscribedTo reports whether any member subscribes to the topic.
func (c *Group) IsSubscribedTo(topic string) bool {
	if c.subscribedTopics[topic] > 0 {
		return true
	}
	for _, p := range c.resolvedRegexes {
		if containsSorted(p.topics, topic) {
			return true
		}
	}
	return false
}

// Subscriptions implements [group.Membership].
func (c *Group) Subscriptions() []string {
	topics := slices.Collect(maps.Keys(c.subscribedTopics))
	for _, p := range c.resolvedRegexes {
		topics = append(topics, p.topics...)
	}
	return topics
}

// ValidateOffsetDelete never refuses, because [Group.IsSubscribedTo] knows every topic that the members
// use.
func (c *Group) ValidateOffsetDelete() error { return nil }

// Unused implements [group.Membership].
func (c *Group) Unused(topic string) (unused bool, emptySince int64) {
	if len(c.members) == 0 {
		return true, c.assignedAt
	}
	return !c.IsSubscribedTo(topic), math.MinInt64
}
