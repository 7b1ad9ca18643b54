package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
)

// describeTopicPartitions serves key 75: Metadata in pages, with the eligible leader replicas
// (KIP-966).
func describeTopicPartitions(c *call, req *kmsg.DescribeTopicPartitionsRequest) kmsg.Response {
	image := c.image()
	resp := kmsg.NewPtrDescribeTopicPartitionsResponse()
	var names []string
	for _, topic := range req.Topics {
		names = append(names, topic.Topic)
	}
	var cursor kmsg.DescribeTopicPartitionsRequestCursor
	if req.Cursor != nil {
		cursor = *req.Cursor
		if cursor.Partition < 0 || len(names) > 0 && !slices.Contains(names, cursor.Topic) {
			for _, name := range names {
				resp.Topics = append(resp.Topics, c.topicError(name, kerr.InvalidRequest))
			}
			return resp
		}
	}
	if len(names) == 0 {
		for topic := range image.Topics() {
			if c.mayWithoutAudit(acl.Describe, acl.Topic(topic.Name)) {
				names = append(names, topic.Name)
			}
		}
	}
	slices.Sort(names)

	room := max(min(int32(c.Config.MaxRequestPartitionSizeLimit), req.ResponsePartitionLimit), 1)
	for _, name := range slices.Compact(names) {
		var first int32
		if name == cursor.Topic {
			first = cursor.Partition
		}
		topic := image.Topic(name)
		switch {
		case name < cursor.Topic:
		case room == 0:
			resp.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name}
			return resp
		case !c.may(acl.Describe, acl.Topic(name)):
			resp.Topics = append(resp.Topics, c.topicError(name, kerr.TopicAuthorizationFailed))
		case metadata.CheckTopicName(name) != nil:
			resp.Topics = append(resp.Topics, c.topicError(name, kerr.InvalidTopicException))
		case topic == nil:
			resp.Topics = append(resp.Topics, c.topicError(name, kerr.UnknownTopicOrPartition))
		default:
			count := max(min(topic.PartitionCount()-first, room), 0)
			resp.Topics = append(resp.Topics, c.describePage(image, topic, first, count))
			room -= count
			if first+count < topic.PartitionCount() {
				resp.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name, Partition: first + count}
				return resp
			}
		}
	}
	return resp
}

// topicError returns the entry for a topic that cannot be described.
func (c *call) topicError(name string, cause *kerr.Error) kmsg.DescribeTopicPartitionsResponseTopic {
	answer := kmsg.NewDescribeTopicPartitionsResponseTopic()
	answer.ErrorCode, answer.Topic = cause.Code, &name
	if cause != kerr.TopicAuthorizationFailed {
		answer.IsInternal = config.IsInternalTopic(name)
		answer.AuthorizedOperations = c.authorizedOperations(topicOperations, acl.Topic(name))
	}
	return answer
}

func (c *call) describePage(image *metadata.Image, topic *metadata.Topic, first, count int32) kmsg.DescribeTopicPartitionsResponseTopic {
	answer := kmsg.DescribeTopicPartitionsResponseTopic{
		Topic:                &topic.Name,
		TopicID:              topic.ID,
		IsInternal:           config.IsInternalTopic(topic.Name),
		AuthorizedOperations: c.authorizedOperations(topicOperations, acl.Topic(topic.Name)),
	}
	for index := first; index < first+count; index++ {
		state := topic.Partition(index)
		p := kmsg.DescribeTopicPartitionsResponseTopicPartition{
			Partition:              index,
			LeaderID:               state.Leader,
			LeaderEpoch:            state.LeaderEpoch,
			Replicas:               state.Replicas,
			ISR:                    state.ISR,
			EligibleLeaderReplicas: append([]int32{}, state.ELR...), // null would mean "not tracked"
			LastKnownELR:           append([]int32{}, state.LastKnownELR...),
			OfflineReplicas:        c.offlineReplicas(image, state),
		}
		if _, ok := c.leaderOf(image, state); !ok {
			p.LeaderID = metadata.NoLeader
		}
		answer.Partitions = append(answer.Partitions, p)
	}
	return answer
}
