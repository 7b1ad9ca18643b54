package controller

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/controller/internal/state"
	"github.com/ottla-dev/ottla/controller/internal/wire"
)

type (
	// An ISRChange is a leader's proposal for one partition.
	ISRChange = state.ISRChange
	// A Member is one process of one broker.
	Member = state.Member
	// A PartitionID names a partition.
	PartitionID = state.PartitionID
)

// member waits for Register, since the broker may see its registration in an image first.
func (n *Node) member(ctx context.Context) (Member, error) {
	ctx, cancel := n.bind(ctx)
	defer cancel()
	return n.session.self.await(ctx, func(m Member) bool { return m.BrokerEpoch != 0 })
}

type changeISRCall struct {
	From    Member
	Changes []ISRChange
}

func (changeISRCall) kind() wire.Kind { return wire.KindChangeISR }

func (c changeISRCall) serve(ctx context.Context, a *active) (changeISRReply, error) {
	var refusals []error
	_, err := a.decide(ctx, func(v state.View) (d state.Decision, err error) {
		d, refusals, err = v.ChangeISR(c.From, c.Changes)
		return d, err
	})
	if err != nil {
		return changeISRReply{}, err
	}
	codes := make([]int16, len(refusals))
	for i, refusal := range refusals {
		codes[i] = wire.Code(refusal)
	}
	return changeISRReply{codes}, nil
}

// ChangeISR proposes new in-sync replicas, and returns nil or a *kerr.Error for each change. The
// new state arrives in an image. The call is repeated until it is answered, so a change that is
// refused for its partition epoch may be one that an earlier try has applied.
func (n *Node) ChangeISR(ctx context.Context, changes []ISRChange) ([]error, error) {
	self, err := n.member(ctx)
	if err != nil {
		return nil, err
	}
	reply, err := forward(ctx, n, callPatience, changeISRCall{self, changes})
	if err != nil {
		return nil, err
	}
	if len(reply.Codes) != len(changes) {
		return nil, errors.New("the controller did not answer every change of in-sync replicas")
	}
	results := make([]error, len(reply.Codes))
	for i, code := range reply.Codes {
		results[i] = kerr.ErrorForCode(code)
	}
	return results, nil
}

type resignCall struct {
	From       Member
	Partitions []PartitionID
	Damaged    bool
}

func (resignCall) kind() wire.Kind { return wire.KindResign }

func (c resignCall) serve(ctx context.Context, a *active) (committed, error) {
	return committedAt(a.decide(ctx, func(v state.View) (state.Decision, error) {
		d, err := v.Resign(c.From, c.Partitions, c.Damaged)
		if !c.Damaged && len(d.Records) > 0 {
			a.brokers.resigned(c.From.ID)
		}
		return d, err
	}))
}

// Resign takes this broker's damaged replicas out of the leadership, the ISR and the eligible
// replicas, in one commit. Every image from the returned index on shows the outcome.
func (n *Node) Resign(ctx context.Context, partitions []PartitionID) (index uint64, err error) {
	self, err := n.member(ctx)
	if err != nil {
		return 0, err
	}
	reply, err := forward(ctx, n, callPatience, resignCall{From: self, Partitions: partitions, Damaged: true})
	return reply.Index, err
}

// Withdraw takes replicas that are whole but cannot serve out of the leadership and the ISR, in one
// commit. A leader stays if no other replica can lead. If then nothing changes, the error is
// ELIGIBLE_LEADERS_NOT_AVAILABLE. Every image from the returned index on shows the outcome.
func (n *Node) Withdraw(ctx context.Context, partitions []PartitionID) (index uint64, err error) {
	self, err := n.member(ctx)
	if err != nil {
		return 0, err
	}
	reply, err := forward(ctx, n, callPatience, resignCall{From: self, Partitions: partitions})
	return reply.Index, err
}

type reinstateCall struct {
	From       Member
	Partitions []PartitionID
}

func (reinstateCall) kind() wire.Kind { return wire.KindReinstate }

func (c reinstateCall) serve(ctx context.Context, a *active) (committed, error) {
	return committedAt(a.decide(ctx, func(v state.View) (state.Decision, error) {
		return v.Reinstate(c.From, c.Partitions)
	}))
}

// Reinstate makes replicas that resigned candidates again, where there is no leader. Every image
// from the returned index on shows the outcome.
func (n *Node) Reinstate(ctx context.Context, partitions []PartitionID) (index uint64, err error) {
	self, err := n.member(ctx)
	if err != nil {
		return 0, err
	}
	reply, err := forward(ctx, n, callPatience, reinstateCall{self, partitions})
	return reply.Index, err
}

type producerIDsCall struct{ From Member }

type producerIDs struct {
	First int64
	Count int32
}

func (producerIDsCall) kind() wire.Kind { return wire.KindProducerIDs }

func (c producerIDsCall) serve(ctx context.Context, a *active) (producerIDs, error) {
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

// AllocateProducerIDs returns a block of producer ids that is committed as given out.
func (n *Node) AllocateProducerIDs(ctx context.Context) (first int64, count int32, err error) {
	self, err := n.member(ctx)
	if err != nil {
		return 0, 0, err
	}
	block, err := forward(ctx, n, callPatience, producerIDsCall{self})
	return block.First, block.Count, err
}
