package sim

import (
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const protocolType, assignor = "consumer", "shuffle"

// runClassic runs a member of the classic protocol. It rebalances eagerly: it gives up every partition
// before each join.
func (m *member) runClassic() {
	for {
		m.setAssignment(nil)
		err := m.join()
		for err == nil {
			if !m.consumeAWhile() {
				m.leaveClassic()
				return
			}
			err = m.heartbeatClassic()
		}
		m.setAssignment(nil)
		if endsMembership(err) || !m.sleepAbout(pace/2) {
			return
		}
	}
}

func (m *member) join() error {
	subscribed := kmsg.ConsumerMemberMetadata{Version: 3, Topics: subscribedTopics(), Generation: m.generation}
	timeout := int32(sessionTimeout.Milliseconds())
	joined, err := askCoordinator(m, &kmsg.JoinGroupRequest{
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
	synced, err := askCoordinator(m, request, func(r *kmsg.SyncGroupResponse) int16 { return r.ErrorCode })
	if err != nil {
		return err
	}
	var assignment kmsg.ConsumerMemberAssignment
	if len(synced.MemberAssignment) > 0 && assignment.ReadFrom(synced.MemberAssignment) != nil {
		m.failf("bad-response: %s was assigned %x", m.name, synced.MemberAssignment)
	}
	var assigned []topicPartition
	for _, topic := range assignment.Topics {
		for _, index := range topic.Partitions {
			assigned = append(assigned, topicPartition{topic.Topic, index})
		}
	}
	m.renewSession(sent)
	m.setAssignment(m.existing(assigned))
	return nil
}

// assign hands the partitions out at random. If two generations overlap, they then most likely give some
// partition to different members, which the history shows.
func (m *member) assign(members []kmsg.JoinGroupResponseMember) (all []kmsg.SyncGroupRequestGroupAssignment) {
	shares := make([]kmsg.ConsumerMemberAssignment, len(members))
	for _, tp := range subscription() {
		share := &shares[m.random.IntN(len(shares))]
		if n := len(share.Topics); n == 0 || share.Topics[n-1].Topic != tp.topic {
			share.Topics = append(share.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: tp.topic})
		}
		last := &share.Topics[len(share.Topics)-1]
		last.Partitions = append(last.Partitions, tp.index)
	}
	for i, other := range members {
		all = append(all, kmsg.SyncGroupRequestGroupAssignment{MemberID: other.MemberID, MemberAssignment: shares[i].AppendTo(nil)})
	}
	return all
}

// heartbeatClassic returns an error if the member has to join again.
func (m *member) heartbeatClassic() error {
	sent := time.Now()
	_, err := askCoordinator(m, &kmsg.HeartbeatRequest{
		Version: 4, Group: groupName, Generation: m.generation, MemberID: m.id, InstanceID: m.instance,
	}, func(r *kmsg.HeartbeatResponse) int16 { return r.ErrorCode })
	switch {
	case !mayRetry(err) && err != nil:
		return err
	case time.Now().After(m.sessionValidUntil): // success proves nothing: a loading coordinator accepts any heartbeat
		return kerr.RebalanceInProgress
	case err == nil:
		m.renewSession(sent)
		m.setAssignment(m.existing(m.partitions()))
	}
	return nil
}

// existing drops the partitions of deleted topics, as a real client does when it refreshes its metadata. A
// group that migrates to the consumer protocol forgets who owned those.
func (m *member) existing(tps []topicPartition) []topicPartition {
	image := m.work.monitor.image()
	return slices.DeleteFunc(tps, func(tp topicPartition) bool { return image.Topic(tp.topic) == nil })
}

// leaveClassic stops the member. A static member sends no LeaveGroup, and neither does one in three of the
// others, as if it had crashed.
func (m *member) leaveClassic() {
	m.setAssignment(nil)
	if m.instance == nil && m.random.IntN(3) > 0 {
		_, _ = askCoordinator(m, &kmsg.LeaveGroupRequest{
			Version: 5, Group: groupName, Members: []kmsg.LeaveGroupRequestMember{{MemberID: m.id}},
		}, func(r *kmsg.LeaveGroupResponse) int16 { return r.ErrorCode })
	}
}
