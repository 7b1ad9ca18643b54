package brokertest

import (
	"context"
	"net"
	"sync"
	"sync/atomic"

	"github.com/ottla-dev/ottla/broker/internal/node"
)

// A port is a loopback address that stays reserved while nothing listens on it. An open connection to it
// keeps the operating system from handing it out as a free port, but a node can still bind it by number.
type port struct {
	address string
	ends    []net.Conn
}

func (p *port) reserve() error {
	listener, err := node.TCP{}.Listen("127.0.0.1:0")
	if err != nil {
		return err
	}
	defer listener.Close()
	p.address = listener.Addr().String()
	dialed, err := net.Dial("tcp", p.address)
	if err != nil {
		return err
	}
	p.ends = append(p.ends, dialed)
	accepted, err := listener.Accept()
	if err != nil {
		return err
	}
	p.ends = append(p.ends, accepted)
	return nil
}

func (p *port) release() {
	for _, end := range p.ends {
		end.Close()
	}
}

// A cable is one node's [node.Network]. It uses real TCP, but while it is cut, every dial, read and write
// blocks.
type cable struct {
	reconnected atomic.Pointer[chan struct{}] // closed by reconnect; nil unless the cable is cut
}

func (c *cable) cut() { c.reconnected.CompareAndSwap(nil, new(make(chan struct{}))) }

func (c *cable) isCut() bool { return c.reconnected.Load() != nil }

func (c *cable) reconnect() {
	reconnected := c.reconnected.Swap(nil)
	if reconnected != nil {
		close(*reconnected)
	}
}

// awaitConnected waits while the cable is cut. It returns false if done is closed first.
func (c *cable) awaitConnected(done <-chan struct{}) bool {
	reconnected := c.reconnected.Load()
	if reconnected == nil {
		return true
	}
	select {
	case <-*reconnected:
		return true
	case <-done:
		return false
	}
}

func (c *cable) Listen(address string) (net.Listener, error) {
	socket, err := node.TCP{}.Listen(address)
	if err != nil {
		return nil, err
	}
	return listener{Listener: socket, cable: c}, nil
}

func (c *cable) Dial(ctx context.Context, address string) (net.Conn, error) {
	if !c.awaitConnected(ctx.Done()) {
		return nil, ctx.Err()
	}
	return c.wrap(node.TCP{}.Dial(ctx, address))
}

func (c *cable) wrap(socket net.Conn, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	return &conn{Conn: socket, cable: c, closed: make(chan struct{})}, nil
}

type listener struct {
	net.Listener
	cable *cable
}

func (l listener) Accept() (net.Conn, error) { return l.cable.wrap(l.Listener.Accept()) }

type conn struct {
	net.Conn
	cable   *cable
	closing sync.Once
	closed  chan struct{}
}

// Read waits for the cable after reading, because the cable may have been cut while the read was blocked.
func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if !c.cable.awaitConnected(c.closed) {
		return 0, net.ErrClosed
	}
	return n, err
}

func (c *conn) Write(p []byte) (int, error) {
	if !c.cable.awaitConnected(c.closed) {
		return 0, net.ErrClosed
	}
	return c.Conn.Write(p)
}

func (c *conn) Close() error {
	c.closing.Do(func() { close(c.closed) })
	return c.Conn.Close()
}
