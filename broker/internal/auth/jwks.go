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
// One malformed key fails the whole set, and an answer that is no key set replaces the good keys.
type jwks struct {
	read    func(context.Context) ([]byte, error)
	current atomic.Pointer[signingKeys]
	demand  wait.Signal                   // asks for a read, at once or after the rest
	reading atomic.Pointer[chan struct{}] // closed after the next read, and while the reader rests
}

// signingKeys are the usable keys of one read. There may be none.
type signingKeys struct {
	lookup jwt.Keyfunc
	all    []jwt.VerificationKey
}

// errNoKeys is for a set that has been put to use, since that is how an issuer withdraws its last key.
var errNoKeys = errors.New("it holds no public key for signatures, so every token is refused")

func (l *Listener) openJWKS(ctx context.Context, settings config.OAuth) (*jwks, error) {
	address, err := url.Parse(settings.JWKS)
	if err != nil {
		return nil, err
	}
	k := &jwks{demand: wait.NewSignal()}
	if address.Scheme == "file" {
		k.read = func(context.Context) ([]byte, error) { return vfs.ReadFile(l.FS, address.Path) }
	} else {
		k.read, err = l.downloader(address, settings.Truststore)
		if err != nil {
			return nil, err
		}
	}
	report := func(err error) {
		if err != nil && ctx.Err() == nil {
			l.Logger.Warn("cannot read the keys of OAUTHBEARER tokens; trying again", "url", withoutSecrets(address), "err", err)
		}
	}
	// An issuer that is down must not keep the node down with it, but a bad file is a mistake.
	err = k.refresh(ctx)
	if err != nil && !errors.Is(err, errNoKeys) && address.Scheme == "file" {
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
		var trusted *trust
		data, err := readStore(l.FS, truststore)
		if err == nil {
			trusted, err = parseTrust(data, truststore)
		}
		if err == nil {
			err = trusted.badList
		}
		if err != nil {
			return nil, blame("truststore", truststore, err)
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
	if err != nil {
		return err
	}
	k.current.Store(keys)
	if len(keys.all) == 0 {
		return errNoKeys
	}
	return nil
}

// parseJWKS skips the keys that it cannot use, as RFC 7517 asks. Issuers list others too.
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
	return keys.lookup(token)
}
