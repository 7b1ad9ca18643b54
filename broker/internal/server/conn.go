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

// maxPipelined bounds how many produces of one connection may wait for their replies at the same time.
const maxPipelined = 64

// A conn is one client connection. It has up to two goroutines. The reader runs readLoop and calls the
// handler. The replier runs replyLoop, and is started by the first request that returns a [DelayedReply].
//
// No lock protects out. The reader owns it while pending is 0, and the replier owns it otherwise. Only
// the reader raises pending, and the replier lowers it only after it has flushed out.
type conn struct {
	server  *Server
	raw     net.Conn // the TCP connection, beneath any TLS
	handler ConnHandler
	in      input
	out     Output
	ctx     context.Context
	cancel  context.CancelFunc

	account        *account
	requestCharges []charge // made by Client.ChargeRequest for the request being handled
	loginTimer     *time.Timer
	mutedUntil     atomic.Pointer[time.Time]

	delayedReplies chan DelayedReply // the replier's queue; nil until the replier starts
	replier        sync.WaitGroup
	pending        atomic.Int32 // delayed replies that have not been written yet
	drained        wait.Signal  // signalled when pending falls to zero
	queued         wait.Signal  // see Client.Queued
	onlyProduces   bool         // all pending replies are to Produce requests
}

func newConn(s *Server, raw net.Conn) *conn {
	c := &conn{server: s, raw: raw, drained: wait.NewSignal(), queued: wait.NewSignal()}
	c.ctx, c.cancel = context.WithCancel(s.ctx)
	if s.opts.UnsentBytes > 0 {
		socket.LimitUnsent(raw, s.opts.UnsentBytes)
	}
	c.account = s.opts.Budget.openAccount(c.fail)
	c.in = input{socket: raw, idle: s.opts.IdleTimeout, account: c.account, acquire: c.acquire}
	c.out = Output{conn: c, sink: newSink(raw, s, c.account)}
	return c
}

// run serves the connection until it ends, and then releases all that it holds. It is the reader
// goroutine.
func (c *conn) run() {
	context.AfterFunc(c.ctx, func() { c.raw.Close() })
	err := c.catchPanic(func() error {
		if err := c.open(); err != nil {
			return err
		}
		defer c.handler.BeforeBlocking()
		return c.readLoop()
	})
	// The requests before the bad one still get their replies.
	flushed := false
	if err != nil {
		flushed = c.flushAll()
	}
	c.logClose(err)
	if _, explained := errors.AsType[ExplainedError](err); explained && flushed {
		c.linger()
	}
	if _, reset := errors.AsType[ResetError](err); reset {
		socket.ResetOnClose(c.raw)
	}
	c.fail(nil)
	if c.loginTimer != nil {
		c.loginTimer.Stop()
	}
	c.in.release()
	if c.delayedReplies != nil {
		close(c.delayedReplies)
		c.replier.Wait()
	}
	c.out.discard()
	c.account.release(&c.out.building)
	c.releaseAll(c.requestCharges)
	c.account.close()
}

// flushAll waits for the pending replies and writes all that is collected. It reports whether it could.
func (c *conn) flushAll() bool {
	if !c.awaitPendingReplies() {
		return false
	}
	return c.out.Flush() == nil
}

// readLoop handles each complete frame in the input buffer. When none is left, it flushes the replies and
// reads more. It returns nil if the client has left or was idle for too long, and otherwise the reason to
// close the connection.
func (c *conn) readLoop() error {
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
		if c.flushBeforeBlocking() != nil {
			return nil
		}
		if !c.waitWhileMuted() {
			return nil
		}
		err = c.in.fill()
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded) && c.pending.Load() > 0:
			// The idle timeout does not apply while the client waits for a reply.
		case errors.Is(err, errFrameTooSlow):
			return err
		case err != nil:
			return nil
		}
	}
}

// flushBeforeBlocking must be called before the reader blocks. It tells the handler, and writes the
// collected replies unless the replier owns them.
func (c *conn) flushBeforeBlocking() error {
	c.handler.BeforeBlocking()
	if c.pending.Load() > 0 {
		return nil
	}
	return c.out.Flush()
}

