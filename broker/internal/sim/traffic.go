package sim

import (
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/history"
	"github.com/ottla-dev/ottla/protocol/record"
)

// A send is a batch of new values, or one write to the compacted topic.
type send struct {
	history.Op
	batch record.Batch
}

func (w *workload) newSend(c *client, r route, producer *record.Producer) send {
	s := send{Op: c.begin(history.Send, r)}
	builder := record.Builder{Producer: producer, Codec: pick(c.random, record.None, record.None, record.Snappy)}
	if r.topic == tableTopic {
		s.Kind, s.Register = history.Write, tableKey(c.random.IntN(tableKeys))
		s.Value = pick(c.random, 0, w.lastValue.Add(1), w.lastValue.Add(1))
		builder.Add(time.Now().UnixMilli(), []byte(s.Register), encode(s.Value))
	} else {
		for range 1 + c.random.IntN(3) {
			value := w.lastValue.Add(1)
			builder.Add(time.Now().UnixMilli(), nil, encode(value))
			s.Records = append(s.Records, history.Record{Value: value})
		}
	}
	s.batch = builder.Build()
	return s
}

func (w *workload) finishSend(c *client, s send, answer receipt) {
	for i := range s.Records {
		s.Records[i].Offset = answer.offset + int64(i)
	}
	w.finishWrite(c, s.Op, answer.outcome())
}

func batchesOf(sends []send) (batches [][]byte) {
	for _, s := range sends {
		batches = append(batches, s.batch)
	}
	return batches
}

// produce sends each batch once. Some go with acks=1, which leaves deposed leaders with tails
// to truncate, and promises only that a planned change of leader loses nothing.
func (w *workload) produce(c *client, places ...place) {
	for c.rest(pace) {
		r, ok := c.route(pick(c.random, places...))
		if !ok {
			continue
		}
		sends := make([]send, pick(c.random, 1, 1, 3))
		for i := range sends {
			sends[i] = w.newSend(c, r, nil)
		}
		leaderEpoch := w.monitor.currentEpoch(r)
		acks := pick[int16](c.random, -1, -1, -1, 1)
		for i, answer := range c.produce(r, acks, batchesOf(sends)...) {
			if acks == 1 && answer.err == nil {
				c.finish(sends[i].Op, history.Unknown)
				w.noteAcknowledged(r, answer.offset, sends[i].batch, leaderEpoch)
			} else {
				w.finishSend(c, sends[i], answer)
			}
		}
	}
}

// produceExactlyOnce sends each batch until it is acknowledged, several at a time.
func (w *workload) produceExactlyOnce(c *client, at place) {
	for c.rest(pace) {
		id, err := c.initProducer()
		if err != nil {
			continue
		}
		w.mu.Lock()
		reused := w.ids[id]
		w.ids[id] = true
		w.mu.Unlock()
		if reused {
			w.failf("producer-id-reused: %d was handed out twice", id)
		}
		for _, s := range w.produceAs(c, at, record.Producer{ID: id}) {
			c.finish(s.Op, history.Unknown)
		}
	}
}

// produceAs uses one producer id for a while, and returns the sends that it gave up on.
func (w *workload) produceAs(c *client, at place, producer record.Producer) (pending []send) {
	for c.rest(pace) && (len(pending) > 0 || c.random.IntN(40) > 0) {
		r, ok := c.route(at)
		if !ok {
			continue
		}
		// Until a partition knows the producer it accepts any sequence, so the first goes alone.
		window := pick(c.random, 1, 1, 4)
		if producer.BaseSequence == 0 || len(pending) > 0 && pending[0].batch.BaseSequence() == 0 {
			window = 1
		}
		for len(pending) < window {
			s := w.newSend(c, r, &producer)
			pending, producer.BaseSequence = append(pending, s), s.batch.LastSequence()+1
		}
		for _, answer := range c.produce(r, -1, batchesOf(pending)...) {
			if errors.Is(answer.err, kerr.OutOfOrderSequenceNumber) {
				if !w.history.Forgiven(r.key) {
					w.failf("sequence-refused: %s refused sequence %d of producer %d, whose earlier ones it acknowledged",
						r.key, pending[0].batch.BaseSequence(), producer.ID)
				}
				return pending
			}
			if answer.err != nil {
				break
			}
			w.finishSend(c, pending[0], answer)
			pending = pending[1:]
		}
	}
	return pending
}

// consume reads a partition from its start, now and then from a follower.
func (w *workload) consume(c *client, at place) {
	positions := map[history.Key]int64{}
	for c.rest(pace) {
		r, ok := c.route(at)
		if !ok {
			continue
		}
		op := c.begin(history.Poll, r)
		got, next, err := c.fetch(r, pick(c.random, r.leader, r.leader, pick(c.random, r.replicas...)), positions[r.key])
		if errors.Is(err, kerr.OffsetOutOfRange) {
			positions[r.key] = w.resetPosition(c, fetchPosition{r, positions[r.key]})
		}
		if !c.failed(r, err) && len(got) > 0 {
			op.Records, positions[r.key] = got.records(), next
			c.finish(op, history.OK)
		}
	}
}

