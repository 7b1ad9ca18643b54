package controller

import (
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/controller/internal/balance"
	"github.com/ottla-dev/ottla/controller/internal/state"
	"github.com/ottla-dev/ottla/controller/internal/wire"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/refusal"
	"github.com/ottla-dev/ottla/protocol"
)

const (
	// balancePace is the least time between two plans while moves wait for their turn.
	balancePace = 100 * time.Millisecond
	// balanceRest times what a plan took must pass before the next, since no broker can be fenced
	// while one is made.
	balanceRest = 10
)

// A balancer is what the active controller remembers of its last plan. It belongs to the goroutine
// that decides, and nothing is lost with it.
type balancer struct {
	index      uint64
	conditions balance.Conditions
	due        <-chan time.Time // nil while the next upkeep is soon enough
}

// balance starts the next moves. It plans only if something has changed since it last did.
func (a *active) balance() {
	b, v := &a.balancer, a.view()
	conditions := v.Conditions(a.brokers)
	if v.Image.Index() == b.index && reflect.DeepEqual(conditions, b.conditions) {
		if b.due != nil {
			b.due = time.After(balancePace)
		}
		return
	}
	for _, id := range conditions.Gone {
		if !slices.Contains(b.conditions.Gone, id) {
			a.log.Warn("a broker has been dead for ottla.balance.rebuild.delay.ms; "+
				"its replicas are rebuilt wherever another broker can take them", "broker", id)
		}
	}
	began := time.Now()
	decision, busy := v.Balance(conditions)
	*b = balancer{index: v.Image.Index(), conditions: conditions}
	if busy {
		b.due = time.After(max(balancePace, balanceRest*time.Since(began)))
	}
	if len(decision.Records) > 0 && !a.carryOut(decision) {
		b.index = 0
	}
}

type balanceCall struct{ Request protocol.BalanceRequest }

func (balanceCall) kind() wire.Kind { return wire.KindBalance }

func (c balanceCall) serve(ctx context.Context, a *active) (protocol.BalanceReply, error) {
	var reply func() protocol.BalanceReply
	var decided []metadata.Record
	index, err := a.decide(ctx, func(v state.View) (d state.Decision, err error) {
		d, reply, err = v.Steer(c.Request, v.Conditions(a.brokers))
		decided = d.Records
		if len(decided) > 0 && a.balancer.due == nil {
			a.balancer.due = time.After(0)
		}
		return d, err
	})
	if err != nil {
		return protocol.BalanceReply{}, err
	}
	for _, record := range decided {
		if put, ok := record.(*metadata.PutBroker); ok {
			a.log.Info("a client began or undid a drain", "broker", put.Broker.ID, "draining", put.Broker.Draining)
		}
	}
	// Whoever is told that the moves are over may stop a broker, or look at any other's metadata.
	a.brokers.awaitApplied(ctx, index, time.Second)
	return reply(), nil
}

// Balance has the active controller answer a request of [protocol.BalanceKey].
func (n *Node) Balance(ctx context.Context, req protocol.BalanceRequest) protocol.BalanceReply {
	ctx, cancel := context.WithTimeout(ctx, defaultAdminTimeout)
	defer cancel()
	reply, err := forward(ctx, n, callPatience, balanceCall{req})
	if err == nil {
		return reply
	}
	if ctx.Err() != nil || n.ctx.Err() != nil {
		err = refusal.New(kerr.RequestTimedOut, "the metadata quorum did not answer, and the request may "+
			"yet take effect; check that a majority of the voters is running")
	}
	return protocol.BalanceReply{ErrorCode: refusal.Code(err), ErrorMessage: err.Error()}
}
