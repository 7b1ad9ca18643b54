package overload

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

func TestHugeRecordsMakeNoNodeSeemDead(t *testing.T) {
	const partitions, rounds, recordBytes = 4, 2, 100_000_000
	const memoryLimit = 6 * recordBytes // a follower holds a reply of each leader
	cluster := harness.Start(t, harness.Options{Product: harness.Ottla, Nodes: 3})
	client := drive.Connect(t, cluster)
	client.CreateTopic("small", 6, nil)
	client.CreateTopic("huge", partitions, map[string]string{"max.message.bytes": "101000000"})
	writer := client.StartWriter("small", 0, time.Millisecond)
	value := make([]byte, recordBytes)
	var producers sync.WaitGroup
	for partition := range int32(partitions) {
		producer := drive.Franz(t, cluster, kgo.RecordPartitioner(kgo.ManualPartitioner()),
			kgo.ProducerBatchMaxBytes(101_000_000), kgo.BrokerMaxWriteBytes(104_000_000),
			kgo.ProduceRequestTimeout(drive.Patience), kgo.ProducerBatchCompression(kgo.NoCompression()))
		producers.Go(func() {
			for range rounds {
				record := &kgo.Record{Topic: "huge", Partition: partition, Value: value}
				if err := producer.ProduceSync(drive.Context(t), record).FirstErr(); err != nil {
					t.Error(err)
				}
			}
		})
	}
	producers.Wait()
	client.CheckWritten(writer)
	if written := client.Written("huge"); written != partitions*rounds {
		t.Errorf("%d huge records were stored", written)
	}
	for _, node := range cluster.Nodes() {
		for line := range strings.Lines(node.Log()) {
			if strings.Contains(line, "fenced a broker") || strings.Contains(line, "the leader stopped answering") {
				t.Errorf("node %d: %s", node.ID(), line)
			}
		}
		peak := peakMemory(t, node)
		t.Logf("node %d peaked at %d MB", node.ID(), peak/1e6)
		if peak > memoryLimit {
			t.Error("that is too much")
		}
	}
}