// resetPosition returns where a consumer goes on whose position is out of range. Unless a deletion
// explains that, starting over shows in the history as going back.
func (w *workload) resetPosition(c *client, from fetchPosition) int64 {
	w.mu.Lock()
	start := w.trimmed[from.key]
	w.mu.Unlock()
	if from.topic == expiringTopic {
		// Each replica deletes in its own time, so the leader may still have what a follower lacks.
		first, _ := c.listOffset(from.route, earliest)
		start = max(first, from.offset)
	}
	if from.offset < start {
		c.finish(c.begin(history.Seek, from.route), history.OK)
	}
	return start
}

func (w *workload) writeTable(c *client) {
	for c.rest(pace) {
		if r, ok := c.route(place{tableTopic, 0}); ok {
			s := w.newSend(c, r, nil)
			w.finishSend(c, s, c.produce(r, -1, s.batch)[0])
		}
	}
}

// scanTable reads the compacted topic from its start again and again, while it is being cleaned.
func (w *workload) scanTable(c *client) {
	for offset := int64(0); c.rest(3 * pace); {
		r, ok := c.route(place{tableTopic, 0})
		if !ok {
			continue
		}
		op := c.begin(history.Scan, r)
		got, next, err := c.fetch(r, pick(c.random, r.replicas...), offset)
		offset = pick(c.random, 0, next, next)
		if !c.failed(r, err) {
			op.Records = got.records()
			c.finish(op, history.OK)
		}
	}
}

// commitOffsets uses the group of the client's name.
func (w *workload) commitOffsets(c *client, at place) {
	for next := int64(1); c.rest(2 * pace); next++ {
		r, ok := c.route(w.plan.groupPlace(c.name))
		if !ok {
			continue
		}
		read := c.begin(history.Read, r)
		var err error
		read.Value, err = c.committed(r, c.name, at)
		if c.failed(r, err) {
			continue
		}
		c.finish(read, history.OK)

		write, outcome := c.begin(history.Write, r), history.OK
		write.Value = next
		if c.failed(r, c.commit(r, at, next)) {
			outcome = history.Unknown
		} else if r.index > 0 {
			c.count(laterCoordinatorCommits)
		}
		w.finishWrite(c, write, outcome)
	}
}

func (w *workload) watchLatest(c *client, places ...place) {
	for c.rest(pace) {
		if r, ok := c.route(pick(c.random, places...)); ok {
			op := c.begin(history.Latest, r)
			var err error
			op.Value, err = c.listOffset(r, latest)
			if !c.failed(r, err) {
				c.finish(op, history.OK)
			}
		}
	}
}

// trim deletes all but the newest records, which leaves lagging followers behind the log start.
func (w *workload) trim(c *client, at place) {
	for c.rest(3 * time.Second) {
		delete(c.routes, at)
		r, ok := c.route(at)
		if !ok {
			continue
		}
		end, err := c.listOffset(r, latest)
		if err != nil || !w.servesByName(r) {
			continue
		}
		op := c.begin(history.Trim, r)
		op.Value = max(0, end-c.random.Int64N(20))
		w.mu.Lock()
		w.trimmed[r.key] = max(w.trimmed[r.key], op.Value)
		w.mu.Unlock()
		c.finish(op, receipt{err: c.deleteRecords(r, op.Value)}.outcome())
	}
}

// servesByName reports whether a route's leader takes the topic's name for the same topic as the route does.
// DeleteRecords has no topic id, so a leader with old metadata would trim the topic that had the name before.
func (w *workload) servesByName(r route) bool {
	n := w.machine(r.leader).node()
	if n == nil {
		return false
	}
	topic := n.BrokerImage().Topic(r.topic)
	return topic != nil && keyOf(r.topic, topic.ID, r.index) == r.key
}

// readEverything is a new consumer that reads each partition from start to end.
func (w *workload) readEverything() {
	c := w.newClient(w.ctx, "final reader")
	defer c.close()
	for p := range partitions(w.monitor.image()) {
		if config.IsInternalTopic(p.topic.Name) || p.topic.Deleted() {
			continue
		}
		w.await("final read", func() string {
			all, err := c.readAll(p.place())
			if err != nil {
				clear(c.routes)
				return fmt.Sprintf("%s: %v", p.key(), err)
			}
			all.record(&w.history, c.name, p)
			return ""
		})
	}
}

func (c *client) readAll(at place) (all contents, err error) {
	r, ok := c.route(at)
	if !ok {
		return nil, kerr.LeaderNotAvailable
	}
	offset, err := c.listOffset(r, earliest)
	end, endErr := c.listOffset(r, latest)
	if err := errors.Join(err, endErr); err != nil {
		return nil, err
	}
	for offset < end {
		got, next, err := c.fetch(r, r.leader, offset)
		if err != nil || next == offset {
			return nil, errors.Join(fmt.Errorf("nothing at offset %d of %d", offset, end), err)
		}
		all, offset = append(all, got...), next
	}
	return all, nil
}
