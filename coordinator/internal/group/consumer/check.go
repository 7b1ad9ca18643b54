package consumer

import (
	"errors"
	"fmt"

	"github.com/ottla-dev/ottla/coordinator/internal/assign"
)

// Check recomputes the sums over each group's members, and makes sure that every wait has an end.
// Tests call it after every step.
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
			recount.members[id].view = m.view
			recount.redigest(recount.members[id])
		}
		recount.applyAssignment(id, &m.current)
		_, expires := m.session.Deadline()
		_, isHurried := m.revocation.Deadline()
		if c.live && (!expires || len(m.current.revoking) > 0 && !isHurried) {
			return fmt.Errorf("nothing will end the wait for %s", id)
		}
	}
	for regex, p := range c.patterns {
		recount.applyPattern(regex, &p.topics)
	}
	if c.sums() != recount.sums() {
		return fmt.Errorf("the group has the sums %s, but its members add up to %s", c.sums(),
			recount.sums())
	}
	return nil
}

func (c *Group) sums() string {
	return fmt.Sprint(c.names, c.regexes, c.assignors, c.support, c.classics, c.bytes, c.digest,
		c.holders, sortedKeys(c.byInstance))
}

// String prints all that a replay must restore.
func (c *Group) String() string {
	text := fmt.Sprintln(c.epoch, c.fingerprint, c.targetEpoch, c.assignedAt, c.holders,
		sortedKeys(c.byInstance))
	for _, id := range sortedKeys(c.members) {
		m := c.members[id]
		text += fmt.Sprintf("%s %q %v %+v\n", id, m.metadata.encode(), m.target, m.current)
	}
	for _, regex := range sortedKeys(c.patterns) {
		text += fmt.Sprintln(regex, c.patterns[regex].topics)
	}
	return text
}

// Reconciliation returns what ConsumerGroupDescribe leaves out about a member: what it has been told
// to give up, and whether it waits for others to give up part of its target.
func (c *Group) Reconciliation(memberID string) (revoking assign.Set, waiting bool) {
	m := c.members[memberID]
	return m.current.revoking, m.current.waiting
}
