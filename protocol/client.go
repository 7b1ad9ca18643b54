package protocol

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/internal/stepwise"
)

var (
	// ErrNotKafka reports a reply that has a bad size, answers another request or cannot be decoded.
	ErrNotKafka = errors.New("what answers there does not speak the Kafka protocol")
	// ErrSpeaksTLS reports that plain text was answered with [TLSAlert].
	ErrSpeaksTLS = errors.New("the listener speaks TLS, and the settings say that it does not")
)

// bufferStep is the most memory that a Client allocates for a reply before any of its body has arrived.
// It is also the largest write buffer that a Client keeps.
const bufferStep = 1 << 20

// largeReply is above what a follower fetches at once with the default settings.
const largeReply = 16 << 20

// A Client sends requests over one connection and reads their replies. It never connects, retries or
// times out: the caller owns the connection, and closes it to end a wait. After any error the Client must
// not be used again.
//
// To pipeline, call Send for each request, and then Receive or ReceiveResponse for each in the same
// order. One Send may run concurrently with one Receive. All other methods need the Client to be
// [Client.Idle].
type Client struct {
	// Progress, if set, is called whenever a part of a reply has arrived and more is to come.
	Progress func()

	id            []byte
	maxReplyBytes int
	unanswered    atomic.Int32

	writer        io.Writer
	out           []byte
	correlationID int32 // of the next request

	reader *bufio.Reader
	in     []byte           // the buffer that Receive reuses
	huge   stepwise.Mapping // the memory of in, if that is larger than largeReply
}

// NewClient returns a Client whose requests carry id, and which refuses larger replies than
// maxReplyBytes.
func NewClient(conn io.ReadWriter, id string, maxReplyBytes int) *Client {
	return &Client{
		id: []byte(id), maxReplyBytes: maxReplyBytes, writer: conn, reader: bufio.NewReader(conn),
		// This puts a newline into the first request. If the address is a web server's by mistake, that
		// then answers instead of waiting for the end of the line.
		correlationID: '\n',
	}
}

// A Sent identifies a request whose reply has not been read yet.
type Sent struct {
	header   Header
	flexible bool
}

// Idle reports whether every reply has been read.
func (c *Client) Idle() bool { return c.unanswered.Load() == 0 }

// Send writes a request, at the version that it carries.
func (c *Client) Send(req kmsg.Request) (Sent, error) {
	sent := c.begin(Sent{header: Header{Key: req.Key(), Version: req.GetVersion()}, flexible: req.IsFlexible()})
	c.out = req.AppendTo(c.out)
	return sent, c.flush()
}

// Receive returns the body of the next reply, in a buffer that it reuses. The body is valid until the
// next Receive or Release. No other method affects it.
func (c *Client) Receive(sent Sent) ([]byte, error) { return c.receive(sent, &c.in) }

// Release frees the buffer of Receive. A huge buffer lies outside Go's heap, so the garbage collector
// would not free it.
func (c *Client) Release() {
	c.in = nil
	c.huge.Free()
}

// ReceiveResponse decodes the next reply into resp, which the caller may keep.
func (c *Client) ReceiveResponse(sent Sent, resp kmsg.Response) error {
	body, err := c.receive(sent, new([]byte))
	if err != nil {
		return err
	}
	resp.SetVersion(sent.header.Version)
	if resp.ReadFrom(body) != nil {
		return fmt.Errorf("%w: its answer to %s is malformed", ErrNotKafka, kmsg.NameForKey(resp.Key()))
	}
	return nil
}

// Request sends a request and returns its response, of the type that goes with the request.
func Request[Response kmsg.Response](c *Client, req kmsg.Request) (Response, error) {
	resp := req.ResponseKind().(Response)
	sent, err := c.Send(req)
	if err != nil {
		return resp, err
	}
	return resp, c.ReceiveResponse(sent, resp)
}

// Call sends body to version 0 of one of Ottla's private APIs, and returns the body of the reply,
// which the caller may keep.
func (c *Client) Call(key int16, body []byte) ([]byte, error) {
	sent := c.begin(Sent{header: Header{Key: key}})
	c.out = append(c.out, body...)
	if err := c.flush(); err != nil {
		return nil, err
	}
	return c.receive(sent, new([]byte))
}

// Probe checks that a listener answers, whatever its security protocol. It needs no credentials. See
// [ProbeSize].
func (c *Client) Probe() error {
	header := len(AppendRequestHeader(nil, Header{ClientID: c.id}, NotFlexible)) - SizeLength
	_, err := c.Call(kmsg.ApiVersions.Int16(), make([]byte, max(0, ProbeSize-header)))
	if errors.Is(err, ErrSpeaksTLS) {
		return nil
	}
	return err
}

// begin completes the header of a request, and starts its frame in c.out.
func (c *Client) begin(sent Sent) Sent {
	sent.header.CorrelationID, sent.header.ClientID = c.correlationID, c.id
	c.correlationID++
	c.unanswered.Add(1)
	c.out = AppendRequestHeader(c.out[:0], sent.header, sent.flexible)
	return sent
}

func (c *Client) flush() error {
	SetSize(c.out, len(c.out))
	_, err := c.writer.Write(c.out)
	if cap(c.out) > bufferStep {
		c.out = nil // do not keep a large buffer, such as a snapshot's, for short requests
	}
	return err
}

// receive reads a frame into *buffer, and returns its body.
func (c *Client) receive(sent Sent, buffer *[]byte) ([]byte, error) {
	defer c.unanswered.Add(-1)
	if err := c.readFrame(buffer); err != nil {
		return nil, err
	}
	body, err := ParseResponse((*buffer)[SizeLength:], sent.header, sent.flexible)
	if err != nil {
		return nil, fmt.Errorf("%w: its reply is not to the request that was sent", ErrNotKafka)
	}
	return body, nil
}

// readFrame replaces the contents of *buffer by a frame, with its size.
func (c *Client) readFrame(buffer *[]byte) error {
	prefix, err := c.reader.Peek(SizeLength)
	if err != nil {
		return err
	}
	if string(prefix) == TLSAlert[:SizeLength] {
		return ErrSpeaksTLS
	}
	size := Size(prefix)
	if size < 0 || size > c.maxReplyBytes {
		return fmt.Errorf("%w: its reply begins with %q", ErrNotKafka, prefix)
	}
	reused := buffer == &c.in
	if reused && cap(c.in) > largeReply && size < largeReply/2 {
		c.Release() // do not keep a huge buffer for ordinary replies
	}
	frame := (*buffer)[:0]
	defer func() { *buffer = frame }()
	// The buffer grows with the bytes that arrive, in case the size is nonsense.
	for total := SizeLength + size; len(frame) < total; {
		have := len(frame)
		switch more := growth(have, total); {
		case have < cap(frame):
		case reused && have+more > largeReply:
			frame = c.huge.Move(frame, have+more)
		default:
			frame = stepwise.Grow(frame, more)
		}
		n, err := io.ReadAtLeast(c.reader, frame[have:min(total, cap(frame))], 1)
		if err != nil {
			return err
		}
		frame = frame[:have+n]
		if len(frame) < total && c.Progress != nil {
			c.Progress()
		}
	}
	return nil
}

// growth returns how many bytes to add to a full buffer that holds have bytes of a frame of total. A
// small buffer gets spare room, in case the next frame is a little longer. A large one grows in few,
// large steps, to save copying.
func growth(have, total int) int {
	if have >= largeReply {
		return min(total-have, 7*have)
	}
	return min(total-have+total/4, max(have, bufferStep))
}
