package group

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/assign"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// upgrade makes a consumer group under an id that has none. The members of a classic group there
// carry on in it with what they own, and their generation becomes their epoch.
func (s *State) upgrade(id string) (*consumerGroup, error) {
	if err := s.roomForGroup(id); err != nil {
		return nil, err
	}
	existed := s.groups[id] != nil
	g := s.ensureGroup(id)
	err := g.eraseConsumers()
	if err == nil {
		err = g.ensureConsumers(s).succeed(g.classic)
	}
	if err != nil {
		if !existed {
			delete(s.groups, id)
		}
		return nil, err
	}
	if len(g.classic.members) > 0 {
		s.logger.Info("group changed to the consumer protocol", "group", id, "members", len(g.classic.members))
	}
	g.classic.dissolve()
	g.classic = newClassic(s, g)
	g.consumers.startTimers()
	s.watchExpiry(g)
	return g.consumers, nil
}

// succeed writes the members first. They count only from the last batch, which ends the classic
// group and begins this one.
func (c *consumerGroup) succeed(old *classic) error {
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
		epoch = max(old.generation, firstEpoch)
	} else if old.protocolType != "" {
		emptySince = old.since // its offsets go on counting from then, should nobody join after all
	}
	records := []shard.Record{c.epochRecord(epoch, 0), c.targetEpochRecord(epoch, emptySince)}
	if c.group.stored != nil {
		records = append(records, groupRecord(c.group.id, nil))
	}
	return c.write(records...)
}

// inherit returns the records of each classic member, or why they cannot be in a consumer group.
func (c *consumerGroup) inherit(old *classic) ([][]shard.Record, error) {
	refuse := func(why string) error {
		c.state.logger.Warn("refused to change a group to the consumer protocol", "group", c.group.id, "why", why)
		return Refuse(kerr.GroupIDNotFound, "Cannot upgrade classic group %s to a consumer group: %s.", c.group.id, why)
	}
	switch settings := c.state.settings.Consumers; {
	case len(old.members) == 0:
		return nil, nil
	case !settings.Upgrade:
		return nil, refuse("group.consumer.migration.policy forbids it")
	case old.protocolType != consumerProtocolType:
		return nil, refuse("its members are not consumers")
	case len(old.members) >= settings.MaxSize:
		return nil, refuse("it would be larger than group.consumer.max.size")
	}

	assignments, taken := make([]assign.Set, len(old.members)), map[assign.Partition]bool{}
	for i, m := range old.members {
		var embedded kmsg.ConsumerMemberAssignment
		if len(m.assignment) > 0 && embedded.ReadFrom(m.assignment) != nil {
			return nil, refuse("a member's assignment cannot be read")
		}
		if len(embedded.UserData) > 0 && !isStandardAssignor(old.protocol) {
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
	for i, m := range old.members {
		if !c.state.fitsBatch(m.terms) {
			return nil, refuse("a member's subscription is larger than a batch")
		}
		p, owned, ok := c.state.classicProfile(m)
		if !ok {
			return nil, refuse("a member's subscription cannot be read")
		}
		// Halfway through a cooperative rebalance a partition is in no assignment, while its last
		// owner may still be reading it.
		_, revoking := owned.Split(func(p assign.Partition) bool { return taken[p] })
		for _, p := range revoking {
			taken[p] = true
		}
		h := holding{}.with(old.generation, assignments[i], revoking)
		members = append(members, c.memberRecords(m.id, p, assignments[i], &h))
	}
	return members, nil
}

// isStandardAssignor reports whether a classic protocol is one that clients ship with. Those need
// no data in an assignment, although librdkafka's leader echoes each member's there.
func isStandardAssignor(protocol string) bool {
	return slices.Contains([]string{"range", "roundrobin", "sticky", "cooperative-sticky"}, protocol)
}

// dissolve stops a classic group's timers, and tells those who wait in it to join again.
func (c *classic) dissolve() {
	for _, m := range c.members {
		c.answerJoin(m, JoinRefusal(m.id, kerr.RebalanceInProgress))
		c.answerSync(m, SyncRefusal(kerr.RebalanceInProgress))
		c.state.env.Cancel(&m.session)
	}
	for _, id := range sortedKeys(c.pending) {
		c.removePending(c.pending[id])
	}
	c.state.env.Cancel(&c.deadline)
	c.phase = empty // so that an assignment that is being stored is never handed out
}

// downgradeIfReady makes the group classic once only classic members are left. It waits until all
// of them are at one epoch, which becomes the generation: any other would lose its partitions
// without a chance to commit.
func (c *consumerGroup) downgradeIfReady() {
	s, g := c.state, c.group
	if !s.settings.Consumers.Downgrade || c.classics == 0 || c.classics < len(c.members) ||
		c.classics > s.settings.MaxSize {
		return
	}
	var members []*member
	ids := sortedKeys(c.members)
	generation := c.members[ids[0]].holding.epoch
	for _, id := range ids {
		m := c.members[id]
		if m.mustSync || m.holding.epoch != generation {
			return
		}
		members = append(members, &member{
			id: id, instanceID: m.profile.instanceID, clientID: m.profile.clientID,
			clientHost: m.profile.clientHost, terms: *m.profile.classic,
		})
	}
	if !slices.ContainsFunc(members[0].protocols, func(p memberProtocol) bool { return c.support[p.name] == c.classics }) {
		return // only a log that was written elsewhere can have such members
	}
	for _, m := range members {
		h := c.members[m.id].holding
		m.assignment = c.classicAssignment(c.members[m.id], h.assigned.With(h.revoking))
	}

	next := newClassic(s, g)
	next.protocolType, next.protocol = consumerProtocolType, electProtocol(members)
	next.generation, next.since = generation, s.env.Now().UnixMilli()
	snapshot := next.snapshot(members, "")
	snapshot.Leader = nil // which makes this coordinator, or the next, start a rebalance
	if err := g.eraseConsumers(groupRecord(g.id, snapshot)); err != nil && g.modern() != nil {
		return // the members are served as they are, and the next sync tries again
	}
	s.logger.Info("group changed to the classic protocol", "group", g.id, "members", len(members))
	g.classic = next
	next.restore(g.stored)
	for _, m := range members {
		next.setTerms(next.byID[m.id], m.terms) // the snapshot has only the elected protocol
	}
}
