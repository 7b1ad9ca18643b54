package controller

import (
	"context"

	"github.com/ottla-dev/ottla/controller/internal/state"
	"github.com/ottla-dev/ottla/controller/internal/wire"
	"github.com/ottla-dev/ottla/internal/refusal"
)

type (
	// An ISRChange is a leader's proposal for one partition.
	ISRChange = state.ISRChange
	// A BrokerProcess identifies one process of a broker, by broker id and broker epoch.
	BrokerProcess = state.BrokerProcess
	// A PartitionID names a partition.
	PartitionID = state.PartitionID
)

type alterPartitionCall struct {
	From    BrokerProcess
	Changes []ISRChange
}

func (alterPartitionCall) kind() wire.Kind { return wire.KindAlterPartition }

func (c alterPartitionCall) serve(ctx context.Context, a *activeController) (alterPartitionReply, error) {
	var refusals []error
	_, err := a.decide(ctx, func(v state.View) (d state.Decision, err error) {
		d, refusals, err = v.AlterPartition(c.From, c.Changes)
		return d, err
	})
	if err != nil {
		return alterPartitionReply{}, err
	}
	codes := make([]int16, len(refusals))
	for i, err := range refusals {
		codes[i] = refusal.Code(err)
	}
	return alterPartitionReply{codes}, nil
}

// A resignCall serves both [Client.Resign], with Damaged set, and [Client.Withdraw].
type resignCall struct {
	From       BrokerProcess
	Partitions []PartitionID
	Damaged    bool
}

func (resignCall) kind() wire.Kind { return wire.KindResign }

func (c resignCall) serve(ctx context.Context, a *activeController) (committed, error) {
	return committedAt(a.decide(ctx, func(v state.View) (state.Decision, error) {
		if c.Damaged {
			return v.Resign(c.From, c.Partitions)
		}
		d, err := v.Withdraw(c.From, c.Partitions)
		if len(d.Records) > 0 {
			a.brokers.recordWithdrawal(c.From.ID)
		}
		return d, err
	}))
}

type reinstateCall struct {
	From       BrokerProcess
	Partitions []PartitionID
}

func (reinstateCall) kind() wire.Kind { return wire.KindReinstate }

func (c reinstateCall) serve(ctx context.Context, a *activeController) (committed, error) {
	return committedAt(a.decide(ctx, func(v state.View) (state.Decision, error) {
		return v.Reinstate(c.From, c.Partitions)
	}))
}

type producerIDsCall struct{ From BrokerProcess }

type producerIDs struct {
	First int64
	Count int32
}

func (producerIDsCall) kind() wire.Kind { return wire.KindProducerIDs }

func (c producerIDsCall) serve(ctx context.Context, a *activeController) (producerIDs, error) {
	var block producerIDs
	_, err := a.decide(ctx, func(v state.View) (d state.Decision, err error) {
		d, block.First, block.Count, err = v.AllocateProducerIDs(c.From)
		return d, err
	})
	if err != nil {
		return producerIDs{}, err
	}
	return block, nil
}
