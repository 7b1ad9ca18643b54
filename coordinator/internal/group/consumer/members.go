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
	// evictionRetryDelay is the wait after a removal could not be stored.
	evictionRetryDelay = time.Second
)

// The reasons for a new epoch that several requests share.
const (
	becauseJoined       = "a member joined"
	becauseLeft         = "a member left"
	becauseSubscription = "a member changed its subscription or assignor"
	becauseTopics       = "the subscribed topics changed"
)

// startTimers gives every member its timeouts in full: after loading, because it could not reach
// a coordinator meanwhile.
func (c *Group) startTimers() {
	for _, id := range sortedKeys(c.members) {
		c.renewSession(c.members[id])
		c.watchRevocation(c.members[id])
	}
}

// admit stores the metadata that a member joins with. If its instance id belongs to another member,
// it takes that one's place and partitions. It returns why the group's epoch would rise.
func (c *Group) admit(id string, p *memberMetadata) (m *member, why string, err error) {
	m = c.members[id]
	predecessor := m
	if p.instanceID != nil && c.byInstance[*p.instanceID] != nil {
		predecessor = c.byInstance[*p.instanceID]
	}
	switch {
	case m != nil && m != predecessor:
		return nil, "", refusal.New(kerr.InvalidRequest, "Member %s cannot take the instance id of member %s.",
			id, predecessor.id)
	case m != nil:
		why, err = c.update(m, p)
		return m, why, err
	case predecessor == nil && len(c.members) >= c.state.settings.MaxSize:
		return nil, "", refusal.New(kerr.GroupMaxSizeReached,
			"The group has the %d members that group.consumer.max.size allows.", len(c.members))
	}

	growth := p.size()
	var records []shard.Record
	var target assign.Set
	var h currentAssignment
	var seen view
	if predecessor != nil {
		growth -= predecessor.metadata.size()
		records, target = c.memberTombstones(predecessor.id), predecessor.target
		h = currentAssignment{since: predecessor.current.since}.with(0, predecessor.current.assigned, nil)
		if predecessor.metadata.regex == p.regex {
			seen.hidden = predecessor.view.hidden // so that the restart alone changes no plan
		}
	}
	if err := c.checkGrowth(growth); err != nil {
		return nil, "", err
	}
	if err := c.write(append(records, c.memberRecords(id, p, target, &h)...)...); err != nil {
		return nil, "", err
	}
	m = c.members[id]
	m.view = seen
	c.redigest(m)
	c.renewSession(m)
	if predecessor != nil {
		return m, becauseSubscription, nil
	}
	c.mustBump = true
	return m, becauseJoined, nil
}

// update stores a member's metadata if it has changed, and returns why the group's epoch would rise.
func (c *Group) update(m *member, p *memberMetadata) (why string, err error) {
	if p.equal(&m.metadata) {
		return becauseTopics, nil
	}
	if err := c.checkGrowth(p.size() - m.metadata.size()); err != nil {
		return "", err
	}
	return becauseSubscription, c.write(c.record(metadataKeyType, m.id, p.encode()))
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
	c.evictAfter(m, &m.session, timeout, "a member's session timed out")
}

func (c *Group) evictAfter(m *member, timer *shard.Timer, delay time.Duration, why string) {
	c.state.Env.Schedule(timer, delay, func() {
		if c.remove(why, m) != nil && c.members[m.id] == m {
			c.evictAfter(m, timer, evictionRetryDelay, why)
		}
	})
}

// remove frees the members' partitions for the others, with one new epoch.
func (c *Group) remove(why string, members ...*member) error {
	named := *members[0] // for the log, before its metadata is gone
	defer c.recordIfSettled()
	for _, m := range members {
		c.group.History.Note(c.waitFor(m, history.Gone))
		if err := c.write(c.memberTombstones(m.id)...); err != nil {
			return err
		}
	}
	if err := c.refresh(why, &named); err != nil {
		return err
	}
	if len(c.members) == 0 {
		return c.retarget() // which stores when the group became empty
	}
	c.downgradeIfReady()
	return nil
}
