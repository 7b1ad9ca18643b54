package auth

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
)

// A mechanism is a SASL mechanism that is enabled on a listener.
type mechanism struct {
	config.Mechanism
	begin beginFunc
}

// A beginFunc starts an exchange. The image holds the stored SCRAM credentials, and is nil if they may be
// stale.
type beginFunc func(*metadata.Image) exchange

// An exchange is the server's side of one login.
type exchange interface {
	// step answers one token from the client. result is nil until the last step of a successful login.
	step(token []byte) (answer []byte, result *loginResult, err error)
}

// A loginResult says who has logged in, and with which credential.
type loginResult struct {
	user    string
	expires time.Time    // zero if the credential does not expire
	stored  *storedLogin // nil unless the credential is in the metadata
	signed  *signedLogin // nil unless the credential is a token
}

// A Refusal is a failed login. Its Error is for the operator, and holds no secret.
type Refusal struct {
	Public string // for the client: Kafka's text, which never says whether a user exists
	reason string
}

func (r *Refusal) Error() string { return "authentication failed: " + r.reason }

func refuse(public, format string, args ...any) error {
	return &Refusal{Public: public, reason: fmt.Sprintf(format, args...)}
}

// A Login is the SASL state of one connection, through its first login and any re-authentications
// (KIP-368).
//
// The caller calls Begin for a SaslHandshake request, and then Step for each token for as long as
// Exchanging reports true. It calls Check before it serves any other request. Only the methods that say
// so are safe for concurrent use.
type Login struct {
	listener  *Listener
	requested *mechanism // by the latest handshake
	exchange  exchange   // nil except between a handshake and its end

	current *mechanism // of the login in effect; nil until the first one succeeds
	user    string
	expires time.Time
	stored  atomic.Pointer[storedLogin]
	signed  atomic.Pointer[signedLogin]
}

// NewLogin returns the state for a new connection, or nil on a listener without SASL.
func (l *Listener) NewLogin() *Login {
	if l.Protection.SASL == nil {
		return nil
	}
	return &Login{listener: l}
}

// Mechanisms lists the names of the listener's enabled mechanisms.
func (l *Login) Mechanisms() (names []string) {
	for _, m := range l.listener.mechanisms {
		names = append(names, m.Name)
	}
	return names
}

// Begin starts an exchange. SCRAM checks the user against the settings, and then against the credentials
// stored in image. If image is nil, Step fails with [ErrStaleMetadata] for a SCRAM user that the settings
// do not declare.
func (l *Login) Begin(mechanismName string, image *metadata.Image) error {
	i := slices.Index(l.Mechanisms(), mechanismName)
	if i < 0 {
		return fmt.Errorf("it asked for a SASL mechanism that is not in sasl.enabled.mechanisms: %.30q", mechanismName)
	}
	l.requested = &l.listener.mechanisms[i]
	l.exchange = l.requested.begin(image)
	return nil
}

// Exchanging reports whether an exchange has begun and expects another Step.
func (l *Login) Exchanging() bool { return l.exchange != nil }

// Step answers the client's next token. An error is a [Refusal] or [ErrStaleMetadata], and the caller
// must then close the connection. Before it returns an error, Step sleeps for the listener's failed
// authentication delay.
func (l *Login) Step(token []byte) ([]byte, error) {
	answer, result, err := l.exchange.step(token)
	if err == nil && result != nil {
		err = l.accept(*result)
	}
	if err != nil {
		time.Sleep(l.listener.Protection.SASL.FailureDelay)
		return nil, fmt.Errorf("%s %w", l.requested.Name, err)
	}
	return answer, nil
}

// accept puts a successful login into effect. It lasts until its credential expires or the mechanism's
// MaxSession has passed, whichever comes first.
func (l *Login) accept(p loginResult) error {
	if l.current != nil && (l.requested != l.current || p.user != l.user) {
		return refuse("Cannot change the principal or the mechanism during re-authentication",
			"%.100q tried to go on as %.100q, or with another mechanism", l.user, p.user)
	}
	limit := time.Now().Add(l.requested.MaxSession)
	if l.requested.MaxSession > 0 && (p.expires.IsZero() || limit.Before(p.expires)) {
		p.expires = limit
	}
	l.exchange = nil
	l.current, l.user, l.expires = l.requested, p.user, p.expires
	l.stored.Store(p.stored)
	l.signed.Store(p.signed)
	return nil
}

// Principal is "" until the first login has succeeded.
func (l *Login) Principal() string {
	if l.current == nil {
		return ""
	}
	return userPrefix + l.user
}

// Lifetime is how long the login has left, or 0 if it does not end.
func (l *Login) Lifetime() time.Duration {
	if l.expires.IsZero() {
		return 0
	}
	return max(time.Until(l.expires), time.Millisecond)
}

// The reasons for which a connection may not send ordinary requests.
var (
	errNoLogin = errors.New("it sent a request before logging in; this listener needs SASL")
	errExpired = errors.New("its SASL login has expired, and it did not log in again")
)

// Check returns nil if the connection may send ordinary requests at that time.
func (l *Login) Check(now time.Time) error {
	switch {
	case l.current == nil || l.exchange != nil:
		return errNoLogin
	case !l.expires.IsZero() && now.After(l.expires):
		return errExpired
	}
	return nil
}
