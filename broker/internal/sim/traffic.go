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

func (w *workload) finishSend(c *client, s send, answer produceResult) {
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

// produce sends each batch once. Some go with acks=1, so that former leaders have uncommitted records to
// truncate. Those batches only have to survive planned changes of leader: see handoverCheck.
func (w *workload) produce(c *client, tps ...topicPartition) {
	for c.sleepAbout(pace) {
		r, ok := c.route(pick(c.random, tps...))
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
func (w *workload) produceExactlyOnce(c *client, tp topicPartition) {
	for c.sleepAbout(pace) {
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
		for _, s := range w.produceAs(c, tp, record.Producer{ID: id}) {
			c.finish(s.Op, history.Unknown)
		}
	}
}

// produceAs uses one producer id for a while, and returns the sends that it gave up on.
func (w *workload) produceAs(c *client, tp topicPartition, producer record.Producer) (pending []send) {
	for c.sleepAbout(pace) && (len(pending) > 0 || c.random.IntN(40) > 0) {
		r, ok := c.route(tp)
		if !ok {
			continue
		}
		// A partition accepts any sequence from a producer that it does not know, so the first batch is
		// sent alone.
		window := pick(c.random, 1, 1, 4)
		if producer.BaseSequence == 0 || len(pending) > 0 && pending[0].batch.BaseSequence() == 0 {
			window = 1
		}
		for len(pending) < window {
			s := w.newSend(c, r, &producer)
			pending = append(pending, s)
			producer.BaseSequence = s.batch.LastSequence() + 1
		}
		for _, answer := range c.produce(r, -1, batchesOf(pending)...) {
			if errors.Is(answer.err, kerr.OutOfOrderSequenceNumber) {
				if !w.history.LossAllowed(r.key) {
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
func (w *workload) consume(c *client, tp topicPartition) {
	offsets := map[history.Key]int64{}
	for c.sleepAbout(pace) {
		r, ok := c.route(tp)
		if !ok {
			continue
		}
		op := c.begin(history.Poll, r)
		got, next, err := c.fetch(r, pick(c.random, r.leader, r.leader, pick(c.random, r.replicas...)), offsets[r.key])
		if errors.Is(err, kerr.OffsetOutOfRange) {
			offsets[r.key] = w.resetOffset(c, fetchCursor{r, offsets[r.key]})
		}
		c.forgetRouteOnError(r, err)
		if err == nil && len(got) > 0 {
			op.Records = got.records()
			offsets[r.key] = next
			c.finish(op, history.OK)
		}
	}
}

// resetOffset returns where a consumer continues after OFFSET_OUT_OF_RANGE. It records a seek only if a
// deletion explains the error. Otherwise the history shows the consumer going back, which is an anomaly.
func (w *workload) resetOffset(c *client, from fetchCursor) int64 {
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
	for c.sleepAbout(pace) {
		if r, ok := c.route(topicPartition{tableTopic, 0}); ok {
			s := w.newSend(c, r, nil)
			w.finishSend(c, s, c.produce(r, -1, s.batch)[0])
		}
	}
}

// scanTable reads the compacted topic from its start again and again, while it is being cleaned.
func (w *workload) scanTable(c *client) {
	for offset := int64(0); c.sleepAbout(3 * pace); {
		r, ok := c.route(topicPartition{tableTopic, 0})
		if !ok {
			continue
		}
		op := c.begin(history.Scan, r)
		got, next, err := c.fetch(r, pick(c.random, r.replicas...), offset)
		offset = pick(c.random, 0, next, next)
		c.forgetRouteOnError(r, err)
		if err == nil {
			op.Records = got.records()
			c.finish(op, history.OK)
		}
	}
}

// commitOffsets repeatedly reads and commits an offset of the group that has the client's name.
func (w *workload) commitOffsets(c *client, tp topicPartition) {
	for next := int64(1); c.sleepAbout(2 * pace); next++ {
		r, ok := c.route(w.plan.groupPartition(c.name))
		if !ok {
			continue
		}
		read := c.begin(history.Read, r)
		var err error
		read.Value, err = c.committed(r, c.name, tp)
		c.forgetRouteOnError(r, err)
		if err != nil {
			continue
		}
		c.finish(read, history.OK)

		write, outcome := c.begin(history.Write, r), history.OK
		write.Value = next
		err = c.commit(r, tp, next)
		c.forgetRouteOnError(r, err)
		if err != nil {
			outcome = history.Unknown
		} else if r.index > 0 {
			c.count(laterCoordinatorCommits)
		}
		w.finishWrite(c, write, outcome)
	}
}

func (w *workload) watchLatest(c *client, tps ...topicPartition) {
	for c.sleepAbout(pace) {
		if r, ok := c.route(pick(c.random, tps...)); ok {
			op := c.begin(history.Latest, r)
			var err error
			op.Value, err = c.listOffset(r, latest)
			c.forgetRouteOnError(r, err)
			if err == nil {
				c.finish(op, history.OK)
			}
		}
	}
}

// trim deletes all but the newest records, which leaves lagging followers behind the log start.
func (w *workload) trim(c *client, tp topicPartition) {
	for c.sleepAbout(3 * time.Second) {
		delete(c.routes, tp)
		r, ok := c.route(tp)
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
		c.finish(op, produceResult{err: c.deleteRecords(r, op.Value)}.outcome())
	}
}

// servesByName reports whether the topic's name means the same topic to the route's leader as to the
// route. DeleteRecords has no topic id, so a leader with old metadata would trim the topic that had the
// name before.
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
			all, err := c.readAll(p.topicPartition())
			if err != nil {
				clear(c.routes)
				return fmt.Sprintf("%s: %v", p.key(), err)
			}
			all.record(&w.history, c.name, p)
			return ""
		})
	}
}

func (c *client) readAll(tp topicPartition) (all contents, err error) {
	r, ok := c.route(tp)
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
		all = append(all, got...)
		offset = next
	}
	return all, nil
}
