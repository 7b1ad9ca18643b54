package node_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A journal is the JSON log of a trio's nodes, at the default level.
type journal struct {
	mu    sync.Mutex
	lines []string
}

func (j *journal) Write(line []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines, string(line))
	return len(line), nil
}

// take returns the lines since the last call.
func (j *journal) take() (lines []string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	lines, j.lines = j.lines, nil
	return lines
}

func (c *trio) connect(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers("192.0.2.1:9092", "192.0.2.2:9092", "192.0.2.3:9092"),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.Dialer(func(ctx context.Context, _, address string) (net.Conn, error) { return c.client.Connect(ctx, address) }),
	}, options...)...)
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(client.Close)
	return client
}

// produce writes a record to each partition.
func (c *trio) produce(client *kgo.Client) {
	c.t.Helper()
	for partition := range int32(3) {
		if err := client.ProduceSync(c.t.Context(), &kgo.Record{Topic: "orders", Partition: partition}).FirstErr(); err != nil {
			c.t.Fatal(err)
		}
	}
}

func TestAHealthyClusterLogsNothing(t *testing.T) {
	often := map[string]string{
		"connections.max.idle.ms": "15000", "log.retention.check.interval.ms": "15000",
		"offsets.retention.check.interval.ms": "15000",
	}
	inTrioWith(t, often, func(c *trio) {
		client := c.connect(kgo.ConsumerGroup("billing"), kgo.ConsumeTopics("orders"))
		work := func() {
			c.produce(client)
			if err := client.PollFetches(c.t.Context()).Err(); err != nil {
				c.t.Fatal(err)
			}
			c.scrape(1, "/metrics")
			c.scrape(2, "/metrics/cluster")
			time.Sleep(20 * time.Second)
		}
		work()
		if len(c.journal.take()) == 0 {
			c.t.Fatal("not even the start was logged")
		}
		for range 3 { // past every periodic check, and the closing of idle connections
			work()
		}
		if lines := c.journal.take(); len(lines) > 0 {
			c.t.Errorf("the nodes logged:\n%s", strings.Join(lines, ""))
		}
	})
}

// wantReason looks for a line with the message, whose reason has the given words.
func (c *trio) wantReason(lines []string, message, words string) {
	c.t.Helper()
	if !slices.ContainsFunc(lines, func(line string) bool {
		var entry struct{ Msg, Reason string }
		return json.Unmarshal([]byte(line), &entry) == nil && entry.Msg == message && strings.Contains(entry.Reason, words)
	}) {
		c.t.Errorf("no %q with %q in its reason:\n%s", message, words, strings.Join(lines, ""))
	}
}

func TestTheLogSaysWhyLeadersAndISRsChanged(t *testing.T) {
	inTrio(t, func(c *trio) {
		victim := int32(c.scrape(1, "/metrics")["kafka_server_raftmetrics_current_leader"])
		c.journal.take()
		c.processes[victim].Pause()
		time.Sleep(5 * time.Second)
		lines := c.journal.take()
		c.wantReason(lines, "the metadata quorum has a leader", "the leader ")
		c.wantReason(lines, "changed partition leaders", fmt.Sprintf("broker %d failed: ", victim))
		c.wantReason(lines, "changed in-sync replicas", fmt.Sprintf("broker %d failed: ", victim))

		c.processes[victim].Resume()
		time.Sleep(20 * time.Second)
		lines = c.journal.take()
		c.wantReason(lines, "changed in-sync replicas", fmt.Sprintf("[%d] caught up", victim))
		c.wantReason(lines, "changed partition leaders", "preferred")
	})
}

func TestTheLogSaysWhyAGroupRebalanced(t *testing.T) {
	for _, protocol := range protocols {
		inTrio(t, func(c *trio) {
			c.join(protocol)
			second := c.join(protocol)
			c.wantReason(c.journal.take(), "group is rebalancing", "joined")
			second.Close()
			time.Sleep(time.Second)
			c.wantReason(c.journal.take(), "group is rebalancing", "left")
		})
	}
}
