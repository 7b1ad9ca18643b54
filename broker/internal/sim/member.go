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
	groupName      = "readers"
	sessionTimeout = 1500 * time.Millisecond
	heartbeatPace  = 150 * time.Millisecond
	// A member waits for longer than any delay of the network. Neither protocol could tell a request
	// that it had given up on from a new one.
	memberTimeout = 3 * time.Second
)

// errDeposed stands for the answer of a coordinator that has been replaced without knowing it.
var errDeposed = errors.New("the coordinator has been replaced")

func subscription() []place {
	return []place{{churnTopic, 0}, {ordersTopic, 0}, {ordersTopic, 1}, {tableTopic, 0}}
}

func subscribedTopics() []string { return []string{churnTopic, ordersTopic, tableTopic} }

// A member is one life of a consumer in the group. It records when it could be sure of owning a
// partition: from being given it until it gave it up, or until its session might have run out.
type member struct {
	*client
	work       *workload
	id         string
	instance   *string // nil unless it is static
	generation int32   // or member epoch

	owned     map[place]time.Time // since when
	sureUntil time.Time
	key       history.Key // of the partition that holds the group
}

// belong has one consumer after another join the group, until each leaves or crashes.
func (w *workload) belong(c *client) {
	c.timeout = memberTimeout
	instance := pick(c.random, nil, nil, &c.name)
	for c.rest(3 * pace) {
		m := &member{client: c, work: w, instance: instance, owned: map[place]time.Time{}}
		if pick(c.random, w.plan.GroupProtocols...) == classicProtocol {
			m.liveClassic()
		} else {
			m.liveConsumer()
		}
		m.keep(nil)
	}
}

// keep gives up every partition but the given ones, and takes those that are new.
func (m *member) keep(assigned []place) {
	now := time.Now()
	for at, since := range m.owned {
		if slices.Contains(assigned, at) {
			continue
		}
		delete(m.owned, at)
		op := history.Op{Process: m.name, Kind: history.Own, Key: m.key, Register: at.String(), Start: since, End: now}
		if m.sureUntil.Before(now) {
			op.End = m.sureUntil
		}
		// Two members may rightly hold a deleted topic and its successor, which have one name.
		if op.End.After(since) && at.topic != churnTopic {
			m.history.Add(op)
		}
	}
	for _, at := range assigned {
		if _, ok := m.owned[at]; !ok {
			m.owned[at] = now
		}
	}
}

func (m *member) partitions() []place { return slices.SortedFunc(maps.Keys(m.owned), place.compare) }

// renew notes that a request sent at the given time has restarted the session.
func (m *member) renew(sent time.Time) {
	held := m.partitions()
	if time.Now().After(m.sureUntil) {
		m.keep(nil) // the time in between is not vouched for
	}
	m.sureUntil = sent.Add(sessionTimeout)
	m.keep(held)
}

// tell sends a request to the group's coordinator. code finds the error code of its response.
func tell[R kmsg.Response](m *member, request kmsg.Request, code func(R) int16) (response R, err error) {
	r, ok := m.route(m.plan.groupPlace(groupName))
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
	if m.deposed(r) {
		err = errDeposed
	}
	m.failed(r, err)
	return response, err
}

// expelled reports whether an error ends this life.
func expelled(err error) bool {
	return errors.Is(err, kerr.UnknownMemberID) || errors.Is(err, kerr.FencedInstanceID) ||
		errors.Is(err, kerr.UnreleasedInstanceID) || errors.Is(err, kerr.GroupIDNotFound)
}

// process passes the time between two heartbeats, and reports whether this life goes on.
func (m *member) process() bool {
	pause := heartbeatPace
	if m.random.IntN(60) == 0 {
		pause = sessionTimeout // it may come back as a zombie
	}
	if !m.rest(pause) {
		return false
	}
	if len(m.owned) > 0 && (pause == sessionTimeout || m.random.IntN(3) == 0) {
		m.commit(pick(m.random, m.partitions()...))
	}
	return m.random.IntN(30) > 0
}

// commit counts an accepted commit as proof of ownership, so a zombie's shows as a second owner.
func (m *member) commit(at place) {
	sent := time.Now()
	_, err := tell(m, &kmsg.OffsetCommitRequest{
		Version: 9, Group: groupName, Generation: m.generation, MemberID: m.id, InstanceID: m.instance,
		Topics: []kmsg.OffsetCommitRequestTopic{{Topic: at.topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{
			{Partition: at.index, Offset: m.work.lastValue.Add(1), LeaderEpoch: -1},
		}}},
	}, func(r *kmsg.OffsetCommitResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode })
	if err == nil {
		if sent.After(m.sureUntil) {
			m.sureUntil = sent
		}
		m.work.serve(ownerOf(at), sent)
	}
}

func ownerOf(at place) string { return fmt.Sprint("the group's owner of ", at) }
