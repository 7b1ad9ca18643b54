package api

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/config"
)

// deleteRecords serves key 21. It answers once every live replica has advanced its log start offset.
func (b *BrokerHandler) deleteRecords(c *call, req *kmsg.DeleteRecordsRequest) kmsg.Response {
	resp := &kmsg.DeleteRecordsResponse{Topics: make([]kmsg.DeleteRecordsResponseTopic, len(req.Topics))}
	type deletion struct {
		partition *replica.Partition
		pending   replica.PendingWrite
		result    *kmsg.DeleteRecordsResponseTopicPartition
	}
	var deletions []deletion
	for i, topic := range req.Topics {
		results := make([]kmsg.DeleteRecordsResponseTopicPartition, len(topic.Partitions))
		resp.Topics[i].Topic, resp.Topics[i].Partitions = topic.Topic, results
		for j, p := range topic.Partitions {
			d := deletion{result: &results[j]}
			var err error
			d.partition, err = b.Replicas.Partition(c.image().Topic(topic.Topic), p.Partition)
			switch {
			case err != nil:
			case config.IsInternalTopic(topic.Topic):
				err = kerr.InvalidTopicException
			default:
				d.partition.AwaitOwnSync(c.received.Add(maxOwnSyncWait))
				d.pending, err = d.partition.DeleteBefore(p.Offset)
			}
			d.result.Partition, d.result.LowWatermark, d.result.ErrorCode = p.Partition, -1, c.code(err)
			if err == nil {
				deletions = append(deletions, d)
			}
		}
	}

	ctx, cancel := context.WithTimeout(c.ctx, min(time.Duration(req.TimeoutMillis)*time.Millisecond, maxReplicaWait))
	defer cancel()
	for _, d := range deletions {
		lowWatermark, err := d.partition.AwaitDeleted(ctx, d.pending)
		d.result.ErrorCode = c.code(err)
		if err == nil {
			d.result.LowWatermark = lowWatermark
		}
	}
	return resp
}

func authorizeDeleteRecords(
	c *call, req *kmsg.DeleteRecordsRequest, serve func() *kmsg.DeleteRecordsResponse,
) *kmsg.DeleteRecordsResponse {
	refused := removeRefused(&req.Topics, func(t kmsg.DeleteRecordsRequestTopic) *kmsg.DeleteRecordsResponseTopic {
		if c.may(acl.Delete, acl.Topic(t.Topic)) {
			return nil
		}
		return &kmsg.DeleteRecordsResponseTopic{Topic: t.Topic, Partitions: mapSlice(t.Partitions,
			func(p kmsg.DeleteRecordsRequestTopicPartition) kmsg.DeleteRecordsResponseTopicPartition {
				return kmsg.DeleteRecordsResponseTopicPartition{
					Partition: p.Partition, ErrorCode: kerr.TopicAuthorizationFailed.Code, LowWatermark: -1,
				}
			})}
	})
	resp := serve()
	resp.Topics = append(resp.Topics, refused...)
	return resp
}
