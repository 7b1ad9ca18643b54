package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/controller/metadata"
)

// describeProducers serves key 61. Any replica answers, from its own producer state. A partition that is
// named twice is answered once, so that a short request cannot ask for a huge reply.
func (b *BrokerHandler) describeProducers(c *call, req *kmsg.DescribeProducersRequest) kmsg.Response {
	resp := kmsg.NewPtrDescribeProducersResponse()
	seen := make(map[topicPartition]bool)
	for _, topic := range req.Topics {
		answer := kmsg.DescribeProducersResponseTopic{Topic: topic.Topic}
		for _, index := range topic.Partitions {
			if seen[topicPartition{topic.Topic, index}] {
				continue
			}
			seen[topicPartition{topic.Topic, index}] = true
			producers, err := b.producersOf(topic.Topic, index)
			answer.Partitions = append(answer.Partitions, kmsg.DescribeProducersResponseTopicPartition{
				Partition: index, ErrorCode: c.code(err), ActiveProducers: producers,
			})
		}
		resp.Topics = append(resp.Topics, answer)
	}
	return resp
}

func (b *BrokerHandler) producersOf(topic string, index int32) ([]kmsg.DescribeProducersResponseTopicPartitionActiveProducer, error) {
	if metadata.CheckTopicName(topic) != nil {
		return nil, kerr.InvalidTopicException
	}
	partition, err := b.Replicas.Partition(b.image().Topic(topic), index)
	if err != nil {
		return nil, err
	}
	l, err := partition.ServingLog()
	if err != nil {
		return nil, err
	}
	var producers []kmsg.DescribeProducersResponseTopicPartitionActiveProducer
	for _, p := range l.Producers() {
		producers = append(producers, kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
			ProducerID:            p.ID,
			ProducerEpoch:         int32(p.Epoch),
			LastSequence:          p.LastSequence,
			LastTimestamp:         p.LastTimestamp,
			CoordinatorEpoch:      p.CoordinatorEpoch,
			CurrentTxnStartOffset: p.TransactionStart,
		})
	}
	return producers, nil
}

func authorizeDescribeProducers(
	c *call, req *kmsg.DescribeProducersRequest, serve func() *kmsg.DescribeProducersResponse,
) *kmsg.DescribeProducersResponse {
	refused := removeRefused(&req.Topics, func(t kmsg.DescribeProducersRequestTopic) *kmsg.DescribeProducersResponseTopic {
		if metadata.CheckTopicName(t.Topic) != nil || c.may(acl.Read, acl.Topic(t.Topic)) {
			return nil
		}
		return &kmsg.DescribeProducersResponseTopic{Topic: t.Topic, Partitions: mapSlice(t.Partitions,
			func(partition int32) kmsg.DescribeProducersResponseTopicPartition {
				return kmsg.DescribeProducersResponseTopicPartition{
					Partition: partition, ErrorCode: kerr.TopicAuthorizationFailed.Code,
					ErrorMessage: new(denialMessage(kerr.TopicAuthorizationFailed)),
				}
			})}
	})
	resp := serve()
	resp.Topics = append(resp.Topics, refused...)
	return resp
}
