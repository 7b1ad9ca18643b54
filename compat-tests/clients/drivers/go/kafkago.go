package main

import (
	"context"
	"log"
	"time"

	"github.com/segmentio/kafka-go"
)

type kafkaGo target

func (k kafkaGo) create(ctx context.Context, partitions, replicas int) error {
	client := kafka.Client{Addr: kafka.TCP(k.brokers...)}
	topic := kafka.TopicConfig{Topic: k.topic, NumPartitions: partitions, ReplicationFactor: replicas}
	request := kafka.CreateTopicsRequest{Topics: []kafka.TopicConfig{topic}}
	resp, err := client.CreateTopics(ctx, &request)
	if err != nil {
		return err
	}
	return resp.Errors[k.topic]
}

func (k kafkaGo) produce(ctx context.Context, codec string, records []record) error {
	writer := kafka.Writer{
		Addr: kafka.TCP(k.brokers...), Topic: k.topic, Balancer: &kafka.Hash{},
		RequiredAcks: kafka.RequireAll, BatchTimeout: 10 * time.Millisecond,
	}
	if err := writer.Compression.UnmarshalText([]byte(codec)); err != nil {
		return err
	}
	defer writer.Close()
	var messages []kafka.Message
	for _, r := range records {
		messages = append(messages, kafka.Message{Key: r.key, Value: r.value})
	}
	return writer.WriteMessages(ctx, messages...)
}

func (k kafkaGo) consume(ctx context.Context, group, clientID string) error {
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers: k.brokers, Topic: k.topic, GroupID: group,
		Dialer:         &kafka.Dialer{ClientID: clientID, Timeout: kafka.DefaultDialer.Timeout},
		CommitInterval: commitInterval, HeartbeatInterval: heartbeatInterval,
		JoinGroupBackoff: heartbeatInterval,
		MaxWait:          heartbeatInterval, // a rebalance waits for the fetches in flight
		ErrorLogger:      log.Default(),
	})
	// The reader hands over its errors while the broker is away, and carries on afterwards.
	for ctx.Err() == nil {
		message, err := reader.ReadMessage(ctx)
		if err != nil {
			log.Print(err)
			continue
		}
		show(int32(message.Partition), message.Offset, message.Key, message.Value)
	}
	return reader.Close()
}
