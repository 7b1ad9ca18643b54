package api

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/broker/internal/transaction"
	"github.com/ottla-dev/ottla/coordinator"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/protocol/record"
)

const (
	// minVerifyWait is the least time that the coordinator is given, even if the produce's own timeout is
	// shorter.
	minVerifyWait = time.Second
	// maxRebuiltBytes bounds the rebuilt batches of one request that wait for verification. They are not
	// charged to the memory budget.
	maxRebuiltBytes = 16 << 20
)

var errTwoProducers = fmt.Errorf("%w: the request has transactional batches of several producers",
	kerr.InvalidProducerIDMapping)

func producerOf(batch record.Batch) coordinator.Producer {
	return coordinator.Producer{ID: batch.ProducerID(), Epoch: batch.ProducerEpoch()}
}

// appendTransactional appends a transactional batch at once if it needs no verification, as when its
// transaction is already open in the partition. Otherwise it takes a verification guard (KIP-890), and
// queues the batch for verifyAndAppend.
func (p *produceCall) appendTransactional(v validatedBatch) error {
	switch {
	case !p.transactional:
		return kerr.TransactionalIDAuthorizationFailed
	case len(p.unverified) > 0 && producerOf(v.batch) != producerOf(p.unverified[0].batch):
		return errTwoProducers
	}
	client := transaction.ProduceClient(p.header.Version)
	var err error
	v.guard, err = v.partition.StartVerification(log.VerificationRequest{
		ProducerID: v.batch.ProducerID(), Epoch: v.batch.ProducerEpoch(), Sequence: v.batch.BaseSequence(),
		BumpsEpoch: client.BumpsEpoch,
	})
	switch {
	case err != nil:
		return err
	case !p.broker.Verifier.MustVerify(v.guard, client):
		return p.appendBatch(v)
	case v.rebuilt && p.rebuiltBytes >= maxRebuiltBytes:
		return errTooMuchWork
	case v.rebuilt:
		p.rebuiltBytes += cap(v.batch)
	}
	p.unverified = append(p.unverified, v)
	return nil
}

// verifyAndAppend asks the transaction coordinator about all queued batches in one call, and appends
// those that it accepts. It blocks the connection's reader goroutine, so no later batch can overtake
// these.
func (p *produceCall) verifyAndAppend(transactionalID string) {
	unverified := p.unverified
	p.unverified = nil // p outlives the frame that they point into
	write := transaction.Write{
		TransactionalID: strings.Clone(transactionalID), Producer: producerOf(unverified[0].batch),
		Client: transaction.ProduceClient(p.header.Version),
	}
	for _, v := range unverified {
		write.Partitions = append(write.Partitions, transaction.Partition{
			Topic: v.topic.Name, Index: v.result.Partition,
		})
		write.CoordinatorEpoch = max(write.CoordinatorEpoch, v.guard.CoordinatorEpoch)
	}
	timeout := min(max(time.Until(p.deadline), minVerifyWait), transaction.MaxVerifyWait)
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	for i, err := range p.broker.Verifier.Verify(ctx, write) {
		if err == nil {
			err = p.appendBatch(unverified[i])
		}
		if err != nil {
			unverified[i].partition.Traffic().FailedProduces.Add(1)
			p.refuseBatch(unverified[i].topic, unverified[i].batch, unverified[i].result, err)
		}
	}
}
