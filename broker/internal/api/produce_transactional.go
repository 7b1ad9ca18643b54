package api

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/broker/internal/relay"
	"github.com/ottla-dev/ottla/coordinator"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/protocol/record"
)

const (
	// minConfirmWait is the coordinator's time to answer a produce whose own timeout is shorter.
	minConfirmWait = time.Second
	// maxRebuiltBytes bounds the copies that are held back, which the memory budget does not see.
	maxRebuiltBytes = 16 << 20
)

var errTwoProducers = fmt.Errorf("%w: the request has transactional batches of several producers",
	kerr.InvalidProducerIDMapping)

func producerOf(batch record.Batch) coordinator.Producer {
	return coordinator.Producer{ID: batch.ProducerID(), Epoch: batch.ProducerEpoch()}
}

func (p *producing) dialect() dialect {
	return dialect{knowsAbortable: p.header.Version >= 11, bumpsEpoch: p.header.Version >= 12}
}

// storeTransactional stores a batch whose transaction is open in its partition, and holds back one
// that would open it.
func (p *producing) storeTransactional(a admitted) error {
	switch {
	case !p.transactional:
		return kerr.TransactionalIDAuthorizationFailed
	case len(p.unconfirmed) > 0 && producerOf(a.batch) != producerOf(p.unconfirmed[0].batch):
		return errTwoProducers
	}
	var err error
	a.guard, err = a.partition.Guard(log.Claim{
		ProducerID: a.batch.ProducerID(), Epoch: a.batch.ProducerEpoch(), Sequence: a.batch.BaseSequence(),
		BumpsEpoch: p.dialect().bumpsEpoch,
	})
	switch {
	case err != nil:
		return err
	case !p.mustAsk(a.guard, p.dialect()):
		return p.store(a)
	case a.rebuilt && p.rebuiltBytes >= maxRebuiltBytes:
		return errTooMuchWork
	case a.rebuilt:
		p.rebuiltBytes += cap(a.batch)
	}
	p.unconfirmed = append(p.unconfirmed, a)
	return nil
}

// confirm asks the coordinator once about all that was held back, and stores what it accepts. The
// connection reads nothing meanwhile, so no later batch can overtake these.
func (p *producing) confirm(transactionalID string) {
	held := p.unconfirmed
	p.unconfirmed = nil // they point into the frame
	claim := relay.Claim{
		TransactionalID: strings.Clone(transactionalID), Producer: producerOf(held[0].batch),
		Add: p.dialect().bumpsEpoch,
	}
	for _, a := range held {
		claim.Partitions = append(claim.Partitions, relay.Partition{Topic: a.topic.Name, Index: a.result.Partition})
		claim.CoordinatorEpoch = max(claim.CoordinatorEpoch, a.guard.CoordinatorEpoch)
	}
	ctx, cancel := context.WithTimeout(context.Background(), min(max(time.Until(p.deadline), minConfirmWait), confirmWait))
	defer cancel()
	for i, verdict := range p.Relay.Confirm(ctx, claim) {
		err := p.dialect().refusal(verdict, kerr.NotEnoughReplicas)
		if err == nil {
			err = p.store(held[i])
		}
		if err != nil {
			held[i].partition.Traffic().FailedProduces.Add(1)
			p.turnAway(held[i].topic, held[i].batch, held[i].result, err)
		}
	}
}
