package api

import "github.com/twmb/franz-go/pkg/kmsg"

// offsetForLeaderEpoch serves key 23. It says where an epoch ended, so that a consumer can detect
// that the log was truncated under it (KIP-320).
func offsetForLeaderEpoch(c *call, req *kmsg.OffsetForLeaderEpochRequest) kmsg.Response {
	resp := kmsg.NewPtrOffsetForLeaderEpochResponse()
	for _, topic := range req.Topics {
		answer := kmsg.OffsetForLeaderEpochResponseTopic{Topic: topic.Topic}
		for _, p := range topic.Partitions {
			result := kmsg.OffsetForLeaderEpochResponseTopicPartition{Partition: p.Partition, LeaderEpoch: -1, EndOffset: -1}
			partition, _, err := c.leader(topic.Topic, p.Partition, p.CurrentLeaderEpoch)
			if result.ErrorCode = c.code(err); err == nil {
				result.LeaderEpoch, result.EndOffset = partition.Log().EpochEnd(p.LeaderEpoch)
			}
			answer.Partitions = append(answer.Partitions, result)
		}
		resp.Topics = append(resp.Topics, answer)
	}
	return resp
}
