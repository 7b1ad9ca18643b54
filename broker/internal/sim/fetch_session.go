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

// A sessionConsumer reads several partitions through one fetch session with each leader (KIP-227), as real
// consumers do. It names only the partitions whose fetch offset has changed, so the broker has to remember
// the others, and to notice when they have something new.
type sessionConsumer struct {
	*client
	work     *workload
	offsets  map[history.Key]int64
	sessions map[int32]*fetchSession // by broker
}

// A fetchSession is what the client expects a broker to remember. The zero value opens a new session.
type fetchSession struct {
	id, epoch int32
	known     map[history.Key]fetchCursor
}

type fetchCursor struct {
	route
	offset int64
}

func (w *workload) consumeInSessions(c *client, tps []topicPartition) {
	s := &sessionConsumer{c, w, map[history.Key]int64{}, map[int32]*fetchSession{}}
	for c.sleepAbout(pace) {
		wanted := map[int32]map[history.Key]fetchCursor{}
		for _, tp := range tps {
			// Now and then a partition is paused, which takes it out of its session.
			if r, ok := c.route(tp); ok && !oneIn(c.random, 20) {
				if wanted[r.leader] == nil {
					wanted[r.leader] = map[history.Key]fetchCursor{}
				}
				wanted[r.leader][r.key] = fetchCursor{r, s.offsets[r.key]}
			}
		}
		for _, broker := range slices.Sorted(maps.Keys(wanted)) {
			s.poll(broker, wanted[broker])
		}
	}
}

func (s *sessionConsumer) poll(broker int32, wanted map[history.Key]fetchCursor) {
	if s.sessions[broker] == nil {
		s.sessions[broker] = new(fetchSession)
	}
	session, sent := s.sessions[broker], time.Now()
	request, readable := s.request(session, wanted), s.readable(broker, wanted)
	response, err := ask[*kmsg.FetchResponse](s.client, broker, request)
	if err == nil {
		err = s.check("Fetch", response.ErrorCode)
	}
	if err != nil {
		if errors.Is(err, kerr.FetchSessionIDNotFound) {
			s.count(fetchSessionsLost)
		}
		*session = fetchSession{id: session.id} // epoch 0 with the old id closes that session, and opens a new one
		for _, cursor := range wanted {
			s.forgetRouteOnError(cursor.route, err)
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

	// One partition may use up the byte limit, so the others may rightly get nothing. But a response with
	// no records at all is wrong if some partition had records to return.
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
				delete(readable, key)
			}
			s.take(broker, wanted[key], answer, sent)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(readable)) {
		if empty && s.monitor.damageSince(wanted[key].route, broker, sent) == nil && !s.history.LossAllowed(key) {
			s.failf("session-missed: broker %d gave %s nothing of %s at offset %d, though it was stable up to %d",
				broker, s.name, key, wanted[key].offset, readable[key])
		}
	}
}

func findKey(wanted map[history.Key]fetchCursor, topic protocol.TopicID, index int32) (history.Key, bool) {
	for key, cursor := range wanted {
		if cursor.topicID == topic && cursor.index == index {
			return key, true
		}
	}
	return "", false
}

// request builds the next fetch of a session. It names only what the broker does not know yet.
func (s *sessionConsumer) request(session *fetchSession, wanted map[history.Key]fetchCursor) *kmsg.FetchRequest {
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

// readable looks inside a broker, and returns the last stable offsets of the wanted partitions that have
// records to return.
func (s *sessionConsumer) readable(broker int32, wanted map[history.Key]fetchCursor) map[history.Key]int64 {
	readable := map[history.Key]int64{}
	n := s.machine(broker).serving()
	if n == nil {
		return readable
	}
	for key, cursor := range wanted {
		if r := n.Replicas().Find(cursor.topicID, cursor.index); r != nil {
			status := r.Status()
			// DeleteRecords moves the log start at once, but tells the sessions only when that is durable.
			inLog := status.Start <= cursor.offset && cursor.offset < status.LastStable
			if status.Leading && status.State.LeaderEpoch == cursor.leaderEpoch && inLog {
				readable[key] = status.LastStable
			}
		}
	}
	return readable
}

func (s *sessionConsumer) take(broker int32, from fetchCursor, answer kmsg.FetchResponseTopicPartition, sent time.Time) {
	op := s.begin(history.Poll, from.route)
	op.Start = sent
	got, next, err := s.unpack(from, broker, answer, sent)
	if errors.Is(err, kerr.OffsetOutOfRange) {
		s.offsets[from.key] = s.work.resetOffset(s.client, from)
	}
	s.forgetRouteOnError(from.route, err)
	if err != nil {
		return
	}
	s.offsets[from.key] = next
	// The churn topic's other readers use read_uncommitted. Compared with them, this one would seem to
	// skip the aborted records, so its polls stay out of the history.
	if len(got) > 0 && (from.topic != churnTopic || !s.plan.Transactions) {
		op.Records = got.records()
		s.finish(op, history.OK)
	}
}
