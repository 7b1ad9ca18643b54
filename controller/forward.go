package controller

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/controller/internal/quorum"
	"github.com/ottla-dev/ottla/controller/internal/wire"
)

// A call is a request that only the active controller can serve, from whichever node it is made.
type call[Reply any] interface {
	kind() wire.Kind
	serve(ctx context.Context, a *active) (Reply, error)
}

// An envelope keeps a call from being served by another cluster that has taken over an address.
type envelope[Call any] struct {
	Lineage uint64
	Call    Call
}

const (
	// callPatience is how long a call may go unanswered before it is made again.
	callPatience = 10 * time.Second
	// lastWords is how long a deposed controller is given to deliver an answer that it has ready.
	lastWords = 30 * time.Millisecond
)

func errNotActive() error {
	return wire.Refuse(kerr.NotController, "this node is not the active controller")
}

func (n *Node) handleCalls() {
	handle[registerBrokerCall](n)
	handle[registerControllerCall](n)
	handle[heartbeatCall](n)
	handle[changeISRCall](n)
	handle[resignCall](n)
	handle[reinstateCall](n)
	handle[producerIDsCall](n)
	handle[adminCall](n)
	handle[leaveCall](n)
	handle[balanceCall](n)
}

func handle[Call call[Reply], Reply any](n *Node) {
	var blank Call
	wire.Method[envelope[Call], Reply](blank.kind()).Handle(n.mux,
		func(ctx context.Context, e envelope[Call]) (reply Reply, err error) {
			if e.Lineage != n.quorum.View().Lineage() {
				return reply, errNotActive()
			}
			return serveHere(ctx, n, e.Call)
		})
}

// serveHere waits for a node that has just been elected to become active.
func serveHere[Reply any](ctx context.Context, n *Node, c call[Reply]) (reply Reply, err error) {
	for {
		a, activated := n.active.get()
		if a != nil && a.ctx.Err() == nil {
			ctx, cancel := either(ctx, a.ctx)
			defer cancel()
			if reply, err = c.serve(ctx, a); err != nil && a.ctx.Err() != nil {
				err = errNotActive()
			}
			return reply, err
		}
		v := n.quorum.View()
		if !v.Local {
			return reply, errNotActive()
		}
		select {
		case <-activated:
		case <-v.Changed:
		case <-ctx.Done():
			return reply, context.Cause(ctx)
		}
	}
}

// forward has the active controller serve c, and repeats it through elections and broken
// connections until it is answered or refused, or ctx ends. So c may be served more than once.
func forward[Call call[Reply], Reply any](
	ctx context.Context, n *Node, patience time.Duration, c Call,
) (reply Reply, err error) {
	ctx, cancel := n.bind(ctx)
	defer cancel()
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		v, _ := n.quorum.Await(ctx, quorum.View.HasLeader)
		if ctx.Err() != nil {
			return reply, context.Cause(ctx)
		}
		var refusal *wire.Error
		if v.Local {
			reply, err = serveHere(ctx, n, c)
		} else if reply, err = callLeader(ctx, n, v, patience, c); err != nil && !errors.As(err, &refusal) {
			err = errNotActive()
		}
		if !errors.Is(err, kerr.NotController) {
			return reply, err
		}
		timer := time.NewTimer(pause)
		select {
		case <-v.Changed:
		case <-timer.C:
		case <-ctx.Done():
		}
		timer.Stop()
	}
}

func callLeader[Call call[Reply], Reply any](
	ctx context.Context, n *Node, v quorum.View, patience time.Duration, c Call,
) (Reply, error) {
	limited, cancel := wire.Patiently(ctx, patience)
	defer cancel()
	defer context.AfterFunc(v.TermOver, func() { time.AfterFunc(lastWords, cancel) })()
	address := n.quorum.Address(v.Leader)
	return wire.Method[envelope[Call], Reply](c.kind()).
		Call(limited, n.pool, address, envelope[Call]{v.Lineage(), c})
}
