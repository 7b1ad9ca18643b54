package controller

import (
	"context"
	"fmt"
	"time"

	"github.com/ottla-dev/ottla/controller/internal/state"
	"github.com/ottla-dev/ottla/controller/internal/wire"
)

// handoverLimit bounds the wait for the other brokers to take up the leaderships.
const handoverLimit = 5 * time.Second

type leaveCall struct{ From Member }

func (leaveCall) kind() wire.Kind { return wire.KindLeave }

// serve returns the index of the handover. Partitions that nobody else can lead are served until
// the others have taken up theirs.
func (c leaveCall) serve(ctx context.Context, a *active) (committed, error) {
	index, err := a.decide(ctx, func(v state.View) (state.Decision, error) { return v.ShutDown(c.From) })
	if err != nil {
		return committed{}, err
	}
	a.brokers.awaitApplied(ctx, index, handoverLimit)
	_, err = a.decide(ctx, func(v state.View) (state.Decision, error) {
		return v.Fence(fmt.Sprintf("broker %d shut down", c.From.ID), c.From.ID), v.CheckBroker(c.From)
	})
	return committedAt(index, err)
}

// Abdicate hands the quorum to another voter, if this node leads it and one can take it.
func (n *Node) Abdicate(ctx context.Context) {
	ctx, unbind := n.bind(ctx)
	defer unbind()
	n.quorum.Abdicate(ctx, "this node is shutting down")
}
