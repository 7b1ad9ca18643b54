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
	// handoverLimit is how long the broker goes on leading while it hands its partitions over.
	handoverLimit = 8 * time.Second
	// leaveLimit bounds the final call, in which the broker asks to be fenced.
	leaveLimit = 10 * time.Second
	// takeoverLimit bounds the controller's wait, in that call, for the new leaders to apply their
	// election.
	takeoverLimit = 5 * time.Second
	// stepDownLimit bounds the wait for the stopping broker to apply the same image. Once it has, it can
	// tell its clients who the new leaders are.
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
	reply, err := forward(ctx, n, callTimeout, shutDownCall{self})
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

// Leave ends a controlled shutdown. The broker must already refuse writes to replicated partitions, and
// departures must describe each of those that it still leads. Leave returns when the new leaders are
// elected and the broker is fenced. It gives up at once if there is no quorum.
func (c *Client) Leave(ctx context.Context, departures []Departure) error {
	n := c.node
	self, _ := c.self.get()
	if self.BrokerEpoch == 0 {
		return nil
	}
	ctx, cancel := n.whileQuorumLasts(ctx, leaveLimit)
	defer cancel()
	reply, err := forward(ctx, n, callTimeout, leaveCall{From: self, Departures: departures})
	if err != nil {
		return fmt.Errorf("hand over this broker's partitions: %w", err)
	}
	otherActive := func(b *metadata.Broker) bool { return b.ID != self.ID && b.Active() }
	if slices.ContainsFunc(n.image().Brokers(), otherActive) {
		ctx, cancel := context.WithTimeout(ctx, stepDownLimit)
		defer cancel()
		_, _ = c.applied.await(ctx, func(applied uint64) bool { return applied >= reply.Index })
	}
	return nil
}

// whileQuorumLasts returns a context that ends after limit, or when a majority of the voters is down.
func (n *Node) whileQuorumLasts(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	ctx, unbind := n.untilStopped(ctx)
	ctx, cancelTimeout := context.WithTimeout(ctx, limit)
	ctx, giveUp := context.WithCancelCause(ctx)
	n.spawn(func() {
		for wait.Sleep(ctx, 200*time.Millisecond) {
			if n.quorum.MajorityUnreachable(ctx) {
				giveUp(errors.New("a majority of the voters is down"))
			}
		}
	})
	return ctx, func() {
		giveUp(nil)
		cancelTimeout()
		unbind()
	}
}

type shutDownCall struct{ From BrokerProcess }

func (shutDownCall) kind() wire.Kind { return wire.KindShutDown }

func (c shutDownCall) serve(ctx context.Context, a *activeController) (committed, error) {
	return committedAt(a.decide(ctx, func(v state.View) (state.Decision, error) { return v.ShutDown(c.From) }))
}

type leaveCall struct {
	From       BrokerProcess
	Departures []Departure `json:",omitempty"`
}

func (leaveCall) kind() wire.Kind { return wire.KindLeave }

// serve moves the leaderships that can be moved, waits for the brokers to apply that, and only then
// fences the sender. So the sender goes on serving the partitions that no other replica can lead until
// the end. The reply has the index at which the leaders changed.
func (c leaveCall) serve(ctx context.Context, a *activeController) (committed, error) {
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

// TransferLeadership hands the leadership of the quorum to another voter, if this node has it and a voter
// can take it.
func (n *Node) TransferLeadership(ctx context.Context) {
	ctx, unbind := n.untilStopped(ctx)
	defer unbind()
	n.quorum.TransferLeadership(ctx, "this node is shutting down")
}
