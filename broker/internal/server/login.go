package server

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"time"
)

// loginTimeout is how long a client has for the TLS handshake and SASL together.
const loginTimeout = 10 * time.Second

var errLoginTimeout = fmt.Errorf("it did not log in within %v", loginTimeout)

// open secures the connection, if the listener asks for that, and starts its session.
func (c *conn) open() error {
	opts := &c.server.opts
	client := Client{Address: c.raw.RemoteAddr(), Queued: c.queued, conn: c}
	if opts.TLS != nil || opts.LoginFrameBytes > 0 {
		c.loginTimer = time.AfterFunc(loginTimeout, func() { c.fail(errLoginTimeout) })
	}
	if opts.TLS != nil {
		secured := tls.Server(c.raw, opts.TLS)
		if err := secured.Handshake(); errors.Is(err, io.EOF) {
			return errGone // a health check, most likely
		} else if err != nil {
			return fmt.Errorf("TLS handshake: %w", err)
		}
		if chains := secured.ConnectionState().VerifiedChains; len(chains) > 0 {
			client.Certificate = chains[0][0]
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

func (c *conn) loggedIn() {
	if c.loginTimer != nil {
		c.loginTimer.Stop()
	}
	c.in.limit = frameLimit{bytes: c.server.opts.MaxFrameBytes, setting: "socket.request.max.bytes"}
	if c.server.opts.Quorum {
		c.account.reserve.Store(int32(quorumShare))
	}
}
