package consumer

import (
	"errors"
	"fmt"

	"github.com/ottla-dev/ottla/coordinator/internal/assign"
)

// Check recomputes the totals that each group maintains, and verifies that every wait has a timer that
// will end it. Tests call it after every step.
func (s *Type) Check() error {
	var faults []error
	for g := range s.All() {
		if c := s.of(g); c != nil {
			faults = append(faults, c.check())
		}
	}
	return errors.Join(faults...)
}

func (c *Group) check() error {
	recount := newGroup(c.state, c.group)
	for id, m := range c.members {
		if m.records&hasMetadata != 0 {
			recount.applyMetadata(id, &m.metadata)
			recount.members[id].regexView = m.regexView
			recount.rehash(recount.members[id])
		}
		recount.applyAssignment(id, &m.current)
		_, expires := m.sessionTimer.Deadline()
		_, hasRebalanceTimeout := m.rebalanceTimer.Deadline()
		if c.live && (!expires || len(m.current.pendingRevocation) > 0 && !hasRebalanceTimeout) {
			return fmt.Errorf("nothing will end the wait for %s", id)
		}
	}
	for regex, p := range c.resolvedRegexes {
		recount.applyResolvedRegex(regex, &p.topics)
	}
	if c.totals() != recount.totals() {
		return fmt.Errorf("the group has the sums %s, but its members add up to %s", c.totals(),
			recount.totals())
	}
	return nil
}

func (c *Group) totals() string {
	return fmt.Sprint(c.subscribedTopics, c.subscribedRegexes, c.assignorVotes, c.classicProtocols,
		c.classicMembers, c.bytes, c.membersHash,
		c.holders, sortedKeys(c.byInstance))
}

// String prints all that a replay must restore.
func (c *Group) String() string {
	text := fmt.Sprintln(c.epoch, c.inputHash, c.targetEpoch, c.assignedAt, c.holders,
		sortedKeys(c.byInstance))
	for _, id := range sortedKeys(c.members) {
		m := c.members[id]
		text += fmt.Sprintf("%s %q %v %+v\n", id, m.metadata.encode(), m.target, m.current)
	}
	for _, regex := range sortedKeys(c.resolvedRegexes) {
		text += fmt.Sprintln(regex, c.resolvedRegexes[regex].topics)
	}
	return text
}

// Reconciliation returns what ConsumerGroupDescribe does not show about a member: the partitions that
// it must revoke, and whether it is waiting for other members to release part of its target assignment.
func (c *Group) Reconciliation(memberID string) (revoking assign.Set, waiting bool) {
	m := c.members[memberID]
	return m.current.pendingRevocation, m.current.unreleased
}
