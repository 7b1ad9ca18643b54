package auth

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net"
	"strings"
	"testing"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
)

type settings = map[string]string

const modules = "org.apache.kafka.common.security."

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, what string, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "-secret") {
		t.Errorf("%s: got %v, want an error with %q and without secrets", what, err, part)
	}
}

// tryOpen opens a listener that is named after its protocol.
func tryOpen(t testing.TB, fsys vfs.FS, protocol string, given ...settings) (*Listener, *testkit.LogBuffer, error) {
	all := settings{"listeners": protocol + "://localhost:1", "connection.failed.authentication.delay.ms": "0"}
	if protocol == "SSL" {
		delete(all, "connection.failed.authentication.delay.ms")
	}
	for _, more := range given {
		maps.Copy(all, more)
	}
	cfg, _, err := config.New(all)
	check(t, err)
	log := new(testkit.LogBuffer)
	l, err := Open(Options{
		Protection: cfg.Protection(protocol), Logger: slog.New(slog.NewTextHandler(log, nil)), FS: fsys,
		Dial: func(ctx context.Context, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		},
	})
	if err == nil {
		t.Cleanup(l.Close)
	}
	return l, log, err
}

func open(t testing.TB, fsys vfs.FS, protocol string, given ...settings) (*Listener, *testkit.LogBuffer) {
	t.Helper()
	l, log, err := tryOpen(t, fsys, protocol, given...)
	check(t, err)
	return l, log
}

// present sends tokens until the exchange ends, and returns the principal.
func present(login *Login, mechanism string, tokens ...string) (string, error) {
	if err := login.Begin(mechanism, metadata.Empty()); err != nil {
		return "", err
	}
	for _, token := range tokens {
		if _, err := login.Step([]byte(token)); err != nil || !login.Exchanging() {
			return login.Principal(), err
		}
	}
	return "", errors.New("the exchange is not over")
}
