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

// lingerTime is how long a client has to read the reply that refuses it. Some drop what they have
// just read if the connection's end comes with it.
const lingerTime = 250 * time.Millisecond

// Explained is an error of [Session.Handle] whose cause the last reply has told the client.
type Explained struct{ Cause error }

func (e Explained) Error() string { return e.Cause.Error() }

// Reset is an error of [Session.Handle] after which the connection is reset, and not closed in the
// orderly way, so that the client takes it for a fault of this node and not for one of its own.
type Reset struct{ Cause error }

func (r Reset) Error() string { return r.Cause.Error() }

// linger waits for the client to close the connection first, and ignores what it sends.
func (c *conn) linger() {
	if c.raw.SetReadDeadline(time.Now().Add(lingerTime)) == nil {
		_, _ = io.CopyN(io.Discard, c.raw, freeBytes) // the connection ends either way
	}
}

// open secures the connection, if the listener asks for that, and starts its session.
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
		c.in.socket, c.out.sink = secured, newSink(secured, c.server, c.account)
	}
	if opts.LoginFrameBytes > 0 {
		c.in.limit = frameLimit{bytes: opts.LoginFrameBytes, setting: "sasl.server.max.receive.size"}
	} else {
		c.loggedIn()
	}
	var err error
	c.session, err = opts.Open(client)
	return err
}

func (c *conn) explainHandshake(err error) error {
	plain, _ := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case errors.Is(err, io.EOF):
		return errGone // a health check, most likely
	case plain.Conn == nil:
		return fmt.Errorf("TLS handshake: %w", err)
	}
	_, _ = io.WriteString(c.raw, protocol.TLSAlert) // the connection ends either way
	if protocol.Size(plain.RecordHeader[:]) == protocol.ProbeSize {
		return errGone
	}
	return errors.New("it spoke plain text to a TLS listener: set its security.protocol to SSL or SASL_SSL")
}

func (c *conn) loggedIn() {
	if c.loginTimer != nil {
		c.loginTimer.Stop()
	}
	c.in.limit = frameLimit{bytes: c.server.opts.MaxFrameBytes, setting: "socket.request.max.bytes"}
	if c.server.opts.Quorum {
		c.account.reserve.Store(int32(quorumShare))
	}
}
