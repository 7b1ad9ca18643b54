package server

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/socket"
	"github.com/ottla-dev/ottla/internal/wait"
)

// maxPipelined bounds the produces of one connection that wait for their replies.
const maxPipelined = 64

// A conn is one client connection. Its reader goroutine owns out while nothing is pending, and its
// replier, which starts with the first request that waits, owns out otherwise.
type conn struct {
	server  *Server
	raw     net.Conn // beneath any TLS
	session Session
	in      input
	out     Output
	ctx     context.Context
	cancel  context.CancelFunc

	account    *account
	holds      []charge // of the request being handled
	loginTimer *time.Timer
	mutedUntil atomic.Pointer[time.Time]

	waits        chan Wait
	replier      sync.WaitGroup
	pending      atomic.Int32 // waits whose replies are not written yet
	drained      wait.Signal  // signalled when pending falls to zero
	queued       wait.Signal  // see Client.Queued
	onlyProduces bool         // all that is pending is produces
}

func newConn(s *Server, raw net.Conn) *conn {
	c := &conn{server: s, raw: raw, drained: wait.NewSignal(), queued: wait.NewSignal()}
	c.ctx, c.cancel = context.WithCancel(s.ctx)
	if s.opts.UnsentBytes > 0 {
		socket.LimitUnsent(raw, s.opts.UnsentBytes)
	}
	c.account = s.opts.Budget.open(c.fail)
	c.in = input{socket: raw, idle: s.opts.IdleTimeout, account: c.account, take: c.take}
	c.out = Output{conn: c, sink: newSink(raw, s, c.account)}
	return c
}

func (c *conn) run() {
	context.AfterFunc(c.ctx, func() { c.raw.Close() })
	err := c.guard(func() error {
		if err := c.open(); err != nil {
			return err
		}
		defer c.session.Pause()
		return c.read()
	})
	// The requests before the bad one still get their replies.
	flushed := err != nil && c.drain() && c.out.Flush() == nil
	c.report(err)
	if _, explained := errors.AsType[Explained](err); explained && flushed {
		c.linger()
	}
	if _, reset := errors.AsType[Reset](err); reset {
		socket.ResetOnClose(c.raw)
	}
	c.fail(nil)
	if c.loginTimer != nil {
		c.loginTimer.Stop()
	}
	c.in.release()
	if c.waits != nil {
		close(c.waits)
		c.replier.Wait()
	}
	c.out.discard()
	c.account.give(&c.out.building)
	c.release(c.holds)
	c.account.close()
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
		if c.flushIfOurs() != nil || !c.sitOutMute() {
			return nil
		}
		switch err := c.in.fill(); {
		case errors.Is(err, os.ErrDeadlineExceeded) && c.pending.Load() > 0:
			// A client that waits for us is not idle.
		case errors.Is(err, errStalled):
			return err
		case err != nil:
			return nil
		}
	}
}

// flushIfOurs is what the reader does before it blocks.
func (c *conn) flushIfOurs() error {
	c.session.Pause()
	if c.pending.Load() > 0 {
		return nil
	}
	return c.out.Flush()
}

func (c *conn) handle(frame []byte) error {
	key := kmsg.Key(-1)
	if len(frame) >= 2 {
		key = kmsg.Key(binary.BigEndian.Uint16(frame))
	}
	overlaps := key == kmsg.Produce && c.onlyProduces && c.pending.Load() > 0 && c.mayOverlap()
	if !overlaps && !c.drain() || !c.sitOutMute() {
		return errGone
	}
	if overlaps {
		return c.overlap(frame)
	}
	rest, err := c.session.Handle(frame, &c.out)
	if err == nil && rest == nil {
		err = c.out.flushIfLarge()
	}
	rest = c.releaseAfter(rest)
	if err == nil && rest != nil {
		c.onlyProduces = key == kmsg.Produce
		c.enqueue(rest)
	}
	return err
}

// sitOutMute waits for as long as [Output.Mute] asked. It reports false if the connection ends.
func (c *conn) sitOutMute() bool {
	for c.mutedUntil.Load() != nil {
		if c.flushIfOurs() != nil {
			return false
		}
		c.account.start(&c.account.reading, time.Now(), parkedPatience)
		if !wait.Sleep(c.ctx, time.Until(*c.mutedUntil.Swap(nil))) {
			return false
		}
		c.account.reading.stop()
		c.in.stepBegan = time.Time{}
	}
	return true
}

// overlap appends a produce while earlier ones wait for their replicas. Its reply keeps its place.
func (c *conn) overlap(frame []byte) error {
	early := Output{conn: c}
	rest, err := c.session.Handle(frame, &early)
	if err != nil {
		return err
	}
	if rest == nil {
		reply := early.buffer
		rest = func(_ context.Context, out *Output) error {
			out.SetBytes(append(out.Bytes(), reply...))
			recycle(reply)
			return nil
		}
	}
	c.enqueue(c.releaseAfter(rest))
	return nil
}

// drain waits until every earlier reply is written. It reports false if the connection has ended.
func (c *conn) drain() bool {
	if c.pending.Load() == 0 {
		return true
	}
	c.session.Pause()
	c.queued.Notify()
	c.account.start(&c.account.reading, time.Now(), parkedPatience)
	defer c.account.reading.stop()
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

func (c *conn) enqueue(rest Wait) {
	if c.waits == nil {
		c.waits = make(chan Wait, maxPipelined)
		c.replier.Go(c.reply)
	}
	if c.pending.Add(1) >= maxPipelined {
		c.session.Pause()
	}
	c.waits <- rest
}

// reply runs the waits in order, and writes the replies of those that end together at once.
func (c *conn) reply() {
	var finished int32
	for rest := range c.waits {
		if err := c.guard(func() error { return rest(c.ctx, &c.out) }); err != nil {
			c.fail(err)
		}
		finished++
		if len(c.waits) > 0 && finished < maxPipelined {
			continue
		}
		if c.out.Flush() != nil {
			c.fail(nil)
		}
		if c.pending.Add(-finished) == 0 {
			c.drained.Notify()
		}
		finished = 0
	}
}

// report says why the connection ends, unless the client simply left.
func (c *conn) report(err error) {
	if err != nil && !errors.Is(err, errGone) && c.ctx.Err() == nil {
		c.server.warn("closed a connection", "client", c.raw.RemoteAddr(), "reason", err)
	}
}

// fail ends the connection.
func (c *conn) fail(err error) {
	c.report(err)
	c.raw.Close() // at once: no later reply may follow a missing one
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
