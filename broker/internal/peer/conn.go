// Package peer is the client side of the connections between nodes. They use Kafka's framing, so on the
// other node they pass through the same server as any client's connection.
//
// A [Dialer] opens a [Conn]. Use [Conn.Request] for one of Kafka's requests, [Conn.Call] for the
// controller, and [Conn.Send] with [Conn.Receive] to pipeline. TLS and SASL are in secure.go.
package peer

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/protocol"
)

// maxReplyBytes is above any batch, fetch or snapshot that a node sends.
const maxReplyBytes = 1 << 30

// ClientIDPrefix, followed by the node's id, is the client id of a node's requests.
const ClientIDPrefix = "ottla-node-"

// A Dialer opens connections to one listener of the other nodes.
type Dialer struct {
	NodeID   int32
	Connect  func(ctx context.Context, address string) (net.Conn, error)
	Security Security // may be nil
}

// Dial connects to the listener at address, and authenticates.
func (d Dialer) Dial(ctx context.Context, address string) (*Conn, error) {
	c, err := d.DialLazy(ctx, address)
	if err != nil {
		return nil, err
	}
	if err := c.secure(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// DialLazy connects, but does not authenticate yet. The connection can be used in one of two ways: for
// calls, the first of which authenticates, or for a single Ping, which then works on a listener of any
// kind.
func (d Dialer) DialLazy(ctx context.Context, address string) (*Conn, error) {
	socket, err := d.Connect(ctx, address)
	if err != nil {
		return nil, err
	}
	c := &Conn{socket: socket, address: address, security: d.Security}
	c.clientID = fmt.Sprintf("%s%d", ClientIDPrefix, d.NodeID)
	c.client = protocol.NewClient(socket, c.clientID, maxReplyBytes)
	return c, nil
}

// A Conn makes one call at a time, and cannot be used after any error. Only Close may be called during a
// call. It wraps a [protocol.Client], and adds TLS, a SASL login that renews itself (KIP-368), and calls
// that end when their context does.
type Conn struct {
	socket   net.Conn // the connection below TLS, which can be closed without blocking
	client   *protocol.Client
	clientID string

	address  string
	security Security
	secured  bool
	renewAt  time.Time // zero if the login does not expire
}

// Close ends the connection and fails a call in progress.
func (c *Conn) Close() error { return c.socket.Close() }

// OnProgress sets a function to call whenever a part of a reply has arrived and more is to come. It works
// only on a connection from [Dialer.Dial].
func (c *Conn) OnProgress(f func()) { c.client.Progress = f }

// Call delivers an opaque request to the controller of the other node and returns its answer.
func (c *Conn) Call(ctx context.Context, request []byte) ([]byte, error) {
	return c.CallKey(ctx, protocol.ControllerKey, request)
}

// CallKey is Call for version 0 of any private API.
func (c *Conn) CallKey(ctx context.Context, key int16, request []byte) (reply []byte, err error) {
	err = c.call(ctx, func() (err error) {
		reply, err = c.client.Call(key, request)
		return err
	})
	return reply, err
}

// Request sends one of Kafka's requests, at the version that it has, and returns the response.
func (c *Conn) Request(ctx context.Context, req kmsg.Request) (resp kmsg.Response, err error) {
	err = c.call(ctx, func() (err error) {
		resp, err = protocol.Request[kmsg.Response](c.client, req)
		return err
	})
	return resp, err
}

// Ping checks that the other node answers.
func (c *Conn) Ping(ctx context.Context) error {
	if !c.secured {
		return c.closeOnCancel(ctx, c.client.Probe)
	}
	_, err := c.Request(ctx, kmsg.NewPtrApiVersionsRequest())
	return err
}

// call runs one exchange. It first logs in or renews the login, if that is due.
func (c *Conn) call(ctx context.Context, exchange func() error) error {
	if err := c.secure(ctx); err != nil {
		return err
	}
	return c.noteIfRefused(c.closeOnCancel(ctx, func() error {
		if err := c.renewLogin(ctx); err != nil {
			return err
		}
		return exchange()
	}))
}

// closeOnCancel closes the connection if ctx ends before work does.
func (c *Conn) closeOnCancel(ctx context.Context, work func() error) error {
	stop := context.AfterFunc(ctx, func() { c.Close() })
	err := work()
	stillOpen := stop()
	if !stillOpen {
		return ctx.Err()
	}
	return err
}

// Send writes a request. It may be called during a Receive, so that requests can be pipelined. Only Close
// interrupts either of them.
func (c *Conn) Send(req kmsg.Request) (protocol.Sent, error) {
	if err := c.renewLogin(context.Background()); err != nil {
		return protocol.Sent{}, c.noteIfRefused(err)
	}
	return c.client.Send(req)
}

// SendPing sends the cheapest request that every listener answers.
func (c *Conn) SendPing() (protocol.Sent, error) { return c.Send(kmsg.NewPtrApiVersionsRequest()) }

// Receive reads the body of the next reply, which is valid until the next Receive.
func (c *Conn) Receive(sent protocol.Sent) ([]byte, error) {
	body, err := c.client.Receive(sent)
	return body, c.noteIfRefused(err)
}

// Release frees the memory of the last Receive, whose body must not be used again.
func (c *Conn) Release() { c.client.Release() }
