package auth

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/vfs"
)

// renewalInterval is how often a listener checks its keystore and truststore for changes.
const renewalInterval = time.Second

// A keyring holds a listener's certificate and truststore, and reloads them when their files change. The
// two are reloaded independently. A bad keystore therefore does not delay a revocation, and a bad
// truststore does not delay a new certificate.
type keyring struct {
	settings    *config.TLS
	fsys        vfs.FS
	logger      *slog.Logger
	certificate atomic.Pointer[tls.Certificate] // nil on a node that only connects, and has none
	trust       atomic.Pointer[trustSet]

	// Only load and renew use these.
	keystore, truststore storeState
}

// A storeState is what a keyring remembers about a store between reloads.
type storeState struct {
	inUse     []byte // the bytes that were last loaded successfully
	lastError string // of the last reload; "" if that succeeded
}

func (s *storeState) isInUse(data []byte) bool { return s.inUse != nil && bytes.Equal(data, s.inUse) }

// noteError records the result of a reload. It reports whether err is an error that differs from the
// previous result, so that each error is logged once.
func (s *storeState) noteError(err error) bool {
	last := s.lastError
	s.lastError = ""
	if err != nil {
		s.lastError = err.Error()
	}
	return err != nil && s.lastError != last
}

func readStore(fsys vfs.FS, store config.Store) ([]byte, error) {
	if store.Path == "" {
		return []byte(store.PEM), nil
	}
	return vfs.ReadFile(fsys, store.Path)
}

func storeError(what string, store config.Store, err error) error {
	return fmt.Errorf("cannot use the %s %s: %w", what, cmp.Or(store.Path, "in the settings"), err)
}

// load reads the stores for the first time. Any flaw in them is an error, whereas renew only logs it.
func (k *keyring) load() error {
	k.trust.Store(&trustSet{})
	if _, err := k.loadKeystore(); err != nil {
		return err
	}
	_, err := k.loadTruststore()
	return cmp.Or(err, k.crlErr())
}

// loadKeystore reads the keystore, and switches to its certificate if it has changed and is valid.
func (k *keyring) loadKeystore() (changed bool, err error) {
	store := k.settings.Keystore
	if !store.IsSet() {
		return false, nil
	}
	chain, err := readStore(k.fsys, store)
	if err != nil {
		return false, storeError("keystore", store, err)
	}
	key, err := readStore(k.fsys, k.settings.Key)
	if err != nil {
		return false, storeError("key", k.settings.Key, err)
	}
	data := slices.Concat(chain, key)
	if k.keystore.isInUse(data) {
		return false, nil
	}
	certificate, err := parseCertificate(data, store.Password, k.settings.Key.Password)
	if err != nil {
		return false, storeError("keystore", store, err)
	}
	k.keystore.inUse = data
	k.certificate.Store(certificate)
	return true, nil
}

// loadTruststore reads the truststore, and switches to it if it has changed and can be parsed.
func (k *keyring) loadTruststore() (changed bool, err error) {
	store := k.settings.Truststore
	if !store.IsSet() {
		return false, nil
	}
	data, err := readStore(k.fsys, store)
	if err != nil {
		return false, storeError("truststore", store, err)
	}
	if k.truststore.isInUse(data) {
		return false, nil
	}
	next, err := parseTrust(data, store)
	if err != nil {
		return false, storeError("truststore", store, err)
	}
	if next.crlErr != nil {
		next.keepCRLsOf(k.trust.Load())
	}
	k.truststore.inUse = data
	k.trust.Store(next)
	return true, nil
}

func (k *keyring) crlErr() error {
	if err := k.trust.Load().crlErr; err != nil {
		return storeError("truststore", k.settings.Truststore, err)
	}
	return nil
}

func parseCertificate(data []byte, password, keyPassword config.Secret) (*tls.Certificate, error) {
	c, err := parseStore(data, password, &keyPassword)
	if err != nil {
		return nil, err
	}
	chain, err := c.chain()
	switch now := time.Now(); {
	case err != nil:
		return nil, err
	case now.After(chain.Leaf.NotAfter):
		return nil, fmt.Errorf("its certificate expired at %s", chain.Leaf.NotAfter.Format(time.RFC3339))
	case now.Before(chain.Leaf.NotBefore):
		return nil, fmt.Errorf("its certificate is not valid before %s", chain.Leaf.NotBefore.Format(time.RFC3339))
	}
	return chain, nil
}

// renew reloads both stores. If one is unusable, as while its file is being replaced, the previous
// version stays in use.
func (k *keyring) renew() {
	changed, err := k.loadKeystore()
	isNewError := k.keystore.noteError(err)
	if isNewError {
		k.logger.Warn("keeping the old TLS certificates", "reason", err)
	} else if changed {
		k.logger.Info("renewed the TLS certificates", "expires", k.certificate.Load().Leaf.NotAfter)
	}

	changed, err = k.loadTruststore()
	isNewError = k.truststore.noteError(err)
	switch {
	case isNewError:
		k.logger.Warn("keeping the old truststore", "reason", err)
	case changed && k.crlErr() != nil:
		k.logger.Warn("renewed the truststore, but keeping the old revocation list", "reason", k.crlErr())
	case changed:
		k.logger.Info("renewed the truststore", "revocation_lists", len(k.trust.Load().crls))
	}
}

// warnIfPublic logs a warning if every user can read the key's file. It is not an error, because
// orchestrators often mount secrets that way inside a container.
func (k *keyring) warnIfPublic() {
	path := cmp.Or(k.settings.Key.Path, k.settings.Keystore.Path)
	if info, err := k.fsys.Stat(path); path != "" && err == nil && info.Mode().Perm()&0o004 != 0 {
		k.logger.Warn("every user of this machine can read the TLS key: run chmod o-r on it", "file", path)
	}
}

func (k *keyring) baseConfig() *tls.Config {
	return &tls.Config{
		MinVersion:   k.settings.MinVersion,
		MaxVersion:   k.settings.MaxVersion,
		CipherSuites: k.settings.CipherSuites,
		// A resumed TLS session would skip the check against the current truststore. Connections are
		// long-lived, so resumption would save little.
		SessionTicketsDisabled: true,
	}
}

func (k *keyring) serverConfig() *tls.Config {
	outer := k.baseConfig()
	outer.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
		trusted, c := k.trust.Load(), k.baseConfig()
		c.Certificates = []tls.Certificate{*k.certificate.Load()}
		c.ClientAuth = k.settings.ClientAuth
		c.ClientCAs, c.VerifyConnection = trusted.authorities, trusted.checkHandshake
		return c, nil
	}
	return outer
}

func (k *keyring) clientConfig(host string) *tls.Config {
	trusted, c := k.trust.Load(), k.baseConfig()
	c.ServerName = host
	c.RootCAs, c.VerifyConnection = trusted.authorities, trusted.checkHandshake
	if certificate := k.certificate.Load(); certificate != nil {
		c.Certificates = []tls.Certificate{*certificate}
	}
	if !k.settings.VerifyHostName {
		// Go can skip the host name check only by skipping all checks, so VerifyConnection verifies the
		// chain instead.
		c.InsecureSkipVerify = true
		c.VerifyConnection = func(state tls.ConnectionState) error {
			// A server always sends at least one certificate.
			_, err := trusted.verify(state.PeerCertificates, x509.ExtKeyUsageServerAuth, time.Now())
			return err
		}
	}
	return c
}
