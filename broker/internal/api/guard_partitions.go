package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/controller/metadata"
)

func guardListOffsets(
	c *call, req *kmsg.ListOffsetsRequest, serve func() *kmsg.ListOffsetsResponse,
) *kmsg.ListOffsetsResponse {
	if req.ReplicaID != -1 && !c.holds(acl.ClusterAction, acl.Cluster()) {
		req.ReplicaID = -1 // only a replica learns what lies above the high watermark
	}
	refused := sift(&req.Topics, func(t kmsg.ListOffsetsRequestTopic) *kmsg.ListOffsetsResponseTopic {
		if c.may(acl.Describe, acl.Topic(t.Topic)) {
			return nil
		}
		return &kmsg.ListOffsetsResponseTopic{Topic: t.Topic, Partitions: each(t.Partitions,
			func(p kmsg.ListOffsetsRequestTopicPartition) kmsg.ListOffsetsResponseTopicPartition {
				return kmsg.ListOffsetsResponseTopicPartition{
					Partition: p.Partition, ErrorCode: kerr.TopicAuthorizationFailed.Code,
					Timestamp: -1, Offset: -1, LeaderEpoch: -1,
				}
			})}
	})
	resp := serve()
	resp.Topics = append(resp.Topics, refused...)
	return resp
}

func guardOffsetForLeaderEpoch(
	c *call, req *kmsg.OffsetForLeaderEpochRequest, serve func() *kmsg.OffsetForLeaderEpochResponse,
) *kmsg.OffsetForLeaderEpochResponse {
	if c.holds(acl.ClusterAction, acl.Cluster()) {
		return serve()
	}
	refused := sift(&req.Topics, func(t kmsg.OffsetForLeaderEpochRequestTopic) *kmsg.OffsetForLeaderEpochResponseTopic {
		if c.may(acl.Describe, acl.Topic(t.Topic)) {
			return nil
		}
		return &kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic, Partitions: each(t.Partitions,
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

func guardDeleteRecords(
	c *call, req *kmsg.DeleteRecordsRequest, serve func() *kmsg.DeleteRecordsResponse,
) *kmsg.DeleteRecordsResponse {
	refused := sift(&req.Topics, func(t kmsg.DeleteRecordsRequestTopic) *kmsg.DeleteRecordsResponseTopic {
		if c.may(acl.Delete, acl.Topic(t.Topic)) {
			return nil
		}
		return &kmsg.DeleteRecordsResponseTopic{Topic: t.Topic, Partitions: each(t.Partitions,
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

func guardDescribeProducers(
	c *call, req *kmsg.DescribeProducersRequest, serve func() *kmsg.DescribeProducersResponse,
) *kmsg.DescribeProducersResponse {
	refused := sift(&req.Topics, func(t kmsg.DescribeProducersRequestTopic) *kmsg.DescribeProducersResponseTopic {
		if metadata.CheckTopicName(t.Topic) != nil || c.may(acl.Read, acl.Topic(t.Topic)) {
			return nil
		}
		return &kmsg.DescribeProducersResponseTopic{Topic: t.Topic, Partitions: each(t.Partitions,
			func(partition int32) kmsg.DescribeProducersResponseTopicPartition {
				return kmsg.DescribeProducersResponseTopicPartition{
					Partition: partition, ErrorCode: kerr.TopicAuthorizationFailed.Code,
					ErrorMessage: new(refusalMessage(kerr.TopicAuthorizationFailed)),
				}
			})}
	})
	resp := serve()
	resp.Topics = append(resp.Topics, refused...)
	return resp
}
