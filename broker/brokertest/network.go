package brokertest

import (
	"context"
	"net"
	"sync"
	"sync/atomic"

	"github.com/ottla-dev/ottla/broker/internal/node"
)

// A port is a loopback address that stays ours while nothing listens on it. An open connection to
// it keeps the system from handing it out as a free port, and yet lets a node bind it by number.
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

// A cable is one node's [node.Network]: real TCP, which stands still while the cable is cut.
type cable struct {
	mended atomic.Pointer[chan struct{}] // nil while the cable is whole
}

func (c *cable) cut() { c.mended.CompareAndSwap(nil, new(make(chan struct{}))) }

func (c *cable) isCut() bool { return c.mended.Load() != nil }

func (c *cable) mend() {
	if mended := c.mended.Swap(nil); mended != nil {
		close(*mended)
	}
}

// awaitWhole reports false if done is closed while the cable is cut.
func (c *cable) awaitWhole(done <-chan struct{}) bool {
	mended := c.mended.Load()
	if mended == nil {
		return true
	}
	select {
	case <-*mended:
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
	if !c.awaitWhole(ctx.Done()) {
		return nil, ctx.Err()
	}
	return c.carry(node.TCP{}.Dial(ctx, address))
}

func (c *cable) carry(socket net.Conn, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	return &conn{Conn: socket, cable: c, closed: make(chan struct{})}, nil
}

type listener struct {
	net.Listener
	cable *cable
}

func (l listener) Accept() (net.Conn, error) { return l.cable.carry(l.Listener.Accept()) }

type conn struct {
	net.Conn
	cable   *cable
	closing sync.Once
	closed  chan struct{}
}

// Read holds back what it has read, since it may have begun before the cut.
func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if !c.cable.awaitWhole(c.closed) {
		return 0, net.ErrClosed
	}
	return n, err
}

func (c *conn) Write(p []byte) (int, error) {
	if !c.cable.awaitWhole(c.closed) {
		return 0, net.ErrClosed
	}
	return c.Conn.Write(p)
}

func (c *conn) Close() error {
	c.closing.Do(func() { close(c.closed) })
	return c.Conn.Close()
}
