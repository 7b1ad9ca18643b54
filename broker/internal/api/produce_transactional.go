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
	// minVerifyWait is the coordinator's time to answer a produce whose own timeout is shorter.
	minVerifyWait = time.Second
	// maxRebuiltBytes bounds the copies that are held back, which the memory budget does not see.
	maxRebuiltBytes = 16 << 20
)

var errTwoProducers = fmt.Errorf("%w: the request has transactional batches of several producers",
	kerr.InvalidProducerIDMapping)

func producerOf(batch record.Batch) coordinator.Producer {
	return coordinator.Producer{ID: batch.ProducerID(), Epoch: batch.ProducerEpoch()}
}

// storeTransactional stores a batch whose transaction is open in its partition, and holds back one
// that would open it.
func (p *producing) storeTransactional(a admitted) error {
	switch {
	case !p.transactional:
		return kerr.TransactionalIDAuthorizationFailed
	case len(p.unverified) > 0 && producerOf(a.batch) != producerOf(p.unverified[0].batch):
		return errTwoProducers
	}
	client := transaction.ProduceClient(p.header.Version)
	var err error
	a.guard, err = a.partition.Guard(log.Claim{
		ProducerID: a.batch.ProducerID(), Epoch: a.batch.ProducerEpoch(), Sequence: a.batch.BaseSequence(),
		BumpsEpoch: client.BumpsEpoch,
	})
	switch {
	case err != nil:
		return err
	case !p.broker.Verifier.MustVerify(a.guard, client):
		return p.store(a)
	case a.rebuilt && p.rebuiltBytes >= maxRebuiltBytes:
		return errTooMuchWork
	case a.rebuilt:
		p.rebuiltBytes += cap(a.batch)
	}
	p.unverified = append(p.unverified, a)
	return nil
}

// verify asks the coordinator once about all that was held back, and stores what it accepts. The
// connection reads nothing meanwhile, so no later batch can overtake these.
func (p *producing) verify(transactionalID string) {
	held := p.unverified
	p.unverified = nil // they point into the frame
	write := transaction.Write{
		TransactionalID: strings.Clone(transactionalID), Producer: producerOf(held[0].batch),
		Client: transaction.ProduceClient(p.header.Version),
	}
	for _, a := range held {
		write.Partitions = append(write.Partitions, transaction.Partition{
			Topic: a.topic.Name, Index: a.result.Partition,
		})
		write.CoordinatorEpoch = max(write.CoordinatorEpoch, a.guard.CoordinatorEpoch)
	}
	timeout := min(max(time.Until(p.deadline), minVerifyWait), transaction.MaxVerifyWait)
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	for i, err := range p.broker.Verifier.Verify(ctx, write) {
		if err == nil {
			err = p.store(held[i])
		}
		if err != nil {
			held[i].partition.Traffic().FailedProduces.Add(1)
			p.turnAway(held[i].topic, held[i].batch, held[i].result, err)
		}
	}
}
