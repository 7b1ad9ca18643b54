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
	// brokerPatience replaces markerPatience in a broker's request, where one stuck transaction holds
	// up the answers for other producers. The broker asks again.
	brokerPatience = 100 * time.Millisecond
	// maxConcurrentAdds bounds the transactions of one request that are served at once.
	maxConcurrentAdds = 256
)

// A verdict is the error code of each partition that a request names.
type verdict func(topic string, partition int32) int16

func everywhere(code int16) verdict { return func(string, int32) int16 { return code } }

// AddPartitionsToTxn serves key 24. Versions 0-3 come from producers. Versions 4-5 come from the
// leaders of partitions, who add them or verify them for many producers at once (KIP-890).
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
	r := request(req.TransactionalID, req.ProducerID, req.ProducerEpoch, markerPatience)
	codeOf := t.add(ctx, r, topics, req.Version >= 2)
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
	r := request(req.TransactionalID, req.ProducerID, req.ProducerEpoch, brokerPatience)
	var codeOf verdict
	if req.VerifyOnly {
		codeOf = t.verify(ctx, r, topics)
	} else {
		codeOf = t.add(ctx, r, topics, true)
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

// unknown returns the verdict on a request that names a partition which does not exist, or nil.
func (t *Transactions) unknown(topics []txn.Topic) verdict {
	counts := make(map[string]int32, len(topics))
	codeOf := func(topic string, partition int32) int16 {
		if partition < 0 || partition >= counts[topic] {
			return kerr.UnknownTopicOrPartition.Code
		}
		return kerr.OperationNotAttempted.Code
	}
	var refusal verdict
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

// add takes all of the partitions or none.
func (t *Transactions) add(
	ctx context.Context, req txn.Request, topics []txn.Topic, knowsFenced bool,
) verdict {
	if refusal := t.unknown(topics); refusal != nil {
		return refusal
	}
	result := t.run(ctx, req, nil,
		func(s *txn.State, r txn.Request, reply func(txn.Result)) { s.Add(r, topics, reply) })
	return everywhere(producerCode(result.Err, knowsFenced))
}

func (t *Transactions) verify(ctx context.Context, req txn.Request, topics []txn.Topic) verdict {
	if refusal := t.unknown(topics); refusal != nil {
		return refusal
	}
	var open []txn.Topic // read only once the step has answered
	result := t.run(ctx, req, nil, func(s *txn.State, r txn.Request, reply func(txn.Result)) {
		var err error
		open, err = s.Open(r.TransactionalID, r.Producer)
		reply(txn.Result{Err: err})
	})
	if result.Err != nil {
		return everywhere(shard.Code(result.Err))
	}
	return func(topic string, partition int32) int16 {
		if txn.Contains(open, topic, partition) {
			return 0
		}
		return kerr.TransactionAbortable.Code
	}
}

// AddOffsetsToTxn serves key 25, v0-4. It adds the group's partition of __consumer_offsets, which
// the caller has created.
func (t *Transactions) AddOffsetsToTxn(
	ctx context.Context, req *kmsg.AddOffsetsToTxnRequest,
) *kmsg.AddOffsetsToTxnResponse {
	resp := &kmsg.AddOffsetsToTxnResponse{
		Version: req.Version, ErrorCode: kerr.CoordinatorNotAvailable.Code,
	}
	if _, partitions, ok := t.topics.Lookup(config.OffsetsTopic); ok && partitions > 0 {
		partition := PartitionFor(req.Group, partitions)
		r := request(req.TransactionalID, req.ProducerID, req.ProducerEpoch, markerPatience)
		codeOf := t.add(ctx, r, []txn.Topic{
			{Topic: config.OffsetsTopic, Partitions: []int32{partition}},
		}, req.Version >= 2)
		resp.ErrorCode = codeOf(config.OffsetsTopic, partition)
	}
	return resp
}
