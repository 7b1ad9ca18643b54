package controller

import (
	"context"
	"errors"
	"slices"
	"sync"
	"syscall"
	"time"
)

// latency is the time that anything takes to cross the test network.
const latency = 250 * time.Microsecond

// A network connects test processes. Where a link is cut, traffic vanishes.
type network struct {
	mu        sync.Mutex
	listeners map[string]*process
	cut       map[[2]int32]bool // from, to
	calls     int
	watcher   func(request, reply []byte)
	serving   sync.WaitGroup
}

func (w *network) listen(p *process, addresses ...string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, address := range addresses {
		w.listeners[address] = p
	}
}

func (w *network) cutLink(from, to int32) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.cut[[2]int32{from, to}] = true
}

func (w *network) restoreLink(from, to int32) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.cut, [2]int32{from, to})
}

func (w *network) callCount() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.calls
}

// watchCalls shows watcher each call that is answered from now on.
func (w *network) watchCalls(watcher func(request, reply []byte)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.watcher = watcher
}

// cross returns once a packet has arrived, and like TCP keeps trying while the link is cut.
func (w *network) cross(ctx context.Context, from, to int32) error {
	for wait := latency; ; wait = 200 * time.Millisecond {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return ctx.Err()
		}
		w.mu.Lock()
		cut := w.cut[[2]int32{from, to}]
		w.mu.Unlock()
		if !cut {
			return nil
		}
	}
}

func (w *network) dial(ctx context.Context, from *process, address string) (Conn, error) {
	w.mu.Lock()
	to := w.listeners[address]
	w.mu.Unlock()
	if to == nil {
		to = from // even a refused connection takes a round trip
	}
	if err := errors.Join(w.cross(ctx, from.id, to.id), w.cross(ctx, to.id, from.id)); err != nil {
		return nil, err
	}
	if to.alive.Err() != nil || address != to.controllerAddress && address != to.brokerAddress {
		return nil, syscall.ECONNREFUSED
	}
	open, hangUp := context.WithCancel(to.alive)
	return &testConn{w, from, to, open, hangUp}, nil
}

type testConn struct {
	network  *network
	from, to *process
	open     context.Context // as the side that serves sees it
	hangUp   context.CancelFunc
}

// Close is seen by the other side only if the link is not cut.
func (c *testConn) Close() error {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	if !c.network.cut[[2]int32{c.from.id, c.to.id}] {
		c.hangUp()
	}
	return nil
}

func (c *testConn) Ping(ctx context.Context) error {
	_, err := c.roundTrip(ctx, func(context.Context) ([]byte, error) { return nil, nil })
	return err
}

func (c *testConn) Call(ctx context.Context, request []byte) ([]byte, error) {
	request = slices.Clone(request)
	reply, err := c.roundTrip(ctx, func(ctx context.Context) ([]byte, error) { return c.to.Serve(ctx, request) })
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	if err == nil && c.network.watcher != nil {
		c.network.watcher(request, reply)
	}
	return reply, err
}

func (c *testConn) roundTrip(
	ctx context.Context, serve func(context.Context) ([]byte, error),
) ([]byte, error) {
	w := c.network
	if err := errors.Join(w.cross(ctx, c.from.id, c.to.id), c.from.alive.Err()); err != nil {
		return nil, err
	}
	w.mu.Lock()
	w.calls++
	w.mu.Unlock()
	var reply []byte
	var err error
	done := make(chan struct{})
	w.serving.Go(func() {
		defer close(done)
		reply, err = serve(c.open)
	})
	select {
	case <-done:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if err := w.cross(ctx, c.to.id, c.from.id); err != nil {
		return nil, err
	}
	if err != nil || c.to.alive.Err() != nil {
		return nil, syscall.ECONNRESET
	}
	return reply, nil
}
