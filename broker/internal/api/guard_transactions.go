package api

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/config"
)

// transactionRefusal returns the code for a transactional id that the client may not write with,
// or for one of the groups whose offsets it may not commit, or 0.
func (c *call) transactionRefusal(id string, groups ...string) int16 {
	if !c.may(acl.Write, acl.TransactionalID(id)) {
		return kerr.TransactionalIDAuthorizationFailed.Code
	}
	if slices.ContainsFunc(groups, func(group string) bool { return !c.may(acl.Read, acl.Group(group)) }) {
		return kerr.GroupAuthorizationFailed.Code
	}
	return 0
}

// guardInitProducerID gives an idempotent producer its id if it may write anywhere (KIP-679).
func guardInitProducerID(
	c *call, req *kmsg.InitProducerIDRequest, serve func() *kmsg.InitProducerIDResponse,
) *kmsg.InitProducerIDResponse {
	var code int16
	switch {
	case req.TransactionalID != nil:
		code = c.transactionRefusal(*req.TransactionalID)
	case c.Authorizer.AllowsSome(c.image().ACLs(), c.client, acl.Write, kmsg.ACLResourceTypeTopic):
	case !c.may(acl.IdempotentWrite, acl.Cluster()):
		code = kerr.ClusterAuthorizationFailed.Code
	}
	if code != 0 {
		return &kmsg.InitProducerIDResponse{ErrorCode: code, ProducerID: -1, ProducerEpoch: -1}
	}
	return serve()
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
				return kmsg.AddPartitionsToTxnResponseTopicPartition{Partition: partition, ErrorCode: cmp.Or(code, otherwise.Code)}
			})}
	})
	if refused {
		return &kmsg.AddPartitionsToTxnResponse{Topics: answers}
	}
	return serve()
}

func guardAddOffsetsToTxn(
	c *call, req *kmsg.AddOffsetsToTxnRequest, serve func() *kmsg.AddOffsetsToTxnResponse,
) *kmsg.AddOffsetsToTxnResponse {
	if code := c.transactionRefusal(req.TransactionalID, req.Group); code != 0 {
		return &kmsg.AddOffsetsToTxnResponse{ErrorCode: code}
	}
	return serve()
}

func guardEndTxn(c *call, req *kmsg.EndTxnRequest, serve func() *kmsg.EndTxnResponse) *kmsg.EndTxnResponse {
	if code := c.transactionRefusal(req.TransactionalID); code != 0 {
		return &kmsg.EndTxnResponse{ErrorCode: code, ProducerID: -1, ProducerEpoch: -1}
	}
	return serve()
}

func guardTxnOffsetCommit(
	c *call, req *kmsg.TxnOffsetCommitRequest, serve func() *kmsg.TxnOffsetCommitResponse,
) *kmsg.TxnOffsetCommitResponse {
	whole := c.transactionRefusal(req.TransactionalID, req.Group)
	refused := sift(&req.Topics, func(t kmsg.TxnOffsetCommitRequestTopic) *kmsg.TxnOffsetCommitResponseTopic {
		code := whole
		if code == 0 {
			code = c.topicRefusal(acl.Read, t.Topic, t.TopicID)
		}
		if code == 0 {
			return nil
		}
		return &kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: each(t.Partitions,
			func(p kmsg.TxnOffsetCommitRequestTopicPartition) kmsg.TxnOffsetCommitResponseTopicPartition {
				return kmsg.TxnOffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: code}
			})}
	})
	resp := serveAny(req, req.Topics, serve)
	resp.Topics = append(refused, resp.Topics...)
	return resp
}

// guardWriteTxnMarkers also admits administrators, who abort hanging transactions with it.
func guardWriteTxnMarkers(
	c *call, req *kmsg.WriteTxnMarkersRequest, serve func() *kmsg.WriteTxnMarkersResponse,
) *kmsg.WriteTxnMarkersResponse {
	if c.holds(acl.Alter, acl.Cluster()) || c.may(acl.ClusterAction, acl.Cluster()) {
		return serve()
	}
	refuse := func(t kmsg.WriteTxnMarkersRequestMarkerTopic) kmsg.WriteTxnMarkersResponseMarkerTopic {
		return kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: t.Topic, Partitions: each(t.Partitions,
			func(partition int32) kmsg.WriteTxnMarkersResponseMarkerTopicPartition {
				return kmsg.WriteTxnMarkersResponseMarkerTopicPartition{
					Partition: partition, ErrorCode: kerr.ClusterAuthorizationFailed.Code,
				}
			})}
	}
	return &kmsg.WriteTxnMarkersResponse{Markers: each(req.Markers,
		func(m kmsg.WriteTxnMarkersRequestMarker) kmsg.WriteTxnMarkersResponseMarker {
			return kmsg.WriteTxnMarkersResponseMarker{ProducerID: m.ProducerID, Topics: each(m.Topics, refuse)}
		})}
}

func guardDescribeTransactions(
	c *call, req *kmsg.DescribeTransactionsRequest, serve func() *kmsg.DescribeTransactionsResponse,
) *kmsg.DescribeTransactionsResponse {
	refused := sift(&req.TransactionalIDs, func(id string) *kmsg.DescribeTransactionsResponseTransactionState {
		if c.may(acl.Describe, acl.TransactionalID(id)) {
			return nil
		}
		return &kmsg.DescribeTransactionsResponseTransactionState{
			TransactionalID: id, ErrorCode: kerr.TransactionalIDAuthorizationFailed.Code,
		}
	})
	resp := serve()
	for i, state := range resp.TransactionStates {
		resp.TransactionStates[i].Topics = slices.DeleteFunc(state.Topics,
			func(t kmsg.DescribeTransactionsResponseTransactionStateTopic) bool {
				return !c.holds(acl.Describe, acl.Topic(t.Topic))
			})
	}
	resp.TransactionStates = append(resp.TransactionStates, refused...)
	return resp
}

func guardListTransactions(
	c *call, _ *kmsg.ListTransactionsRequest, serve func() *kmsg.ListTransactionsResponse,
) *kmsg.ListTransactionsResponse {
	resp := serve()
	resp.TransactionStates = slices.DeleteFunc(resp.TransactionStates,
		func(s kmsg.ListTransactionsResponseTransactionState) bool {
			return !c.holds(acl.Describe, acl.TransactionalID(s.TransactionalID))
		})
	return resp
}
