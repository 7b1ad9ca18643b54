package auth

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/wait"
)

// A connection lasts no longer than what its client proved itself with. Two such proofs can be taken
// back while a node runs: a stored SCRAM credential, and the trust in a certificate. Each is checked
// before every request, which costs a comparison while nothing has changed. A connection that sends
// nothing is checked by [Listener.Watch].

// watchInterval is how often a listener looks at the connections that it watches.
const watchInterval = time.Second

// ErrBehind puts off a login that this node cannot judge now. Unlike a [Refusal] it is not for the
// client to hear, which would give up and not try again.
var ErrBehind = errors.New("this node is behind the metadata, and so cannot check a stored user's password; " +
	"if that user is a controller's, declare it in sasl.jaas.config")

// A storedLogin is the credential in the metadata that a login was checked against.
type storedLogin struct {
	user       string
	mechanism  metadata.SCRAMMechanism
	credential metadata.SCRAMCredential
	foundAt    atomic.Uint64 // the index of an image that has it
}

// IsStored reports whether the login rests on a credential in the metadata. It is safe for
// concurrent use.
func (l *Login) IsStored() bool { return l.stored.Load() != nil }

// CheckStored returns an error if image lacks the credential that the login rests on. It is safe for
// concurrent use.
func (l *Login) CheckStored(image *metadata.Image) error {
	s := l.stored.Load()
	if s == nil || s.foundAt.Load() == image.Index() {
		return nil
	}
	switch current := image.SCRAMCredential(s.user, s.mechanism); {
	case current == nil:
		return fmt.Errorf("its user %.100q has been deleted", s.user)
	case *current != s.credential:
		return fmt.Errorf("the password of its user %.100q has been changed", s.user)
	}
	s.foundAt.Store(image.Index())
	return nil
}

// A ClientCertificate is the chain that a client presented in its handshake.
type ClientCertificate struct {
	keyring  *keyring
	chain    []*x509.Certificate // the client's own comes first
	verified atomic.Pointer[verification]
}

// A verification holds while the authorities stay the same, and until a certificate expires.
type verification struct {
	authorities *x509.CertPool
	until       time.Time
}

// Presented returns nil if the chain is empty.
func (l *Listener) Presented(chain []*x509.Certificate) *ClientCertificate {
	if len(chain) == 0 {
		return nil
	}
	return &ClientCertificate{keyring: l.keyring, chain: chain}
}

// Check returns an error if a handshake would refuse the certificate now. It is safe for concurrent use.
func (c *ClientCertificate) Check(now time.Time) error {
	authorities := c.keyring.current.Load().authorities
	if v := c.verified.Load(); v != nil && v.authorities == authorities && !now.After(v.until) {
		return nil
	}
	intermediates, _ := contents{certificates: c.chain}.pool() // the chain is not empty
	paths, err := c.chain[0].Verify(x509.VerifyOptions{
		Roots: authorities, Intermediates: intermediates, CurrentTime: now,
		KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	if err != nil {
		return fmt.Errorf("its certificate is no longer trusted: %w", err)
	}
	first := slices.MinFunc(paths[0], func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
	c.verified.Store(&verification{authorities: authorities, until: first.NotAfter})
	return nil
}

// A watchList holds the checks of a listener's connections, of which there are no more than those.
type watchList struct {
	mu     sync.Mutex
	checks map[uint64]func()
	added  uint64
}

// Watch has check called every second, on a goroutine of the listener's, until stop. It is for
// connections with a stored login or a certificate. check must not block.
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
