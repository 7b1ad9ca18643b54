package consumer

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/coordinator/internal/assign"
	"github.com/ottla-dev/ottla/coordinator/internal/group/history"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
	"github.com/ottla-dev/ottla/internal/refusal"
)

const (
	// maxConsumerGroupBytes bounds the memory of a group's subscriptions. A thousand members that
	// each name a thousand topics take about half of it.
	maxConsumerGroupBytes = 128 << 20
	// fenceRetryDelay is the pause before fencing a member is tried again, if its tombstones could not
	// be written.
	fenceRetryDelay = time.Second
)

// The reasons that are logged for a new group epoch.
const (
	becauseJoined       = "a member joined"
	becauseLeft         = "a member left"
	becauseSubscription = "a member changed its subscription or assignor"
	becauseTopics       = "the subscribed topics changed"
)

// startTimers gives every member its full timeouts. It runs after a conversion, and after loading,
// during which the members could not reach a coordinator.
func (c *Group) startTimers() {
	for _, id := range sortedKeys(c.members) {
		c.renewSession(c.members[id])
		c.scheduleRevocationTimeout(c.members[id])
	}
}

// addMember stores the metadata of a member that joins. If another member has the same instance id, the
// new member replaces it and takes over its partitions. why is the reason to log if the group epoch is
// bumped.
func (c *Group) addMember(id string, md *memberMetadata) (m *member, why string, err error) {
	m = c.members[id]
	predecessor := m
	if md.instanceID != nil && c.byInstance[*md.instanceID] != nil {
		predecessor = c.byInstance[*md.instanceID]
	}
	switch {
	case m != nil && m != predecessor:
		return nil, "", refusal.New(kerr.InvalidRequest, "Member %s cannot take the instance id of member %s.",
			id, predecessor.id)
	case m != nil:
		why, err = c.update(m, md)
		return m, why, err
	case predecessor == nil && len(c.members) >= c.state.settings.MaxSize:
		return nil, "", refusal.New(kerr.GroupMaxSizeReached,
			"The group has the %d members that group.consumer.max.size allows.", len(c.members))
	}

	growth := md.size()
	var records []shard.Record
	var target assign.Set
	var a currentAssignment
	var inherited regexView
	if predecessor != nil {
		growth -= predecessor.metadata.size()
		records, target = c.memberTombstones(predecessor.id), predecessor.target
		a.assignmentEpochs = predecessor.current.assignmentEpochs
		a = a.with(0, predecessor.current.assigned, nil)
		if predecessor.metadata.regex == md.regex {
			// Keep the assignor's input the same, so that a restart alone causes no rebalance.
			inherited.hidden = predecessor.regexView.hidden
		}
	}
	if err := c.checkGrowth(growth); err != nil {
		return nil, "", err
	}
	if err := c.write(append(records, c.memberRecords(id, md, target, &a)...)...); err != nil {
		return nil, "", err
	}
	m = c.members[id]
	m.regexView = inherited
	c.rehash(m)
	c.renewSession(m)
	if predecessor != nil {
		return m, becauseSubscription, nil
	}
	c.mustBump = true
	return m, becauseJoined, nil
}

// update stores a member's metadata if it has changed. why is the reason to log if the group epoch is
// bumped.
func (c *Group) update(m *member, md *memberMetadata) (why string, err error) {
	if md.equal(&m.metadata) {
		return becauseTopics, nil
	}
	if err := c.checkGrowth(md.size() - m.metadata.size()); err != nil {
		return "", err
	}
	return becauseSubscription, c.write(c.record(metadataKeyType, m.id, md.encode()))
}

func (c *Group) checkGrowth(bytes int) error {
	if bytes > 0 && c.bytes+bytes > maxConsumerGroupBytes {
		return refusal.New(kerr.GroupMaxSizeReached, "The members' subscriptions would take more than %d MiB: "+
			"let them share one regular expression, or split the group.", maxConsumerGroupBytes>>20)
	}
	return nil
}

func (c *Group) renewSession(m *member) {
	timeout := c.state.Topics.Group(c.group.ID).SessionTimeout
	if m.metadata.classic != nil {
		timeout = m.metadata.classic.SessionTimeout
	}
	c.fenceAfter(m, &m.sessionTimer, timeout, "a member's session timed out")
}

// fenceAfter sets timer to remove m from the group after delay.
func (c *Group) fenceAfter(m *member, timer *shard.Timer, delay time.Duration, why string) {
	c.state.Env.Schedule(timer, delay, func() {
		err := c.remove(why, m)
		if err != nil && c.members[m.id] == m {
			c.fenceAfter(m, timer, fenceRetryDelay, why)
		}
	})
}

// remove deletes members, which releases their partitions, and bumps the group epoch once for all of
// them.
func (c *Group) remove(why string, members ...*member) error {
	named := *members[0] // for the log, before its metadata is gone
	defer c.endRebalanceIfDone()
	for _, m := range members {
		c.group.History.RecordWait(c.waitFor(m, history.Gone))
		if err := c.write(c.memberTombstones(m.id)...); err != nil {
			return err
		}
	}
	if err := c.updateGroupEpoch(why, &named); err != nil {
		return err
	}
	if len(c.members) == 0 {
		// The time in the target assignment's record then says when the group became empty. Offset
		// expiry counts from it.
		return c.updateTargetAssignment()
	}
	c.downgradeIfReady()
	return nil
}
