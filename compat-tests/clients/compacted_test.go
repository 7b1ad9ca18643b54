package clients

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

// Compaction leaves the headers of an idempotent producer's last batches, and batches that have
// lost their last records. Clients have crashed on the first and stalled on the second.
func TestCompactedTopicOnOneBroker(t *testing.T) {
	cluster := harness.Start(t, harness.Options{Settings: map[string]string{"log.cleaner.backoff.ms": "50"}})
	kept := writeCompacted(t, cluster)
	for _, c := range allClients(t) {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			s := newStage(t, c, cluster)
			reader := s.join(c.name, "reader")
			s.expect(kept, reader)
			reader.leave()
		})
	}
}

// writeCompacted returns the records that are left once the topic has been compacted.
func writeCompacted(t *testing.T, cluster *harness.Cluster) (kept []*kgo.Record) {
	own := drive.Connect(t, cluster)
	own.CreateTopic(topic, partitions, map[string]string{
		"cleanup.policy": "compact", "segment.ms": "60000", "min.cleanable.dirty.ratio": "0",
	})
	at := time.Now().Add(-time.Hour)
	// write gives each partition these batches, from a new producer.
	write := func(batches ...[]string) {
		producer := drive.Franz(t, cluster, kgo.RecordPartitioner(kgo.ManualPartitioner()),
			kgo.ProducerBatchCompression(kgo.NoCompression()))
		for _, keys := range batches {
			var records []*kgo.Record
			for partition := range int32(partitions) {
				for _, key := range keys {
					records = append(records, &kgo.Record{
						Topic: topic, Partition: partition, Key: []byte(key), Value: []byte("v"), Timestamp: at,
					})
				}
			}
			drive.Must(t, producer.ProduceSync(drive.Context(t), records...).FirstErr())
		}
	}
	updates := slices.Repeat([][]string{{"hot"}}, 5)
	write(updates...)
	write([]string{"a", "hot"})
	write(updates...)
	write([]string{"b"}, []string{"hot"}, []string{"hot"})
	at = at.Add(10 * time.Minute) // which starts a segment
	write([]string{"c"})

	drive.Eventually(t, func(context.Context) error {
		kept = nil
		own.Scan(topic, func(r *kgo.Record) { kept = append(kept, r) })
		if keys := []string{"a", "b", "c", "hot"}; len(kept) != len(keys)*partitions {
			return fmt.Errorf("%d records are left, want those of %v", len(kept), keys)
		}
		return nil
	})
	return kept
}
