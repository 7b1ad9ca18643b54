package sim

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/broker/internal/sim/memnet"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/protocol/history"
	"github.com/ottla-dev/ottla/protocol/record"
)

const (
	ordersTopic = "orders" // two partitions that keep everything
	churnTopic  = "churn"  // trimmed, deleted and created again, with any replication factor
	tableTopic  = "table"  // compacted

	// pace is the usual time between one client's operations.
	pace = 80 * time.Millisecond
)

// A workload is the clients of a run.
type workload struct {
	*world
	process   *memnet.Process
	lastValue atomic.Int64

	mu      sync.Mutex                // guards the fields below
	served  map[history.Key]time.Time // when the last write that was acknowledged began
	trimmed map[history.Key]int64     // the highest offset that DeleteRecords was asked for
	ids     map[int64]bool            // the producer ids handed out
}

func newWorkload(w *world) *workload {
	return &workload{
		world:   w,
		process: w.network.Start(ip(clientsID)),
		served:  map[history.Key]time.Time{},
		trimmed: map[history.Key]int64{},
		ids:     map[int64]bool{},
	}
}

func (w *workload) newClient(ctx context.Context, name string) *client {
	random := w.random()
	return &client{
		world: w.world, ctx: ctx, name: name, random: random, process: w.process,
		timeout: pick(random, 500*time.Millisecond, time.Second, 3*time.Second),
		conns:   map[int32]net.Conn{}, routes: map[place]route{}, epochs: map[history.Key]int32{},
	}
}

// ensure repeats create until the topic exists.
func (w *workload) ensure(topic string, create func(*client)) {
	c := w.newClient(w.ctx, "operator")
	defer c.close()
	w.await("topic creation", func() string {
		if w.monitor.image().Topic(topic) != nil {
			return ""
		}
		create(c)
		return topic + " does not exist"
	})
}

func (w *workload) createTopics() {
	replicas := min(3, w.plan.brokers)
	w.ensure(ordersTopic, func(c *client) {
		c.createTopic(ordersTopic, 2, replicas, map[string]string{
			"internal.segment.bytes": pick(c.random, "2000", "10000", "1000000"),
		})
	})
	w.ensure(tableTopic, func(c *client) {
		c.createTopic(tableTopic, 1, replicas, map[string]string{
			"cleanup.policy": "compact", "internal.segment.bytes": "2000",
			"min.cleanable.dirty.ratio": "0.1", "delete.retention.ms": "200",
		})
	})
	w.ensure(metadata.OffsetsTopic, func(c *client) { _ = c.findCoordinator() })
	w.ensure(churnTopic, w.createChurn)
}

func (w *workload) createChurn(c *client) {
	c.createTopic(churnTopic, 1, 1+c.random.Int32N(min(3, w.plan.brokers)), map[string]string{
		"internal.segment.bytes": "2000", "min.insync.replicas": pick(c.random, "1", "2", "2", "3"),
	})
}

// start runs the clients until stop is called.
func (w *workload) start() (stop func()) {
	ctx, cancel := context.WithCancel(w.ctx)
	var running sync.WaitGroup
	run := func(name string, work func(*client)) {
		c := w.newClient(ctx, name)
		running.Go(func() {
			defer c.close()
			work(c)
		})
	}
	first, second, churn := place{ordersTopic, 0}, place{ordersTopic, 1}, place{churnTopic, 0}
	run("producer", func(c *client) { w.produce(c, first, second, churn) })
	run("other producer", func(c *client) { w.produce(c, first, churn) })
	run("idempotent producer", func(c *client) { w.produceExactlyOnce(c, second) })
	for _, at := range []place{first, second, churn} {
		run(fmt.Sprintf("consumer of %s-%d", at.topic, at.index), func(c *client) { w.consume(c, at) })
	}
	run("table writer", w.writeTable)
	run("committer", func(c *client) { w.commitOffsets(c, first) })
	run("watcher", func(c *client) { w.watchLatest(c, first, second) })
	run("trimmer", func(c *client) { w.trim(c, churn) })
	return func() {
		cancel()
		running.Wait()
	}
}

