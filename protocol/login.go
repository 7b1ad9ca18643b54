package protocol

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
)

// maxLoginRounds is well above the two that SCRAM needs.
const maxLoginRounds = 8

// A LoginError is a listener's refusal of a mechanism or of credentials.
type LoginError struct {
	Code   *kerr.Error
	Reason string // may be empty
}

func (e *LoginError) Error() string {
	if e.Reason == "" {
		return e.Code.Error()
	}
	return e.Code.Message + ": " + e.Reason
}

// Unwrap returns the code.
func (e *LoginError) Unwrap() error { return e.Code }

// Handshake proposes a SASL mechanism. It returns the mechanisms that the listener offers, also together
// with a [LoginError].
func (c *Client) Handshake(mechanism string) (offered []string, err error) {
	req := &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism}
	resp, err := Request[*kmsg.SASLHandshakeResponse](c, req)
	if err != nil || resp.ErrorCode == 0 {
		return resp.SupportedMechanisms, err
	}
	refused := &LoginError{Code: kerr.TypedErrorForCode(resp.ErrorCode)}
	if refused.Code == kerr.UnsupportedSaslMechanism {
		refused.Reason = fmt.Sprintf("it takes %s, not %s",
			strings.Join(resp.SupportedMechanisms, " or "), mechanism)
	}
	return resp.SupportedMechanisms, refused
}

// LogIn authenticates, or authenticates again, with the listener at address. It returns how long
// the login lasts, or 0 if it does not expire. Only the mechanism uses ctx and address.
func (c *Client) LogIn(
	ctx context.Context, mechanism sasl.Mechanism, address string,
) (time.Duration, error) {
	if _, err := c.Handshake(mechanism.Name()); err != nil {
		return 0, err
	}
	session, token, err := mechanism.Authenticate(ctx, address)
	if err != nil {
		return 0, err
	}
	for range maxLoginRounds {
		resp, err := c.authenticate(token)
		if err != nil {
			return 0, err
		}
		var done bool
		done, token, err = session.Challenge(resp.SASLAuthBytes)
		if err != nil {
			return 0, err
		}
		if done && len(token) == 0 {
			return time.Duration(resp.SessionLifetimeMillis) * time.Millisecond, nil
		}
	}
	return 0, errors.New("the login does not come to an end")
}

func (c *Client) authenticate(token []byte) (*kmsg.SASLAuthenticateResponse, error) {
	req := &kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: token}
	resp, err := Request[*kmsg.SASLAuthenticateResponse](c, req)
	if err != nil || resp.ErrorCode == 0 {
		return resp, err
	}
	refused := &LoginError{Code: kerr.TypedErrorForCode(resp.ErrorCode)}
	if resp.ErrorMessage != nil {
		refused.Reason = *resp.ErrorMessage
	}
	return nil, refused
}
