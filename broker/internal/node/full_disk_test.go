package node_test

import (
	"context"
	"errors"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log"
)

func TestOnANearlyFullDiskOnlyProducersWait(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		n := startLone(t, map[string]string{"offsets.topic.num.partitions": "1"})
		connect := func(opts ...kgo.Opt) *kgo.Client {
			client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(n.Addr()), kgo.AllowAutoTopicCreation(),
				kgo.Dialer(func(ctx context.Context, _, address string) (net.Conn, error) { return n.network.Dial(ctx, address) }))...)
			n.check(err)
			return client
		}
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
		defer cancel()
		producer := connect(kgo.DefaultProduceTopic("bulky"), kgo.ProducerBatchCompression(kgo.NoCompression()))
		defer producer.Close()
		n.check(producer.ProduceSync(ctx, &kgo.Record{Value: make([]byte, 500_000)}, &kgo.Record{Topic: "small"}).FirstErr())

		n.disk.Fill(256<<20 - 100_000)
		time.Sleep(2 * time.Second)
		impatient := connect(kgo.RecordRetries(0), kgo.DisableIdempotentWrite())
		defer impatient.Close()
		if err := impatient.ProduceSync(ctx, &kgo.Record{Topic: "small"}).FirstErr(); !errors.Is(err, kerr.KafkaStorageError) {
			t.Fatalf("a produce gave %v", err)
		}
		waiting := make(chan error, 1)
		producer.Produce(ctx, &kgo.Record{Topic: "small"}, func(_ *kgo.Record, err error) { waiting <- err })

		consumer := connect(kgo.ConsumerGroup("readers"), kgo.ConsumeTopics("bulky"), kgo.DisableAutoCommit())
		defer consumer.Close()
		fetches := consumer.PollFetches(ctx)
		n.check(errors.Join(fetches.Err(), consumer.CommitRecords(ctx, fetches.Records()...)))
		if fetches.NumRecords() != 1 || len(waiting) > 0 {
			t.Fatalf("%d records were read, and %d written", fetches.NumRecords(), len(waiting))
		}

		deletion := kmsg.DeleteRecordsRequest{TimeoutMillis: 1000, Topics: []kmsg.DeleteRecordsRequestTopic{
			{Topic: "bulky", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 1}}},
		}}
		_, err := deletion.RequestWith(ctx, consumer)
		n.check(errors.Join(err, <-waiting))
	})
}

func TestASoleReplicaThatRanOutOfSpaceInMidChangeLeadsAgain(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		n := startLone(t, nil)
		n.createTopic("t")
		partition := func() *replica.Partition { return n.Replicas().Find(n.Image().Topic("t").ID, 0) }
		for range 2 {
			n.appendTo(partition())
		}
		n.disk.Inject(func(op vfs.Op, _ string) error {
			if op == vfs.OpTruncate {
				return syscall.ENOSPC
			}
			return nil
		})
		if err := partition().Log().Truncate(1); !errors.Is(err, log.ErrOffline) || partition().Log().Health() != log.Interrupted {
			t.Fatalf("the truncation gave %v, and an election would not wait for the log", err)
		}

		n.disk.Inject(nil)
		time.Sleep(time.Minute)
		n.check(partition().Writable(replica.AnyEpoch, replica.AcksAll))
		if status := partition().Status(); status.End == 0 || status.State.LeaderEpoch == 0 {
			t.Errorf("it came back as %+v", status)
		}
	})
}

func TestATopicCreatedOnAFullDiskIsServedOnceThereIsRoom(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		n := startLone(t, nil)
		n.disk.Inject(func(op vfs.Op, _ string) error {
			if op == vfs.OpMkdir {
				return syscall.ENOSPC
			}
			return nil
		})
		n.createTopic("t")
		time.Sleep(time.Minute)

		n.disk.Inject(nil)
		time.Sleep(2 * replica.RetryDelay)
		p, err := n.Replicas().Partition(n.Image().Topic("t"), 0)
		n.check(err)
		n.check(p.Writable(replica.AnyEpoch, replica.AcksAll))
	})
}
