package node_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/store"
)

// writeAll writes a record with acks=all to each of the first partitions of a topic.
func (c *trio) writeAll(topic string, partitions int32, limit time.Duration) (err error) {
	ctx, cancel := context.WithTimeout(c.t.Context(), limit)
	defer cancel()
	results := make(chan error, partitions)
	for partition := range partitions {
		// A client of its own, so that a request which hangs is not in front of the others.
		client := c.connect(kgo.DisableIdempotentWrite())
		client.Produce(ctx, &kgo.Record{Topic: topic, Partition: partition}, func(_ *kgo.Record, err error) { results <- err })
	}
	for i := int32(0); i < partitions && err == nil; i++ {
		select {
		case err = <-results:
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}

func (c *trio) partitionsOf(via int32, topic string) []kmsg.MetadataResponseTopicPartition {
	req := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
	return c.ask(via, req).(*kmsg.MetadataResponse).Topics[0].Partitions
}

// partitionsIn lists the partitions of a topic that a node keeps in a log directory.
func (c *trio) partitionsIn(id int32, dir, topic string) (partitions []int32) {
	for _, d := range c.ask(id, kmsg.NewPtrDescribeLogDirsRequest()).(*kmsg.DescribeLogDirsResponse).Dirs {
		for _, t := range d.Topics {
			for _, p := range t.Partitions {
				if d.Dir == dir && t.Topic == topic {
					partitions = append(partitions, p.Partition)
				}
			}
		}
	}
	return partitions
}

const spreadPartitions = 12

func twoDirectories() map[string]string {
	return map[string]string{
		"replica.lag.time.max.ms": "2000", "log.dirs": "/working,/hung", "transaction.state.log.num.partitions": "6",
	}
}

func (c *trio) createSpread(via int32, topic string) {
	c.ask(via, &kmsg.CreateTopicsRequest{TimeoutMillis: 10_000, Topics: []kmsg.CreateTopicsRequestTopic{
		{Topic: topic, NumPartitions: spreadPartitions, ReplicationFactor: 3},
	}})
	time.Sleep(time.Second)
}

func (c *trio) hangWrites(id int32) (release func()) {
	hung := make(chan struct{})
	c.disks[id].Inject(func(op vfs.Op, path string) error {
		if op == vfs.OpWrite && strings.HasPrefix(path, "/hung") {
			<-hung
		}
		return nil
	})
	return sync.OnceFunc(func() { close(hung) })
}

func TestAHungLogDirectoryCostsOnlyItsOwnReplicas(t *testing.T) {
	for id := int32(1); id <= 3; id++ { // one of them is the active controller
		inTrioWith(t, twoDirectories(), func(c *trio) {
			c.createSpread(id, "spread")
			before, affected := c.partitionsOf(id, "spread"), c.partitionsIn(id, "/hung", "spread")
			if len(affected) == 0 || len(affected) == spreadPartitions {
				c.t.Fatalf("the directory holds the partitions %v", affected)
			}
			release := c.hangWrites(id)
			defer release()
			_ = c.writeAll("spread", spreadPartitions, time.Second) // some of which hang
			time.Sleep(5 * time.Second)

			c.createSpread(id, "later")
			for _, topic := range []string{"spread", "later"} {
				if err := c.writeAll(topic, spreadPartitions, time.Second); err != nil {
					c.t.Fatalf("with a directory of node %d hung, writing to %s gave %v", id, topic, err)
				}
			}
			for i, p := range c.partitionsOf(id, "spread") {
				lost := slices.Contains(affected, p.Partition)
				if slices.Contains(p.ISR, id) == lost || !lost && p.LeaderEpoch != before[i].LeaderEpoch {
					c.t.Errorf("node %d has %v in its hung directory, and %+v has become %+v", id, affected, before[i], p)
				}
			}

			release()
			time.Sleep(5 * time.Second)
			for _, p := range slices.Concat(c.partitionsOf(id, "spread"), c.partitionsOf(id, "later")) {
				if !slices.Contains(p.ISR, id) {
					c.t.Errorf("node %d is not back in %+v", id, p)
				}
			}
		})
	}
}

// Among the transactions is one whose coordinator is in the directory of the node that does not hang.
func TestTransactionsEndThoughOneOfTheirMarkersHangs(t *testing.T) {
	inTrioWith(t, twoDirectories(), func(c *trio) {
		c.createSpread(1, "spread")
		var producers []*kgo.Client
		for i := range 12 {
			producer := c.connect(kgo.TransactionalID(fmt.Sprint("app-", i)), kgo.TransactionTimeout(10*time.Minute))
			err := producer.BeginTransaction()
			for partition := range int32(spreadPartitions) {
				record := &kgo.Record{Topic: "spread", Partition: partition}
				err = errors.Join(err, producer.ProduceSync(c.t.Context(), record).FirstErr())
			}
			if err != nil {
				c.t.Fatal(err)
			}
			producers = append(producers, producer)
		}
		defer c.hangWrites(1)()
		for _, producer := range producers {
			go func() { _ = producer.EndTransaction(c.t.Context(), kgo.TryCommit) }() // the partitions show the outcome
		}
		time.Sleep(time.Minute)
		for p := range c.nodes[2].Replicas().All() {
			if status := p.Status(); p.ID().Topic == "spread" && status.LastStable < status.End {
				c.t.Errorf("%v is stable up to %d of %d", p.ID(), status.LastStable, status.End)
			}
		}
	})
}

func TestANodeStopsThoughOneOfItsDirectoriesHangs(t *testing.T) {
	inTrioWith(t, twoDirectories(), func(c *trio) {
		c.createSpread(1, "spread")
		defer c.hangWrites(1)()
		_ = c.writeAll("spread", spreadPartitions, time.Second) // some of which hang
		stopped := make(chan error, 1)
		go func() { stopped <- c.nodes[1].Close() }()
		select {
		case err := <-stopped:
			if !errors.Is(err, store.ErrStalled) {
				c.t.Errorf("the stop gave %v", err)
			}
		case <-time.After(30 * time.Second):
			c.t.Error("the node has not stopped")
		}
	})
}
