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

// renewalInterval is how often a listener looks at its files.
const renewalInterval = time.Second

// A keyring is a listener's certificate and what it trusts, as its files now have them. Each is renewed
// by itself, so that a bad keystore holds up no revocation, and a bad truststore no new certificate.
type keyring struct {
	settings    *config.TLS
	fsys        vfs.FS
	logger      *slog.Logger
	certificate atomic.Pointer[tls.Certificate] // nil on a node that only connects, and has none
	trust       atomic.Pointer[trust]

	// Only load and renew use these.
	keystore, truststore source
}

// A source is what a keyring remembers of a store.
type source struct {
	inUse     []byte
	complaint string // the last that was logged
}

func (s *source) holds(data []byte) bool { return s.inUse != nil && bytes.Equal(data, s.inUse) }

// isNews reports whether err is an error, and another than the last time.
func (s *source) isNews(err error) bool {
	last := s.complaint
	s.complaint = ""
	if err != nil {
		s.complaint = err.Error()
	}
	return err != nil && s.complaint != last
}

func readStore(fsys vfs.FS, store config.Store) ([]byte, error) {
	if store.Path == "" {
		return []byte(store.PEM), nil
	}
	return vfs.ReadFile(fsys, store.Path)
}

func blame(what string, store config.Store, err error) error {
	return fmt.Errorf("cannot use the %s %s: %w", what, cmp.Or(store.Path, "in the settings"), err)
}

// load reads the files for the first time, when any flaw in them is an error.
func (k *keyring) load() error {
	k.trust.Store(&trust{})
	if _, err := k.loadKeystore(); err != nil {
		return err
	}
	_, err := k.loadTruststore()
	return cmp.Or(err, k.badList())
}

// loadKeystore reports whether it has put a new certificate to use.
func (k *keyring) loadKeystore() (changed bool, err error) {
	store := k.settings.Keystore
	if !store.IsSet() {
		return false, nil
	}
	chain, err := readStore(k.fsys, store)
	if err != nil {
		return false, blame("keystore", store, err)
	}
	key, err := readStore(k.fsys, k.settings.Key)
	if err != nil {
		return false, blame("key", k.settings.Key, err)
	}
	data := slices.Concat(chain, key)
	if k.keystore.holds(data) {
		return false, nil
	}
	certificate, err := parseCertificate(data, store.Password, k.settings.Key.Password)
	if err != nil {
		return false, blame("keystore", store, err)
	}
	k.keystore.inUse = data
	k.certificate.Store(certificate)
	return true, nil
}

// loadTruststore reports whether it has put a new truststore to use.
func (k *keyring) loadTruststore() (changed bool, err error) {
	store := k.settings.Truststore
	if !store.IsSet() {
		return false, nil
	}
	data, err := readStore(k.fsys, store)
	if err != nil {
		return false, blame("truststore", store, err)
	}
	if k.truststore.holds(data) {
		return false, nil
	}
	next, err := parseTrust(data, store)
	if err != nil {
		return false, blame("truststore", store, err)
	}
	if next.badList != nil {
		next.keepListsOf(k.trust.Load())
	}
	k.truststore.inUse = data
	k.trust.Store(next)
	return true, nil
}

func (k *keyring) badList() error {
	if err := k.trust.Load().badList; err != nil {
		return blame("truststore", k.settings.Truststore, err)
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

// renew keeps what it has of a store while that is unusable, as it is half way through a renewal.
func (k *keyring) renew() {
	changed, err := k.loadKeystore()
	if k.keystore.isNews(err) {
		k.logger.Warn("keeping the old TLS certificates", "reason", err)
	} else if changed {
		k.logger.Info("renewed the TLS certificates", "expires", k.certificate.Load().Leaf.NotAfter)
	}

	changed, err = k.loadTruststore()
	switch {
	case k.truststore.isNews(err):
		k.logger.Warn("keeping the old truststore", "reason", err)
	case changed && k.badList() != nil:
		k.logger.Warn("renewed the truststore, but keeping the old revocation list", "reason", k.badList())
	case changed:
		k.logger.Info("renewed the truststore", "revocation_lists", len(k.trust.Load().lists))
	}
}

// warnIfPublic does not refuse: orchestrators often mount secrets that way, inside a container.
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
		// Connections are long, and a resumed one would outlive a change of the truststore.
		SessionTicketsDisabled: true,
	}
}

func (k *keyring) serverConfig() *tls.Config {
	outer := k.baseConfig()
	outer.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
		trusted, c := k.trust.Load(), k.baseConfig()
		c.Certificates = []tls.Certificate{*k.certificate.Load()}
		c.ClientAuth, c.ClientCAs, c.VerifyConnection = k.settings.ClientAuth, trusted.authorities, trusted.checkHandshake
		return c, nil
	}
	return outer
}

func (k *keyring) clientConfig(host string) *tls.Config {
	trusted, c := k.trust.Load(), k.baseConfig()
	c.ServerName, c.RootCAs, c.VerifyConnection = host, trusted.authorities, trusted.checkHandshake
	if certificate := k.certificate.Load(); certificate != nil {
		c.Certificates = []tls.Certificate{*certificate}
	}
	if !k.settings.VerifyHostName {
		c.InsecureSkipVerify = true // Go has no other way to leave out the name; the chain is checked here
		c.VerifyConnection = func(state tls.ConnectionState) error {
			_, err := trusted.verify(state.PeerCertificates, x509.ExtKeyUsageServerAuth, time.Now()) // a server sends at least one
			return err
		}
	}
	return c
}
