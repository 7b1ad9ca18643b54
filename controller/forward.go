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

// A call is a request that only the active controller can serve. Any node may make one, through
// [forward].
//
// Calls and their replies travel between nodes as JSON, and the first release must be able to read them.
// So their exported fields are never renamed. Package wire explains how to add a field.
type call[Reply any] interface {
	kind() wire.Kind
	serve(ctx context.Context, a *activeController) (Reply, error)
}

// An envelope wraps a call with the id of the sender's quorum, so that another cluster that has taken
// over an address does not serve it.
type envelope[Call any] struct {
	Lineage uint64
	Call    Call
}

const (
	// callTimeout is how long a call may go unanswered before it is made again.
	callTimeout = 10 * time.Second
	// oldTermReplyWait is how long a call stays open after the term has changed, in case the previous
	// controller's reply is already on its way.
	oldTermReplyWait = 30 * time.Millisecond
)

func errNotActive() error {
	return refusal.New(kerr.NotController, "this node is not the active controller")
}

func (n *Node) handleCalls() {
	handle[registerBrokerCall](n)
	handle[registerControllerCall](n)
	handle[heartbeatCall](n)
	handle[alterPartitionCall](n)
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

// handle lets this node serve calls of one type from other nodes.
func handle[Call call[Reply], Reply any](n *Node) {
	var blank Call
	wire.Method[envelope[Call], Reply](blank.kind()).Handle(n.mux,
		func(ctx context.Context, e envelope[Call]) (reply Reply, err error) {
			if e.Lineage != n.quorum.View().Lineage() {
				return reply, errNotActive()
			}
			return serveLocally(ctx, n, e.Call)
		})
}

// serveLocally serves c on this node's activeController. If the node has just been elected, it waits for
// the node to become active. On any other node it returns NOT_CONTROLLER.
func serveLocally[Reply any](ctx context.Context, n *Node, c call[Reply]) (reply Reply, err error) {
	for {
		a, activated := n.active.get()
		if a != nil && a.ctx.Err() == nil {
			ctx, cancel := mergeContexts(ctx, a.ctx)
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

// forward has the active controller serve c. It repeats the call through elections and broken connections
// until the call is answered or refused, or ctx ends. So c may be served more than once. timeout applies
// to each try.
func forward[Call call[Reply], Reply any](
	ctx context.Context, n *Node, timeout time.Duration, c Call,
) (reply Reply, err error) {
	ctx, cancel := n.untilStopped(ctx)
	defer cancel()
	pause := wait.Backoff{First: 5 * time.Millisecond, Max: 100 * time.Millisecond}
	for {
		v, _ := n.quorum.Await(ctx, quorum.View.HasLeader)
		if ctx.Err() != nil {
			return reply, context.Cause(ctx)
		}
		if v.Local {
			reply, err = serveLocally(ctx, n, c)
		} else {
			reply, err = callLeader(ctx, n, v, timeout, c)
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

// callLeader sends c to the quorum's leader. It turns a call that got no answer into NOT_CONTROLLER, so
// that forward makes it again.
func callLeader[Call call[Reply], Reply any](
	ctx context.Context, n *Node, v quorum.View, timeout time.Duration, c Call,
) (Reply, error) {
	limited, cancel := wire.WithRunningTimeout(ctx, timeout)
	defer cancel()
	defer context.AfterFunc(v.TermOver, func() { time.AfterFunc(oldTermReplyWait, cancel) })()
	address := n.quorum.Address(v.Leader)
	reply, err := wire.Method[envelope[Call], Reply](c.kind()).
		Call(limited, n.pool, address, envelope[Call]{v.Lineage(), c})
	if _, refused := errors.AsType[*refusal.Error](err); err != nil && !refused {
		err = errNotActive()
	}
	return reply, err
}
