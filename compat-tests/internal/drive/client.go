package drive

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

// A Client is the test's own view of a cluster, independent of the program under test.
type Client struct {
	Admin   *kadm.Client
	t       testing.TB
	cluster *harness.Cluster
	kgo     *kgo.Client
	options []kgo.Opt // of every client that it starts
}

// Connect returns a client that lasts until the test ends.
func Connect(t testing.TB, cluster *harness.Cluster, options ...kgo.Opt) *Client {
	t.Helper()
	client := Franz(t, cluster, append([]kgo.Opt{kgo.ProducerBatchCompression(kgo.NoCompression())}, options...)...)
	return &Client{Admin: kadm.NewClient(client), t: t, cluster: cluster, kgo: client, options: options}
}

func (c *Client) another(options ...kgo.Opt) *kgo.Client {
	return Franz(c.t, c.cluster, slices.Concat(c.options, options)...)
}

// Franz returns a franz-go client that is quick to notice changes and expects brokers to restart.
func Franz(t testing.TB, cluster *harness.Cluster, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(cluster.Addrs()...),
		kgo.MetadataMinAge(50 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }),
		kgo.UnknownTopicRetries(-1),
		kgo.AlwaysRetryEOF(),
	}, options...)...)
	Must(t, err)
	t.Cleanup(client.Close)
	return client
}

// Context bounds a call by [Patience].
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// CreateTopic creates a topic with a replica on every broker, and waits until it is served.
func (c *Client) CreateTopic(topic string, partitions int32, settings map[string]string) {
	c.t.Helper()
	values := map[string]*string{}
	for name, value := range settings {
		values[name] = &value
	}
	replicas := int16(len(c.cluster.Addrs()))
	_, err := c.Admin.CreateTopic(Context(c.t), partitions, replicas, values, topic)
	Must(c.t, err)
	c.EndOffsets(topic)
}

// Produce writes records uncompressed, so that any client can read them. It waits for their
// acknowledgement, which fills in where they are.
func (c *Client) Produce(records ...*kgo.Record) {
	c.t.Helper()
	Must(c.t, c.kgo.ProduceSync(Context(c.t), records...).FirstErr())
}

// StartOffsets returns the first offset of each partition.
func (c *Client) StartOffsets(topic string) map[int32]int64 {
	c.t.Helper()
	return c.offsets(topic, c.Admin.ListStartOffsets)
}

// EndOffsets returns the high watermark of each partition.
func (c *Client) EndOffsets(topic string) map[int32]int64 {
	c.t.Helper()
	return c.offsets(topic, c.Admin.ListEndOffsets)
}

// Written returns how many records a topic has ever been given.
func (c *Client) Written(topic string) int64 {
	c.t.Helper()
	var total int64
	for _, end := range c.EndOffsets(topic) {
		total += end
	}
	return total
}

type listOffsets func(context.Context, ...string) (kadm.ListedOffsets, error)

func (c *Client) offsets(topic string, list listOffsets) map[int32]int64 {
	c.t.Helper()
	offsets := map[int32]int64{}
	Eventually(c.t, func(ctx context.Context) error {
		listed, err := list(ctx, topic)
		if err := errors.Join(err, listed.Error()); err != nil {
			return fmt.Errorf("list the offsets of %s: %w", topic, err)
		}
		listed.Each(func(o kadm.ListedOffset) { offsets[o.Partition] = o.Offset })
		return nil
	})
	return offsets
}

// Committed returns a group's offset for each partition that has one.
func (c *Client) Committed(group, topic string) map[int32]int64 {
	c.t.Helper()
	offsets := map[int32]int64{}
	Eventually(c.t, func(ctx context.Context) error {
		// For this request franz-go keeps calling a coordinator that it knew, even once that is dead.
		fresh, err := kgo.NewClient(c.kgo.Opts()...)
		Must(c.t, err)
		defer fresh.Close()
		fetched, err := kadm.NewClient(fresh).FetchOffsets(ctx, group)
		if err := errors.Join(err, fetched.Error()); err != nil {
			return fmt.Errorf("fetch the offsets of %s: %w", group, err)
		}
		for partition, offset := range fetched[topic] {
			offsets[partition] = offset.At
		}
		return nil
	})
	return offsets
}

// Scan visits every record that a topic holds now, each partition's in order.
func (c *Client) Scan(topic string, visit func(*kgo.Record)) {
	c.t.Helper()
	c.scanTo(topic, c.EndOffsets(topic), visit)
}

func (c *Client) scanTo(topic string, ends map[int32]int64, visit func(*kgo.Record)) {
	c.t.Helper()
	for partition, start := range c.StartOffsets(topic) {
		if start == ends[partition] {
			delete(ends, partition)
		}
	}
	consumer := c.another(kgo.ConsumeTopics(topic), kgo.KeepControlRecords(),
		kgo.FetchMaxWait(100*time.Millisecond))
	defer consumer.Close()
	for ctx := Context(c.t); len(ends) > 0; {
		fetches := consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			c.t.Fatalf("read %s up to %v: %v", topic, ends, err)
		}
		fetches.EachRecord(func(r *kgo.Record) {
			if r.Offset < ends[r.Partition] && !r.Attrs.IsControl() {
				visit(r)
			}
			if r.Offset+1 >= ends[r.Partition] {
				delete(ends, r.Partition)
			}
		})
	}
}

// AwaitInSync waits until every partition has a leader and all its replicas in the ISR.
func (c *Client) AwaitInSync() {
	c.t.Helper()
	Eventually(c.t, func(ctx context.Context) error {
		topics, err := c.Admin.ListTopicsWithInternal(ctx)
		topics.EachPartition(func(p kadm.PartitionDetail) {
			if p.Leader < 0 || len(p.ISR) < len(p.Replicas) {
				err = fmt.Errorf("not in sync: %+v", p)
			}
		})
		return err
	})
}
