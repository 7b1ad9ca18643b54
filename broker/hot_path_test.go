package broker_test

import (
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/peer"
	"github.com/ottla-dev/ottla/protocol/record"
)

func produceRequest(topic string, records int) *kmsg.ProduceRequest {
	var builder record.Builder
	for range records {
		builder.Add(time.Now().UnixMilli(), nil, make([]byte, 100))
	}
	return &kmsg.ProduceRequest{Version: 9, Acks: -1, TimeoutMillis: 10_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: builder.Build()}}},
	}}
}

func fetchRequest(topic string) *kmsg.FetchRequest {
	req, partition := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	req.Version, partition.PartitionMaxBytes = 12, 1
	req.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	return req
}

// cost is the median of what the whole process allocates for one request. The median leaves out
// buffers that grow once, and what the node does in the background.
func cost(conn *peer.Conn, req kmsg.Request) (allocations, bytes uint64) {
	const rounds = 101
	var counts, sizes []uint64
	var before, after runtime.MemStats
	for range rounds {
		runtime.ReadMemStats(&before)
		must(conn.Receive(must(conn.Send(req))))
		runtime.ReadMemStats(&after)
		counts, sizes = append(counts, after.Mallocs-before.Mallocs), append(sizes, after.TotalAlloc-before.TotalAlloc)
	}
	slices.Sort(counts)
	slices.Sort(sizes)
	return counts[rounds/2], sizes[rounds/2]
}

func TestWhatARequestAllocatesDoesNotGrowWithItsBatch(t *testing.T) {
	const maxAllocations, maxBytes = 30, 8 << 10
	b := start(t, options(t, nil))
	client, conn := connect(t, b.Addr()), dial(t, b.Addr())
	for topic, records := range map[string]int{"small": 1, "large": 2000} {
		createTopic(t, client, topic, nil)
		for _, req := range []kmsg.Request{produceRequest(topic, records), fetchRequest(topic)} {
			allocations, bytes := cost(conn, req)
			t.Logf("%s of %d records: %d allocations, %d bytes", kmsg.NameForKey(req.Key()), records, allocations, bytes)
			if allocations > maxAllocations || bytes > maxBytes {
				t.Errorf("that is more than %d allocations or %d bytes", maxAllocations, maxBytes)
			}
		}
		if reply := must(conn.Receive(must(conn.Send(fetchRequest(topic))))); len(reply) < 100*records {
			t.Fatalf("the batch of %d records was not stored and served: %x", records, reply)
		}
	}
}
