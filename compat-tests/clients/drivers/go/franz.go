package main

import (
	"context"
	"errors"
	"log"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

type franzGo target

func (f franzGo) create(ctx context.Context, partitions, replicas int) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(f.brokers...))
	if err != nil {
		return err
	}
	defer client.Close()
	_, err = kadm.NewClient(client).CreateTopic(ctx, int32(partitions), int16(replicas), nil, f.topic)
	return err
}

func (f franzGo) produce(ctx context.Context, codec string, records []record) error {
	codecs := map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
		"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(f.brokers...),
		kgo.ProducerBatchCompression(codecs[codec]))
	if err != nil {
		return err
	}
	defer client.Close()
	var batch []*kgo.Record
	for _, r := range records {
		batch = append(batch, &kgo.Record{Topic: f.topic, Key: r.key, Value: r.value})
	}
	return client.ProduceSync(ctx, batch...).FirstErr()
}

func (f franzGo) consume(ctx context.Context, group, clientID string) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(f.brokers...), kgo.ClientID(clientID),
		kgo.ConsumerGroup(group), kgo.ConsumeTopics(f.topic), kgo.GreedyAutoCommit(),
		kgo.AutoCommitInterval(commitInterval), kgo.HeartbeatInterval(heartbeatInterval))
	if err != nil {
		return err
	}
	defer client.Close()
	for ctx.Err() == nil {
		fetches := client.PollFetches(ctx)
		fetches.EachRecord(func(r *kgo.Record) { show(r.Partition, r.Offset, r.Key, r.Value) })
		if err := fetches.Err(); err != nil && ctx.Err() == nil {
			// The client rejoins by itself after losing its session, as when the broker restarts.
			if _, lost := errors.AsType[*kgo.ErrGroupSession](err); !lost {
				return err
			}
			log.Print(err)
		}
	}
	return nil
}
