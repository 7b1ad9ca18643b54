package sim

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/sim/memnet"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/history"
)

const (
	ordersTopic   = "orders"   // two partitions that keep everything
	churnTopic    = "churn"    // trimmed, deleted and created again, with any replication factor
	tableTopic    = "table"    // compacted
	journalTopic  = "journal"  // two partitions of transactions
	expiringTopic = "expiring" // with retention by time, by size or by both

	// pace is the usual time between one client's operations.
	pace = 80 * time.Millisecond
)

// A workload is the clients of a run. It also tracks when each service last succeeded. A service is a
// partition, a transactional application, or the group's owner of a partition.
type workload struct {
	*world
	process          *memnet.Process
	lastValue        atomic.Int64
	requiredServices []string // the services, besides partitions, that must succeed after the storm

	mu          sync.Mutex            // protects the fields below
	lastSuccess map[string]time.Time  // for each service, when its last success began
	trimmed     map[history.Key]int64 // the highest offset that DeleteRecords was asked for
	ids         map[int64]bool        // the producer ids handed out
}

func newWorkload(w *world) *workload {
	return &workload{
		world:       w,
		process:     w.network.Start(ip(clientsID)),
		lastSuccess: map[string]time.Time{},
		trimmed:     map[history.Key]int64{},
		ids:         map[int64]bool{},
	}
}

func (w *workload) newClient(ctx context.Context, name string) *client {
	random := stream(w.plan.Seed, name)
	return &client{
		world: w.world, ctx: ctx, name: name, random: random, process: w.process,
		timeout: pick(random, 500*time.Millisecond, time.Second, 3*time.Second),
		conns:   map[int32]*connection{}, routes: map[topicPartition]route{}, epochs: map[history.Key]int32{},
	}
}

// ensure repeats create until the topic exists.
func (w *workload) ensure(topic string, create func(*client)) {
	c := w.newClient(w.ctx, "creator of "+topic)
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
	replicas := min(3, w.plan.Brokers)
	w.ensure(ordersTopic, func(c *client) {
		c.createTopic(ordersTopic, 2, replicas, w.plan.Topics[ordersTopic])
	})
	w.ensure(tableTopic, func(c *client) {
		c.createTopic(tableTopic, 1, replicas, eagerCompaction())
	})
	w.ensure(churnTopic, w.createChurn)
	if w.plan.hasRetention() {
		w.ensure(expiringTopic, func(c *client) {
			c.createTopic(expiringTopic, 1, replicas, w.topicSettings(expiringTopic, expiringSegmentBytes))
		})
	}
	w.ensureInternal(config.OffsetsTopic, groupCoordinator)
	if w.plan.Transactions {
		w.ensureInternal(config.TransactionsTopic, transactionCoordinator)
		w.ensure(journalTopic, func(c *client) {
			c.createTopic(journalTopic, 2, replicas, w.plan.Topics[journalTopic])
		})
	}
}

func (w *workload) topicSettings(topic string, segmentBytes int) map[string]string {
	settings := map[string]string{segmentBytesSetting: fmt.Sprint(segmentBytes)}
	maps.Copy(settings, w.plan.Topics[topic])
	return settings
}

// eagerCompaction has a topic cleaned many times within a run.
func eagerCompaction() map[string]string {
	return map[string]string{
		"cleanup.policy": "compact", segmentBytesSetting: "2000",
		"min.cleanable.dirty.ratio": "0.1", "delete.retention.ms": "200",
	}
}

// ensureInternal creates an internal topic and makes it compact eagerly, so that coordinators have to load
// from compacted logs.
func (w *workload) ensureInternal(topic string, coordinator int8) {
	w.ensure(topic, func(c *client) { c.findCoordinator(coordinator) })
	c := w.newClient(w.ctx, "configurer of "+topic)
	defer c.close()
	w.await("topic configuration", func() string {
		if t := w.monitor.image().Topic(topic); t != nil && t.Settings[segmentBytesSetting] != "" {
			return ""
		}
		c.configureTopic(topic, eagerCompaction())
		return topic + " has its default settings"
	})
}

