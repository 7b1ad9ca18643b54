package cluster

import (
	"context"
	"flag"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

var saturateFor = flag.Duration("saturate", 20*time.Second, "how long to saturate the cluster")

// Two topics take all that their producers can send: one in large batches, and one with an fsync
// for each. Consumers read both, and a spinning thread for each core takes any time that is left.
func TestSaturationCausesNoElectionAndNoISRChange(t *testing.T) {
	f := startAlone(t, harness.Options{Settings: map[string]string{
		"log.segment.bytes": "16777216", "log.retention.bytes": "16777216",
		"log.retention.check.interval.ms": "500", "log.segment.delete.delay.ms": "100",
	}})
	f.own.CreateTopic("bulk", 12, nil)
	f.own.CreateTopic("synced", 6, map[string]string{"flush.messages": "1"})
	before := f.standing("bulk", "synced")

	ctx, stop := context.WithTimeout(t.Context(), *saturateFor)
	defer stop()
	var load sync.WaitGroup
	var written, read atomic.Int64
	for _, stream := range []struct {
		topic string
		size  int
	}{{"bulk", 1000}, {"bulk", 100}, {"synced", 100}} {
		client := drive.Franz(t, f.Cluster, kgo.DefaultProduceTopic(stream.topic), kgo.ConsumeTopics(stream.topic),
			kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MaxBufferedRecords(20_000))
		load.Go(func() { flood(ctx, t, client, stream.size, &written) })
		load.Go(func() {
			for ctx.Err() == nil {
				read.Add(int64(client.PollFetches(ctx).NumRecords()))
			}
		})
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2 * runtime.NumCPU())) // or the spinners would starve the clients
	for range runtime.NumCPU() {
		load.Go(func() {
			for ctx.Err() == nil {
				continue
			}
		})
	}
	load.Wait()

	t.Logf("%d records written and %d read in %v", written.Load(), read.Load(), *saturateFor)
	if least := int64(1000 * saturateFor.Seconds()); written.Load() < least || read.Load() < least {
		t.Errorf("the load was too small to prove anything")
	}
	if after := f.standing("bulk", "synced"); after != before {
		t.Errorf("the cluster was\n%s\nand is now\n%s", before, after)
	}
}

func flood(ctx context.Context, t *testing.T, client *kgo.Client, size int, written *atomic.Int64) {
	value := make([]byte, size)
	var failure atomic.Pointer[error]
	for ctx.Err() == nil && failure.Load() == nil {
		client.Produce(t.Context(), kgo.SliceRecord(value), func(_ *kgo.Record, err error) {
			if err != nil {
				failure.Store(&err)
			}
			written.Add(1)
		})
	}
	if err := client.Flush(drive.Context(t)); err != nil {
		failure.Store(&err)
	}
	if err := failure.Load(); err != nil {
		t.Errorf("a record failed: %v", *err)
	}
}

// standing is the state that any election or change of an ISR would alter.
func (f *fixture) standing(topics ...string) (text string) {
	for _, n := range f.Nodes() {
		text += fmt.Sprintf("node %d: term %d, %d shrinks, %d expansions\n", n.ID(),
			f.metric(n, "kafka_server_raftmetrics_current_epoch"),
			f.metric(n, replicaManager+"isrshrinks_total"), f.metric(n, replicaManager+"isrexpands_total"))
	}
	for _, name := range topics {
		for _, p := range f.await(f.Node(1), name, inSync) {
			text += fmt.Sprintf("%s-%d: leader %d of epoch %d\n", name, p.Partition, p.Leader, p.LeaderEpoch)
		}
	}
	return text
}
