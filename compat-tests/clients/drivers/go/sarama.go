package main

import (
	"context"
	"log"
	"time"

	"github.com/IBM/sarama"
)

// saramaClient leaves Config.Version at its default, as most programs do, so it sends the
// request versions of an older Kafka.
type saramaClient target

func (s saramaClient) create(_ context.Context, partitions, replicas int) error {
	admin, err := sarama.NewClusterAdmin(s.brokers, sarama.NewConfig())
	if err != nil {
		return err
	}
	defer admin.Close()
	shape := sarama.TopicDetail{NumPartitions: int32(partitions), ReplicationFactor: int16(replicas)}
	return admin.CreateTopic(s.topic, &shape, false)
}

func (s saramaClient) produce(_ context.Context, codec string, records []record) error {
	config := sarama.NewConfig()
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	if err := config.Producer.Compression.UnmarshalText([]byte(codec)); err != nil {
		return err
	}
	producer, err := sarama.NewSyncProducer(s.brokers, config)
	if err != nil {
		return err
	}
	defer producer.Close()
	var messages []*sarama.ProducerMessage
	for _, r := range records {
		messages = append(messages, &sarama.ProducerMessage{
			Topic: s.topic, Key: sarama.ByteEncoder(r.key), Value: sarama.ByteEncoder(r.value),
		})
	}
	return producer.SendMessages(messages)
}

func (s saramaClient) consume(ctx context.Context, group, clientID string) error {
	config := sarama.NewConfig()
	config.ClientID = clientID
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Interval = commitInterval
	config.Consumer.Group.Heartbeat.Interval = heartbeatInterval
	consumer, err := sarama.NewConsumerGroup(s.brokers, group, config)
	if err != nil {
		return err
	}
	// Consume returns at every rebalance, and with an error while the broker is away.
	for ctx.Err() == nil {
		if err := consumer.Consume(ctx, []string{s.topic}, s); err != nil {
			log.Print(err)
			time.Sleep(heartbeatInterval)
		}
	}
	return consumer.Close()
}

func (saramaClient) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaClient) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (saramaClient) ConsumeClaim(s sarama.ConsumerGroupSession, c sarama.ConsumerGroupClaim) error {
	for message := range c.Messages() {
		show(message.Partition, message.Offset, message.Key, message.Value)
		s.MarkMessage(message, "")
	}
	return nil
}
