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

// A loginState is the authentication state of a connection.
type loginState struct {
	certificate   *auth.ClientCertificate   // nil if it presented none
	login         *auth.Login               // nil on a listener without SASL
	rawTokens     bool                      // tokens have no request header (SaslHandshake v0)
	loginErr      error                     // why the login failed; Handle closes the connection after the reply
	watched       bool                      // see watchForRevocation
	keepOpenUntil atomic.Pointer[time.Time] // see postponeRevocation
}

// authenticate runs when the connection opens. On a SASL listener it prepares the login. On any other it
// sets the principal, from the client's certificate if there is one.
func (c *connection) authenticate() error {
	listener := c.Security[c.listener]
	c.certificate = listener.NewClientCertificate(c.socket.Certificates)
	c.login = listener.NewLogin()
	var own *x509.Certificate
	if c.certificate != nil {
		own = c.socket.Certificates[0]
		c.watchForRevocation()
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

// Handle implements [server.ConnHandler], and is where every request enters this package. It checks that
// the client's credentials have not been revoked, and passes the request to dispatch. On a SASL listener
// it allows only the requests of a login until one has succeeded, and again once that has expired.
func (c *connection) Handle(frame []byte, out *server.Output) (server.DelayedReply, error) {
	if err := c.checkRevoked(); err != nil {
		return nil, err
	}
	if c.rawTokens {
		return nil, c.handleRawToken(frame, out)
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
	delayed, err := c.dispatch(header, body, out)
	if errors.Is(c.loginErr, auth.ErrStaleMetadata) {
		return nil, server.ResetError{Cause: c.loginErr}
	}
	if err == nil && c.loginErr != nil {
		err = server.ExplainedError{Cause: c.loginErr}
	}
	return delayed, err
}

// isAuthenticated is false on a SASL listener until the first login has succeeded. Until then the client
// does not count as ANONYMOUS: it has none of that user's rights, and cannot use up the quota of a client
// id that it names.
func (c *connection) isAuthenticated() bool { return c.login == nil || c.login.Principal() != "" }

// isPartOfLogin reports whether a request of that API is allowed while the connection has no valid login.
func (c *connection) isPartOfLogin(key kmsg.Key) bool {
	if c.login.Exchanging() {
		return key == kmsg.SASLAuthenticate
	}
	return key == kmsg.SASLHandshake || key == kmsg.ApiVersions && !c.isAuthenticated()
}

// saslHandshake serves key 17. On a connection that has logged in, it starts a re-authentication.
func saslHandshake(c *call, req *kmsg.SASLHandshakeRequest) kmsg.Response {
	resp := kmsg.NewPtrSASLHandshakeResponse()
	if c.login == nil {
		resp.ErrorCode = kerr.IllegalSaslState.Code
		return resp
	}
	resp.SupportedMechanisms = c.login.Mechanisms()
	c.loginErr = c.login.Begin(req.Mechanism, c.storedUsers())
	if c.loginErr != nil {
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
	resp.SASLAuthBytes, c.loginErr = c.stepLogin(req.SASLAuthBytes)
	if errors.Is(c.loginErr, auth.ErrStaleMetadata) {
		return nil
	}
	if refusal, ok := errors.AsType[*auth.Refusal](c.loginErr); ok {
		resp.ErrorCode, resp.ErrorMessage = kerr.SaslAuthenticationFailed.Code, &refusal.Public
	} else if !c.login.Exchanging() {
		resp.SessionLifetimeMillis = c.login.Lifetime().Milliseconds()
	}
	return resp
}

// handleRawToken serves a SASL token that has no request header. Such an exchange has no error responses,
// so a failure just closes the connection.
func (c *connection) handleRawToken(token []byte, out *server.Output) error {
	answer, err := c.stepLogin(token)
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

// stepLogin passes a token to the SASL mechanism, and returns its answer. When the first login succeeds,
// it sets the connection's principal.
func (c *connection) stepLogin(token []byte) ([]byte, error) {
	first := !c.isAuthenticated()
	answer, err := c.login.Step(token)
	if c.login.IsRevocable() {
		c.watchForRevocation()
	}
	switch {
	case errors.Is(err, auth.ErrStaleMetadata):
	case err != nil:
		c.Requests.FailedLogins.Add(1)
	case first && !c.login.Exchanging():
		c.setPrincipal(c.login.Principal())
		c.socket.LoggedIn()
	}
	return answer, err
}
