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

// A keyring is a listener's certificate and authorities, as its files now have them.
type keyring struct {
	settings *config.TLS
	fsys     vfs.FS
	logger   *slog.Logger
	current  atomic.Pointer[keys]

	// Only load and renew use these.
	seen      [3][]byte // the keystore, the key and the truststore in use
	complaint string
}

type keys struct {
	certificate *tls.Certificate // nil on a node that only connects, and has none
	authorities *x509.CertPool   // nil for the system's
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

// load reads the files, and reports whether it has put new keys to use.
func (k *keyring) load() (changed bool, err error) {
	var data [3][]byte
	names := [...]string{"keystore", "key", "truststore"}
	for i, store := range []config.Store{k.settings.Keystore, k.settings.Key, k.settings.Truststore} {
		data[i], err = readStore(k.fsys, store)
		if err != nil {
			return false, blame(names[i], store, err)
		}
	}
	if k.current.Load() != nil && slices.EqualFunc(data[:], k.seen[:], bytes.Equal) {
		return false, nil
	}
	var next keys
	if store := k.settings.Keystore; store.IsSet() {
		next.certificate, err = parseCertificate(slices.Concat(data[0], data[1]), store.Password, k.settings.Key.Password)
		if err != nil {
			return false, blame("keystore", store, err)
		}
	}
	if now := k.current.Load(); now != nil && bytes.Equal(data[2], k.seen[2]) {
		next.authorities = now.authorities // so that no client's certificate is verified again
	} else if store := k.settings.Truststore; store.IsSet() {
		next.authorities, err = parseAuthorities(data[2], store)
		if err != nil {
			return false, blame("truststore", store, err)
		}
	}
	k.seen = data
	k.current.Store(&next)
	return true, nil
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

func parseAuthorities(data []byte, store config.Store) (*x509.CertPool, error) {
	c, err := parseStore(data, store.Password, nil)
	if err != nil {
		return nil, err
	}
	return c.pool()
}

// renew keeps the old keys while the files are unusable, as they are half way through a renewal.
func (k *keyring) renew() {
	changed, err := k.load()
	switch {
	case changed:
		k.complaint = ""
		k.logger.Info("renewed the TLS certificates", "expires", k.expiry())
	case err != nil && err.Error() != k.complaint:
		k.complaint = err.Error()
		k.logger.Warn("keeping the old TLS certificates", "reason", err)
	}
}

func (k *keyring) expiry() time.Time {
	if certificate := k.current.Load().certificate; certificate != nil {
		return certificate.Leaf.NotAfter
	}
	return time.Time{}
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
		now, c := k.current.Load(), k.baseConfig()
		c.Certificates, c.ClientAuth, c.ClientCAs = []tls.Certificate{*now.certificate}, k.settings.ClientAuth, now.authorities
		return c, nil
	}
	return outer
}

func (k *keyring) clientConfig(host string) *tls.Config {
	now, c := k.current.Load(), k.baseConfig()
	c.ServerName, c.RootCAs = host, now.authorities
	if now.certificate != nil {
		c.Certificates = []tls.Certificate{*now.certificate}
	}
	if !k.settings.VerifyHostName {
		c.InsecureSkipVerify = true // Go has no other way to leave out the name; the chain is checked here
		c.VerifyConnection = func(state tls.ConnectionState) error {
			intermediates, _ := contents{certificates: state.PeerCertificates}.pool() // a server sends at least one
			_, err := state.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: now.authorities, Intermediates: intermediates})
			return err
		}
	}
	return c
}
