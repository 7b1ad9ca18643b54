package classic

import (
	"maps"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/coordinator/internal/group"
)

// ValidateOffsetCommit keeps a member that has lost its partitions from overwriting the new owner's
// offsets. Commits are allowed in PreparingRebalance, because that is when members commit before they
// give up their partitions.
func (c *Group) ValidateOffsetCommit(commit group.Commit) error {
	if commit.Generation < 0 && c.phase == empty {
		return nil
	}
	if commit.Transactional && commit.Anonymous() {
		return nil
	}
	m, err := c.findCurrent(commit.MemberID, commit.InstanceID, commit.Generation)
	// A transactional commit comes from the producer, so it does not renew the member's session.
	if err != nil || commit.Transactional {
		return err
	}
	if c.phase == completingRebalance {
		return kerr.RebalanceInProgress
	}
	c.renewSession(m)
	return nil
}

// IsSubscribedTo reports whether a member subscribes to a topic. If the members are consumers and their
// subscriptions are not known, it reports true, which protects the topic's offsets.
func (c *Group) IsSubscribedTo(topic string) bool {
	if c.subscribed == nil {
		return c.protocolType == ConsumerProtocolType
	}
	return c.subscribed[topic]
}

// Subscriptions implements [group.Membership].
func (c *Group) Subscriptions() []string { return slices.Collect(maps.Keys(c.subscribed)) }

// readSubscriptions sets c.subscribed from the members' metadata. It leaves it nil if the members are
// not consumers, or if any subscription cannot be read.
func (c *Group) readSubscriptions() {
	c.subscribed = nil
	if c.protocolType != ConsumerProtocolType {
		return
	}
	topics := map[string]bool{}
	for _, m := range c.members {
		if !AddSubscription(topics, m.Metadata(c.protocol)) {
			return
		}
	}
	c.subscribed = topics
}

// ValidateOffsetFetch allows every fetch, because a classic member does not name itself in OffsetFetch.
func (c *Group) ValidateOffsetFetch(*string, int32) error { return nil }

// ValidateOffsetDelete refuses while the group has members that are not consumers, because their topics
// are unknown.
func (c *Group) ValidateOffsetDelete() error {
	if c.phase != empty && c.protocolType != ConsumerProtocolType {
		return kerr.NonEmptyGroup
	}
	return nil
}

// Unused implements [group.Membership].
func (c *Group) Unused(topic string) (unused bool, emptySince int64) {
	if c.phase == empty && c.protocolType != "" {
		return true, c.since
	}
	unsubscribed := c.phase == stable && c.subscribed != nil && !c.subscribed[topic]
	return c.phase == empty || unsubscribed, math.MinInt64
}
