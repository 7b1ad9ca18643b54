package sim

import (
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const protocolType, assignor = "consumer", "shuffle"

// liveClassic is an eager member: it gives everything up before each join.
func (m *member) liveClassic() {
	for {
		m.keep(nil)
		err := m.join()
		for err == nil {
			if !m.process() {
				m.leaveClassic()
				return
			}
			err = m.heartbeatClassic()
		}
		m.keep(nil)
		if expelled(err) || !m.rest(pace/2) {
			return
		}
	}
}

func (m *member) join() error {
	subscribed := kmsg.ConsumerMemberMetadata{Version: 3, Topics: subscribedTopics(), Generation: m.generation}
	timeout := int32(sessionTimeout.Milliseconds())
	joined, err := tell(m, &kmsg.JoinGroupRequest{
		Version: 9, Group: groupName, MemberID: m.id, InstanceID: m.instance,
		SessionTimeoutMillis: timeout, RebalanceTimeoutMillis: timeout, ProtocolType: protocolType,
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: assignor, Metadata: subscribed.AppendTo(nil)}},
	}, func(r *kmsg.JoinGroupResponse) int16 { return r.ErrorCode })
	if err == nil || errors.Is(err, kerr.MemberIDRequired) {
		m.id = joined.MemberID
	}
	if err != nil {
		return err
	}
	m.generation = joined.Generation

	request := &kmsg.SyncGroupRequest{
		Version: 5, Group: groupName, Generation: m.generation, MemberID: m.id, InstanceID: m.instance,
		ProtocolType: new(protocolType), Protocol: new(assignor),
	}
	if joined.LeaderID == m.id && !joined.SkipAssignment {
		request.GroupAssignment = m.assign(joined.Members)
	}
	sent := time.Now()
	synced, err := tell(m, request, func(r *kmsg.SyncGroupResponse) int16 { return r.ErrorCode })
	if err != nil {
		return err
	}
	var assignment kmsg.ConsumerMemberAssignment
	if len(synced.MemberAssignment) > 0 && assignment.ReadFrom(synced.MemberAssignment) != nil {
		m.failf("bad-response: %s was assigned %x", m.name, synced.MemberAssignment)
	}
	var assigned []place
	for _, topic := range assignment.Topics {
		for _, index := range topic.Partitions {
			assigned = append(assigned, place{topic.Topic, index})
		}
	}
	m.renew(sent)
	m.keep(m.existing(assigned))
	return nil
}

// assign deals the partitions out at random, so that two generations that overlap will clash.
func (m *member) assign(members []kmsg.JoinGroupResponseMember) (all []kmsg.SyncGroupRequestGroupAssignment) {
	shares := make([]kmsg.ConsumerMemberAssignment, len(members))
	for _, at := range subscription() {
		share := &shares[m.random.IntN(len(shares))]
		if n := len(share.Topics); n == 0 || share.Topics[n-1].Topic != at.topic {
			share.Topics = append(share.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: at.topic})
		}
		last := &share.Topics[len(share.Topics)-1]
		last.Partitions = append(last.Partitions, at.index)
	}
	for i, other := range members {
		all = append(all, kmsg.SyncGroupRequestGroupAssignment{MemberID: other.MemberID, MemberAssignment: shares[i].AppendTo(nil)})
	}
	return all
}

// heartbeatClassic returns an error if the member has to join again.
func (m *member) heartbeatClassic() error {
	sent := time.Now()
	_, err := tell(m, &kmsg.HeartbeatRequest{
		Version: 4, Group: groupName, Generation: m.generation, MemberID: m.id, InstanceID: m.instance,
	}, func(r *kmsg.HeartbeatResponse) int16 { return r.ErrorCode })
	switch {
	case !mayRetry(err) && err != nil:
		return err
	case time.Now().After(m.sureUntil): // a coordinator that is loading says yes to anyone
		return kerr.RebalanceInProgress
	case err == nil:
		m.renew(sent)
		m.keep(m.existing(m.partitions()))
	}
	return nil
}

// existing leaves out the partitions of deleted topics, as a client does by its metadata. A group that
// changes to the consumer protocol forgets who had those.
func (m *member) existing(places []place) []place {
	image := m.work.monitor.image()
	return slices.DeleteFunc(places, func(at place) bool { return image.Topic(at.topic) == nil })
}

// leaveClassic may also crash, and say nothing.
func (m *member) leaveClassic() {
	m.keep(nil)
	if m.instance == nil && m.random.IntN(3) > 0 {
		_, _ = tell(m, &kmsg.LeaveGroupRequest{
			Version: 5, Group: groupName, Members: []kmsg.LeaveGroupRequestMember{{MemberID: m.id}},
		}, func(r *kmsg.LeaveGroupResponse) int16 { return r.ErrorCode })
	}
}
