package api

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/config"
)

// addPartitionsToTxn serves key 24.
func (b *BrokerHandler) addPartitionsToTxn(c *call, req *kmsg.AddPartitionsToTxnRequest) kmsg.Response {
	return b.Transactions.AddPartitionsToTxn(c.ctx, req)
}

// guardAddPartitionsToTxn adds all partitions or none. From version 4 only brokers send it.
func guardAddPartitionsToTxn(
	c *call, req *kmsg.AddPartitionsToTxnRequest, serve func() *kmsg.AddPartitionsToTxnResponse,
) *kmsg.AddPartitionsToTxnResponse {
	if req.Version >= 4 {
		if !c.may(acl.ClusterAction, acl.Cluster()) {
			return &kmsg.AddPartitionsToTxnResponse{ErrorCode: kerr.ClusterAuthorizationFailed.Code}
		}
		return serve()
	}
	whole := c.transactionRefusal(req.TransactionalID)
	refused, image := whole != 0, c.image()
	answers := each(req.Topics, func(t kmsg.AddPartitionsToTxnRequestTopic) kmsg.AddPartitionsToTxnResponseTopic {
		code := whole
		if code == 0 && (config.IsInternalTopic(t.Topic) || !c.may(acl.Write, acl.Topic(t.Topic))) {
			code, refused = kerr.TopicAuthorizationFailed.Code, true
		}
		return kmsg.AddPartitionsToTxnResponseTopic{Topic: t.Topic, Partitions: each(t.Partitions,
			func(partition int32) kmsg.AddPartitionsToTxnResponseTopicPartition {
				otherwise := kerr.OperationNotAttempted
				if image.Topic(t.Topic).Partition(partition) == nil {
					otherwise = kerr.UnknownTopicOrPartition
				}
				return kmsg.AddPartitionsToTxnResponseTopicPartition{
					Partition: partition, ErrorCode: cmp.Or(code, otherwise.Code),
				}
			})}
	})
	if refused {
		return &kmsg.AddPartitionsToTxnResponse{Topics: answers}
	}
	return serve()
}

// addOffsetsToTxn serves key 25.
func (b *BrokerHandler) addOffsetsToTxn(c *call, req *kmsg.AddOffsetsToTxnRequest) kmsg.Response {
	b.ensureTopic(c, config.OffsetsTopic) // a producer may get here before any consumer has
	return b.Transactions.AddOffsetsToTxn(c.ctx, req)
}

func guardAddOffsetsToTxn(
	c *call, req *kmsg.AddOffsetsToTxnRequest, serve func() *kmsg.AddOffsetsToTxnResponse,
) *kmsg.AddOffsetsToTxnResponse {
	if code := c.transactionRefusal(req.TransactionalID, req.Group); code != 0 {
		return &kmsg.AddOffsetsToTxnResponse{ErrorCode: code}
	}
	return serve()
}
