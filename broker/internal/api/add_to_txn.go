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

// authorizeAddPartitionsToTxn refuses the whole request if any topic in it is refused. From version 4 on
// only brokers send this request, and it needs ClusterAction.
func authorizeAddPartitionsToTxn(
	c *call, req *kmsg.AddPartitionsToTxnRequest, serve func() *kmsg.AddPartitionsToTxnResponse,
) *kmsg.AddPartitionsToTxnResponse {
	if req.Version >= 4 {
		if !c.may(acl.ClusterAction, acl.Cluster()) {
			return &kmsg.AddPartitionsToTxnResponse{ErrorCode: kerr.ClusterAuthorizationFailed.Code}
		}
		return serve()
	}
	requestCode := c.transactionRefusal(req.TransactionalID)
	refused := requestCode != 0
	image := c.image()
	answers := mapSlice(req.Topics, func(t kmsg.AddPartitionsToTxnRequestTopic) kmsg.AddPartitionsToTxnResponseTopic {
		code := requestCode
		if code == 0 && (config.IsInternalTopic(t.Topic) || !c.may(acl.Write, acl.Topic(t.Topic))) {
			code = kerr.TopicAuthorizationFailed.Code
			refused = true
		}
		return kmsg.AddPartitionsToTxnResponseTopic{Topic: t.Topic, Partitions: mapSlice(t.Partitions,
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
	// A producer may commit offsets before any consumer has caused this topic to be created.
	b.ensureTopic(c, config.OffsetsTopic)
	return b.Transactions.AddOffsetsToTxn(c.ctx, req)
}

func authorizeAddOffsetsToTxn(
	c *call, req *kmsg.AddOffsetsToTxnRequest, serve func() *kmsg.AddOffsetsToTxnResponse,
) *kmsg.AddOffsetsToTxnResponse {
	if code := c.transactionRefusal(req.TransactionalID, req.Group); code != 0 {
		return &kmsg.AddOffsetsToTxnResponse{ErrorCode: code}
	}
	return serve()
}
