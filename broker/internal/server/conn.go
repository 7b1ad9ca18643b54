package server

import (
	"context"
	"errors"
	"net"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// maxPipelined bounds the produces of one connection that wait for their replies.
const maxPipelined = 64

// A conn is one client connection. Its reader goroutine owns out while nothing is pending, and its
// replier, which starts with the first request that waits, owns out otherwise.
type conn struct {
	server  *Server
	socket  net.Conn
	session Session
	in      input
	out     Output
	ctx     context.Context
	cancel  context.CancelFunc

	waits        chan Wait
	replier      sync.WaitGroup
	pending      atomic.Int32  // waits whose replies are not written yet
	drained      chan struct{} // signalled when pending falls to zero
	queued       chan struct{} // see Client.Queued
	onlyProduces bool          // all that is pending is produces
}

func newConn(s *Server, socket net.Conn) *conn {
	c := &conn{
		server:  s,
		socket:  socket,
		in:      input{socket: socket, maxFrame: s.opts.MaxFrameBytes, idle: s.opts.IdleTimeout},
		out:     Output{sink: newSink(socket, s)},
		drained: make(chan struct{}, 1),
		queued:  make(chan struct{}, 1),
	}
	c.ctx, c.cancel = context.WithCancel(s.ctx)
	c.session = s.opts.Open(Client{Address: socket.RemoteAddr(), Queued: c.queued})
	return c
}

func (c *conn) run() {
	context.AfterFunc(c.ctx, func() { c.socket.Close() })
	err := c.guard(c.read)
	if err != nil && c.drain() {
		_ = c.out.Flush() // the requests before the bad one still get their replies
	}
	c.fail(err)
	if c.waits != nil {
		close(c.waits)
		c.replier.Wait()
	}
	c.in.release()
	c.out.discard()
}

// read serves requests until the client leaves, or until one is refused, which it returns.
func (c *conn) read() error {
	for {
		frame, err := c.in.next()
		if err != nil {
			return err
		}
		if frame != nil {
			if err := c.handle(frame); err != nil {
				return err
			}
			continue
		}
		if c.pending.Load() == 0 && c.out.Flush() != nil {
			return nil
		}
		err = c.in.fill()
		if errors.Is(err, os.ErrDeadlineExceeded) && c.pending.Load() > 0 {
			continue // a client that waits for us is not idle
		}
		if err != nil {
			return nil
		}
	}
}

func (c *conn) handle(frame []byte) error {
	produce := len(frame) >= 2 && int16(frame[0])<<8|int16(frame[1]) == kmsg.Produce.Int16()
	if produce && c.onlyProduces && c.pending.Load() > 0 {
		return c.overlap(frame)
	}
	if !c.drain() {
		return errGone
	}
	wait, err := c.session.Handle(frame, &c.out)
	switch {
	case err != nil:
		return err
	case wait != nil:
		c.onlyProduces = produce
		c.enqueue(wait)
		return nil
	}
	return c.out.flushIfLarge()
}

// overlap appends a produce while earlier ones wait for their replicas. Its reply keeps its place.
func (c *conn) overlap(frame []byte) error {
	var early Output
	wait, err := c.session.Handle(frame, &early)
	if err != nil {
		return err
	}
	if wait == nil {
		reply := early.buffer
		wait = func(_ context.Context, out *Output) error {
			out.SetBytes(append(out.Bytes(), reply...))
			recycle(reply)
			return nil
		}
	}
	c.enqueue(wait)
	return nil
}

// drain waits until every earlier reply is written. It reports false if the connection has ended.
func (c *conn) drain() bool {
	if c.pending.Load() == 0 {
		return true
	}
	signal(c.queued)
	for c.pending.Load() > 0 {
		select {
		case <-c.drained:
		case <-c.ctx.Done():
			return false
		}
	}
	select {
	case <-c.queued:
	default:
	}
	return true
}

func (c *conn) enqueue(wait Wait) {
	if c.waits == nil {
		c.waits = make(chan Wait, maxPipelined)
		c.replier.Go(c.reply)
	}
	c.pending.Add(1)
	c.waits <- wait
}

// reply runs the waits in order, and writes the replies of those that end together at once.
func (c *conn) reply() {
	var finished int32
	for wait := range c.waits {
		if err := c.guard(func() error { return wait(c.ctx, &c.out) }); err != nil {
			c.fail(err)
		}
		if finished++; len(c.waits) > 0 && finished < maxPipelined {
			continue
		}
		if c.out.Flush() != nil {
			c.fail(nil)
		}
		if c.pending.Add(-finished) == 0 {
			signal(c.drained)
		}
		finished = 0
	}
}

// fail ends the connection, and says why unless the client simply left.
func (c *conn) fail(err error) {
	if err != nil && !errors.Is(err, errGone) && c.ctx.Err() == nil {
		c.server.warn("closed a connection", "client", c.socket.RemoteAddr(), "reason", err)
	}
	c.socket.Close() // at once: no later reply may follow a missing one
	c.cancel()
}

// guard turns a panic into an error, so that a bug which a request runs into costs one connection.
func (c *conn) guard(serve func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			c.server.opts.Logger.Error("a request ran into a bug; please report it",
				"panic", cause, "stack", string(debug.Stack()))
			err = errors.New("internal error")
		}
	}()
	return serve()
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
