package tools

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

// complaint matches what DumpLogSegments prints about damage, for it exits 0 whatever it finds.
// "Non-consecutive offsets" is left out: it says that of every segment but the first, Kafka's too.
var complaint = regexp.MustCompile(`(?im)^.*(mismatch|out of order|not found in|invalid|` +
	`isvalid: false|exception|error|corrupt|unknown)`)

// dumpAny runs DumpLogSegments on the broker's files that match pattern.
func (s shell) dumpAny(pattern string, flags ...string) string {
	s.t.Helper()
	files, err := filepath.Glob(filepath.Join(s.cluster.Node(1).DataDir(), pattern))
	if len(files) == 0 {
		s.t.Fatalf("no file matches %s (%v)", pattern, err)
	}
	args := append([]string{"dump-log", "--files", strings.Join(files, ",")}, flags...)
	tool := drive.Start(s.t, harness.KafkaCommand(s.t.Context(), harness.Kafka44, args...))
	return tool.Wait() + tool.Stderr()
}

// dump is dumpAny for files that must be intact.
func (s shell) dump(pattern string, flags ...string) string {
	s.t.Helper()
	output := s.dumpAny(pattern, flags...)
	if at := complaint.FindStringIndex(output); at != nil {
		s.t.Fatalf("dump-log %s: %.2000s", pattern, output[at[0]:])
	}
	return output
}

func TestDumpLogSegmentsReadsSegmentsAndIndexes(t *testing.T) {
	s := newShell(t)
	s.own.CreateTopic("orders", 1, map[string]string{"segment.bytes": "1048576"})
	codecs := []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(),
		kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}
	const perCodec = 3000
	start := time.Now().Add(-time.Hour)
	for c, codec := range codecs {
		var records []*kgo.Record
		for i := c * perCodec; i < (c+1)*perCodec; i++ {
			// Timestamps mostly rise, and sometimes step back, which the time index must not.
			at := start.Add(time.Duration(i-i%97*3) * time.Millisecond)
			records = append(records, &kgo.Record{Topic: "orders", Timestamp: at,
				Key: fmt.Append(nil, i), Value: []byte(strings.Repeat("v", 800))})
		}
		producer := drive.Franz(t, s.cluster, kgo.ProducerBatchCompression(codec),
			kgo.ProducerBatchMaxBytes(16<<10))
		drive.Must(t, producer.ProduceSync(drive.Context(t), records...).FirstErr())
	}
	drive.Must(t, s.cluster.Node(1).Stop())

	log := s.dump("orders-0/*.log", "--print-data-log")
	s.match(log, `^Log starting offset: 0$`, `^Log starting offset: [1-9]`, "compresscodec: none",
		"compresscodec: gzip", "compresscodec: snappy", "compresscodec: lz4", "compresscodec: zstd")
	records := regexp.MustCompile(`(?m)^\| offset: (\d+) .* key: (\d+) payload: v{800}$`).
		FindAllStringSubmatch(log, -1)
	if len(records) != len(codecs)*perCodec {
		t.Fatalf("the dump shows %d records, want %d", len(records), len(codecs)*perCodec)
	}
	for i, record := range records {
		if want := strconv.Itoa(i); !slices.Equal(record[1:], []string{want, want}) {
			t.Fatalf("record %d has the offset and key %q", i, record[1:])
		}
	}

	// Dumping an index also compares each of its entries with the segment.
	s.match(s.dump("orders-0/*.index"), `^offset: [1-9]\d* position: [1-9]`)
	s.match(s.dump("orders-0/*.timeindex"), `^timestamp: [1-9]\d* offset: [1-9]`)
	s.match(s.dump("orders-0/*index", "--index-sanity-check"), "passed sanity check")
	// A segment's snapshot holds the producers as they were just before it.
	snapshots := s.dump("orders-0/*.snapshot")
	for _, start := range regexp.MustCompile(`(?m)^Log starting offset: ([1-9]\d*)$`).FindAllStringSubmatch(log, -1) {
		base, err := strconv.Atoi(start[1])
		drive.Must(t, err)
		s.match(snapshots, fmt.Sprintf(`^producerId: \d+ .* lastSequence: %d lastOffset: %d `, (base-1)%perCodec, base-1))
	}

	// A wrong entry must be noticed, or the silence above would prove nothing.
	const firstIndex = "orders-0/00000000000000000000.index"
	path := filepath.Join(s.cluster.Node(1).DataDir(), firstIndex)
	index, err := os.ReadFile(path)
	drive.Must(t, err)
	index[3]++ // the first entry's offset
	drive.Must(t, os.WriteFile(path, index, 0o644))
	if output := s.dumpAny(firstIndex); !complaint.MatchString(output) {
		t.Errorf("no complaint about a damaged index in:\n%s", drive.Tail(output))
	}
}

func TestKafkasDecodersReadOffsetsTopic(t *testing.T) {
	s := newShell(t)
	s.fillOrders()
	s.run("console-consumer --topic orders --group billing --from-beginning --max-messages 6" +
		" --command-property client.id=till")
	stored := s.own.Written("__consumer_offsets")
	const commit = `"group":"billing","topic":"orders","partition":0}.*"offset":6,`
	const membership = `"group":"billing"}.*"protocolType":"consumer",.*"clientId":"till"`

	// Kafka hashes the group "billing" to this one of the 50 partitions. Naming it keeps the reader
	// out of a group of its own, whose records would count towards the maximum.
	read := fmt.Sprintf("console-consumer --topic __consumer_offsets --partition 9 --offset earliest"+
		" --max-messages %d --formatter org.apache.kafka.tools.consumer.", stored)
	s.want(read+"OffsetsMessageFormatter", commit)
	s.want(read+"GroupMetadataMessageFormatter", membership)

	drive.Must(t, s.cluster.Node(1).Stop())
	s.match(s.dump("__consumer_offsets-9/*.log", "--offsets-decoder"), commit, membership)
}

func TestDumpLogSegmentsReadsTransactions(t *testing.T) {
	s := newShell(t)
	s.own.CreateTopic("orders", 1, map[string]string{"segment.bytes": "1048576"})
	producer := drive.Franz(t, s.cluster, kgo.TransactionalID("till"), kgo.ProducerBatchCompression(kgo.NoCompression()))
	write := func() {
		record := &kgo.Record{Topic: "orders", Value: make([]byte, 400_000)}
		drive.Must(t, producer.ProduceSync(drive.Context(t), record).FirstErr())
	}
	// The second transaction is open from offset 2 when the segment rolls, and ends in the next.
	for _, outcome := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort} {
		drive.Must(t, producer.BeginTransaction())
		write()
		if outcome == kgo.TryAbort {
			write()
		}
		drive.Must(t, producer.EndTransaction(drive.Context(t), outcome))
	}
	drive.Eventually(t, func(context.Context) error {
		if end := s.own.Written("orders"); end != 5 {
			return fmt.Errorf("the log ends at %d", end)
		}
		return nil
	})
	drive.Must(t, s.cluster.Node(1).Stop())
	s.match(s.dump("orders-0/0*", "--deep-iteration"),
		`^\| offset: 1 .* endTxnMarker: COMMIT coordinatorEpoch: \d+$`, `^\| offset: 4 .* endTxnMarker: ABORT `,
		`^version: 0 producerId: \d+ firstOffset: 2 lastOffset: 4 lastStableOffset: 5$`,
		`^producerId: \d+ .* coordinatorEpoch: \d+ currentTxnFirstOffset: OptionalLong\[2\] `)
}
