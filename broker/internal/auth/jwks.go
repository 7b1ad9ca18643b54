package auth

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/MicahParks/jwkset"
	"github.com/MicahParks/keyfunc/v3"
	"github.com/golang-jwt/jwt/v5"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/internal/wait"
)

const (
	maxJWKSBytes = 1 << 20
	// jwksTimeout leaves a client that waits for a new key the time to finish its login.
	jwksTimeout = 5 * time.Second
	// jwksRest is the least time between two reads, whatever tokens clients make up.
	jwksRest = 5 * time.Second
)

// A jwks is the issuer's keys, as last read. They stay in use while the issuer cannot be reached.
//
// jwkset has an HTTP client for this job, but it would refuse good logins. Those that arrive
// together with a new key do not share one read: all but the first wait for its rate limit, or fail.
// One malformed key fails the whole set, and an answer with no keys replaces the good ones.
type jwks struct {
	read    func(context.Context) ([]byte, error)
	current atomic.Pointer[keyfunc.Keyfunc]
	demand  wait.Signal                   // asks for a read, at once or after the rest
	reading atomic.Pointer[chan struct{}] // closed after the next read, and while the reader rests
}

func (l *Listener) openJWKS(ctx context.Context, settings config.OAuth) (*jwks, error) {
	address, err := url.Parse(settings.JWKS)
	if err != nil {
		return nil, err
	}
	k := &jwks{demand: wait.NewSignal()}
	if address.Scheme == "file" {
		k.read = func(context.Context) ([]byte, error) { return vfs.ReadFile(l.FS, address.Path) }
	} else if k.read, err = l.downloader(address, settings.Truststore); err != nil {
		return nil, err
	}
	report := func(err error) {
		if err != nil && ctx.Err() == nil {
			l.Logger.Warn("cannot read the keys of OAUTHBEARER tokens; trying again", "url", withoutSecrets(address), "err", err)
		}
	}
	// An issuer that is down must not keep the node down with it, but a bad file is a mistake.
	if err = k.refresh(ctx); err != nil && address.Scheme == "file" {
		return nil, fmt.Errorf("cannot use sasl.oauthbearer.jwks.endpoint.url: %w", err)
	}
	report(err)
	k.reading.Store(new(make(chan struct{})))
	l.background.Go(func() { k.follow(ctx, settings.Refresh, err != nil, report) })
	return k, nil
}

// withoutSecrets leaves out the user and the query, either of which may hold a token.
func withoutSecrets(address *url.URL) string {
	return (&url.URL{Scheme: address.Scheme, Host: address.Host, Path: address.Path}).String()
}

func (l *Listener) downloader(address *url.URL, truststore config.Store) (func(context.Context) ([]byte, error), error) {
	transport := &http.Transport{
		Proxy:             http.ProxyFromEnvironment,
		DialContext:       func(ctx context.Context, _, address string) (net.Conn, error) { return l.Dial(ctx, address) },
		DisableKeepAlives: true,
		TLSClientConfig:   &tls.Config{MinVersion: tls.VersionTLS12},
	}
	if truststore.IsSet() {
		data, err := readStore(l.FS, truststore)
		if err == nil {
			transport.TLSClientConfig.RootCAs, err = parseAuthorities(data, truststore)
		}
		if err != nil {
			return nil, blame("truststore", truststore, err)
		}
	}
	if address.Scheme == "http" && !IsLoopback(address.Hostname()) {
		l.Logger.Warn("whoever can alter the traffic from the JWKS can log in as anyone: use https", "url", withoutSecrets(address))
	}
	return func(ctx context.Context) ([]byte, error) {
		ctx, cancel := context.WithTimeout(ctx, jwksTimeout)
		defer cancel()
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
		if err != nil {
			return nil, err
		}
		if password, ok := address.User.Password(); ok {
			request.SetBasicAuth(address.User.Username(), password)
		}
		// Without a client there are no redirects, which could lead anywhere, and away from https.
		response, err := transport.RoundTrip(request)
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return nil, fmt.Errorf("HTTP status %d", response.StatusCode)
		}
		return io.ReadAll(io.LimitReader(response.Body, maxJWKSBytes))
	}, nil
}

func (k *jwks) refresh(ctx context.Context) error {
	data, err := k.read(ctx)
	if err != nil {
		return err
	}
	keys, err := parseJWKS(ctx, data)
	if err == nil {
		k.current.Store(&keys)
	}
	return err
}

// parseJWKS skips the keys that it cannot use, as RFC 7517 asks. Issuers list others too.
func parseJWKS(ctx context.Context, data []byte) (keyfunc.Keyfunc, error) {
	var set jwkset.JWKSMarshal
	if err := json.Unmarshal(data, &set); err != nil {
		return nil, fmt.Errorf("it is not a JSON Web Key Set: %w", err)
	}
	storage, usable := jwkset.NewMemoryStorage(), false
	for _, listed := range set.Keys {
		key, err := jwkset.NewJWKFromMarshal(listed, jwkset.JWKMarshalOptions{}, jwkset.JWKValidateOptions{SkipAll: true})
		if err == nil && listed.USE != jwkset.UseEnc && storage.KeyWrite(ctx, key) == nil {
			usable = true
		}
	}
	if !usable {
		return nil, errors.New("it holds no public key for signatures")
	}
	return keyfunc.New(keyfunc.Options{Ctx: ctx, Storage: storage})
}

// follow reads the keys when they are due or asked for, and rests after each time.
func (k *jwks) follow(ctx context.Context, interval time.Duration, failed bool, report func(error)) {
	rest := min(jwksRest, interval)
	for due := interval; ; due = interval - rest {
		if failed {
			due = rest
		}
		select {
		case <-time.After(due):
		case <-k.demand:
		case <-ctx.Done():
		}
		err := k.refresh(ctx)
		failed = err != nil
		report(err)
		close(*k.reading.Load())
		if !wait.Sleep(ctx, rest) {
			return
		}
		k.reading.Store(new(make(chan struct{})))
	}
}

// find returns the key of a token. One that is unknown may be new, so it waits for another read,
// unless there has just been one.
func (k *jwks) find(token *jwt.Token) (any, error) {
	key, err := k.findNow(token)
	if done := k.reading.Load(); err != nil {
		k.demand.Notify()
		<-*done
		return k.findNow(token)
	}
	return key, err
}

func (k *jwks) findNow(token *jwt.Token) (any, error) {
	keys := k.current.Load()
	if keys == nil {
		return nil, errors.New("the issuer's keys have not been read yet")
	}
	return (*keys).Keyfunc(token)
}
