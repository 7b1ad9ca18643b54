// Package peer is the client side of the connections between nodes. They use Kafka's framing, so
// they pass through the same server as any client's.
package peer

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"sync/atomic"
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
	c := &Conn{raw: socket, address: address, security: d.Security}
	c.clientID = fmt.Appendf(nil, "%s%d", ClientIDPrefix, d.NodeID)
	c.use(socket)
	return c, nil
}

// A Conn carries one call at a time, and is dead after any error. Only Close may run beside a call.
type Conn struct {
	// Progress, if set, is called whenever a part of a reply has arrived and more is to come.
	Progress func()

	raw, socket   net.Conn // the second may be TLS over the first
	reader        *bufio.Reader
	clientID      []byte
	correlationID int32
	out, in       []byte
	unanswered    atomic.Int32

	address  string
	security Security
	secured  bool
	renewAt  time.Time // zero if the login does not expire
}

func (c *Conn) use(socket net.Conn) { c.socket, c.reader = socket, bufio.NewReader(socket) }

// A Sent is a request whose reply has not been read.
type Sent struct {
	header   protocol.Header
	flexible bool
}

// Close ends the connection and fails a call in progress.
func (c *Conn) Close() error { return c.raw.Close() }

// Call delivers an opaque request to the controller of the other node and returns its answer.
func (c *Conn) Call(ctx context.Context, request []byte) ([]byte, error) {
	return c.CallKey(ctx, protocol.ControllerKey, request)
}

// CallKey is Call for version 0 of any private API.
func (c *Conn) CallKey(ctx context.Context, key int16, request []byte) ([]byte, error) {
	if err := c.secure(ctx); err != nil {
		return nil, err
	}
	reply, err := c.roundTrip(ctx, func() (Sent, error) {
		if err := c.renewLogin(); err != nil {
			return Sent{}, err
		}
		sent := c.begin(key, 0, false)
		c.out = append(c.out, request...)
		return sent, c.flush()
	}, c.Receive)
	c.in = nil // the caller keeps the reply
	return reply, err
}

// Ping checks that the other node answers.
func (c *Conn) Ping(ctx context.Context) error {
	if !c.secured {
		return c.probe(ctx)
	}
	_, err := c.roundTrip(ctx, c.SendPing, c.Receive)
	return err
}

func (c *Conn) roundTrip(ctx context.Context, send func() (Sent, error), receive func(Sent) ([]byte, error)) ([]byte, error) {
	stop := context.AfterFunc(ctx, func() { c.raw.Close() })
	sent, err := send()
	var reply []byte
	if err == nil {
		reply, err = receive(sent)
	}
	if !stop() {
		return nil, ctx.Err()
	}
	return reply, err
}

// Send writes a request. It may run beside a Receive, so that requests can be pipelined.
func (c *Conn) Send(req kmsg.Request) (Sent, error) {
	if err := c.renewLogin(); err != nil {
		return Sent{}, err
	}
	return c.send(req)
}

func (c *Conn) send(req kmsg.Request) (Sent, error) {
	sent := c.begin(req.Key(), req.GetVersion(), req.IsFlexible())
	c.out = req.AppendTo(c.out)
	return sent, c.flush()
}

// SendPing sends the cheapest request that every listener answers.
func (c *Conn) SendPing() (Sent, error) { return c.Send(kmsg.NewPtrApiVersionsRequest()) }

// Receive reads the body of the next reply, which is valid until the next Receive.
func (c *Conn) Receive(sent Sent) ([]byte, error) {
	body, err := c.receive(sent)
	if err != nil {
		return nil, c.report(err)
	}
	return body, nil
}

func (c *Conn) receive(sent Sent) ([]byte, error) {
	defer c.unanswered.Add(-1)
	prefix, err := c.reader.Peek(protocol.SizeLength)
	if err != nil {
		return nil, err
	}
	if string(prefix) == protocol.TLSAlert[:protocol.SizeLength] {
		return nil, errSpeaksTLS
	}
	size := protocol.Size(prefix)
	if size < 0 || size > maxReplyBytes {
		return nil, fmt.Errorf("the reply announces %d bytes: is that an Ottla listener?", size)
	}
	// The buffer grows with the bytes that arrive, in case the size is nonsense.
	c.in = c.in[:0]
	for total := protocol.SizeLength + size; len(c.in) < total; {
		have := len(c.in)
		if have == cap(c.in) {
			c.in = slices.Grow(c.in, min(total-have, max(have, 1<<20)))
		}
		c.in = c.in[:min(total, cap(c.in))]
		n, err := io.ReadAtLeast(c.reader, c.in[have:], 1)
		if err != nil {
			return nil, err
		}
		if c.in = c.in[:have+n]; len(c.in) < total && c.Progress != nil {
			c.Progress()
		}
	}
	return protocol.ParseResponse(c.in[protocol.SizeLength:], sent.header, sent.flexible)
}

func (c *Conn) begin(key, version int16, flexible bool) Sent {
	c.correlationID++
	c.unanswered.Add(1)
	h := protocol.Header{
		Key: key, Version: version, CorrelationID: c.correlationID, ClientID: c.clientID,
	}
	c.out = protocol.AppendRequestHeader(c.out[:0], h, flexible)
	return Sent{header: h, flexible: flexible}
}

func (c *Conn) flush() error {
	protocol.SetSize(c.out, len(c.out))
	_, err := c.socket.Write(c.out)
	if cap(c.out) > 1<<20 {
		c.out = nil // a snapshot's worth of memory is not kept for heartbeats
	}
	return err
}