// finishWrite records a write that asked for every in-sync replica.
func (w *workload) finishWrite(c *client, op history.Op, outcome history.Outcome) {
	c.finish(op, outcome)
	if outcome == history.OK {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.served[op.Key] = op.Start
	}
}

// unservedSince names a partition that has acknowledged no write begun after the given time.
func (w *workload) unservedSince(since time.Time) string {
	image := w.monitor.image()
	w.mu.Lock()
	defer w.mu.Unlock()
	for p := range partitions(image) {
		if !w.served[p.key()].After(since) {
			return fmt.Sprintf("%s takes no writes: %+v", p.key(), *p.Partition)
		}
	}
	return ""
}

// A send is a batch of new values.
type send struct {
	history.Op
	batch record.Batch
}

func (w *workload) newSend(c *client, r route, producer *record.Producer) send {
	s := send{Op: c.begin(history.Send, r)}
	builder := record.Builder{Producer: producer, Codec: pick(c.random, record.None, record.None, record.Snappy)}
	for range 1 + c.random.IntN(3) {
		value := w.lastValue.Add(1)
		builder.Add(time.Now().UnixMilli(), nil, encode(value))
		s.Records = append(s.Records, history.Record{Value: value})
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

// produce sends each batch once. Some go with acks=1, which promises nothing but leaves deposed
// leaders with tails to truncate.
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
		acks := pick[int16](c.random, -1, -1, -1, 1)
		for i, answer := range c.produce(r, acks, batchesOf(sends)...) {
			if acks == 1 && answer.err == nil {
				c.finish(sends[i].Op, history.Unknown)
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
			w.mu.Lock()
			start := w.trimmed[r.key]
			w.mu.Unlock()
			// Unless a trim explains it, starting over shows in the history as going back.
			if positions[r.key] < start {
				c.finish(c.begin(history.Seek, r), history.OK)
			}
			positions[r.key] = start
		}
		if !c.failed(r, err) && len(got) > 0 {
			op.Records, positions[r.key] = got.records(), next
			c.finish(op, history.OK)
		}
	}
}

func (w *workload) writeTable(c *client) {
	for c.rest(pace) {
		r, ok := c.route(place{tableTopic, 0})
		if !ok {
			continue
		}
		op := c.begin(history.Write, r)
		op.Register, op.Value = tableKey(c.random.IntN(tableKeys)), pick(c.random, 0, w.lastValue.Add(1), w.lastValue.Add(1))
		var builder record.Builder
		builder.Add(time.Now().UnixMilli(), []byte(op.Register), encode(op.Value))
		w.finishWrite(c, op, c.produce(r, -1, builder.Build())[0].outcome())
	}
}

// commitOffsets finds the coordinator as the leader of the offsets topic's one partition.
// FindCoordinator gives no epoch, so it could lead back to a deposed one that knows no better.
func (w *workload) commitOffsets(c *client, at place) {
	for next := int64(1); c.rest(2 * pace); next++ {
		r, ok := c.route(place{metadata.OffsetsTopic, 0})
		if !ok {
			continue
		}
		read := c.begin(history.Read, r)
		var err error
		if read.Value, err = c.committed(r.leader, at); c.failed(r, err) {
			continue
		}
		c.finish(read, history.OK)

		write, outcome := c.begin(history.Write, r), history.OK
		if write.Value = next; c.failed(r, c.commit(r.leader, at, next)) {
			outcome = history.Unknown
		}
		w.finishWrite(c, write, outcome)
	}
}

func (w *workload) watchLatest(c *client, places ...place) {
	for c.rest(pace) {
		if r, ok := c.route(pick(c.random, places...)); ok {
			op := c.begin(history.Latest, r)
			var err error
			if op.Value, err = c.listOffset(r, latest); !c.failed(r, err) {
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
		if err != nil {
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

// readEverything is a new consumer that reads each partition from start to end.
func (w *workload) readEverything() {
	c := w.newClient(w.ctx, "final reader")
	defer c.close()
	for p := range partitions(w.monitor.image()) {
		if p.topic.Name == metadata.OffsetsTopic {
			continue
		}
		w.await("final read", func() string {
			all, err := c.readAll(place{p.topic.Name, p.index})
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
