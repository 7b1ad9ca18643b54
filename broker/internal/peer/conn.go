// Package peer is the client side of the connections between nodes. They use Kafka's framing, so
// they pass through the same server as any client's.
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

// ClientIDPrefix and the node's id make the client id of its requests.
const ClientIDPrefix = "ottla-node-"

// A Dialer opens connections to one listener of the other nodes.
type Dialer struct {
	NodeID   int32
	Connect  func(ctx context.Context, address string) (net.Conn, error)
	Security Security // may be nil
}

// Dial connects to the listener at address, and authenticates.
func (d Dialer) Dial(ctx context.Context, address string) (*Conn, error) {
	c, err := d.Reach(ctx, address)
	if err != nil {
		return nil, err
	}
	if err := c.secure(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Reach only connects. The connection is then good either for calls, the first of which
// authenticates, or for one Ping, which works on a listener of any kind.
func (d Dialer) Reach(ctx context.Context, address string) (*Conn, error) {
	socket, err := d.Connect(ctx, address)
	if err != nil {
		return nil, err
	}
	c := &Conn{socket: socket, address: address, security: d.Security}
	c.clientID = fmt.Sprintf("%s%d", ClientIDPrefix, d.NodeID)
	c.client = protocol.NewClient(socket, c.clientID, maxReplyBytes)
	return c, nil
}

// A Conn carries one call at a time, and is dead after any error. Only Close may run beside a call.
// To what a [protocol.Client] does, it adds TLS, a login that renews itself, and calls that end
// with their context.
type Conn struct {
	socket   net.Conn // below TLS, so that closing it never waits
	client   *protocol.Client
	clientID string

	address  string
	security Security
	secured  bool
	renewAt  time.Time // zero if the login does not expire
}

// Close ends the connection and fails a call in progress.
func (c *Conn) Close() error { return c.socket.Close() }

// OnProgress has f called whenever a part of a reply has arrived and more is to come. It is for a
// connection from [Dialer.Dial].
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
		return c.within(ctx, c.client.Probe)
	}
	_, err := c.Request(ctx, kmsg.NewPtrApiVersionsRequest())
	return err
}

// call runs one exchange, with a login that is valid.
func (c *Conn) call(ctx context.Context, exchange func() error) error {
	if err := c.secure(ctx); err != nil {
		return err
	}
	return c.report(c.within(ctx, func() error {
		if err := c.renewLogin(ctx); err != nil {
			return err
		}
		return exchange()
	}))
}

// within closes the connection if ctx ends before work does.
func (c *Conn) within(ctx context.Context, work func() error) error {
	stop := context.AfterFunc(ctx, func() { c.Close() })
	err := work()
	if !stop() {
		return ctx.Err()
	}
	return err
}

// Send writes a request. It may run beside a Receive, so that requests can be pipelined. Only Close
// ends a wait in either.
func (c *Conn) Send(req kmsg.Request) (protocol.Sent, error) {
	if err := c.renewLogin(context.Background()); err != nil {
		return protocol.Sent{}, c.report(err)
	}
	return c.client.Send(req)
}

// SendPing sends the cheapest request that every listener answers.
func (c *Conn) SendPing() (protocol.Sent, error) { return c.Send(kmsg.NewPtrApiVersionsRequest()) }

// Receive reads the body of the next reply, which is valid until the next Receive.
func (c *Conn) Receive(sent protocol.Sent) ([]byte, error) {
	body, err := c.client.Receive(sent)
	return body, c.report(err)
}

// Release frees the memory of the last Receive, whose body must not be used again.
func (c *Conn) Release() { c.client.Release() }
