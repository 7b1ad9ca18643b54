package overload

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

// startThrough starts a node from a shell script, in which "$@" is its command.
func startThrough(t *testing.T, commands string) *harness.Cluster {
	binary, err := harness.OttlaBinary()
	drive.Must(t, err)
	script := filepath.Join(t.TempDir(), "ottla")
	drive.Must(t, os.WriteFile(script, fmt.Appendf(nil, "#!/bin/sh\nset -- '%s' \"$@\"\n%s\n", binary, commands), 0o755))
	cluster, err := harness.Prepare(harness.Options{Product: harness.Ottla})
	drive.Must(t, err)
	harness.CloseAfter(t, cluster)
	cluster.Node(1).UseBinary(script)
	drive.Must(t, cluster.StartAll())
	return cluster
}

func TestAFetchOfMorePartitionsThanDescriptorsStopsNoWrite(t *testing.T) {
	const descriptors, partitions, valueBytes = 256, 400, 40_000 // large enough for sendfile
	cluster := startThrough(t, fmt.Sprintf(`ulimit -n %d && exec "$@"`, descriptors))
	node := cluster.Node(1)
	drive.Connect(t, cluster).CreateTopic("wide", partitions, nil)
	producer := drive.Franz(t, cluster, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.RecordRetries(0),
		kgo.DisableIdempotentWrite(), kgo.ProducerBatchCompression(kgo.NoCompression()))
	valueOf := func(partition int32) []byte { return bytes.Repeat(fmt.Appendf(nil, "%04d", partition), valueBytes/4) }
	writeToAll := func() {
		t.Helper()
		var records []*kgo.Record
		for partition := range int32(partitions) {
			records = append(records, &kgo.Record{Topic: "wide", Partition: partition, Value: valueOf(partition)})
		}
		drive.Must(t, producer.ProduceSync(drive.Context(t), records...).FirstErr())
	}
	writeToAll()

	fetch, paused := fetchAll("wide", partitions, 1<<20), dial(t, node)
	send(t, paused, frame(fetch))
	reply := beginReply(t, paused) // and the consumer pauses
	writeToAll()
	ask(t, dial(t, node), kmsg.NewPtrApiVersionsRequest())

	fetched := decode(t, reply, fetch).(*kmsg.FetchResponse).Topics[0].Partitions
	for _, p := range fetched {
		if p.ErrorCode != 0 || !bytes.Contains(p.RecordBatches, valueOf(p.Partition)) {
			t.Fatalf("partition %d gave %d bytes, and %v", p.Partition, len(p.RecordBatches), kerr.ErrorForCode(p.ErrorCode))
		}
	}
	if len(fetched) != partitions || strings.Contains(node.Log(), "too many open files") {
		t.Errorf("%d partitions were fetched, and the node logged:\n%s", len(fetched), drive.Tail(node.Log()))
	}
}
