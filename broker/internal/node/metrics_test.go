package node_test

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// scrape returns the samples of one of a node's pages, by name and labels.
func (c *trio) scrape(id int32, path string) map[string]float64 {
	c.t.Helper()
	client := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, address string) (net.Conn, error) { return c.client.Connect(ctx, address) },
	}}
	resp, err := client.Get(fmt.Sprintf("http://%s:9644%s", trioAddress(id), path))
	if err != nil {
		c.t.Fatal(err)
	}
	defer resp.Body.Close()
	page, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != http.StatusOK {
		c.t.Fatalf("%s: %s, %v", path, resp.Status, err)
	}
	samples := map[string]float64{}
	for line := range strings.Lines(string(page)) {
		if at := strings.LastIndexByte(line, ' '); line[0] != '#' {
			samples[line[:at]], err = strconv.ParseFloat(strings.TrimSpace(line[at:]), 64)
			if err != nil {
				c.t.Fatal(err)
			}
		}
	}
	return samples
}

func (c *trio) wantSamples(page, want map[string]float64) {
	c.t.Helper()
	for series, value := range want {
		if got, ok := page[series]; !ok || got != value {
			c.t.Errorf("%s is %v (present: %v), want %v", series, got, ok, value)
		}
	}
}

var protocols = []string{"classic", "consumer"}

// join adds a member to the group that is named after its protocol.
func (c *trio) join(protocol string) *kgo.Client {
	options := []kgo.Opt{kgo.ConsumerGroup(protocol), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit()}
	if protocol == "consumer" {
		options = append(options, kgo.ServerSideBalancer())
	}
	client := c.connect(options...)
	time.Sleep(8 * time.Second)
	return client
}

// commit stores a group's offsets for the first partitions.
func (c *trio) commit(client *kgo.Client, group string, offsets ...int64) {
	c.t.Helper()
	var all kadm.Offsets
	for partition, offset := range offsets {
		all.AddOffset("orders", int32(partition), offset, -1)
	}
	if err := kadm.NewClient(client).CommitAllOffsets(c.t.Context(), group, all); err != nil {
		c.t.Fatal(err)
	}
}

func ofBilling(name string, partition int) string {
	return fmt.Sprintf(`kafka_consumergroup_%s{consumergroup="billing",partition="%d",topic="orders"}`, name, partition)
}

func TestLagIsCountedInRecordsAndInSeconds(t *testing.T) {
	inTrio(t, func(c *trio) {
		client := c.connect()
		c.produce(client)
		c.commit(client, "billing", 1, 3)
		var written []time.Time
		for range 2 {
			time.Sleep(5 * time.Second)
			written = append(written, time.Now())
			c.produce(client)
		}
		wantAge := func(page map[string]float64, since time.Time) {
			c.t.Helper()
			if got, want := page[ofBilling("lag_seconds", 0)], time.Since(since).Seconds(); got < want-1 || got > want+1 {
				c.t.Errorf("the lag is %v s, want %v", got, want)
			}
		}
		for id := int32(1); id <= 3; id++ { // the later ones get a remembered timestamp
			time.Sleep(2 * time.Second)
			page := c.scrape(id, "/metrics/cluster")
			c.wantSamples(page, map[string]float64{
				ofBilling("lag", 0): 2, ofBilling("current_offset", 0): 1,
				ofBilling("lag", 1): 0, ofBilling("lag_seconds", 1): 0,
				ofBilling("lag", 2): -1, ofBilling("current_offset", 2): -1,
				`kafka_consumergroup_lag_sum{consumergroup="billing",topic="orders"}`:            2,
				`kafka_consumergroup_current_offset_sum{consumergroup="billing",topic="orders"}`: 4,
				`kafka_topic_partition_current_offset{partition="2",topic="orders"}`:             3,
				`kafka_topic_partitions{topic="orders"}`:                                         3,
				"kafka_brokers":                                                                  3,
				"ottla_scrape_partial":                                                           0,
			})
			wantAge(page, written[0])
		}

		var before kadm.Offsets
		before.AddOffset("orders", 0, 2, -1)
		if _, err := kadm.NewClient(client).DeleteRecords(c.t.Context(), before); err != nil {
			c.t.Fatal(err)
		}
		page := c.scrape(1, "/metrics/cluster")
		c.wantSamples(page, map[string]float64{`kafka_topic_partition_oldest_offset{partition="0",topic="orders"}`: 2})
		wantAge(page, written[1]) // of the first record that is left
	})
}

func TestTheNodesPagesAddUpToTheClustersPage(t *testing.T) {
	inTrio(t, func(c *trio) {
		client := c.connect()
		c.produce(client)
		for group := range 10 { // enough for every coordinator
			c.commit(client, fmt.Sprint("group-", group), 1, 1, 1)
		}
		for _, protocol := range protocols {
			c.join(protocol)
		}
		whole, sum := c.scrape(1, "/metrics/cluster"), map[string]float64{}
		for id := int32(1); id <= 3; id++ {
			for series, value := range c.scrape(id, "/metrics") {
				if _, again := sum[series]; again && series != "ottla_scrape_partial" {
					c.t.Errorf("%s comes from two nodes", series)
				}
				if _, ok := whole[series]; ok {
					sum[series] += value
				}
			}
		}
		for series, seconds := range whole { // an age rises from one scrape to the next
			if strings.Contains(series, "lag_seconds") && sum[series] >= seconds && sum[series] < seconds+1 {
				sum[series] = seconds
			}
		}
		if !maps.Equal(sum, whole) {
			c.t.Errorf("the nodes have\n%v\nand the cluster\n%v", sum, whole)
		}
		c.wantSamples(whole, map[string]float64{
			`kafka_consumergroup_members{consumergroup="classic"}`:  1,
			`kafka_consumergroup_members{consumergroup="consumer"}`: 1,
			`kafka_consumergroup_members{consumergroup="group-9"}`:  0,
		})
	})
}

func TestAScrapeEndsAndSaysThatItIsPartialWhileBrokersAreFrozen(t *testing.T) {
	inTrio(t, func(c *trio) {
		client := c.connect()
		c.produce(client)
		c.commit(client, "billing", 0, 0, 0)
		for _, id := range []int32{2, 3} { // so nobody can fence them
			c.processes[id].Pause()
		}
		began := time.Now()
		page := c.scrape(1, "/metrics/cluster")
		if took := time.Since(began); took > 6*time.Second {
			c.t.Errorf("the scrape took %v", took)
		}
		c.wantSamples(page, map[string]float64{
			"ottla_scrape_partial": 1, `ottla_scrape_unanswered{broker="2"}`: 1, `ottla_scrape_unanswered{broker="3"}`: 1,
			`kafka_topic_partitions{topic="orders"}`: 3,
		})
		if sum, ok := page[`kafka_consumergroup_lag_sum{consumergroup="billing",topic="orders"}`]; ok {
			c.t.Errorf("a sum of %v was made of some partitions", sum)
		}

		c.processes[2].Resume()
		defer c.processes[3].Kill()
		time.Sleep(20 * time.Second)
		c.wantSamples(c.scrape(1, "/metrics/cluster"), map[string]float64{
			"ottla_scrape_partial": 0, "kafka_brokers": 2,
			`kafka_consumergroup_lag_sum{consumergroup="billing",topic="orders"}`:            3,
			`kafka_topic_partition_under_replicated_partition{partition="0",topic="orders"}`: 1,
		})
	})
}
