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
	// minBalanceInterval is the least time between two plans while moves wait for their turn.
	minBalanceInterval = 100 * time.Millisecond
	// balanceRestFactor times the duration of a plan must pass before the next plan. No broker can be
	// fenced while a plan is made, so planning may take only a small part of the time.
	balanceRestFactor = 10
)

// A balancer is what the active controller remembers of its last plan, to avoid planning again when
// nothing has changed. A new controller needs none of it. It belongs to the deciding goroutine.
type balancer struct {
	index      uint64 // of the image that the plan was made from
	conditions balance.Conditions
	due        <-chan time.Time // when to plan again; nil if the next periodic run is soon enough
}

// balance starts the next moves. It plans only if something has changed since it last did.
func (a *activeController) balance() {
	b, v := &a.balancer, a.stateView()
	conditions := v.Conditions(a.brokers)
	if v.Image.Index() == b.index && reflect.DeepEqual(conditions, b.conditions) {
		if b.due != nil {
			b.due = time.After(minBalanceInterval)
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
		b.due = time.After(max(minBalanceInterval, balanceRestFactor*time.Since(began)))
	}
	if len(decision.Records) == 0 {
		return
	}
	changed := a.tryCommit(decision)
	if !changed {
		b.index = 0 // the commit failed, so the next call must plan again
	}
}

type balanceCall struct{ Request protocol.BalanceRequest }

func (balanceCall) kind() wire.Kind { return wire.KindBalance }

func (c balanceCall) serve(ctx context.Context, a *activeController) (protocol.BalanceReply, error) {
	var reply func() protocol.BalanceReply
	var decided []metadata.Record
	index, err := a.decide(ctx, func(v state.View) (d state.Decision, err error) {
		d, reply, err = v.ServeBalance(c.Request, v.Conditions(a.brokers))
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
	// A client that is told that the moves are over may go on to stop a broker, or to read any broker's
	// metadata. So the brokers apply the change first.
	a.brokers.awaitApplied(ctx, index, time.Second)
	return reply(), nil
}

// Balance has the active controller answer a request of [protocol.BalanceKey].
func (n *Node) Balance(ctx context.Context, req protocol.BalanceRequest) protocol.BalanceReply {
	ctx, cancel := context.WithTimeout(ctx, defaultAdminTimeout)
	defer cancel()
	reply, err := forward(ctx, n, callTimeout, balanceCall{req})
	if err == nil {
		return reply
	}
	if ctx.Err() != nil || n.ctx.Err() != nil {
		err = refusal.New(kerr.RequestTimedOut, "the metadata quorum did not answer, and the request may "+
			"yet take effect; check that a majority of the voters is running")
	}
	return protocol.BalanceReply{ErrorCode: refusal.Code(err), ErrorMessage: err.Error()}
}
