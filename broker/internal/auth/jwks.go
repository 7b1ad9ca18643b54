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
	// jwksTimeout bounds one download. It is short enough for a client that waits for a new key to finish
	// its login in time.
	jwksTimeout = 5 * time.Second
	// jwksMinInterval is the least time between two reads, however many tokens with unknown keys arrive.
	jwksMinInterval = 5 * time.Second
)

// A jwks holds the token issuer's signing keys (a JSON Web Key Set), as last read. They stay in use while
// the issuer cannot be reached. refreshLoop reads them again periodically, and when a token names an
// unknown key.
//
// The jwkset library has an HTTP client for this job, but it would refuse good logins. Logins that arrive
// together with a new key do not share one read: all but the first wait for its rate limit, or fail. It
// also fails the whole set for one malformed key, and replaces good keys with a response that is not a
// key set.
type jwks struct {
	read       func(context.Context) ([]byte, error)
	current    atomic.Pointer[signingKeys]
	refreshNow wait.Signal // asks refreshLoop to read as soon as jwksMinInterval allows
	// readDone is closed by the next read, and replaced only when jwksMinInterval has passed.
	readDone atomic.Pointer[chan struct{}]
}

// signingKeys are the usable keys of one read. There may be none.
type signingKeys struct {
	lookup jwt.Keyfunc
	all    []jwt.VerificationKey
}

// errNoKeys reports a key set without usable keys. Such a set still replaces the previous one, because
// that is how an issuer withdraws its last key.
var errNoKeys = errors.New("it holds no public key for signatures, so every token is refused")

func (l *Listener) openJWKS(ctx context.Context, settings config.OAuth) (*jwks, error) {
	address, err := url.Parse(settings.JWKS)
	if err != nil {
		return nil, err
	}
	k := &jwks{refreshNow: wait.NewSignal()}
	if address.Scheme == "file" {
		k.read = func(context.Context) ([]byte, error) { return vfs.ReadFile(l.FS, address.Path) }
	} else {
		k.read, err = l.downloader(address, settings.Truststore)
		if err != nil {
			return nil, err
		}
	}
	logFailure := func(err error) {
		if err != nil && ctx.Err() == nil {
			l.Logger.Warn("cannot read the keys of OAUTHBEARER tokens; trying again", "url", withoutSecrets(address), "err", err)
		}
	}
	// The node starts even if the issuer is unreachable. An unusable local file is a configuration error,
	// though.
	err = k.refresh(ctx)
	if err != nil && !errors.Is(err, errNoKeys) && address.Scheme == "file" {
		return nil, fmt.Errorf("cannot use sasl.oauthbearer.jwks.endpoint.url: %w", err)
	}
	logFailure(err)
	k.readDone.Store(new(make(chan struct{})))
	l.background.Go(func() { k.refreshLoop(ctx, settings.Refresh, err != nil, logFailure) })
	return k, nil
}

// withoutSecrets formats a URL for the log, without its user and query, either of which may hold a token.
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
		var trusted *trustSet
		data, err := readStore(l.FS, truststore)
		if err == nil {
			trusted, err = parseTrust(data, truststore)
		}
		if err == nil {
			err = trusted.crlErr
		}
		if err != nil {
			return nil, storeError("truststore", truststore, err)
		}
		transport.TLSClientConfig.RootCAs = trusted.authorities
		transport.TLSClientConfig.VerifyConnection = trusted.checkHandshake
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
		// Using the transport without an http.Client means that no redirect is followed. One could lead
		// to any address, or away from https.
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
	if err != nil {
		return err
	}
	k.current.Store(keys)
	if len(keys.all) == 0 {
		return errNoKeys
	}
	return nil
}

// parseJWKS parses a key set. It skips the keys that it cannot use, as RFC 7517 asks.
func parseJWKS(ctx context.Context, data []byte) (*signingKeys, error) {
	var set struct {
		Keys []json.RawMessage `json:"keys"`
	}
	if err := json.Unmarshal(data, &set); err != nil {
		return nil, fmt.Errorf("it is not a JSON Web Key Set: %w", err)
	}
	if set.Keys == nil {
		return nil, errors.New(`it is not a JSON Web Key Set: it has no list of "keys"`)
	}
	storage := jwkset.NewMemoryStorage()
	for _, text := range set.Keys {
		var listed jwkset.JWKMarshal
		if json.Unmarshal(text, &listed) != nil || listed.USE == jwkset.UseEnc {
			continue
		}
		key, err := jwkset.NewJWKFromMarshal(listed, jwkset.JWKMarshalOptions{}, jwkset.JWKValidateOptions{SkipAll: true})
		if err != nil {
			continue
		}
		if err := storage.KeyWrite(ctx, key); err != nil {
			return nil, err
		}
	}
	keys, err := keyfunc.New(keyfunc.Options{Ctx: ctx, Storage: storage})
	if err != nil {
		return nil, err
	}
	usable, err := keys.VerificationKeySet(ctx)
	return &signingKeys{lookup: keys.Keyfunc, all: usable.Keys}, err
}

// refreshLoop reads the keys once per interval, and sooner on request or after a failure. It pauses after
// each read. failed says whether the read before the loop has failed.
func (k *jwks) refreshLoop(ctx context.Context, interval time.Duration, failed bool, logFailure func(error)) {
	pause := min(jwksMinInterval, interval)
	for due := interval; ; due = interval - pause {
		if failed {
			due = pause
		}
		select {
		case <-time.After(due):
		case <-k.refreshNow:
		case <-ctx.Done():
		}
		err := k.refresh(ctx)
		failed = err != nil
		logFailure(err)
		close(*k.readDone.Load())
		if !wait.Sleep(ctx, pause) {
			return
		}
		k.readDone.Store(new(make(chan struct{})))
	}
}

// find returns the key that a token names. An unknown key may be new, so find then requests another read
// and waits for it. If there has just been a read, it does not wait.
func (k *jwks) find(token *jwt.Token) (any, error) {
	key, err := k.findNow(token)
	done := k.readDone.Load()
	if err != nil {
		k.refreshNow.Notify()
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
	return keys.lookup(token)
}
