package classic

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Check recomputes what the groups keep up to date step by step, and makes sure that every wait has
// an end. Tests call it after every step.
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
		if m.joining != nil {
			recount.joined++
		}
		if m.mustSync {
			recount.unsynced++
		}
		_, expires := m.session.Deadline()
		if m.joining != nil && c.phase != preparing || m.syncing != nil && c.phase != completing ||
			!expires && m.joining == nil && m.syncing == nil {
			return fmt.Errorf("%s is %s, and nothing will end the wait of %+v", id, c.phase, m)
		}
	}
	_, ends := c.deadline.Deadline()
	switch {
	case c.sums() != recount.sums():
		return fmt.Errorf("%s has the sums %s, but its members add up to %s", id, c.sums(),
			recount.sums())
	case ends != (c.phase == preparing || c.unsynced > 0):
		return fmt.Errorf("%s is %s with %d to sync, and deadline %t", id, c.phase, c.unsynced, ends)
	case c.phase != preparing && (c.byID[c.leader] == nil) != (c.phase == empty):
		return fmt.Errorf("%s is %s with leader %q", id, c.phase, c.leader)
	}
	return nil
}

func (c *Group) sums() string {
	return fmt.Sprint(c.support, c.bytes, c.joined, c.unsynced,
		slices.Sorted(maps.Keys(c.byID)), slices.Sorted(maps.Keys(c.byInstance)))
}

// Snapshot returns what the log holds of the group, or nil. The caller must not change it.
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
