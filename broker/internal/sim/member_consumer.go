package sim

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The member epochs with which a member leaves, for good or to return under its instance id.
const (
	leaveEpoch       = -1
	staticLeaveEpoch = -2
)

type ownedTopics = []kmsg.ConsumerGroupHeartbeatRequestTopic

// runConsumer runs a member of the consumer protocol (KIP-848). It sends a heartbeat with all fields only
// at first and after an error.
func (m *member) runConsumer() {
	m.id = fmt.Sprint("member-", m.work.lastValue.Add(1))
	full := kmsg.ConsumerGroupHeartbeatRequest{
		// The timeout is so long that only an expired session can take a partition from the member.
		RebalanceTimeoutMillis: int32(stuckTimeout.Milliseconds()),
		SubscribedTopicNames:   subscribedTopics(),
		ServerAssignor:         pick(m.random, nil, new("uniform"), new("range")),
		Topics:                 ownedTopics{},
	}
	if m.random.IntN(4) == 0 {
		full.SubscribedTopicNames = []string{}
		full.SubscribedTopicRegex = new(strings.Join(subscribedTopics(), "|"))
	}
	request := full
	for {
		sent := time.Now()
		response, err := m.heartbeatConsumer(request)
		switch {
		case endsMembership(err):
			return
		case errors.Is(err, kerr.FencedMemberEpoch):
			m.setAssignment(nil)
			m.generation = 0
			full.Topics = ownedTopics{}
			fallthrough
		case err != nil:
			request = full
		default:
			m.renewSession(sent)
			m.generation = response.MemberEpoch
			request = kmsg.ConsumerGroupHeartbeatRequest{RebalanceTimeoutMillis: -1}
			if response.Assignment != nil {
				full.Topics = m.reconcile(response.Assignment.Topics)
				request.Topics = full.Topics
			}
		}
		if !m.consumeAWhile() {
			m.leaveConsumer()
			return
		}
	}
}

func (m *member) heartbeatConsumer(request kmsg.ConsumerGroupHeartbeatRequest) (*kmsg.ConsumerGroupHeartbeatResponse, error) {
	request.Version, request.Group = 1, groupName
	request.MemberID, request.InstanceID, request.MemberEpoch = m.id, m.instance, m.generation
	return askCoordinator(m, &request, func(r *kmsg.ConsumerGroupHeartbeatResponse) int16 { return r.ErrorCode })
}

// reconcile applies an assignment, sometimes after a delay, and returns what the member now owns.
func (m *member) reconcile(topics []kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic) ownedTopics {
	m.sleepAbout(pick(m.random, 0, 0, 2*heartbeatInterval))
	owned, image := ownedTopics{}, m.monitor.image()
	var assigned []topicPartition
	for _, t := range topics {
		owned = append(owned, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: t.TopicID, Partitions: t.Partitions})
		for _, index := range t.Partitions {
			if topic := image.TopicByID(t.TopicID); topic != nil {
				assigned = append(assigned, topicPartition{topic.Name, index})
			}
		}
	}
	m.setAssignment(assigned)
	return owned
}

// leaveConsumer stops the member. One in three does not tell the coordinator, as if it had crashed.
func (m *member) leaveConsumer() {
	m.setAssignment(nil)
	if m.random.IntN(3) == 0 {
		return
	}
	m.generation = leaveEpoch
	if m.instance != nil {
		m.generation = staticLeaveEpoch
	}
	_, _ = m.heartbeatConsumer(kmsg.ConsumerGroupHeartbeatRequest{RebalanceTimeoutMillis: -1})
}
