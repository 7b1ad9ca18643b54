package classic

import (
	"maps"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/coordinator/internal/group"
)

// AdmitCommit keeps a member that has lost its partitions from overwriting the new owner's
// offsets. Commits are welcome while joins are collected: that is when members save their place.
func (c *Group) AdmitCommit(commit group.Commit) error {
	if commit.Generation < 0 && c.phase == empty {
		return nil
	}
	if commit.Transactional && commit.Anonymous() {
		return nil
	}
	m, err := c.findCurrent(commit.MemberID, commit.InstanceID, commit.Generation)
	if err != nil || commit.Transactional { // the producer sent it, so it is no sign of the member's life
		return err
	}
	if c.phase == completing {
		return kerr.RebalanceInProgress
	}
	c.renewSession(m)
	return nil
}

// Consumes errs towards yes, since that protects the topic's offsets.
func (c *Group) Consumes(topic string) bool {
	if c.subscribed == nil {
		return c.protocolType == ConsumerProtocolType
	}
	return c.subscribed[topic]
}

// Subscriptions implements [group.Membership].
func (c *Group) Subscriptions() []string { return slices.Collect(maps.Keys(c.subscribed)) }

// readSubscriptions notes which topics the members consume, if they are consumers.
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

// AdmitFetch lets anyone fetch, since a classic member does not name itself in OffsetFetch.
func (c *Group) AdmitFetch(*string, int32) error { return nil }

// AdmitOffsetDelete refuses while the members are not consumers: there is no telling which topics
// they use.
func (c *Group) AdmitOffsetDelete() error {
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
