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

// A mechanism is one way to log in, ready for use.
type mechanism struct {
	config.Mechanism
	begin beginFunc
}

// A beginFunc starts an exchange. The image has the stored credentials, and may be nil.
type beginFunc func(*metadata.Image) exchange

// An exchange is the server's side of one login.
type exchange interface {
	// step answers one token of the client's. The proof comes with the last answer.
	step(token []byte) (answer []byte, proven *proof, err error)
}

type proof struct {
	user    string
	expires time.Time    // zero if the credential does not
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

// A Login is the SASL state of one connection: the first login, and those that renew it (KIP-368).
type Login struct {
	listener *Listener
	asked    *mechanism
	exchange exchange // nil except between a handshake and its end

	used    *mechanism // nil until the first login succeeds
	user    string
	expires time.Time
	stored  atomic.Pointer[storedLogin]
	signed  atomic.Pointer[signedLogin]
}

// NewLogin returns nil on a listener without SASL.
func (l *Listener) NewLogin() *Login {
	if l.Protection.SASL == nil {
		return nil
	}
	return &Login{listener: l}
}

// Mechanisms lists those on offer.
func (l *Login) Mechanisms() (names []string) {
	for _, m := range l.listener.mechanisms {
		names = append(names, m.Name)
	}
	return names
}

// Begin starts an exchange, against the credentials in image. With a nil image, a user whom the
// settings do not declare gets [ErrBehind].
func (l *Login) Begin(mechanismName string, image *metadata.Image) error {
	i := slices.Index(l.Mechanisms(), mechanismName)
	if i < 0 {
		return fmt.Errorf("it asked for a SASL mechanism that is not in sasl.enabled.mechanisms: %.30q", mechanismName)
	}
	l.asked = &l.listener.mechanisms[i]
	l.exchange = l.asked.begin(image)
	return nil
}

// Exchanging reports whether Step is due.
func (l *Login) Exchanging() bool { return l.exchange != nil }

// Step answers the client's next token. An error is a [Refusal] or [ErrBehind], comes after the
// listener's delay, and must end the connection.
func (l *Login) Step(token []byte) ([]byte, error) {
	answer, proven, err := l.exchange.step(token)
	if err == nil && proven != nil {
		err = l.accept(*proven)
	}
	if err != nil {
		time.Sleep(l.listener.Protection.SASL.FailureDelay)
		return nil, fmt.Errorf("%s %w", l.asked.Name, err)
	}
	return answer, nil
}

func (l *Login) accept(p proof) error {
	if l.used != nil && (l.asked != l.used || p.user != l.user) {
		return refuse("Cannot change the principal or the mechanism during re-authentication",
			"%.100q tried to go on as %.100q, or with another mechanism", l.user, p.user)
	}
	if limit := time.Now().Add(l.asked.MaxSession); l.asked.MaxSession > 0 && (p.expires.IsZero() || limit.Before(p.expires)) {
		p.expires = limit
	}
	l.exchange, l.used, l.user, l.expires = nil, l.asked, p.user, p.expires
	l.stored.Store(p.stored)
	l.signed.Store(p.signed)
	return nil
}

// Principal is "" until the first login has succeeded.
func (l *Login) Principal() string {
	if l.used == nil {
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
	case l.used == nil || l.exchange != nil:
		return errNoLogin
	case !l.expires.IsZero() && now.After(l.expires):
		return errExpired
	}
	return nil
}
