package sim

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/internal/history"
)

const (
	groupName         = "readers"
	sessionTimeout    = 1500 * time.Millisecond
	heartbeatInterval = 150 * time.Millisecond
	// memberTimeout is longer than any delay of the network. If a member gave up on a request that arrived
	// later, neither group protocol could tell that request from a new one.
	memberTimeout = 3 * time.Second
)

// errCoordinatorReplaced replaces the answer of a coordinator that does not yet know that it was replaced.
var errCoordinatorReplaced = errors.New("the coordinator has been replaced")

func subscription() []topicPartition {
	return []topicPartition{{churnTopic, 0}, {ordersTopic, 0}, {ordersTopic, 1}, {tableTopic, 0}}
}

func subscribedTopics() []string { return []string{churnTopic, ordersTopic, tableTopic} }

// A member is one consumer, from when it joins the group until it leaves, crashes or is removed. It
// records in the history when it was certain to own each partition: from the assignment until it gave the
// partition up, or until its session might have expired. Two such periods for one partition must not
// overlap.
type member struct {
	*client
	work       *workload
	id         string
	instance   *string // nil unless it is static
	generation int32   // or member epoch

	owned             map[topicPartition]time.Time // since when
	sessionValidUntil time.Time                    // the earliest time at which its session may expire
	key               history.Key                  // of the partition that holds the group
}

// runMembers runs one member after another. Each stays in the group until it leaves, crashes or is
// removed.
func (w *workload) runMembers(c *client) {
	c.timeout = memberTimeout
	instance := pick(c.random, nil, nil, &c.name)
	for c.sleepAbout(3 * pace) {
		m := &member{client: c, work: w, instance: instance, owned: map[topicPartition]time.Time{}}
		if pick(c.random, w.plan.GroupProtocols...) == classicProtocol {
			m.runClassic()
		} else {
			m.runConsumer()
		}
		m.setAssignment(nil)
	}
}

// setAssignment makes the member own exactly the given partitions. For each partition that it gives up, it
// adds the period of ownership to the history.
func (m *member) setAssignment(assigned []topicPartition) {
	now := time.Now()
	for tp, since := range m.owned {
		if slices.Contains(assigned, tp) {
			continue
		}
		delete(m.owned, tp)
		op := history.Op{Process: m.name, Kind: history.Own, Key: m.key, Register: tp.String(), Start: since, End: now}
		if m.sessionValidUntil.Before(now) {
			op.End = m.sessionValidUntil
		}
		// Skip the churn topic. One member may rightly own its deleted incarnation while another owns the
		// new one.
		if op.End.After(since) && tp.topic != churnTopic {
			m.history.Add(op)
		}
	}
	for _, tp := range assigned {
		if _, ok := m.owned[tp]; !ok {
			m.owned[tp] = now
		}
	}
}

func (m *member) partitions() []topicPartition {
	return slices.SortedFunc(maps.Keys(m.owned), topicPartition.compare)
}

// renewSession notes that the coordinator has accepted a request that was sent at the given time.
func (m *member) renewSession(sent time.Time) {
	owned := m.partitions()
	if time.Now().After(m.sessionValidUntil) {
		m.setAssignment(nil) // the session may have expired, so end the periods of ownership there
	}
	m.sessionValidUntil = sent.Add(sessionTimeout)
	m.setAssignment(owned)
}

// askCoordinator sends a request to the group's coordinator. code extracts the error code from the
// response.
func askCoordinator[R kmsg.Response](m *member, request kmsg.Request, code func(R) int16) (response R, err error) {
	r, ok := m.route(m.plan.groupPartition(groupName))
	if !ok {
		return response, kerr.CoordinatorNotAvailable
	}
	m.key = r.key
	response, err = ask[R](m.client, r.leader, request)
	if err == nil {
		err = m.check(kmsg.NameForKey(request.Key()), code(response),
			kerr.MemberIDRequired, kerr.RebalanceInProgress, kerr.IllegalGeneration, kerr.UnknownMemberID,
			kerr.StaleMemberEpoch, kerr.FencedMemberEpoch, kerr.FencedInstanceID, kerr.UnreleasedInstanceID,
			kerr.GroupIDNotFound)
	}
	if m.leaderChanged(r) {
		err = errCoordinatorReplaced
	}
	m.forgetRouteOnError(r, err)
	return response, err
}

// endsMembership reports whether an error means that the member is out of the group for good.
func endsMembership(err error) bool {
	return errors.Is(err, kerr.UnknownMemberID) || errors.Is(err, kerr.FencedInstanceID) ||
		errors.Is(err, kerr.UnreleasedInstanceID) || errors.Is(err, kerr.GroupIDNotFound)
}

// consumeAWhile passes the time between two heartbeats, and may commit an offset. It reports false if the
// member should stop.
func (m *member) consumeAWhile() bool {
	pause := heartbeatInterval
	if m.random.IntN(60) == 0 {
		pause = sessionTimeout // its session may expire, which makes it a zombie
	}
	if !m.sleepAbout(pause) {
		return false
	}
	if len(m.owned) > 0 && (pause == sessionTimeout || m.random.IntN(3) == 0) {
		m.commit(pick(m.random, m.partitions()...))
	}
	return m.random.IntN(30) > 0
}

// commit commits an offset. An accepted commit counts as proof of ownership, so if the coordinator accepts
// a zombie's, the history shows two owners.
func (m *member) commit(tp topicPartition) {
	sent := time.Now()
	_, err := askCoordinator(m, &kmsg.OffsetCommitRequest{
		Version: 9, Group: groupName, Generation: m.generation, MemberID: m.id, InstanceID: m.instance,
		Topics: []kmsg.OffsetCommitRequestTopic{{Topic: tp.topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{
			{Partition: tp.index, Offset: m.work.lastValue.Add(1), LeaderEpoch: -1},
		}}},
	}, func(r *kmsg.OffsetCommitResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode })
	if err == nil {
		if sent.After(m.sessionValidUntil) {
			m.sessionValidUntil = sent
		}
		m.work.noteSuccess(ownerOf(tp), sent)
	}
}

func ownerOf(tp topicPartition) string { return fmt.Sprint("the group's owner of ", tp) }
