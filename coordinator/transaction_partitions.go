package coordinator

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
	"github.com/ottla-dev/ottla/coordinator/internal/txn"
)

const (
	// brokerMarkerWait is used instead of producerMarkerWait for a request from a broker. Such a
	// request covers many producers, and one stuck transaction would delay the answers for all of them.
	// The broker retries when the wait runs out.
	brokerMarkerWait = 100 * time.Millisecond
	// maxConcurrentAdds bounds the transactions of one request that are served at once.
	maxConcurrentAdds = 256
)

// partitionCodes gives the error code for each partition that a request names.
type partitionCodes func(topic string, partition int32) int16

func sameCode(code int16) partitionCodes { return func(string, int32) int16 { return code } }

// AddPartitionsToTxn serves key 24. Versions 0-3 come from producers. Versions 4-5 come from partition
// leaders, which add or only verify partitions for many producers in one request (KIP-890).
func (t *Transactions) AddPartitionsToTxn(
	ctx context.Context, req *kmsg.AddPartitionsToTxnRequest,
) *kmsg.AddPartitionsToTxnResponse {
	resp := &kmsg.AddPartitionsToTxnResponse{Version: req.Version}
	if req.Version < 4 {
		resp.Topics = t.addForProducer(ctx, req)
		return resp
	}
	resp.Transactions = make([]kmsg.AddPartitionsToTxnResponseTransaction, len(req.Transactions))
	var adds errgroup.Group
	adds.SetLimit(maxConcurrentAdds)
	for i, asked := range req.Transactions {
		adds.Go(func() error {
			resp.Transactions[i] = t.addForBroker(ctx, asked)
			return nil
		})
	}
	_ = adds.Wait() // none fails
	return resp
}

func (t *Transactions) addForProducer(
	ctx context.Context, req *kmsg.AddPartitionsToTxnRequest,
) []kmsg.AddPartitionsToTxnResponseTopic {
	topics := make([]txn.Topic, len(req.Topics))
	for i, topic := range req.Topics {
		topics[i] = txn.Topic(topic)
	}
	r := newTxnRequest(req.TransactionalID, req.ProducerID, req.ProducerEpoch, producerMarkerWait)
	codeOf := t.add(ctx, r, topics, fencedError(req.Version, txnFencedVersion))
	answers := make([]kmsg.AddPartitionsToTxnResponseTopic, len(topics))
	for i, topic := range topics {
		answers[i].Topic = topic.Topic
		for _, p := range topic.Partitions {
			answers[i].Partitions = append(answers[i].Partitions,
				kmsg.AddPartitionsToTxnResponseTopicPartition{
					Partition: p, ErrorCode: codeOf(topic.Topic, p),
				})
		}
	}
	return answers
}

func (t *Transactions) addForBroker(
	ctx context.Context, req kmsg.AddPartitionsToTxnRequestTransaction,
) kmsg.AddPartitionsToTxnResponseTransaction {
	topics := make([]txn.Topic, len(req.Topics))
	for i, topic := range req.Topics {
		topics[i] = txn.Topic(topic)
	}
	r := newTxnRequest(req.TransactionalID, req.ProducerID, req.ProducerEpoch, brokerMarkerWait)
	var codeOf partitionCodes
	if req.VerifyOnly {
		codeOf = t.verify(ctx, r, topics)
	} else {
		codeOf = t.add(ctx, r, topics, kerr.ProducerFenced)
	}
	answer := kmsg.AddPartitionsToTxnResponseTransaction{TransactionalID: req.TransactionalID}
	for _, topic := range topics {
		out := kmsg.AddPartitionsToTxnResponseTransactionTopic{Topic: topic.Topic}
		for _, p := range topic.Partitions {
			out.Partitions = append(out.Partitions, kmsg.AddPartitionsToTxnResponseTransactionTopicPartition{
				Partition: p, ErrorCode: codeOf(topic.Topic, p),
			})
		}
		answer.Topics = append(answer.Topics, out)
	}
	return answer
}

// refuseUnknownPartitions returns nil if every partition exists. Otherwise the whole request fails: the
// missing partitions get UNKNOWN_TOPIC_OR_PARTITION, and the others OPERATION_NOT_ATTEMPTED.
func (t *Transactions) refuseUnknownPartitions(topics []txn.Topic) partitionCodes {
	counts := make(map[string]int32, len(topics))
	codeOf := func(topic string, partition int32) int16 {
		if partition < 0 || partition >= counts[topic] {
			return kerr.UnknownTopicOrPartition.Code
		}
		return kerr.OperationNotAttempted.Code
	}
	var refusal partitionCodes
	for _, topic := range topics {
		_, counts[topic.Topic], _ = t.topics.Lookup(topic.Topic)
		for _, partition := range topic.Partitions {
			if codeOf(topic.Topic, partition) == kerr.UnknownTopicOrPartition.Code {
				refusal = codeOf
			}
		}
	}
	return refusal
}

// add adds all of the partitions to the producer's transaction, or none of them. fenced is the error to
// return to a producer that has been fenced.
func (t *Transactions) add(
	ctx context.Context, req txn.Request, topics []txn.Topic, fenced *kerr.Error,
) partitionCodes {
	if refusal := t.refuseUnknownPartitions(topics); refusal != nil {
		return refusal
	}
	result := t.run(ctx, req, nil,
		func(s *txn.State, r txn.Request, reply func(txn.Result)) { s.AddPartitions(r, topics, reply) })
	return sameCode(producerCode(result.Err, fenced))
}

// verify checks that the partitions are already in the producer's ongoing transaction. A partition that
// is not gets TRANSACTION_ABORTABLE.
func (t *Transactions) verify(ctx context.Context, req txn.Request, topics []txn.Topic) partitionCodes {
	if refusal := t.refuseUnknownPartitions(topics); refusal != nil {
		return refusal
	}
	var open []txn.Topic // set on the shard's goroutine; safe to read only if run succeeds
	result := t.run(ctx, req, nil, func(s *txn.State, r txn.Request, reply func(txn.Result)) {
		var err error
		open, err = s.OpenPartitions(r.TransactionalID, r.Producer)
		reply(txn.Result{Err: err})
	})
	if result.Err != nil {
		return sameCode(shard.Code(result.Err))
	}
	return func(topic string, partition int32) int16 {
		if txn.Contains(open, topic, partition) {
			return 0
		}
		return kerr.TransactionAbortable.Code
	}
}

// AddOffsetsToTxn serves key 25, v0-4. It adds the group's partition of __consumer_offsets to the
// transaction. The caller must have created that topic.
func (t *Transactions) AddOffsetsToTxn(
	ctx context.Context, req *kmsg.AddOffsetsToTxnRequest,
) *kmsg.AddOffsetsToTxnResponse {
	resp := &kmsg.AddOffsetsToTxnResponse{
		Version: req.Version, ErrorCode: kerr.CoordinatorNotAvailable.Code,
	}
	if _, partitions, ok := t.topics.Lookup(config.OffsetsTopic); ok && partitions > 0 {
		partition := PartitionFor(req.Group, partitions)
		r := newTxnRequest(req.TransactionalID, req.ProducerID, req.ProducerEpoch, producerMarkerWait)
		codeOf := t.add(ctx, r, []txn.Topic{
			{Topic: config.OffsetsTopic, Partitions: []int32{partition}},
		}, fencedError(req.Version, txnFencedVersion))
		resp.ErrorCode = codeOf(config.OffsetsTopic, partition)
	}
	return resp
}
