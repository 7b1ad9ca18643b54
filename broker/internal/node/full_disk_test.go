package node_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/node"
	"github.com/ottla-dev/ottla/broker/internal/sim/memnet"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/log/vfs"
)

func TestOnANearlyFullDiskOnlyProducersWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		check := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		cfg, _, err := config.New(map[string]string{
			"listeners": "PLAINTEXT://192.0.2.1:9092", "log.dirs": "/data", "ottla.metrics.listen": "off",
			"offsets.topic.num.partitions": "1",
		})
		check(err)
		disk, network := vfs.NewMem(1), memnet.New(1).Start(netip.MustParseAddr("192.0.2.1"))
		n, err := node.Start(t.Context(), node.Options{
			Config: cfg, Logger: slog.New(slog.DiscardHandler), FS: disk.Mount(), Network: network,
			OpenStore: func(string) (controller.Store, error) { return controller.NewMemStore(), nil },
		})
		check(err)
		defer n.Abort()
		connect := func(opts ...kgo.Opt) *kgo.Client {
			client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(n.Addr()), kgo.AllowAutoTopicCreation(),
				kgo.Dialer(func(ctx context.Context, _, address string) (net.Conn, error) { return network.Dial(ctx, address) }))...)
			check(err)
			return client
		}
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
		defer cancel()
		producer := connect(kgo.DefaultProduceTopic("bulky"), kgo.ProducerBatchCompression(kgo.NoCompression()))
		defer producer.Close()
		check(producer.ProduceSync(ctx, &kgo.Record{Value: make([]byte, 500_000)}, &kgo.Record{Topic: "small"}).FirstErr())

		disk.Fill(256<<20 - 100_000)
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
		check(errors.Join(fetches.Err(), consumer.CommitRecords(ctx, fetches.Records()...)))
		if fetches.NumRecords() != 1 || len(waiting) > 0 {
			t.Fatalf("%d records were read, and %d written", fetches.NumRecords(), len(waiting))
		}

		deletion := kmsg.DeleteRecordsRequest{TimeoutMillis: 1000, Topics: []kmsg.DeleteRecordsRequestTopic{
			{Topic: "bulky", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 1}}},
		}}
		_, err = deletion.RequestWith(ctx, consumer)
		check(errors.Join(err, <-waiting))
	})
}
