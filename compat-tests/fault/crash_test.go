// Package fault kills real broker processes under load, and checks what they have kept.
package fault

import (
	"context"
	"fmt"
	"math/rand/v2"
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
	var producers []*drive.Writer
	for id, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.ZstdCompression()} {
		producers = append(producers, own.StartWriter(topic, id, 0, kgo.ProducerBatchCompression(codec)))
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

	stored := own.CheckWritten(producers...)
	t.Logf("%d kills, %d records, %d commits", rounds, stored, commits.acknowledged.Load())
}

// awaitProgress makes sure that a kill meets load: every writer has been acknowledged anew.
func awaitProgress(t *testing.T, producers []*drive.Writer, commits *committer) {
	t.Helper()
	goal := commits.acknowledged.Load() + 20
	for _, p := range producers {
		p.AwaitProgress()
	}
	drive.Eventually(t, func(context.Context) error {
		if now := commits.acknowledged.Load(); now < goal {
			return fmt.Errorf("the commits are stuck at %d, short of %d", now, goal)
		}
		return nil
	})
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
