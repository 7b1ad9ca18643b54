package peer

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/ottla-dev/ottla/protocol"
)

// Security provides the TLS and the login that a listener of the other nodes requires.
type Security interface {
	// Encrypt returns socket, or TLS over it.
	Encrypt(ctx context.Context, socket net.Conn, address string) (net.Conn, error)
	// OwnLogin returns the SASL mechanism to log in with, or nil.
	OwnLogin() sasl.Mechanism
	// Refused is called for failures that are probably caused by the settings of one of the two nodes.
	Refused(address string, err error)
}

// secure runs the TLS handshake and the login, unless that has been done.
func (c *Conn) secure(ctx context.Context) error {
	if c.secured || c.security == nil {
		return nil
	}
	c.secured = true
	return c.noteIfRefused(c.closeOnCancel(ctx, func() error {
		encrypted, err := c.security.Encrypt(ctx, c.socket, c.address)
		if err != nil {
			return err
		}
		c.client = protocol.NewClient(encrypted, c.clientID, maxReplyBytes)
		return c.logIn(ctx)
	}))
}

func (c *Conn) logIn(ctx context.Context) error {
	mechanism := c.security.OwnLogin()
	if mechanism == nil {
		return nil
	}
	lifetime, err := c.client.LogIn(ctx, mechanism, c.address)
	c.renewAt = time.Time{}
	if lifetime > 0 {
		c.renewAt = time.Now().Add(lifetime / 2)
	}
	return err
}

// renewLogin logs in again once half of the login's lifetime has passed, unless replies are still to be
// read.
func (c *Conn) renewLogin(ctx context.Context) error {
	if !c.client.Idle() || c.renewAt.IsZero() || time.Now().Before(c.renewAt) {
		return nil
	}
	return c.logIn(ctx)
}

// noteIfRefused returns err. If that is a refused login or a TLS failure, and not merely a lost connection,
// it also calls Security.Refused.
func (c *Conn) noteIfRefused(err error) error {
	if err == nil || c.security == nil {
		return err
	}
	_, refused := errors.AsType[*protocol.LoginError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	op, _ := errors.AsType[*net.OpError](err)
	alerted := op != nil && op.Op == "remote error"
	if refused || untrusted || alerted || errors.Is(err, protocol.ErrSpeaksTLS) {
		c.security.Refused(c.address, err)
	}
	return err
}
