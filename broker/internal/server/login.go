package server

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/ottla-dev/ottla/protocol"
)

// loginTimeout is how long a client has for the TLS handshake and SASL together.
const loginTimeout = 10 * time.Second

var errLoginTimeout = fmt.Errorf("it did not log in within %v", loginTimeout)

// lingerTime is how long the connection stays open after a reply that refuses the client. Some clients
// discard a reply if they read it together with the end of the connection.
const lingerTime = 250 * time.Millisecond

// An ExplainedError is returned by [ConnHandler.Handle] after it has written a reply that tells the
// client why the connection ends, such as a failed login. The server gives the client time to read that
// reply.
type ExplainedError struct{ Cause error }

func (e ExplainedError) Error() string { return e.Cause.Error() }

// A ResetError is returned by [ConnHandler.Handle] to end the connection with a TCP reset instead of an
// orderly close. Clients then assume that the node has failed, and not that they have made a mistake.
type ResetError struct{ Cause error }

func (r ResetError) Error() string { return r.Cause.Error() }

// linger waits for the client to close the connection first, and ignores what it sends.
func (c *conn) linger() {
	if c.raw.SetReadDeadline(time.Now().Add(lingerTime)) == nil {
		_, _ = io.CopyN(io.Discard, c.raw, unchargedBytes) // the connection ends either way
	}
}

// open does the TLS handshake, if the listener has TLS, and creates the connection's handler.
func (c *conn) open() error {
	opts := &c.server.opts
	client := Client{Address: c.raw.RemoteAddr(), Queued: c.queued, conn: c}
	if opts.TLS != nil || opts.LoginFrameBytes > 0 {
		c.loginTimer = time.AfterFunc(loginTimeout, func() { c.fail(errLoginTimeout) })
	}
	if opts.TLS != nil {
		secured := tls.Server(c.raw, opts.TLS)
		if err := secured.Handshake(); err != nil {
			return c.explainHandshake(err)
		}
		if state := secured.ConnectionState(); len(state.VerifiedChains) > 0 {
			client.Certificates = state.PeerCertificates
		}
		c.in.socket = secured
		c.out.sink = newSink(secured, c.server, c.account)
	}
	if opts.LoginFrameBytes > 0 {
		c.in.limit = frameLimit{bytes: opts.LoginFrameBytes, setting: "sasl.server.max.receive.size"}
	} else {
		c.loggedIn()
	}
	var err error
	c.handler, err = opts.Open(client)
	return err
}

// explainHandshake turns the error of a failed TLS handshake into the reason to log. It answers a client
// that spoke plain text with a TLS alert. Health checks and other nodes' probes give errClientGone, which
// is not logged.
func (c *conn) explainHandshake(err error) error {
	plain, _ := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case errors.Is(err, io.EOF):
		return errClientGone // a health check, most likely
	case plain.Conn == nil:
		return fmt.Errorf("TLS handshake: %w", err)
	}
	_, _ = io.WriteString(c.raw, protocol.TLSAlert) // the connection ends either way
	if protocol.Size(plain.RecordHeader[:]) == protocol.ProbeSize {
		return errClientGone
	}
	return errors.New("it spoke plain text to a TLS listener: set its security.protocol to SSL or SASL_SSL")
}

func (c *conn) loggedIn() {
	if c.loginTimer != nil {
		c.loginTimer.Stop()
	}
	c.in.limit = frameLimit{bytes: c.server.opts.MaxFrameBytes, setting: "socket.request.max.bytes"}
	if c.server.opts.ControllerListener {
		c.account.reservedShare.Store(int32(quorumShare))
	}
}