// handle passes one request to the handler. It first waits until all earlier requests have been answered,
// unless this one and all of those are produces.
func (c *conn) handle(frame []byte) error {
	key := kmsg.Key(-1)
	if len(frame) >= 2 {
		key = kmsg.Key(binary.BigEndian.Uint16(frame))
	}
	pipelined := key == kmsg.Produce && c.onlyProduces && c.pending.Load() > 0 &&
		c.memoryAllowsPipelining()
	if !pipelined {
		if !c.awaitPendingReplies() {
			return errClientGone
		}
	}
	if !c.waitWhileMuted() {
		return errClientGone
	}
	if pipelined {
		return c.handlePipelined(frame)
	}
	delayed, err := c.handler.Handle(frame, &c.out)
	if err == nil && delayed == nil {
		err = c.out.flushIfLarge()
	}
	delayed = c.releaseWhenAnswered(delayed)
	if err == nil && delayed != nil {
		c.onlyProduces = key == kmsg.Produce
		c.enqueueDelayed(delayed)
	}
	return err
}

// waitWhileMuted waits for as long as [Output.Mute] asked. It reports false if the connection ends.
func (c *conn) waitWhileMuted() bool {
	for c.mutedUntil.Load() != nil {
		if c.flushBeforeBlocking() != nil {
			return false
		}
		c.account.setDeadline(&c.account.reading, time.Now(), blockedTimeout)
		until := c.mutedUntil.Swap(nil)
		if !wait.Sleep(c.ctx, time.Until(*until)) {
			return false
		}
		c.account.reading.clear()
		c.in.stepBegan = time.Time{} // time spent muted does not count against the client
	}
	return true
}

// handlePipelined handles a produce while earlier produces still wait for their acks. The replier owns
// c.out, so the handler gets a temporary Output. If it replies at once, the reply is queued behind the
// earlier ones.
func (c *conn) handlePipelined(frame []byte) error {
	early := Output{conn: c}
	delayed, err := c.handler.Handle(frame, &early)
	if err != nil {
		return err
	}
	if delayed == nil {
		reply := early.buffer
		delayed = func(_ context.Context, out *Output) error {
			out.SetBytes(append(out.Bytes(), reply...))
			recycleBuffer(reply)
			return nil
		}
	}
	c.enqueueDelayed(c.releaseWhenAnswered(delayed))
	return nil
}

// awaitPendingReplies waits until every delayed reply has been written, after which the reader owns
// c.out. It reports false if the connection ends first.
func (c *conn) awaitPendingReplies() bool {
	if c.pending.Load() == 0 {
		return true
	}
	c.handler.BeforeBlocking()
	c.queued.Notify()
	c.account.setDeadline(&c.account.reading, time.Now(), blockedTimeout)
	defer c.account.reading.clear()
	for c.pending.Load() > 0 {
		select {
		case <-c.drained:
		case <-c.ctx.Done():
			return false
		}
	}
	select {
	case <-c.queued: // clear the signal, or it would end the next request's long poll
	default:
	}
	return true
}

// enqueueDelayed hands a delayed reply to the replier. It blocks while the replier's queue is full.
func (c *conn) enqueueDelayed(delayed DelayedReply) {
	if c.delayedReplies == nil {
		c.delayedReplies = make(chan DelayedReply, maxPipelined)
		c.replier.Go(c.replyLoop)
	}
	pending := c.pending.Add(1)
	if pending >= maxPipelined {
		c.handler.BeforeBlocking()
	}
	c.delayedReplies <- delayed
}

// replyLoop is the replier goroutine. It runs the delayed replies in order, and flushes when its queue is
// empty, so that replies which become ready together leave in one write.
func (c *conn) replyLoop() {
	var finished int32
	for delayed := range c.delayedReplies {
		if err := c.catchPanic(func() error { return delayed(c.ctx, &c.out) }); err != nil {
			c.fail(err)
		}
		finished++
		if len(c.delayedReplies) > 0 && finished < maxPipelined {
			continue
		}
		if c.out.Flush() != nil {
			c.fail(nil)
		}
		pending := c.pending.Add(-finished)
		if pending == 0 {
			c.drained.Notify()
		}
		finished = 0
	}
}

// logClose logs why the connection is being closed, unless the client left or it is closed already.
func (c *conn) logClose(err error) {
	if err != nil && !errors.Is(err, errClientGone) && c.ctx.Err() == nil {
		c.server.warn("closed a connection", "client", c.raw.RemoteAddr(), "reason", err)
	}
}

// fail ends the connection, and logs err if it is not nil. It may be called from any goroutine.
func (c *conn) fail(err error) {
	c.logClose(err)
	// Close the socket before returning, so that no later reply can be sent after one that is missing.
	c.raw.Close()
	c.cancel()
}

// catchPanic runs serve and turns a panic into an error. A bug that a request runs into then closes one
// connection, and does not stop the node.
func (c *conn) catchPanic(serve func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			c.server.opts.Logger.Error("a request ran into a bug; please report it",
				"panic", cause, "stack", string(debug.Stack()))
			err = errors.New("internal error")
		}
	}()
	return serve()
}
