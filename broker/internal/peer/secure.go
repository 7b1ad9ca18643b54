package peer

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/protocol"
)

// Security is what a listener of the other nodes demands of this one.
type Security interface {
	// Encrypt returns socket, or TLS over it.
	Encrypt(ctx context.Context, socket net.Conn, address string) (net.Conn, error)
	// OwnMechanism names the SASL mechanism to log in with, or is "".
	OwnMechanism() string
	// Prove runs that mechanism. exchange sends a token and returns the answer.
	Prove(exchange func(token []byte) ([]byte, error)) error
	// Refused is told of failures that come from the settings of one of the nodes.
	Refused(address string, err error)
}

var errSpeaksTLS = errors.New("the listener speaks TLS, and this node's settings say that it does not")

// secure runs the TLS handshake and the login, unless that has been done.
func (c *Conn) secure(ctx context.Context) error {
	if c.secured || c.security == nil {
		return nil
	}
	c.secured = true
	socket, err := c.security.Encrypt(ctx, c.raw, c.address)
	if err == nil && c.security.OwnMechanism() != "" {
		stop := context.AfterFunc(ctx, func() { c.raw.Close() })
		defer stop()
		c.use(socket)
		err = c.logIn()
	} else if err == nil {
		c.use(socket)
	}
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return c.report(err)
}

// report passes on what is not just the other node going away.
func (c *Conn) report(err error) error {
	_, refused := errors.AsType[*kerr.Error](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	op, _ := errors.AsType[*net.OpError](err)
	if c.security != nil && (refused || untrusted || errors.Is(err, errSpeaksTLS) || op != nil && op.Op == "remote error") {
		c.security.Refused(c.address, err)
	}
	return err
}

// logIn leaves the previous reply as it is, which its caller may still hold.
func (c *Conn) logIn() error {
	c.in, c.renewAt = nil, time.Time{}
	var offer kmsg.SASLHandshakeResponse
	if err := c.exchange(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: c.security.OwnMechanism()}, &offer); err != nil {
		return err
	}
	if err := kerr.ErrorForCode(offer.ErrorCode); err != nil {
		return fmt.Errorf("the node offers the SASL mechanisms %q: %w", offer.SupportedMechanisms, err)
	}
	var answer kmsg.SASLAuthenticateResponse
	err := c.security.Prove(func(token []byte) ([]byte, error) {
		if err := c.exchange(&kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: token}, &answer); err != nil {
			return nil, err
		}
		return answer.SASLAuthBytes, kerr.ErrorForCode(answer.ErrorCode)
	})
	if lifetime := time.Duration(answer.SessionLifetimeMillis) * time.Millisecond; lifetime > 0 {
		c.renewAt = time.Now().Add(lifetime / 2)
	}
	return err
}

func (c *Conn) exchange(req kmsg.Request, resp kmsg.Response) error {
	sent, err := c.send(req)
	if err != nil {
		return err
	}
	body, err := c.receive(sent)
	if err != nil {
		return err
	}
	resp.SetVersion(req.GetVersion())
	return resp.ReadFrom(body)
}

// renewLogin repeats a login that is half way to its end, unless replies are still to be read.
func (c *Conn) renewLogin() error {
	if c.unanswered.Load() > 0 || c.renewAt.IsZero() || time.Now().Before(c.renewAt) {
		return nil
	}
	return c.report(c.logIn())
}

// probe pings a listener of any kind without credentials: one that speaks TLS answers with an alert.
func (c *Conn) probe(ctx context.Context) error {
	_, err := c.roundTrip(ctx, func() (Sent, error) {
		sent := c.begin(kmsg.ApiVersions.Int16(), 0, false)
		c.out = append(c.out, make([]byte, protocol.SizeLength+protocol.ProbeSize-len(c.out))...)
		return sent, c.flush()
	}, c.receive)
	if errors.Is(err, errSpeaksTLS) {
		return nil
	}
	return err
}
