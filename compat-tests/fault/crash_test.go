// Package fault kills real broker processes under load, and checks what they have kept.
package fault

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

const (
	topic      = "ledger"
	group      = "counters"
	partitions = 4
	rounds     = 20
)

func TestKillsUnderLoadLoseAndRepeatNothing(t *testing.T) {
	// Small segments, so that kills also land while segments roll and offsets are being compacted.
	cluster := harness.Start(t, harness.Options{Settings: map[string]string{
		"offsets.topic.num.partitions": "1",
		"offsets.topic.segment.bytes":  "1048576",
		"log.cleaner.backoff.ms":       "100",
	}})
	node := cluster.Node(1)
	own := drive.Connect(t, cluster)
	own.CreateTopic(topic, partitions, map[string]string{"segment.bytes": "1048576"})

	// The producers live through every kill, so they resend what was in flight, and the broker has
	// to recognise from its recovered state what it has stored already.
	var producers []*producer
	for id, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.ZstdCompression()} {
		producers = append(producers, startProducer(t, cluster, id, codec))
	}
	commits := &committer{admin: own.Admin}

	for round := range rounds {
		ctx, stopCommits := context.WithCancel(t.Context())
		var committing sync.WaitGroup
		committing.Go(func() { commits.run(ctx) })
		awaitProgress(t, producers, commits)
		time.Sleep(rand.N(200 * time.Millisecond))
		drive.Must(t, node.Kill())

		// No commit may reach the new process before the check, or it would cover up a loss.
		stopCommits()
		committing.Wait()
		drive.Must(t, node.Start())
		recovered := own.Committed(group, topic)
		for partition := range int32(partitions) {
			low, high := commits.acknowledged.Load(), commits.attempted
			if got := recovered[partition]; got < low || got > high {
				t.Fatalf("round %d: partition %d has the commit %d, want %d to %d",
					round, partition, got, low, high)
			}
		}
	}

	awaitProgress(t, producers, nil)
	for _, p := range producers {
		p.finish()
	}
	stored := checkLog(t, own, producers)
	t.Logf("%d kills, %d records, %d commits", rounds, stored, commits.acknowledged.Load())
}

// awaitProgress makes sure that a kill meets load: every writer has been acknowledged anew.
func awaitProgress(t *testing.T, producers []*producer, commits *committer) {
	t.Helper()
	goals := map[*atomic.Int64]int64{}
	for _, p := range producers {
		goals[&p.acknowledged] = p.acknowledged.Load() + 2*window
	}
	if commits != nil {
		goals[&commits.acknowledged] = commits.acknowledged.Load() + 20
	}
	drive.Eventually(t, func(context.Context) error {
		for _, p := range producers {
			p.mustNotHaveFailed(t)
		}
		for counter, goal := range goals {
			if now := counter.Load(); now < goal {
				return fmt.Errorf("a writer is stuck at %d, short of %d", now, goal)
			}
		}
		return nil
	})
}

// checkLog requires the log to be exactly the acknowledged records, each where it was said to be.
func checkLog(t *testing.T, own *drive.Client, producers []*producer) int64 {
	t.Helper()
	var ends [partitions]int64
	next := make([][partitions]int, len(producers)) // by producer: the next record of each partition
	own.Scan(topic, func(r *kgo.Record) {
		if r.Offset != ends[r.Partition] {
			t.Fatalf("partition %d skips from offset %d to %d", r.Partition, ends[r.Partition], r.Offset)
		}
		ends[r.Partition]++
		id, err := strconv.Atoi(string(r.Key))
		drive.Must(t, err)
		index := next[id][r.Partition]
		next[id][r.Partition]++
		offsets := producers[id].offsets[r.Partition]
		if index >= len(offsets) || offsets[index] != r.Offset || string(r.Value) != value(index) {
			t.Fatalf("partition %d holds %.20q at offset %d, which is not producer %d's record %d",
				r.Partition, r.Value, r.Offset, id, index)
		}
	})
	var total int64
	for id, p := range producers {
		for partition, offsets := range p.offsets {
			if got := next[id][partition]; got != len(offsets) {
				t.Errorf("partition %d holds %d of producer %d's %d acknowledged records",
					partition, got, id, len(offsets))
			}
		}
		total += p.acknowledged.Load()
	}
	return total
}

// value is the content of a producer's index-th record in any partition.
func value(index int) string { return strings.Repeat(strconv.Itoa(index)+" ", 1+index%30) }

// window is how many records a producer may have unacknowledged.
const window = 2000

// A producer writes numbered records to each partition in turn, as fast as it can.
type producer struct {
	acknowledged atomic.Int64
	failure      atomic.Pointer[error]
	offsets      [partitions][]int64 // of the acknowledged records; readable after finish
	finish       func()              // stops writing and waits for the last acknowledgement
}

func startProducer(t *testing.T, c *harness.Cluster, id int, codec kgo.CompressionCodec) *producer {
	client := drive.Franz(t, c, kgo.DefaultProduceTopic(topic), kgo.ProducerBatchCompression(codec),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MaxBufferedRecords(window),
		kgo.ProducerBatchMaxBytes(16<<10), kgo.ProducerLinger(0),
		// Otherwise the client would answer a refused sequence by starting over as a new producer.
		kgo.StopProducerOnDataLossDetected())
	p := &producer{}
	var stop atomic.Bool
	var writing sync.WaitGroup
	done := func(r *kgo.Record, err error) {
		if err != nil {
			p.failure.CompareAndSwap(nil, &err)
			stop.Store(true)
			return
		}
		p.offsets[r.Partition] = append(p.offsets[r.Partition], r.Offset)
		p.acknowledged.Add(1)
	}
	writing.Go(func() {
		key := []byte(strconv.Itoa(id))
		for n := 0; !stop.Load() && t.Context().Err() == nil; n++ {
			record := &kgo.Record{Partition: int32(n % partitions), Key: key}
			record.Value = []byte(value(n / partitions))
			client.Produce(t.Context(), record, done)
		}
	})
	t.Cleanup(writing.Wait)
	p.finish = func() {
		stop.Store(true)
		drive.Must(t, client.Flush(drive.Context(t))) // frees a writer that waits for room
		writing.Wait()
		drive.Must(t, client.Flush(drive.Context(t)))
		p.mustNotHaveFailed(t)
	}
	return p
}

func (p *producer) mustNotHaveFailed(t *testing.T) {
	t.Helper()
	if err := p.failure.Load(); err != nil {
		t.Fatalf("a record failed: %v", *err)
	}
}

// A committer commits an ever higher offset for every partition.
type committer struct {
	admin        *kadm.Client
	attempted    int64 // readable while run is not running
	acknowledged atomic.Int64
}

func (c *committer) run(ctx context.Context) {
	padding := strings.Repeat("m", 500) // fills the segments of the offsets topic sooner
	for ctx.Err() == nil {
		c.attempted++
		var offsets kadm.Offsets
		for partition := range int32(partitions) {
			offsets.Add(kadm.Offset{
				Topic: topic, Partition: partition, At: c.attempted, LeaderEpoch: -1, Metadata: padding,
			})
		}
		if c.admin.CommitAllOffsets(ctx, group, offsets) == nil {
			c.acknowledged.Store(c.attempted)
		}
	}
}
