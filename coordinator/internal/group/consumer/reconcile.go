package consumer

import (
	"slices"

	"github.com/ottla-dev/ottla/coordinator/internal/assign"
)

// An ownership is the set of partitions that a member says it owns.
type ownership struct {
	reported   bool // false if the request left the field out
	partitions assign.Set
}

// mayOwnAny reports whether the member may still own one of the partitions. A member that reported
// nothing is assumed to own them.
func (owns ownership) mayOwnAny(partitions assign.Set) bool {
	return len(partitions) > 0 && (!owns.reported || owns.partitions.Overlaps(partitions))
}

// nextAssignment returns the member's next step towards its target assignment, like Kafka's
// CurrentAssignmentBuilder. The member first revokes the partitions that are not in its target, and
// stays at its old epoch until it confirms that. It then moves to the assignment epoch, and gets each
// new partition as soon as no other member holds it.
func (c *Group) nextAssignment(m *member, owns ownership) currentAssignment {
	a := m.current
	if owns.mayOwnAny(a.pendingRevocation) {
		return a
	}
	// The target may be older than the member's subscription, or than the deletion of a topic.
	wanted, _ := m.target.Split(func(p assign.Partition) bool {
		name, exists := c.topicNames[p.Topic]
		return exists && m.subscribes(name)
	})
	retained, lost := a.assigned.Split(wanted.Contains)
	if owns.mayOwnAny(lost) {
		return a.with(a.epoch, retained, lost)
	}
	assigned, withheld := wanted.Split(func(p assign.Partition) bool {
		_, own := a.assignmentEpochs[p]
		return own || c.holders[p] == 0
	})
	next := a.with(c.targetEpoch, assigned, nil)
	next.unreleased = len(withheld) > 0
	return next
}

// with returns the assignment that follows a. A partition that a does not have gets epoch as its
// assignment epoch.
func (a currentAssignment) with(epoch int32, assigned, revoking assign.Set) currentAssignment {
	next := currentAssignment{
		epoch: epoch, previousEpoch: a.previousEpoch, assigned: assigned, pendingRevocation: revoking,
	}
	if epoch != a.epoch {
		next.previousEpoch = a.epoch
	}
	next.assignmentEpochs = make(map[assign.Partition]int32, len(assigned)+len(revoking))
	for _, p := range slices.Concat(assigned, revoking) {
		since, held := a.assignmentEpochs[p]
		if !held {
			since = epoch
		}
		next.assignmentEpochs[p] = since
	}
	return next
}

func (a currentAssignment) equal(other currentAssignment) bool {
	return a.epoch == other.epoch && a.unreleased == other.unreleased &&
		slices.Equal(a.assigned, other.assigned) && slices.Equal(a.pendingRevocation, other.pendingRevocation)
}

// reconcile brings the group's target assignment up to date, and moves the member one step towards it.
func (c *Group) reconcile(m *member, owns ownership, why string) error {
	if err := c.updateEpochAndTarget(why, m); err != nil {
		return err
	}
	next := c.nextAssignment(m, owns)
	if next.equal(m.current) {
		return nil
	}
	c.recordStep(m, next)
	if err := c.write(c.record(assignmentKeyType, m.id, next.encode())); err != nil {
		return err
	}
	c.endRebalanceIfDone()
	c.scheduleRevocationTimeout(m)
	return nil
}

func (c *Group) updateEpochAndTarget(why string, m *member) error {
	if err := c.updateGroupEpoch(why, m); err != nil {
		return err
	}
	return c.updateTargetAssignment()
}

// scheduleRevocationTimeout fences m unless it revokes its pending partitions within its rebalance
// timeout. If it has none, the timer is stopped.
func (c *Group) scheduleRevocationTimeout(m *member) {
	if len(m.current.pendingRevocation) == 0 {
		c.state.Env.Cancel(&m.rebalanceTimer)
		return
	}
	c.fenceAfter(m, &m.rebalanceTimer, millis(m.metadata.rebalanceTimeoutMillis),
		"a member did not give up its partitions within the rebalance timeout")
}
