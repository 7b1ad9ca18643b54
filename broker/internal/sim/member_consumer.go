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

type holdings = []kmsg.ConsumerGroupHeartbeatRequestTopic

// liveConsumer is a member of the KIP-848 protocol. It repeats everything only after an error.
func (m *member) liveConsumer() {
	m.id = fmt.Sprint("member-", m.work.lastValue.Add(1))
	everything := kmsg.ConsumerGroupHeartbeatRequest{
		// Only the session may end an ownership that the member has not given up.
		RebalanceTimeoutMillis: int32(patience.Milliseconds()),
		SubscribedTopicNames:   subscribedTopics(),
		ServerAssignor:         pick(m.random, nil, new("uniform"), new("range")),
		Topics:                 holdings{},
	}
	if m.random.IntN(4) == 0 {
		everything.SubscribedTopicNames = []string{}
		everything.SubscribedTopicRegex = new(strings.Join(subscribedTopics(), "|"))
	}
	request := everything
	for {
		sent := time.Now()
		response, err := m.heartbeatConsumer(request)
		switch {
		case expelled(err):
			return
		case errors.Is(err, kerr.FencedMemberEpoch):
			m.keep(nil)
			m.generation, everything.Topics = 0, holdings{}
			fallthrough
		case err != nil:
			request = everything
		default:
			m.renew(sent)
			m.generation = response.MemberEpoch
			request = kmsg.ConsumerGroupHeartbeatRequest{RebalanceTimeoutMillis: -1}
			if response.Assignment != nil {
				everything.Topics = m.reconcile(response.Assignment.Topics)
				request.Topics = everything.Topics
			}
		}
		if !m.process() {
			m.leaveConsumer()
			return
		}
	}
}

func (m *member) heartbeatConsumer(request kmsg.ConsumerGroupHeartbeatRequest) (*kmsg.ConsumerGroupHeartbeatResponse, error) {
	request.Version, request.Group = 1, groupName
	request.MemberID, request.InstanceID, request.MemberEpoch = m.id, m.instance, m.generation
	return tell(m, &request, func(r *kmsg.ConsumerGroupHeartbeatResponse) int16 { return r.ErrorCode })
}

// reconcile takes an assignment, slowly at times, and returns what the member holds now.
func (m *member) reconcile(topics []kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic) holdings {
	m.rest(pick(m.random, 0, 0, 2*heartbeatPace))
	held, image := holdings{}, m.monitor.image()
	var assigned []place
	for _, t := range topics {
		held = append(held, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: t.TopicID, Partitions: t.Partitions})
		for _, index := range t.Partitions {
			if topic := image.TopicByID(t.TopicID); topic != nil {
				assigned = append(assigned, place{topic.Name, index})
			}
		}
	}
	m.keep(assigned)
	return held
}

// leaveConsumer may also crash, and say nothing.
func (m *member) leaveConsumer() {
	m.keep(nil)
	if m.random.IntN(3) == 0 {
		return
	}
	m.generation = leaveEpoch
	if m.instance != nil {
		m.generation = staticLeaveEpoch
	}
	_, _ = m.heartbeatConsumer(kmsg.ConsumerGroupHeartbeatRequest{RebalanceTimeoutMillis: -1})
}
