//go:build !race

// Under the race detector sync.Pool drops what it is given at random, so allocations cannot be counted.

package broker_test

import (
	"runtime"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/peer"
)

// cost is what the whole process allocates for one request, on average, in the cheapest of several
// runs. That leaves out buffers that grow once, and what the node does in the background.
func cost(conn *peer.Conn, req kmsg.Request) (allocations, bytes uint64) {
	const runs, requests = 10, 20
	var counts, sizes []uint64
	var before, after runtime.MemStats
	for range runs {
		runtime.ReadMemStats(&before)
		for range requests {
			must(conn.Receive(must(conn.Send(req))))
		}
		runtime.ReadMemStats(&after)
		counts, sizes = append(counts, after.Mallocs-before.Mallocs), append(sizes, after.TotalAlloc-before.TotalAlloc)
	}
	return (slices.Min(counts) + requests/2) / requests, slices.Min(sizes) / requests
}

func TestWhatARequestAllocatesDoesNotGrowWithItsBatch(t *testing.T) {
	const maxBytes = 8 << 10
	limits := map[kmsg.Key]uint64{kmsg.Produce: 2, kmsg.Fetch: 30}
	b := start(t, options(t, nil))
	client, conn := connect(t, b.Addr()), dial(t, b.Addr())
	for topic, records := range map[string]int{"small": 1, "large": 2000} {
		createTopic(t, client, topic, nil)
		for _, req := range []kmsg.Request{produceRequest(topic, records), fetchRequest(topic)} {
			allocations, bytes := cost(conn, req)
			t.Logf("%s of %d records: %d allocations, %d bytes", kmsg.NameForKey(req.Key()), records, allocations, bytes)
			if maxAllocations := limits[kmsg.Key(req.Key())]; allocations > maxAllocations || bytes > maxBytes {
				t.Errorf("that is more than %d allocations or %d bytes", maxAllocations, maxBytes)
			}
		}
		if reply := must(conn.Receive(must(conn.Send(fetchRequest(topic))))); len(reply) < 100*records {
			t.Fatalf("the batch of %d records was not stored and served: %x", records, reply)
		}
	}
}

func TestACLsAndQuotasAddNoAllocationToProduceAndFetch(t *testing.T) {
	plain, withACLs := start(t, options(t, nil)), start(t, options(t, openUntilAnACL(nil)))
	createTopic(t, connect(t, plain.Addr()), "t", nil)
	client := connect(t, withACLs.Addr())
	createTopic(t, client, "t", nil)
	createACLs(t, client, kadm.NewACLs().Topics("t", "*").Allow(anonymous).Operations(kadm.OpRead, kadm.OpWrite))
	setQuotas(t, client, "client-id", map[string]float64{
		"producer_byte_rate": 1e12, "consumer_byte_rate": 1e12, "request_percentage": 1e6,
	})
	for _, req := range []kmsg.Request{produceRequest("t", 1), fetchRequest("t")} {
		without, _ := cost(dial(t, plain.Addr()), req)
		if with, _ := cost(dial(t, withACLs.Addr()), req); with > without {
			t.Errorf("%s makes %d allocations in place of %d", kmsg.NameForKey(req.Key()), with, without)
		}
	}
	if values := consume(t, withACLs.Addr(), "t", 1); len(values[0]) != 100 {
		t.Errorf("the produces were not stored: %q", values[0])
	}
}
