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

// upgrade makes a consumer group under an id that has none. The members of a classic group there
// carry on in it with what they own, and their generation becomes their epoch.
func (s *Type) upgrade(id string) (*Group, error) {
	if err := s.RoomForGroup(id); err != nil {
		return nil, err
	}
	existed := s.Find(id) != nil
	g := s.Ensure(id)
	old := s.classic.Handover(g)
	err := s.Erase(g) // what an interrupted change may have left
	if err == nil {
		err = s.ensure(g).succeed(old)
	}
	if err != nil {
		if !existed {
			s.DropIfBlank(g)
		}
		return nil, err
	}
	if len(old.Members) > 0 {
		s.Logger.Info("group changed to the consumer protocol", "group", id, "members", len(old.Members))
	}
	s.classic.Dissolve(g)
	c := s.of(g)
	c.startTimers()
	s.Changed(g)
	return c, nil
}

// succeed writes the members first. They count only from the last batch, which ends the classic
// group and begins this one.
func (c *Group) succeed(old classic.Handover) error {
	members, err := c.inherit(old)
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
		emptySince = old.Since // its offsets go on counting from then, should nobody join after all
	}
	records := []shard.Record{c.epochRecord(epoch, 0), c.targetEpochRecord(epoch, emptySince)}
	return c.write(append(records, old.Tombstones...)...)
}

// inherit returns the records of each classic member, or why they cannot be in a consumer group.
func (c *Group) inherit(old classic.Handover) ([][]shard.Record, error) {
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
		if len(m.Assignment) > 0 && embedded.ReadFrom(m.Assignment) != nil {
			return nil, refuse("a member's assignment cannot be read")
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
		if !c.state.fitsBatch(m.Terms) {
			return nil, refuse("a member's subscription is larger than a batch")
		}
		p, owned, ok := c.state.classicMetadata(m)
		if !ok {
			return nil, refuse("a member's subscription cannot be read")
		}
		// Halfway through a cooperative rebalance a partition is in no assignment, while its last
		// owner may still be reading it.
		_, revoking := owned.Split(func(p assign.Partition) bool { return taken[p] })
		for _, p := range revoking {
			taken[p] = true
		}
		h := currentAssignment{}.with(old.Generation, assignments[i], revoking)
		members = append(members, c.memberRecords(m.ID, p, assignments[i], &h))
	}
	return members, nil
}

// isStandardAssignor reports whether a classic protocol is one that clients ship with. Those need
// no data in an assignment, although librdkafka's leader echoes each member's there.
func isStandardAssignor(protocol string) bool {
	return slices.Contains([]string{"range", "roundrobin", "sticky", "cooperative-sticky"}, protocol)
}

// downgradeIfReady makes the group classic once only classic members are left. It waits until all
// of them are at one epoch, which becomes the generation: any other would lose its partitions
// without a chance to commit.
func (c *Group) downgradeIfReady() {
	s := c.state
	if !s.settings.Downgrade || c.classics == 0 || c.classics < len(c.members) ||
		c.classics > s.classic.MaxSize() {
		return
	}
	ids := sortedKeys(c.members)
	first := c.members[ids[0]]
	generation := first.current.epoch
	for _, m := range c.members {
		if m.mustSync || m.current.epoch != generation {
			return
		}
	}
	if !slices.ContainsFunc(first.metadata.classic.Protocols, c.allSupport) {
		return // only a log that was written elsewhere can have such members
	}
	var members []classic.Member
	for _, id := range ids {
		m := c.members[id]
		members = append(members, classic.Member{
			ID: id, InstanceID: m.metadata.instanceID, ClientID: m.metadata.clientID,
			ClientHost: m.metadata.clientHost, Terms: *m.metadata.classic,
			Assignment: c.classicAssignment(m, m.current.assigned.With(m.current.revoking)),
		})
	}
	// If this fails, the members are served as they are, and the next sync tries again.
	s.classic.TakeOver(c.group, c, generation, members)
}

// allSupport reports whether every classic member offers a protocol.
func (c *Group) allSupport(p classic.Protocol) bool { return c.support[p.Name] == c.classics }
