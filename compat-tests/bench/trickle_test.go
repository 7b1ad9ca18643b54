package bench

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
)

const (
	trickleInterval   = time.Second / 500
	tricklePartitions = 6
	// trickleCommits is the shortest interval that franz-go allows. At its default, most rounds
	// would see no commit.
	trickleCommits = 100 * time.Millisecond

	trickleMedian, trickleTail = "end to end, median", "end to end, p99"
)

// trickleWorkloads returns those in which each record finds the brokers idle.
func trickleWorkloads() []workload {
	targets := func(cpu, median, tail float64) []figure {
		return []figure{
			cpuPerRecord(cpu), {name: trickleMedian, unit: "µs", target: median}, {name: trickleTail, unit: "µs", target: tail},
		}
	}
	return []workload{{
		name: "trickle", title: "500 records a second into a group", prepare: prepareTrickle,
		figures: targets(0, 0.8, 0.8), inMemory: targets(2, 1.2, 1.5),
	}, {
		name: "replicated-trickle", title: "500 records a second, three replicas", nodes: 3, prepare: prepareTrickle,
		figures: targets(0, 1, 1.5), inMemory: targets(2, 1.2, 1.5),
	}}
}

// A trickle is a franz-go producer that sends each record by itself, and a group that reads them.
type trickle struct {
	*contender
	topic              string
	producer, consumer *kgo.Client
	began              time.Time // records hold their age since then
}

func prepareTrickle(c *contender) func() sample {
	t := &trickle{contender: c, topic: c.newTopic(tricklePartitions, nil), began: time.Now()}
	t.producer = drive.Franz(c.b, c.cluster, kgo.DefaultProduceTopic(t.topic), kgo.ProducerLinger(0),
		kgo.RecordPartitioner(kgo.RoundRobinPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))
	t.consumer = drive.Franz(c.b, c.cluster, kgo.ConsumeTopics(t.topic), kgo.ConsumerGroup(t.topic),
		kgo.AutoCommitInterval(trickleCommits))
	c.finally(t.finish)
	t.run(tricklePartitions) // so that the group has formed
	return t.round
}

func (t *trickle) round() sample {
	const records = int(roundTime / trickleInterval)
	var latencies []time.Duration
	_, cpu := t.measure(func() { latencies = t.run(records) })
	slices.Sort(latencies)
	return sample{
		cpuFigure:     float64(cpu) / float64(records),
		trickleMedian: latencies[records/2].Seconds() * 1e6,
		trickleTail:   latencies[records*99/100].Seconds() * 1e6,
	}
}

// run returns how long each record took from the call of Produce to the return of the poll.
func (t *trickle) run(records int) []time.Duration {
	ctx, cancel := context.WithCancelCause(drive.Context(t.b))
	var sending sync.WaitGroup
	defer sending.Wait()
	defer cancel(nil)
	sending.Go(func() { t.send(ctx, records, cancel) })

	latencies := make([]time.Duration, 0, records)
	for len(latencies) < records {
		fetches := t.consumer.PollFetches(ctx)
		now := time.Since(t.began)
		drive.Must(t.b, context.Cause(ctx))
		if !rejoins(fetches) {
			drive.Must(t.b, fetches.Err())
		}
		for r := range fetches.RecordsAll() {
			latencies = append(latencies, now-time.Duration(binary.BigEndian.Uint64(r.Value)))
		}
	}
	drive.Must(t.b, t.producer.Flush(ctx))
	drive.Must(t.b, context.Cause(ctx))
	if len(latencies) > records {
		t.b.Fatalf("%s delivered %d records for %d that were sent", t.product, len(latencies), records)
	}
	return latencies
}

// rejoins reports whether a poll's error only says that the client joins its group again, as it has
// to while Kafka loads a new coordinator.
func rejoins(fetches kgo.Fetches) bool {
	_, found := errors.AsType[*kgo.ErrGroupSession](fetches.Err())
	return found
}

func (t *trickle) send(ctx context.Context, records int, fail func(error)) {
	ticker := time.NewTicker(trickleInterval)
	defer ticker.Stop()
	for ; records > 0 && ctx.Err() == nil; records-- {
		<-ticker.C
		value := make([]byte, 100)
		binary.BigEndian.PutUint64(value, uint64(time.Since(t.began)))
		t.producer.Produce(ctx, kgo.SliceRecord(value), func(_ *kgo.Record, err error) {
			if err != nil {
				fail(err)
			}
		})
	}
}

// finish checks that the group has committed all that it read, and closes the clients while the
// cluster can still answer them.
func (t *trickle) finish() {
	defer t.producer.Close()
	defer t.consumer.Close()
	ends := t.own.EndOffsets(t.topic)
	drive.Eventually(t.b, func(context.Context) error {
		t.consumer.PollFetches(nil) //nolint:staticcheck // nil polls without waiting; a poll frees the last for committing
		if committed := t.own.Committed(t.topic, t.topic); !maps.Equal(committed, ends) {
			return fmt.Errorf("the group has committed %v of %v", committed, ends)
		}
		return nil
	})
}
