package conformance

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

type (
	heartbeatRequest  = kmsg.ConsumerGroupHeartbeatRequest
	heartbeatResponse = kmsg.ConsumerGroupHeartbeatResponse
)

// A consumer takes part in a group through ConsumerGroupHeartbeat. It reads one topic.
type consumer struct {
	*client
	group, id  string
	instanceID *string
	topic      topic
	epoch      int32
	assigned   []int32 // as last told
}

func (c *client) newConsumer(group string, t topic) *consumer {
	return &consumer{client: c, group: group, id: uniqueName(), topic: t}
}

// request has only the fields that every heartbeat has.
func (m *consumer) request(epoch int32) *heartbeatRequest {
	return &heartbeatRequest{
		Group: m.group, MemberID: m.id, InstanceID: m.instanceID, MemberEpoch: epoch, RebalanceTimeoutMillis: -1,
	}
}

func (m *consumer) joinRequest() *heartbeatRequest {
	request := m.owning(0)
	request.RebalanceTimeoutMillis, request.SubscribedTopicNames = forever, []string{m.topic.name}
	return request
}

// owning returns a heartbeat that reports the given partitions.
func (m *consumer) owning(epoch int32, partitions ...int32) *heartbeatRequest {
	request := m.request(epoch)
	request.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	if len(partitions) > 0 {
		request.Topics = append(request.Topics,
			kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: m.topic.id, Partitions: partitions})
	}
	return request
}

func (m *consumer) try(request *heartbeatRequest) *heartbeatResponse {
	m.Helper()
	return call[*heartbeatResponse](m.client, request)
}

// heartbeat sends a heartbeat that must succeed, and notes the answer.
func (m *consumer) heartbeat(request *heartbeatRequest) *heartbeatResponse {
	m.Helper()
	response := m.try(request)
	m.ok("heartbeat", response.ErrorCode)
	m.id, m.epoch = *response.MemberID, response.MemberEpoch
	if response.Assignment != nil {
		m.assigned = nil
		for _, t := range response.Assignment.Topics {
			equal(m.client, "assigned topic", t.TopicID, m.topic.id)
			m.assigned = slices.Sorted(slices.Values(t.Partitions))
		}
	}
	return response
}

func (m *consumer) join() *consumer {
	m.Helper()
	m.heartbeat(m.joinRequest())
	return m
}

// await sends heartbeats that confirm nothing until the member is told to have so many partitions.
func (m *consumer) await(partitions int) *consumer {
	m.Helper()
	m.eventually("the member has its share", func() bool {
		m.heartbeat(m.request(m.epoch))
		return len(m.assigned) == partitions
	})
	return m
}

// confirm reports the partitions that the member was last told to have.
func (m *consumer) confirm() *heartbeatResponse {
	m.Helper()
	return m.heartbeat(m.owning(m.epoch, m.assigned...))
}

// committer commits in the member's name, at the given epoch.
func (m *consumer) committer(epoch int32) *member {
	return &member{client: m.client, group: m.group, id: m.id, generation: epoch}
}

// loneConsumer returns the member of a new group, which owns both partitions of a new topic.
func (c *client) loneConsumer() *consumer {
	c.Helper()
	return c.newConsumer(c.newConsumerGroup(), c.newTopic(2)).join().await(2)
}

// newConsumerGroup returns an unused group id for which assignments are not held back.
func (c *client) newConsumerGroup(settings ...string) string {
	c.Helper()
	group, edits := c.newGroup(), []edit{editOf(opSet, "consumer.assignment.interval.ms=0")}
	for _, setting := range settings {
		edits = append(edits, editOf(opSet, setting))
	}
	c.ok("set the group's settings", c.editConfigs(groupResource(group), edits...))
	c.becomes(groupResource(group), "consumer.assignment.interval.ms", "0", kmsg.ConfigSourceGroupConfig)
	return group
}

func groupResource(group string) resource { return resource{kmsg.ConfigResourceTypeGroupConfig, group} }

// addPeer returns a second member, once each of the two has one partition.
func (m *consumer) addPeer() *consumer {
	m.Helper()
	peer := m.newConsumer(m.group, m.topic).join()
	m.await(1).confirm()
	return peer.await(1)
}

func (c *client) describeConsumers(group string) kmsg.ConsumerGroupDescribeResponseGroup {
	c.Helper()
	return only(c, call[*kmsg.ConsumerGroupDescribeResponse](c,
		&kmsg.ConsumerGroupDescribeRequest{Groups: []string{group}}).Groups)
}
