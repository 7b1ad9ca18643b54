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
	"github.com/ottla-dev/ottla/internal/wait"
)

// The bounds of a controlled shutdown.
const (
	// handoverLimit is how long the broker goes on leading, while it hands its partitions over.
	handoverLimit = 8 * time.Second
	// leaveLimit bounds the last call, which has the broker fenced.
	leaveLimit = 10 * time.Second
	// takeoverLimit bounds that call's wait for the other brokers to take up the leaderships.
	takeoverLimit = 5 * time.Second
	// stepDownLimit bounds the wait for the leaving broker to act on that call, after which it can
	// tell its clients where to go.
	stepDownLimit = time.Second
)

// HandOverAll begins a controlled shutdown. It returns once this broker leads no partition that has
// another replica in sync, or with an error after 8 s. It gives up at once if there is no quorum.
func (c *Client) HandOverAll(ctx context.Context) error {
	n := c.node
	self, _ := c.self.get()
	if self.BrokerEpoch == 0 {
		return nil
	}
	ctx, cancel := n.whileQuorumLasts(ctx, handoverLimit)
	defer cancel()
	reply, err := forward(ctx, n, callPatience, shutDownCall{self})
	if err != nil {
		return err
	}
	image, err := n.machine.image.await(ctx, func(image *metadata.Image) bool {
		return image.Index() >= reply.Index && !state.View{Image: image}.CanHandOver(self.ID)
	})
	if err == nil {
		_, err = c.applied.await(ctx, func(applied uint64) bool { return applied >= image.Index() })
	}
	return err
}

// Leave ends a controlled shutdown. The broker must take no more writes for replicated partitions,
// and must describe each of those that it still leads. Leave returns when the broker is
// fenced and the others know. It gives up at once if there is no quorum.
func (c *Client) Leave(ctx context.Context, departures []Departure) error {
	n := c.node
	self, _ := c.self.get()
	if self.BrokerEpoch == 0 {
		return nil
	}
	ctx, cancel := n.whileQuorumLasts(ctx, leaveLimit)
	defer cancel()
	reply, err := forward(ctx, n, callPatience, leaveCall{From: self, Departures: departures})
	if err != nil {
		return fmt.Errorf("hand over this broker's partitions: %w", err)
	}
	successor := func(b *metadata.Broker) bool { return b.ID != self.ID && b.Active() }
	if slices.ContainsFunc(n.image().Brokers(), successor) {
		ctx, cancel := context.WithTimeout(ctx, stepDownLimit)
		defer cancel()
		_, _ = c.applied.await(ctx, func(applied uint64) bool { return applied >= reply.Index })
	}
	return nil
}

// whileQuorumLasts returns a context that ends after limit, or when a majority of the voters is down.
func (n *Node) whileQuorumLasts(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	ctx, unbind := n.bind(ctx)
	ctx, timeUp := context.WithTimeout(ctx, limit)
	ctx, giveUp := context.WithCancelCause(ctx)
	n.spawn(func() {
		for wait.Sleep(ctx, 200*time.Millisecond) {
			if n.quorum.Outnumbered(ctx) {
				giveUp(errors.New("a majority of the voters is down"))
			}
		}
	})
	return ctx, func() {
		giveUp(nil)
		timeUp()
		unbind()
	}
}

type shutDownCall struct{ From Member }

func (shutDownCall) kind() wire.Kind { return wire.KindShutDown }

func (c shutDownCall) serve(ctx context.Context, a *active) (committed, error) {
	return committedAt(a.decide(ctx, func(v state.View) (state.Decision, error) { return v.ShutDown(c.From) }))
}

type leaveCall struct {
	From       Member
	Departures []Departure `json:",omitempty"`
}

func (leaveCall) kind() wire.Kind { return wire.KindLeave }

// serve returns the index of the last change of leader. Partitions that nobody else can lead are
// served until the others have taken up theirs.
func (c leaveCall) serve(ctx context.Context, a *active) (committed, error) {
	index, err := a.decide(ctx, func(v state.View) (state.Decision, error) {
		return v.Leave(c.From, c.Departures)
	})
	if err != nil {
		return committed{}, err
	}
	a.brokers.awaitApplied(ctx, index, takeoverLimit)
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
