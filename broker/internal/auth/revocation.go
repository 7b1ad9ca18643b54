package auth

import (
	"context"
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/wait"
)

// A connection lasts no longer than the credential that its client authenticated with. Three kinds can be
// revoked while a node runs: a stored SCRAM credential, the key that signed a token, and a client
// certificate. Each is checked before every request, which costs one comparison while nothing has
// changed. A connection that sends nothing is checked through [Listener.Watch].

// watchInterval is how often a listener runs the checks that were passed to Watch.
const watchInterval = time.Second

// ErrStaleMetadata means that this node cannot check a login now, because its metadata is out of date.
// Unlike a [Refusal], it must not be sent to the client, which would treat it as a wrong password and
// stop retrying.
var ErrStaleMetadata = errors.New("this node is behind the metadata, and so cannot check a stored user's password; " +
	"if that user is a controller's, declare it in sasl.jaas.config")

// A storedLogin is the credential in the metadata that a login was checked against.
type storedLogin struct {
	user       string
	mechanism  metadata.SCRAMMechanism
	credential metadata.SCRAMCredential
	checkedAt  atomic.Uint64 // the index of the last image that was found to have it
}

// IsStored reports whether the login used a SCRAM credential that is stored in the metadata. It is safe
// for concurrent use.
func (l *Login) IsStored() bool { return l.stored.Load() != nil }

// CheckStored returns an error if the login used a stored credential that has been deleted or changed in
// image. It is safe for concurrent use.
func (l *Login) CheckStored(image *metadata.Image) error {
	s := l.stored.Load()
	if s == nil || s.checkedAt.Load() == image.Index() {
		return nil
	}
	switch current := image.SCRAMCredential(s.user, s.mechanism); {
	case current == nil:
		return fmt.Errorf("its user %.100q has been deleted", s.user)
	case *current != s.credential:
		return fmt.Errorf("the password of its user %.100q has been changed", s.user)
	}
	s.checkedAt.Store(image.Index())
	return nil
}

// A signedLogin is the issuer's key that verified a login's token.
type signedLogin struct {
	issuer    *jwks
	key       crypto.PublicKey
	checkedIn atomic.Pointer[signingKeys] // the last key set that was found to have it
}

// IsRevocable reports whether the login can be revoked before it expires.
func (l *Login) IsRevocable() bool { return l.IsStored() || l.signed.Load() != nil }

// CheckSigner returns an error if the login used a token whose signing key the issuer no longer lists. It
// compares the keys themselves, since an issuer may reuse a key id. It is safe for concurrent use.
func (l *Login) CheckSigner() error {
	s := l.signed.Load()
	if s == nil {
		return nil
	}
	current := s.issuer.current.Load()
	if s.checkedIn.Load() == current {
		return nil
	}
	key, ok := s.key.(interface{ Equal(crypto.PublicKey) bool })
	if !ok || !slices.ContainsFunc(current.all, func(listed jwt.VerificationKey) bool { return key.Equal(listed) }) {
		return errors.New("the key that signed its token is no longer in the JWKS")
	}
	s.checkedIn.Store(current)
	return nil
}

// A ClientCertificate is the chain that a client presented in its handshake.
type ClientCertificate struct {
	keyring  *keyring
	chain    []*x509.Certificate // the client's own comes first
	verified atomic.Pointer[verification]
}

// A verification caches a successful Check. It is valid while the truststore stays the same, and until
// the first certificate in the verified path expires.
type verification struct {
	trust *trustSet
	until time.Time
}

// NewClientCertificate wraps the chain that a client presented, for later checks. It returns nil if the
// chain is empty.
func (l *Listener) NewClientCertificate(chain []*x509.Certificate) *ClientCertificate {
	if len(chain) == 0 {
		return nil
	}
	return &ClientCertificate{keyring: l.keyring, chain: chain}
}

// Check returns an error if a handshake would refuse the certificate now. It is safe for concurrent use.
func (c *ClientCertificate) Check(now time.Time) error {
	trusted := c.keyring.trust.Load()
	if v := c.verified.Load(); v != nil && v.trust == trusted && !now.After(v.until) {
		return nil
	}
	path, err := trusted.verify(c.chain, x509.ExtKeyUsageClientAuth, now)
	if err != nil {
		return fmt.Errorf("its certificate is no longer trusted: %w", err)
	}
	first := slices.MinFunc(path, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
	c.verified.Store(&verification{trust: trusted, until: first.NotAfter})
	return nil
}

// A watchList holds the checks that were passed to Watch, at most one for each open connection.
type watchList struct {
	mu     sync.Mutex
	checks map[uint64]func()
	added  uint64
}

// Watch calls check every second, on the listener's own goroutine, until stop is called. It is for
// connections with a revocable login or a client certificate. check must not block.
func (l *Listener) Watch(check func()) (stop func()) {
	w := &l.watched
	w.mu.Lock()
	defer w.mu.Unlock()
	id := w.added
	w.added++
	w.checks[id] = check
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.checks, id)
	}
}

func (w *watchList) run(ctx context.Context) {
	for wait.Sleep(ctx, watchInterval) {
		w.mu.Lock()
		checks := slices.Collect(maps.Values(w.checks))
		w.mu.Unlock()
		for _, check := range checks {
			check()
		}
	}
}
