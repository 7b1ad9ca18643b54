package memnet

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"
)

// A pipe is one direction of a connection.
type pipe struct {
	changed  *sync.Cond
	link     *link
	segments []segment // unread, whether in flight or arrived
	size     int       // the bytes in segments
	end      error     // what the reader gets after the segments, from endAt on
	endAt    time.Time
}

type segment struct {
	data []byte
	at   time.Time
}

// arrived reports whether something due at the given time has reached the reader's machine.
func (p *pipe) arrived(at time.Time) bool {
	return passed(at) && (p.link.blockedAt.IsZero() || at.Before(p.link.blockedAt))
}

func (p *pipe) finish(end error, at time.Time) {
	if p.end == nil || at.Before(p.endAt) {
		p.end, p.endAt = end, at
		p.changed.Broadcast()
	}
}

func (p *pipe) dropInFlight() {
	for i, s := range p.segments {
		if !p.arrived(s.at) {
			for _, lost := range p.segments[i:] {
				p.size -= len(lost.data)
			}
			p.segments = p.segments[:i]
			p.end = nil
			break
		}
	}
	if !p.arrived(p.endAt) {
		p.end = nil
	}
}

func (p *pipe) take(into []byte) (n int) {
	for n < len(into) && len(p.segments) > 0 && p.arrived(p.segments[0].at) {
		s := &p.segments[0]
		copied := copy(into[n:], s.data)
		n += copied
		s.data = s.data[copied:]
		if len(s.data) == 0 {
			p.segments = p.segments[1:]
		}
	}
	if p.size >= window && n > 0 {
		p.changed.Broadcast()
	}
	p.size -= n
	return n
}

// nextAt is when the reader will next have something, or zero.
func (p *pipe) nextAt() time.Time {
	if len(p.segments) > 0 {
		return p.segments[0].at
	}
	return p.endAt
}

type conn struct {
	owner                       *Process
	peer                        *conn
	local, remote               netip.AddrPort
	in, out                     *pipe
	readDeadline, writeDeadline time.Time
	closed                      bool
}

func (c *conn) fail(op string, err error) error {
	return &net.OpError{Op: op, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
}

func (c *conn) Read(p []byte) (int, error) {
	c.owner.network.mu.Lock()
	defer c.owner.network.mu.Unlock()
	for {
		switch {
		case c.closed:
			return 0, c.fail("read", net.ErrClosed)
		case c.owner.paused:
		case passed(c.readDeadline):
			return 0, c.fail("read", os.ErrDeadlineExceeded)
		case len(c.in.segments) > 0:
			if c.in.arrived(c.in.nextAt()) {
				return c.in.take(p), nil
			}
		case errors.Is(c.in.end, io.EOF) && c.in.arrived(c.in.endAt):
			return 0, io.EOF
		case c.in.end != nil && c.in.arrived(c.in.endAt):
			return 0, c.fail("read", c.in.end)
		}
		waitUntil(c.in.changed, c.in.nextAt(), c.readDeadline)
	}
}

func (c *conn) Write(p []byte) (int, error) {
	n := c.owner.network
	n.mu.Lock()
	defer n.mu.Unlock()
	for {
		switch {
		case c.closed:
			return 0, c.fail("write", net.ErrClosed)
		case c.owner.paused:
		case passed(c.writeDeadline):
			return 0, c.fail("write", os.ErrDeadlineExceeded)
		case c.in.end != nil && c.in.arrived(c.in.endAt):
			return 0, c.fail("write", syscall.EPIPE)
		case c.out.size < window:
			c.send(p)
			return len(p), nil
		}
		waitUntil(c.out.changed, c.in.endAt, c.writeDeadline)
	}
}

func (c *conn) send(p []byte) {
	n := c.owner.network
	if len(p) > 0 && c.out.end == nil {
		c.out.segments = append(c.out.segments, segment{bytes.Clone(p), n.arrival(c.out.link)})
		c.out.size += len(p)
		c.out.changed.Broadcast()
	}
	if c.peer.closed && c.peer.owner.machine.powered && !errors.Is(c.in.end, io.EOF) {
		c.in.finish(syscall.ECONNRESET, n.arrival(c.in.link))
	}
}

func (c *conn) Close() error {
	c.owner.network.mu.Lock()
	defer c.owner.network.mu.Unlock()
	if c.closed {
		return c.fail("close", net.ErrClosed)
	}
	c.close()
	return nil
}

func (c *conn) close() {
	n := c.owner.network
	c.closed = true
	n.conns = slices.DeleteFunc(n.conns, func(other *conn) bool { return other == c })
	if c.owner.machine.powered {
		c.out.finish(io.EOF, n.arrival(c.out.link))
	}
	c.in.changed.Broadcast()
	c.out.changed.Broadcast()
}

func (c *conn) LocalAddr() net.Addr  { return net.TCPAddrFromAddrPort(c.local) }
func (c *conn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.remote) }

func (c *conn) SetDeadline(t time.Time) error {
	if err := c.SetReadDeadline(t); err != nil {
		return err
	}
	return c.SetWriteDeadline(t)
}

func (c *conn) SetReadDeadline(t time.Time) error  { return c.setDeadline(&c.readDeadline, t, c.in) }
func (c *conn) SetWriteDeadline(t time.Time) error { return c.setDeadline(&c.writeDeadline, t, c.out) }

func (c *conn) setDeadline(deadline *time.Time, t time.Time, waitsOn *pipe) error {
	c.owner.network.mu.Lock()
	defer c.owner.network.mu.Unlock()
	if c.closed {
		return c.fail("set", net.ErrClosed)
	}
	*deadline = t
	waitsOn.changed.Broadcast()
	return nil
}
