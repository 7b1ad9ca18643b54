package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
)

// offsetForLeaderEpoch serves key 23. It says where an epoch ended, so that a consumer can detect
// that the log was truncated under it (KIP-320).
func (b *BrokerHandler) offsetForLeaderEpoch(c *call, req *kmsg.OffsetForLeaderEpochRequest) kmsg.Response {
	resp := kmsg.NewPtrOffsetForLeaderEpochResponse()
	for _, topic := range req.Topics {
		answer := kmsg.OffsetForLeaderEpochResponseTopic{Topic: topic.Topic}
		for _, p := range topic.Partitions {
			result := kmsg.OffsetForLeaderEpochResponseTopicPartition{Partition: p.Partition, LeaderEpoch: -1, EndOffset: -1}
			partition, _, err := b.leaderPartition(topic.Topic, p.Partition, p.CurrentLeaderEpoch)
			result.ErrorCode = c.code(err)
			if err == nil {
				result.LeaderEpoch, result.EndOffset = partition.Log().EpochEnd(p.LeaderEpoch)
			}
			answer.Partitions = append(answer.Partitions, result)
		}
		resp.Topics = append(resp.Topics, answer)
	}
	return resp
}

func authorizeOffsetForLeaderEpoch(
	c *call, req *kmsg.OffsetForLeaderEpochRequest, serve func() *kmsg.OffsetForLeaderEpochResponse,
) *kmsg.OffsetForLeaderEpochResponse {
	if c.mayWithoutAudit(acl.ClusterAction, acl.Cluster()) {
		return serve()
	}
	refused := removeRefused(&req.Topics, func(t kmsg.OffsetForLeaderEpochRequestTopic) *kmsg.OffsetForLeaderEpochResponseTopic {
		if c.may(acl.Describe, acl.Topic(t.Topic)) {
			return nil
		}
		return &kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic, Partitions: mapSlice(t.Partitions,
			func(p kmsg.OffsetForLeaderEpochRequestTopicPartition) kmsg.OffsetForLeaderEpochResponseTopicPartition {
				return kmsg.OffsetForLeaderEpochResponseTopicPartition{
					Partition: p.Partition, ErrorCode: kerr.TopicAuthorizationFailed.Code,
					LeaderEpoch: -1, EndOffset: -1,
				}
			})}
	})
	resp := serve()
	resp.Topics = append(resp.Topics, refused...)
	return resp
}
