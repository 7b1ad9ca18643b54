package auth

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/sasl"
	"golang.org/x/time/rate"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/internal/wait"
)

// Options configure a Listener. All are required.
type Options struct {
	Protection config.Protection
	Logger     *slog.Logger
	FS         vfs.FS
	Dial       func(ctx context.Context, address string) (net.Conn, error) // used to download a JWKS
}

// A Listener secures the connections of one listener name: those that this node accepts, and those
// that it makes to the same listener of other nodes.
type Listener struct {
	Options
	keyring    *keyring // nil without TLS
	mechanisms []mechanism
	own        sasl.Mechanism // nil if this node does not log in
	watched    watchList

	refusedWarning rate.Sometimes
	stop           context.CancelFunc
	background     sync.WaitGroup
}

// Open reads the listener's keys, and keeps them up to date until Close.
func Open(opts Options) (*Listener, error) {
	l := &Listener{Options: opts, refusedWarning: rate.Sometimes{Interval: 10 * time.Second}}
	var ctx context.Context
	ctx, l.stop = context.WithCancel(context.Background())
	err := l.openTLS(ctx)
	if err == nil && opts.Protection.SASL != nil {
		err = l.openSASL(ctx)
	}
	if err != nil {
		l.Close()
		return nil, err
	}
	if l.keyring != nil || l.Protection.SASL != nil {
		l.watched.checks = make(map[uint64]func())
		l.background.Go(func() { l.watched.run(ctx) })
	}
	return l, nil
}

func (l *Listener) openTLS(ctx context.Context) error {
	if l.Protection.TLS == nil {
		return nil
	}
	l.keyring = &keyring{settings: l.Protection.TLS, fsys: l.FS, logger: l.Logger}
	if err := l.keyring.load(); err != nil {
		return err
	}
	l.keyring.warnIfPublic()
	l.background.Go(func() {
		for wait.Sleep(ctx, renewalInterval) {
			l.keyring.renew()
		}
	})
	return nil
}

func (l *Listener) openSASL(ctx context.Context) (err error) {
	for _, settings := range l.Protection.SASL.Mechanisms {
		m := mechanism{Mechanism: settings}
		switch m.Name {
		case config.Plain:
			m.begin = newPlain(m.Users)
		case config.OAuthBearer:
			m.begin, err = l.newOAuth(ctx, m.OAuth)
		default:
			m.begin, err = newSCRAM(m.Name, m.Users)
		}
		if err != nil {
			return err
		}
		l.mechanisms = append(l.mechanisms, m)
	}
	l.own, err = newOwnLogin(l.Protection.SASL.Own)
	return err
}

// Close stops reloading the keys and checking connections for revocation, and waits for both to end.
func (l *Listener) Close() {
	l.stop()
	l.background.Wait()
}

// ServerTLS returns the configuration for accepted connections, or nil for plain TCP.
func (l *Listener) ServerTLS() *tls.Config {
	if l.keyring == nil {
		return nil
	}
	return l.keyring.serverConfig()
}

// Authenticates reports whether every client must prove who it is.
func (l *Listener) Authenticates() bool {
	p := l.Protection
	return p.SASL != nil || p.TLS != nil && p.TLS.ClientAuth == tls.RequireAndVerifyClientCert
}

// Declares reports whether the settings give the user a password for the mechanism.
func (l *Listener) Declares(mechanismName, user string) bool {
	return slices.ContainsFunc(l.mechanisms, func(m mechanism) bool { return m.Name == mechanismName && m.Users[user] != "" })
}

// PrincipalOf maps the subject of a verified client certificate to a principal, by
// ssl.principal.mapping.rules. For a nil certificate it returns [Anonymous].
func (l *Listener) PrincipalOf(certificate *x509.Certificate) (string, error) {
	if certificate == nil {
		return Anonymous, nil
	}
	subject, err := subjectName(certificate.RawSubject)
	if err != nil {
		return "", err
	}
	name, ok := l.Protection.TLS.Rules.Apply(subject)
	if !ok {
		return "", fmt.Errorf("no rule in ssl.principal.mapping.rules matches %.300q", subject)
	}
	return userPrefix + name, nil
}
