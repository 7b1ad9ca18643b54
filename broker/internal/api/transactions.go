package api

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/relay"
	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/coordinator"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/protocol/record"
)

// confirmWait bounds how long a write waits for its transaction's coordinator.
const confirmWait = 5 * time.Second

func addPartitionsToTxn(c *call, req *kmsg.AddPartitionsToTxnRequest) kmsg.Response {
	return c.Transactions.AddPartitionsToTxn(c.ctx, req)
}

func addOffsetsToTxn(c *call, req *kmsg.AddOffsetsToTxnRequest) kmsg.Response {
	c.ensureTopic(config.OffsetsTopic) // a producer may get here before any consumer has
	return c.Transactions.AddOffsetsToTxn(c.ctx, req)
}

func endTxn(c *call, req *kmsg.EndTxnRequest) kmsg.Response {
	return c.Transactions.EndTxn(c.ctx, req, c.newProducerID)
}

func describeTransactions(c *call, req *kmsg.DescribeTransactionsRequest) kmsg.Response {
	return c.Transactions.DescribeTransactions(c.ctx, req)
}

func listTransactions(c *call, req *kmsg.ListTransactionsRequest) kmsg.Response {
	return c.Transactions.ListTransactions(c.ctx, req)
}

// A dialect is what the version of a transactional write says of its producer.
type dialect struct {
	knowsAbortable bool // TRANSACTION_ABORTABLE
	bumpsEpoch     bool // it speaks the second protocol, and leaves adding partitions to us
}

// mustAsk reports whether the coordinator has to confirm a write before its append.
func (h *Handler) mustAsk(guard log.Guard, d dialect) bool {
	return guard.Needed() && (d.bumpsEpoch || h.Metadata.Config().Transactions.VerifyPartitions)
}

// refusal puts the coordinator's verdict on a write, which may be nil, in the terms of its producer.
// retry stands in for the lack of one: the coordinator's own errors are fatal to older producers.
func (d dialect) refusal(verdict error, retry *kerr.Error) error {
	const notAdded = "%w: the partition is not in an open transaction of this producer"
	switch {
	case errors.Is(verdict, relay.ErrUnconfirmed):
		return fmt.Errorf("%w: %s", retry, verdict.Error())
	case errors.Is(verdict, kerr.ProducerFenced):
		return kerr.InvalidProducerEpoch
	case errors.Is(verdict, kerr.TransactionAbortable) && d.knowsAbortable:
		return fmt.Errorf(notAdded, kerr.TransactionAbortable)
	case errors.Is(verdict, kerr.TransactionAbortable):
		return fmt.Errorf(notAdded, kerr.InvalidTxnState)
	}
	return verdict
}

// txnOffsetCommit serves key 28. The offsets are a write of the producer's to __consumer_offsets,
// and pass the same check as its others.
func txnOffsetCommit(c *call, req *kmsg.TxnOffsetCommitRequest) kmsg.Response {
	d := dialect{knowsAbortable: req.Version >= 4, bumpsEpoch: req.Version >= 5}
	return c.Coordinator.TxnOffsetCommit(c.ctx, req, func(index int32) (coordinator.Appender, error) {
		partition, err := c.Replicas.Partition(c.Metadata.Image().Topic(config.OffsetsTopic), index)
		if err != nil {
			return nil, kerr.NotCoordinator
		}
		guard, err := partition.Guard(log.Claim{
			ProducerID: req.ProducerID, Epoch: req.ProducerEpoch, Sequence: -1, BumpsEpoch: d.bumpsEpoch,
		})
		if err != nil {
			return nil, kafkaError(err, c.Logger)
		}
		if c.mustAsk(guard, d) {
			ctx, cancel := context.WithTimeout(c.ctx, confirmWait)
			defer cancel()
			verdicts := c.Relay.Confirm(ctx, relay.Claim{
				TransactionalID: req.TransactionalID, Add: d.bumpsEpoch, CoordinatorEpoch: guard.CoordinatorEpoch,
				Producer:   coordinator.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch},
				Partitions: []relay.Partition{{Topic: config.OffsetsTopic, Index: index}},
			})
			if verdicts[0] != nil {
				return nil, d.refusal(verdicts[0], kerr.CoordinatorLoadInProgress)
			}
		}
		return c.appender(partition, func(batch record.Batch, tenure int32) (replica.Written, error) {
			return partition.AppendGuarded(batch, guard, tenure, true, time.Now())
		}), nil
	})
}

// appender lets the group coordinator write a producer's batch to its partition.
func (h *Handler) appender(
	partition *replica.Partition, write func(record.Batch, int32) (replica.Written, error),
) coordinator.Appender {
	return func(batch record.Batch, tenure int32) (int64, error) {
		written, err := write(batch, tenure)
		if err != nil {
			return 0, kafkaError(err, h.Logger)
		}
		partition.Traffic().CountIn(batch)
		return written.Promise.End, nil
	}
}
