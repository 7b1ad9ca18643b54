package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/controller/internal/state"
	"github.com/ottla-dev/ottla/controller/internal/wire"
	"github.com/ottla-dev/ottla/controller/metadata"
)

const (
	leaveLimit = 10 * time.Second
	// handoverLimit bounds the wait for the other brokers to take up the leaderships.
	handoverLimit = 5 * time.Second
	// stepDownLimit bounds the wait for the leaving broker to act on the handover, after which it
	// can tell its clients where to go.
	stepDownLimit = time.Second
)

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

// Leave prepares a controlled shutdown: it moves this broker's leaderships, waits until the other
// brokers know, and hands over the quorum. It gives up at once if there is no quorum.
func (n *Node) Leave(ctx context.Context) error {
	ctx, unbind := n.bind(ctx)
	defer unbind()
	ctx, cancel := context.WithTimeout(ctx, leaveLimit)
	defer cancel()
	var err error
	if self, _ := n.session.self.get(); self.BrokerEpoch != 0 && n.cfg.ControlledShutdown {
		if err = n.handOver(ctx, self); err != nil {
			err = fmt.Errorf("hand over this broker's partitions: %w", err)
		}
	}
	n.quorum.Abdicate(ctx, "this node is shutting down")
	return err
}

func (n *Node) handOver(ctx context.Context, self Member) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	n.spawn(func() {
		for wire.Sleep(ctx, 200*time.Millisecond) {
			if n.quorum.Outnumbered(ctx) {
				cancel(errors.New("a majority of the voters is down"))
			}
		}
	})
	handover, err := forward(ctx, n, callPatience, leaveCall{self})
	if err != nil {
		return err
	}
	successor := func(b *metadata.Broker) bool { return b.ID != self.ID && b.Active() }
	if slices.ContainsFunc(n.image().Brokers(), successor) {
		ctx, cancel := context.WithTimeout(ctx, stepDownLimit)
		defer cancel()
		_, _ = n.session.applied.await(ctx, func(applied uint64) bool { return applied >= handover.Index })
	}
	return nil
}
