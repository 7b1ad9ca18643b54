package controller

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/controller/internal/quorum"
	"github.com/ottla-dev/ottla/controller/internal/wire"
	"github.com/ottla-dev/ottla/internal/refusal"
	"github.com/ottla-dev/ottla/internal/wait"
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
	return refusal.New(kerr.NotController, "this node is not the active controller")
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
	handle[shutDownCall](n)
	handle[leaveCall](n)
	handle[balanceCall](n)
	handle[undeleteCall](n)
	handle[purgeCall](n)
	handle[confirmRemovalsCall](n)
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
			reply, err = c.serve(ctx, a)
			if err != nil && a.ctx.Err() != nil {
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
	pause := wait.Backoff{First: 5 * time.Millisecond, Max: 100 * time.Millisecond}
	for {
		v, _ := n.quorum.Await(ctx, quorum.View.HasLeader)
		if ctx.Err() != nil {
			return reply, context.Cause(ctx)
		}
		if v.Local {
			reply, err = serveHere(ctx, n, c)
		} else {
			reply, err = callLeader(ctx, n, v, patience, c)
		}
		if !errors.Is(err, kerr.NotController) {
			return reply, err
		}
		timer := time.NewTimer(pause.Next())
		select {
		case <-v.Changed:
		case <-timer.C:
		case <-ctx.Done():
		}
		timer.Stop()
	}
}

// callLeader gives NOT_CONTROLLER for a call that got no answer, so that it is made again.
func callLeader[Call call[Reply], Reply any](
	ctx context.Context, n *Node, v quorum.View, patience time.Duration, c Call,
) (Reply, error) {
	limited, cancel := wire.Patiently(ctx, patience)
	defer cancel()
	defer context.AfterFunc(v.TermOver, func() { time.AfterFunc(lastWords, cancel) })()
	address := n.quorum.Address(v.Leader)
	reply, err := wire.Method[envelope[Call], Reply](c.kind()).
		Call(limited, n.pool, address, envelope[Call]{v.Lineage(), c})
	if _, refused := errors.AsType[*refusal.Error](err); err != nil && !refused {
		err = errNotActive()
	}
	return reply, err
}
