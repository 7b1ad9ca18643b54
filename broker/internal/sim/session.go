package sim

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/internal/history"
	"github.com/ottla-dev/ottla/protocol"
)

// A sessionConsumer reads several partitions through one fetch session with each leader (KIP-227),
// as real consumers do. It names only the partitions whose position has changed, so the broker has
// to remember the others, and to notice when they have something new.
type sessionConsumer struct {
	*client
	work      *workload
	positions map[history.Key]int64
	sessions  map[int32]*fetchSession // by broker
}

// A fetchSession is what a broker is taken to remember. The zero value opens a new one.
type fetchSession struct {
	id, epoch int32
	known     map[history.Key]fetchPosition
}

type fetchPosition struct {
	route
	offset int64
}

func (w *workload) consumeInSessions(c *client, places []place) {
	s := &sessionConsumer{c, w, map[history.Key]int64{}, map[int32]*fetchSession{}}
	for c.rest(pace) {
		wanted := map[int32]map[history.Key]fetchPosition{}
		for _, at := range places {
			// Now and then a partition is paused, which takes it out of its session.
			if r, ok := c.route(at); ok && !oneIn(c.random, 20) {
				if wanted[r.leader] == nil {
					wanted[r.leader] = map[history.Key]fetchPosition{}
				}
				wanted[r.leader][r.key] = fetchPosition{r, s.positions[r.key]}
			}
		}
		for _, broker := range slices.Sorted(maps.Keys(wanted)) {
			s.poll(broker, wanted[broker])
		}
	}
}

func (s *sessionConsumer) poll(broker int32, wanted map[history.Key]fetchPosition) {
	if s.sessions[broker] == nil {
		s.sessions[broker] = new(fetchSession)
	}
	session, sent := s.sessions[broker], time.Now()
	request, due := s.request(session, wanted), s.due(broker, wanted)
	response, err := ask[*kmsg.FetchResponse](s.client, broker, request)
	if err == nil {
		err = s.check("Fetch", response.ErrorCode)
	}
	if err != nil {
		if errors.Is(err, kerr.FetchSessionIDNotFound) {
			s.count(sessionsLost)
		}
		*session = fetchSession{id: session.id} // which also closes the old one
		for _, position := range wanted {
			s.failed(position.route, err)
		}
		return
	}
	if request.SessionEpoch > 0 && len(wanted) > 1 {
		s.count(incrementalFetches)
	}
	*session = fetchSession{}
	if response.SessionID != 0 {
		*session = fetchSession{response.SessionID, request.SessionEpoch + 1, wanted}
	}

	// The byte limit may go to one partition, but a response without records has no such excuse.
	empty := true
	for _, topic := range response.Topics {
		for _, answer := range topic.Partitions {
			key, ok := findKey(wanted, topic.TopicID, answer.Partition)
			if !ok {
				s.failf("bad-response: broker %d answered %s for partition %d of %x, which is not in the session",
					broker, s.name, answer.Partition, topic.TopicID)
				return
			}
			empty = empty && len(answer.RecordBatches) == 0
			if answer.ErrorCode != 0 {
				delete(due, key)
			}
			s.take(broker, wanted[key], answer, sent)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(due)) {
		if empty && s.monitor.damageSince(wanted[key].route, broker, sent) == nil && !s.history.Forgiven(key) {
			s.failf("session-missed: broker %d gave %s nothing of %s at offset %d, though it was stable up to %d",
				broker, s.name, key, wanted[key].offset, due[key])
		}
	}
}

func findKey(wanted map[history.Key]fetchPosition, topic protocol.TopicID, index int32) (history.Key, bool) {
	for key, position := range wanted {
		if position.topicID == topic && position.index == index {
			return key, true
		}
	}
	return "", false
}

// request says only what the broker does not know yet.
func (s *sessionConsumer) request(session *fetchSession, wanted map[history.Key]fetchPosition) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.SessionID, request.SessionEpoch = 13, session.id, session.epoch
	request.MinBytes, request.MaxWaitMillis, request.IsolationLevel = 1, 20, readCommitted
	request.MaxBytes = pick[int32](s.random, 300, 1<<20, 1<<20)
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		now := wanted[key]
		if was, ok := session.known[key]; ok && was.offset == now.offset && was.leaderEpoch == now.leaderEpoch {
			continue
		}
		request.Topics = append(request.Topics, now.fetchTopic(now.offset))
	}
	for _, key := range slices.Sorted(maps.Keys(session.known)) {
		if _, ok := wanted[key]; !ok {
			was := session.known[key]
			request.ForgottenTopics = append(request.ForgottenTopics,
				kmsg.FetchRequestForgottenTopic{TopicID: was.topicID, Partitions: []int32{was.index}})
		}
	}
	return request
}

// due looks inside a broker, and returns the last stable offsets of the partitions that have
// something to give.
func (s *sessionConsumer) due(broker int32, wanted map[history.Key]fetchPosition) map[history.Key]int64 {
	due := map[history.Key]int64{}
	n := s.machine(broker).serving()
	if n == nil {
		return due
	}
	for key, position := range wanted {
		if r := n.Replicas().Find(position.topicID, position.index); r != nil {
			status := r.Status()
			// DeleteRecords moves the log start at once, but tells the sessions only when that is durable.
			inLog := status.Start <= position.offset && position.offset < status.LastStable
			if status.Leading && status.State.LeaderEpoch == position.leaderEpoch && inLog {
				due[key] = status.LastStable
			}
		}
	}
	return due
}

func (s *sessionConsumer) take(broker int32, from fetchPosition, answer kmsg.FetchResponseTopicPartition, sent time.Time) {
	op := s.begin(history.Poll, from.route)
	op.Start = sent
	got, next, err := s.unpack(from, broker, answer, sent)
	if errors.Is(err, kerr.OffsetOutOfRange) {
		s.positions[from.key] = s.work.resetPosition(s.client, from)
	}
	if s.failed(from.route, err) {
		return
	}
	s.positions[from.key] = next
	// The other readers of that topic see aborted records, which this one would seem to skip.
	if len(got) > 0 && (from.topic != churnTopic || !s.plan.Transactions) {
		op.Records = got.records()
		s.finish(op, history.OK)
	}
}
