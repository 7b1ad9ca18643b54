package conformance

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const cooperativeSticky = "cooperative-sticky"

// subscribe makes m a cooperative consumer of a topic, which owns the given partitions.
func (m *member) subscribe(t topic, owned ...int32) *member {
	subscription := kmsg.ConsumerMemberMetadata{
		Version: 1, Topics: []string{t.name},
		OwnedPartitions: []kmsg.ConsumerMemberMetadataOwnedPartition{{Topic: t.name, Partitions: owned}},
	}
	m.protocolType = "consumer"
	m.protocols = []kmsg.JoinGroupRequestProtocol{{Name: cooperativeSticky, Metadata: subscription.AppendTo(nil)}}
	return m
}

// classicConsumer returns the member of a new classic group, which owns both partitions of t.
func (c *client) classicConsumer(t topic, assignor string, userData []byte) *member {
	c.Helper()
	m := c.newMember(c.newConsumerGroup()).subscribe(t)
	m.protocols[0].Name = assignor
	m.join()
	assignment := kmsg.ConsumerMemberAssignment{
		Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: t.name, Partitions: []int32{0, 1}}}, UserData: userData,
	}
	request := m.syncRequest(m)
	request.GroupAssignment[0].MemberAssignment = assignment.AppendTo(nil)
	c.ok("sync", call[*kmsg.SyncGroupResponse](m.client, request).ErrorCode)
	return m
}

// rejoin takes a classic member of a consumer group through a rebalance, and returns its partitions.
func (m *member) rejoin(t topic, owned ...int32) (assigned []int32) {
	m.Helper()
	joined := m.subscribe(t, owned...).join()
	equal(m.client, "leader", joined.LeaderID, "")
	synced := m.sync()
	m.ok("sync", synced.ErrorCode)
	var assignment kmsg.ConsumerMemberAssignment
	if err := assignment.ReadFrom(synced.MemberAssignment); err != nil {
		m.Fatal(err)
	}
	for _, t := range assignment.Topics {
		assigned = append(assigned, t.Partitions...)
	}
	return assigned
}

func TestRunningGroupChangesProtocolAndBack(t *testing.T) {
	all(kmsg.JoinGroup).each(t, func(c *client) {
		topic := c.newTopic(2)
		old := c.classicConsumer(topic, cooperativeSticky, nil)
		c.ok("commit", old.commit(topic, 0, 7))
		kip848 := c.newConsumer(old.group, topic).join()
		sameItems(c, "member types", mapped(c.describeConsumers(old.group).Members,
			func(m kmsg.ConsumerGroupDescribeResponseGroupMember) int8 { return m.MemberType }), []int8{0, 1})

		old.awaitRebalance()
		c.ok("commit before joining again", old.commit(topic, 1, 8))
		kept := old.rejoin(topic, 0, 1)
		kip848.confirm()
		equal(c, "the newcomer's partitions until one is released", kip848.assigned, nil)
		equal(c, "kept", old.rejoin(topic, kept...), kept)
		sameItems(c, "partitions", slices.Concat(kept, kip848.await(1).assigned), []int32{0, 1})
		c.ok("heartbeat", old.heartbeat())
		stale := old.with(func(m *member) { m.generation++ })
		c.code("heartbeat in another generation", stale.heartbeat(), kerr.IllegalGeneration)
		c.code("commit in another generation", stale.commit(topic, 0, 1), kerr.IllegalGeneration)

		kip848.heartbeat(kip848.request(-1))
		equal(c, "state as a classic group", c.describeGroup(old.group).State, "PreparingRebalance")
		c.code("heartbeat", old.heartbeat(), kerr.RebalanceInProgress)
		equal(c, "leader", old.join().LeaderID, old.id)
		equal(c, "offset", c.committed(old.group, topic, 0).Offset, 7)
		c.code("the one that left", kip848.try(kip848.request(2)).ErrorCode, kerr.GroupIDNotFound)
	})
}

func TestClassicConsumerJoinsAConsumerGroup(t *testing.T) {
	latest(kmsg.JoinGroup).each(t, func(c *client) {
		kip848 := c.loneConsumer()
		c.code("not a consumer", c.newMember(kip848.group).tryJoin().ErrorCode, kerr.InconsistentGroupProtocol)
		old := c.newMember(kip848.group)
		equal(c, "partitions at first", old.rejoin(kip848.topic), nil)
		kip848.await(1)
		c.ok("heartbeat while it waits", old.heartbeat())
		kip848.confirm()
		old.awaitRebalance()
		sameItems(c, "partitions", slices.Concat(old.rejoin(kip848.topic), kip848.assigned), []int32{0, 1})

		other := c.newMember(kip848.group).subscribe(kip848.topic)
		other.protocols[0].Name = "range"
		c.code("no assignor in common", other.tryJoin().ErrorCode, kerr.InconsistentGroupProtocol)
		c.ok("leave", old.leave())
		kip848.await(2)
	})
}

func TestEmptyGroupTakesEitherProtocolAndKeepsItsOffsets(t *testing.T) {
	latest(kmsg.ConsumerGroupHeartbeat).each(t, func(c *client) {
		worker, topic := c.newMember(c.newConsumerGroup()).joinAlone(), c.newTopic(1)
		c.ok("commit", worker.commit(topic, 0, 7))
		c.ok("leave", worker.leave())
		kip848 := c.newConsumer(worker.group, topic).join().await(1)
		kip848.heartbeat(kip848.request(-1))
		equal(c, "generation", c.newMember(worker.group).join().Generation, 1)
		equal(c, "offset", c.committed(worker.group, topic, 0).Offset, 7)
	})
}

func TestGroupThatCannotBeUpgradedIsLeftAlone(t *testing.T) {
	latest(kmsg.ConsumerGroupHeartbeat).each(t, func(c *client) {
		topic := c.newTopic(2)
		for what, old := range map[string]*member{
			"not consumers":   c.newMember(c.newGroup()).joinAlone(),
			"assignor's data": c.classicConsumer(topic, "custom", []byte("mine")),
		} {
			kip848 := c.newConsumer(old.group, topic)
			refused := kip848.try(kip848.joinRequest())
			c.code(what, refused.ErrorCode, kerr.GroupIDNotFound)
			c.explained(what, refused.ErrorMessage)
			c.ok("heartbeat", old.heartbeat())
		}
	})
}

// A librdkafka leader sends each member's own data back to it.
func TestStandardAssignorsDataDoesNotPreventAnUpgrade(t *testing.T) {
	latest(kmsg.ConsumerGroupHeartbeat).each(t, func(c *client) {
		topic := c.newTopic(2)
		kip848 := c.newConsumer(c.classicConsumer(topic, cooperativeSticky, []byte("echo")).group, topic)
		c.code("join", kip848.try(kip848.joinRequest()).ErrorCode, differs(kerr.GroupIDNotFound, nil))
	})
}
