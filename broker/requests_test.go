package broker_test

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/protocol/record"
)

func produceRequest(topic string, records int) *kmsg.ProduceRequest {
	var builder record.Builder
	for range records {
		builder.Add(time.Now().UnixMilli(), nil, make([]byte, 100))
	}
	return &kmsg.ProduceRequest{Version: 9, Acks: -1, TimeoutMillis: 10_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: builder.Build()}}},
	}}
}

func fetchRequest(topic string) *kmsg.FetchRequest {
	req, partition := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	req.Version, partition.PartitionMaxBytes = 12, 1
	req.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	return req
}
