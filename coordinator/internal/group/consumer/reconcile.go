package consumer

import (
	"slices"

	"github.com/ottla-dev/ottla/coordinator/internal/assign"
)

// A report is what a member says that it owns.
type report struct {
	given bool // a member that says nothing has released nothing
	owned assign.Set
}

func (r report) mayOwnAny(partitions assign.Set) bool {
	return len(partitions) > 0 && (!r.given || r.owned.Overlaps(partitions))
}

// nextAssignment is one step of a member towards its target. It first gives up what it must, within
// its old epoch. Then it takes the target's epoch, and each new partition once nobody holds that.
func (c *Group) nextAssignment(m *member, r report) currentAssignment {
	h := m.current
	if r.mayOwnAny(h.revoking) {
		return h
	}
	// The target may be older than the member's subscription, or than the deletion of a topic.
	wanted, _ := m.target.Split(func(p assign.Partition) bool {
		name, exists := c.topicNames[p.Topic]
		return exists && m.subscribes(name)
	})
	kept, lost := h.assigned.Split(wanted.Contains)
	if r.mayOwnAny(lost) {
		return h.with(h.epoch, kept, lost)
	}
	assigned, withheld := wanted.Split(func(p assign.Partition) bool {
		_, own := h.since[p]
		return own || c.holders[p] == 0
	})
	next := h.with(c.targetEpoch, assigned, nil)
	next.waiting = len(withheld) > 0
	return next
}

// with returns the assignment that follows h. Partitions that are new to it date from epoch.
func (h currentAssignment) with(epoch int32, assigned, revoking assign.Set) currentAssignment {
	next := currentAssignment{
		epoch: epoch, previousEpoch: h.previousEpoch, assigned: assigned, revoking: revoking,
	}
	if epoch != h.epoch {
		next.previousEpoch = h.epoch
	}
	next.since = make(map[assign.Partition]int32, len(assigned)+len(revoking))
	for _, p := range slices.Concat(assigned, revoking) {
		since, held := h.since[p]
		if !held {
			since = epoch
		}
		next.since[p] = since
	}
	return next
}

func (h currentAssignment) equal(other currentAssignment) bool {
	return h.epoch == other.epoch && h.waiting == other.waiting &&
		slices.Equal(h.assigned, other.assigned) && slices.Equal(h.revoking, other.revoking)
}

// reconcile brings the group's target up to date, and takes the member one step towards it.
func (c *Group) reconcile(m *member, r report, why string) error {
	if err := c.plan(why, m); err != nil {
		return err
	}
	next := c.nextAssignment(m, r)
	if next.equal(m.current) {
		return nil
	}
	c.recordStep(m, next)
	if err := c.write(c.record(assignmentKeyType, m.id, next.encode())); err != nil {
		return err
	}
	c.recordIfSettled()
	c.watchRevocation(m)
	return nil
}

func (c *Group) plan(why string, m *member) error {
	if err := c.refresh(why, m); err != nil {
		return err
	}
	return c.retarget()
}

// watchRevocation gives a member its rebalance timeout for each set of partitions to give up.
func (c *Group) watchRevocation(m *member) {
	if len(m.current.revoking) == 0 {
		c.state.Env.Cancel(&m.revocation)
		return
	}
	c.evictAfter(m, &m.revocation, millis(m.metadata.rebalanceTimeoutMillis),
		"a member did not give up its partitions within the rebalance timeout")
}
