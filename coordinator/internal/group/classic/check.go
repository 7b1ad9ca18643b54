package classic

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Check recomputes the totals that each group maintains, and verifies that every wait has a timer that
// will end it. Tests call it after every step.
func (s *Type) Check() error {
	var faults []error
	pending := 0
	for g := range s.All() {
		if c := s.Of(g); c != nil {
			pending += len(c.pending)
			faults = append(faults, c.check())
		}
	}
	if pending != s.pending.Len() || pending > maxPending {
		faults = append(faults,
			fmt.Errorf("the groups have %d pending members, the shard %d", pending, s.pending.Len()))
	}
	return errors.Join(faults...)
}

func (c *Group) check() error {
	id, recount := c.group.ID, newGroup(c.state, c.group)
	for _, m := range c.members {
		recount.add(m)
		if m.joinReply != nil {
			recount.parkedJoins++
		}
		if m.pendingSync {
			recount.pendingSyncs++
		}
		_, expires := m.sessionTimer.Deadline()
		if m.joinReply != nil && c.phase != preparingRebalance || m.syncReply != nil && c.phase != completingRebalance ||
			!expires && m.joinReply == nil && m.syncReply == nil {
			return fmt.Errorf("%s is %s, and nothing will end the wait of %+v", id, c.phase, m)
		}
	}
	_, ends := c.phaseTimer.Deadline()
	switch {
	case c.totals() != recount.totals():
		return fmt.Errorf("%s has the sums %s, but its members add up to %s", id, c.totals(),
			recount.totals())
	case ends != (c.phase == preparingRebalance || c.pendingSyncs > 0):
		return fmt.Errorf("%s is %s with %d to sync, and deadline %t", id, c.phase, c.pendingSyncs, ends)
	case c.phase != preparingRebalance && (c.byID[c.leader] == nil) != (c.phase == empty):
		return fmt.Errorf("%s is %s with leader %q", id, c.phase, c.leader)
	}
	return nil
}

func (c *Group) totals() string {
	return fmt.Sprint(c.supportedProtocols, c.bytes, c.parkedJoins, c.pendingSyncs,
		slices.Sorted(maps.Keys(c.byID)), slices.Sorted(maps.Keys(c.byInstance)))
}

// Snapshot returns the group's record in the log, or nil. The caller must not change it.
func (c *Group) Snapshot() *kmsg.GroupMetadataValue { return c.stored }

// String prints all that a replay must restore of a stable group.
func (c *Group) String() string {
	text := fmt.Sprintln(c.phase, c.generation, c.protocolType, c.protocol, c.leader, c.subscribed)
	for _, m := range c.members {
		text += fmt.Sprintf("%s %s %s %s %v %v %q %q\n", m.ID, *cmp.Or(m.InstanceID,
			new("-")), m.ClientID,
			m.ClientHost, m.SessionTimeout, m.RebalanceTimeout, m.Metadata(c.protocol), m.Assignment)
	}
	return text
}
