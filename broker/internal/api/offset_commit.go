package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/coordinator"
)

// offsetCommit serves key 8.
func (b *BrokerHandler) offsetCommit(c *call, req *kmsg.OffsetCommitRequest) kmsg.Response {
	return b.Coordinator.OffsetCommit(c.ctx, req)
}

func authorizeOffsetCommit(
	c *call, req *kmsg.OffsetCommitRequest, serve func() *kmsg.OffsetCommitResponse,
) *kmsg.OffsetCommitResponse {
	requestCode := c.groupRefusal(acl.Read, req.Group)
	refused := removeRefused(&req.Topics, func(t kmsg.OffsetCommitRequestTopic) *kmsg.OffsetCommitResponseTopic {
		code := requestCode
		if code == 0 {
			code = c.topicRefusal(acl.Read, t.Topic, t.TopicID)
		}
		if code == 0 {
			return nil
		}
		return &kmsg.OffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: mapSlice(t.Partitions,
			func(p kmsg.OffsetCommitRequestTopicPartition) kmsg.OffsetCommitResponseTopicPartition {
				return kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: code}
			})}
	})
	resp := serveUnlessEmpty(req, req.Topics, serve)
	resp.Topics = append(refused, resp.Topics...)
	return resp
}

// txnOffsetCommit serves key 28.
func (b *BrokerHandler) txnOffsetCommit(c *call, req *kmsg.TxnOffsetCommitRequest) kmsg.Response {
	return b.Coordinator.TxnOffsetCommit(c.ctx, req, func(partition int32) (coordinator.Appender, error) {
		return b.Verifier.OffsetsAppender(c.ctx, req, partition)
	})
}

func authorizeTxnOffsetCommit(
	c *call, req *kmsg.TxnOffsetCommitRequest, serve func() *kmsg.TxnOffsetCommitResponse,
) *kmsg.TxnOffsetCommitResponse {
	requestCode := c.transactionRefusal(req.TransactionalID, req.Group)
	refused := removeRefused(&req.Topics, func(t kmsg.TxnOffsetCommitRequestTopic) *kmsg.TxnOffsetCommitResponseTopic {
		code := requestCode
		if code == 0 {
			code = c.topicRefusal(acl.Read, t.Topic, t.TopicID)
		}
		if code == 0 {
			return nil
		}
		return &kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: mapSlice(t.Partitions,
			func(p kmsg.TxnOffsetCommitRequestTopicPartition) kmsg.TxnOffsetCommitResponseTopicPartition {
				return kmsg.TxnOffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: code}
			})}
	})
	resp := serveUnlessEmpty(req, req.Topics, serve)
	resp.Topics = append(refused, resp.Topics...)
	return resp
}