func (w *workload) createChurn(c *client) {
	c.createTopic(churnTopic, 1, 1+c.random.Int32N(min(3, w.plan.Brokers)), w.topicSettings(churnTopic, 2000))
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
	first, second, churn := topicPartition{ordersTopic, 0}, topicPartition{ordersTopic, 1}, topicPartition{churnTopic, 0}
	run("producer", func(c *client) { w.produce(c, first, second, churn) })
	run("other producer", func(c *client) { w.produce(c, first, churn) })
	run("idempotent producer", func(c *client) { w.produceExactlyOnce(c, second) })
	untrimmed := []topicPartition{first, second}
	if w.plan.Transactions {
		untrimmed = append(untrimmed, topicPartition{journalTopic, 0}, topicPartition{journalTopic, 1})
		for _, name := range []string{"old application", "new application"} {
			app, transactionV2 := &application{name: name}, name == "new application"
			w.requiredServices = append(w.requiredServices, name)
			run(name, func(c *client) { w.transact(c, app, transactionV2, mainInstance) })
			run("rival of the "+name, func(c *client) { w.transact(c, app, c.random.IntN(2) == 0, rivalInstance) })
		}
	}
	read := append([]topicPartition{churn}, untrimmed...)
	if expiring := (topicPartition{expiringTopic, 0}); w.plan.hasRetention() {
		run("expiring producer", func(c *client) { w.produce(c, expiring) })
		read = append(read, expiring)
	}
	for _, tp := range read {
		run(fmt.Sprint("consumer of ", tp), func(c *client) { w.consume(c, tp) })
	}
	run("session consumer", func(c *client) { w.consumeInSessions(c, read) })
	for i := range 3 {
		run(fmt.Sprint("member ", i+1), w.runMembers)
	}
	for _, tp := range subscription() {
		w.requiredServices = append(w.requiredServices, ownerOf(tp))
	}
	run("table writer", w.writeTable)
	run("table scanner", w.scanTable)
	for index := range w.plan.number(offsetsPartitionsSetting) {
		run(w.committerOf(index), func(c *client) { w.commitOffsets(c, first) })
	}
	run("watcher", func(c *client) { w.watchLatest(c, untrimmed...) })
	run("trimmer", func(c *client) { w.trim(c, churn) })
	return func() {
		cancel()
		running.Wait()
	}
}

// committerOf returns the name of a group that the given partition of the offsets topic holds.
func (w *workload) committerOf(index int32) string {
	for i := 1; ; i++ {
		if name := fmt.Sprint("committer ", i); w.plan.groupPartition(name).index == index {
			return name
		}
	}
}

// finishWrite records a write with acks=all.
func (w *workload) finishWrite(c *client, op history.Op, outcome history.Outcome) {
	c.finish(op, outcome)
	if outcome == history.OK {
		w.noteSuccess(string(op.Key), op.Start)
	}
}

// noteSuccess records that a service has completed an operation that began at the given time.
func (w *workload) noteSuccess(service string, began time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lastSuccess[service] = began
}

func (w *workload) servedSince(service string, since time.Time) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.lastSuccess[service].After(since)
}

// whyNotServedSince names a partition, group or application that has had no success since a time.
func (w *workload) whyNotServedSince(since time.Time) string {
	for p := range partitions(w.monitor.image()) {
		if p.topic.Name != config.TransactionsTopic && !p.topic.Deleted() && !w.servedSince(string(p.key()), since) {
			return fmt.Sprintf("%s takes no writes: %+v", p.key(), *p.Partition)
		}
	}
	for _, service := range w.requiredServices {
		if !w.servedSince(service, since) {
			return service + " commits nothing"
		}
	}
	return ""
}
