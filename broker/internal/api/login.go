package api

import (
	"crypto/x509"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/auth"
	"github.com/ottla-dev/ottla/broker/internal/server"
	"github.com/ottla-dev/ottla/protocol"
)

// A loginState is how the client of a connection has proved who it is.
type loginState struct {
	certificate *auth.ClientCertificate   // nil if it presented none
	login       *auth.Login               // nil on a listener without SASL
	rawTokens   bool                      // the handshake was of version 0, after which tokens have no header
	refused     error                     // ends the connection once the reply that says so has been written
	watched     bool                      // see watch
	sparedUntil atomic.Pointer[time.Time] // see spareForReply
}

// authenticate learns who the client is, or sets up the login that will tell.
func (c *connection) authenticate() error {
	listener := c.Security[c.listener]
	c.certificate, c.login = listener.Presented(c.socket.Certificates), listener.NewLogin()
	var own *x509.Certificate
	if c.certificate != nil {
		own = c.socket.Certificates[0]
		c.watch()
	}
	if c.login != nil {
		return nil
	}
	principal, err := listener.PrincipalOf(own)
	if err == nil {
		c.setPrincipal(principal)
	}
	return err
}

// Handle implements [server.Session]. On a SASL listener it lets nothing but the login through,
// until that has succeeded and whenever it has expired.
func (c *connection) Handle(frame []byte, out *server.Output) (server.Wait, error) {
	if err := c.revoked(); err != nil {
		return nil, err
	}
	if c.rawTokens {
		return nil, c.rawToken(frame, out)
	}
	header, body, err := protocol.ParseHeader(frame)
	if err != nil {
		return nil, fmt.Errorf("request header: %w", err)
	}
	if c.login == nil {
		return c.dispatch(header, body, out)
	}
	if err := c.login.Check(time.Now()); err != nil && !c.isPartOfLogin(kmsg.Key(header.Key)) {
		return nil, err
	}
	wait, err := c.dispatch(header, body, out)
	if errors.Is(c.refused, auth.ErrBehind) {
		return nil, server.Reset{Cause: c.refused}
	}
	if err == nil && c.refused != nil {
		err = server.Explained{Cause: c.refused}
	}
	return wait, err
}

// isKnown is false until the first login. Till then the client is not even ANONYMOUS: it holds none
// of that user's rights, and cannot use up the quota of a client id that it names.
func (c *connection) isKnown() bool { return c.login == nil || c.login.Principal() != "" }

func (c *connection) isPartOfLogin(key kmsg.Key) bool {
	if c.login.Exchanging() {
		return key == kmsg.SASLAuthenticate
	}
	return key == kmsg.SASLHandshake || key == kmsg.ApiVersions && !c.isKnown()
}

// saslHandshake serves key 17. On a connection that has logged in, it starts a re-authentication.
func saslHandshake(c *call, req *kmsg.SASLHandshakeRequest) kmsg.Response {
	resp := kmsg.NewPtrSASLHandshakeResponse()
	if c.login == nil {
		resp.ErrorCode = kerr.IllegalSaslState.Code
		return resp
	}
	resp.SupportedMechanisms = c.login.Mechanisms()
	c.refused = c.login.Begin(req.Mechanism, c.storedUsers())
	if c.refused != nil {
		resp.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		c.Requests.FailedLogins.Add(1)
	}
	c.rawTokens = req.Version == 0
	return resp
}

// saslAuthenticate serves key 36.
func saslAuthenticate(c *call, req *kmsg.SASLAuthenticateRequest) kmsg.Response {
	resp := kmsg.NewPtrSASLAuthenticateResponse()
	if c.login == nil || !c.login.Exchanging() {
		resp.ErrorCode = kerr.IllegalSaslState.Code
		resp.ErrorMessage = new("SaslAuthenticate request received after successful authentication")
		return resp
	}
	resp.SASLAuthBytes, c.refused = c.step(req.SASLAuthBytes)
	if errors.Is(c.refused, auth.ErrBehind) {
		return nil
	}
	if refusal, ok := errors.AsType[*auth.Refusal](c.refused); ok {
		resp.ErrorCode, resp.ErrorMessage = kerr.SaslAuthenticationFailed.Code, &refusal.Public
	} else if !c.login.Exchanging() {
		resp.SessionLifetimeMillis = c.login.Lifetime().Milliseconds()
	}
	return resp
}

// rawToken has no way to refuse but to close the connection.
func (c *connection) rawToken(token []byte, out *server.Output) error {
	answer, err := c.step(token)
	if err != nil {
		return err
	}
	c.rawTokens = c.login.Exchanging()
	bytes := out.Bytes()
	start := len(bytes)
	bytes = append(append(bytes, make([]byte, protocol.SizeLength)...), answer...)
	protocol.SetSize(bytes[start:], len(bytes)-start)
	out.SetBytes(bytes)
	return nil
}

func (c *connection) step(token []byte) ([]byte, error) {
	first := !c.isKnown()
	answer, err := c.login.Step(token)
	if c.login.IsRevocable() {
		c.watch()
	}
	switch {
	case errors.Is(err, auth.ErrBehind):
	case err != nil:
		c.Requests.FailedLogins.Add(1)
	case first && !c.login.Exchanging():
		c.setPrincipal(c.login.Principal())
		c.socket.LoggedIn()
	}
	return answer, err
}
