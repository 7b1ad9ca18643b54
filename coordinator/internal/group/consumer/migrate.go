package consumer

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/assign"
	"github.com/ottla-dev/ottla/coordinator/internal/group/classic"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
	"github.com/ottla-dev/ottla/internal/refusal"
)

// upgrade creates a consumer group under an id that has none. If a classic group has the id, its
// members become members of the consumer group. They keep their partitions, and their generation
// becomes their member epoch.
func (s *Type) upgrade(id string) (*Group, error) {
	if err := s.MakeRoomForGroup(id); err != nil {
		return nil, err
	}
	existed := s.Find(id) != nil
	g := s.Ensure(id)
	old := s.classic.Handover(g)
	err := s.Erase(g) // removes whatever an interrupted conversion left behind
	if err == nil {
		err = s.ensure(g).convertFrom(old)
	}
	if err != nil {
		if !existed {
			s.DropIfNoRecords(g)
		}
		return nil, err
	}
	if len(old.Members) > 0 {
		s.Logger.Info("group changed to the consumer protocol", "group", id, "members", len(old.Members))
	}
	s.classic.Forget(g)
	c := s.of(g)
	c.startTimers()
	s.ScheduleExpiryCheck(g)
	return c, nil
}

// convertFrom writes the records of the new group. The members come first, and have no effect until the
// last batch, which deletes the classic group and creates the consumer group. A failover before then
// leaves the classic group as it was.
func (c *Group) convertFrom(old classic.Handover) error {
	members, err := c.convertMembers(old)
	if err != nil {
		return err
	}
	for _, records := range members {
		if err := c.write(records...); err != nil {
			return err
		}
	}
	epoch, emptySince := int32(firstEpoch), int64(0)
	if len(members) > 0 {
		epoch = max(old.Generation, firstEpoch)
	} else if old.ProtocolType != "" {
		// If nobody ends up joining, the retention of the offsets still counts from when the classic
		// group became empty.
		emptySince = old.Since
	}
	records := []shard.Record{c.epochRecord(epoch, 0), c.targetEpochRecord(epoch, emptySince)}
	return c.write(append(records, old.Tombstones...)...)
}

// convertMembers returns the records for each member of a classic group, or an error if the group
// cannot be converted.
func (c *Group) convertMembers(old classic.Handover) ([][]shard.Record, error) {
	refuse := func(why string) error {
		c.state.Logger.Warn("refused to change a group to the consumer protocol", "group",
			c.group.ID, "why", why)
		return refusal.New(kerr.GroupIDNotFound,
			"Cannot upgrade classic group %s to a consumer group: %s.", c.group.ID, why)
	}
	switch settings := c.state.settings; {
	case len(old.Members) == 0:
		return nil, nil
	case !settings.Upgrade:
		return nil, refuse("group.consumer.migration.policy forbids it")
	case old.ProtocolType != classic.ConsumerProtocolType:
		return nil, refuse("its members are not consumers")
	case len(old.Members) >= settings.MaxSize:
		return nil, refuse("it would be larger than group.consumer.max.size")
	}

	assignments, taken := make([]assign.Set, len(old.Members)), map[assign.Partition]bool{}
	for i, m := range old.Members {
		var embedded kmsg.ConsumerMemberAssignment
		if len(m.Assignment) > 0 {
			if err := embedded.ReadFrom(m.Assignment); err != nil {
				return nil, refuse("a member's assignment cannot be read")
			}
		}
		if len(embedded.UserData) > 0 && !isStandardAssignor(old.Protocol) {
			return nil, refuse("its assignor sends data of its own, which would be lost; switch to a built-in one first")
		}
		var partitions []assign.Partition
		for _, t := range embedded.Topics {
			partitions = c.state.appendPartitions(partitions, t.Topic, t.Partitions)
		}
		assignments[i] = assign.NewSet(partitions)
		for _, p := range assignments[i] {
			taken[p] = true
		}
	}

	var members [][]shard.Record
	for i, m := range old.Members {
		if !c.state.fitsBatch(m.JoinParams) {
			return nil, refuse("a member's subscription is larger than a batch")
		}
		md, owned, ok := c.state.classicMetadata(m)
		if !ok {
			return nil, refuse("a member's subscription cannot be read")
		}
		// Halfway through a cooperative rebalance, a partition is in no member's assignment, but its
		// last owner may still be reading it. Such a partition becomes pending revocation for that
		// owner.
		_, revoking := owned.Split(func(p assign.Partition) bool { return taken[p] })
		for _, p := range revoking {
			taken[p] = true
		}
		a := currentAssignment{}.with(old.Generation, assignments[i], revoking)
		members = append(members, c.memberRecords(m.ID, md, assignments[i], &a))
	}
	return members, nil
}

// isStandardAssignor reports whether a classic protocol is one of the assignors that clients ship with.
// Those do not depend on the user data in an assignment, so it can be dropped. (A librdkafka leader
// does fill it in, with a copy of each member's own user data.)
func isStandardAssignor(protocol string) bool {
	return slices.Contains([]string{"range", "roundrobin", "sticky", "cooperative-sticky"}, protocol)
}

// downgradeIfReady converts the group to a classic group once only classic members are left. It waits
// until all of them have the same member epoch, which becomes the generation. A member at another epoch
// would be fenced, and would lose its partitions without a chance to commit.
func (c *Group) downgradeIfReady() {
	s := c.state
	if !s.settings.Downgrade || c.classicMembers == 0 || c.classicMembers < len(c.members) ||
		c.classicMembers > s.classic.MaxSize() {
		return
	}
	ids := sortedKeys(c.members)
	first := c.members[ids[0]]
	generation := first.current.epoch
	for _, m := range c.members {
		if m.pendingSync || m.current.epoch != generation {
			return
		}
	}
	if !slices.ContainsFunc(first.metadata.classic.Protocols, c.allSupport) {
		return // acceptsClassic prevents this, so only a log that Ottla did not write has it
	}
	var members []classic.Member
	for _, id := range ids {
		m := c.members[id]
		members = append(members, classic.Member{
			ID: id, InstanceID: m.metadata.instanceID, ClientID: m.metadata.clientID,
			ClientHost: m.metadata.clientHost, JoinParams: *m.metadata.classic,
			Assignment: c.classicAssignment(m, m.current.assigned.With(m.current.pendingRevocation)),
		})
	}
	// If this fails, the members are served as they are, and the next SyncGroup tries again.
	s.classic.Downgrade(c.group, c, generation, members)
}

// allSupport reports whether every classic member offers a protocol.
func (c *Group) allSupport(p classic.Protocol) bool {
	return c.classicProtocols[p.Name] == c.classicMembers
}
