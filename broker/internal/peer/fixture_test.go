package peer

import (
	"context"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/protocol"
)

// A fixture is the other node, at the far end of a pipe, and the security of its listener. It echoes
// private calls, and never answers one that says "hang".
type fixture struct {
	*testing.T
	encryptErr error

	mu       sync.Mutex
	lifetime time.Duration // of a login
	refusing bool          // logins
	seen     []string      // the requests, by name
	clientID string
	reported []error
}

func withPeer(t *testing.T, test func(*fixture)) {
	testkit.Bubble(t, func(t *testing.T) { test(&fixture{T: t}) })
}

func (f *fixture) dialer() Dialer { return Dialer{NodeID: 7, Connect: f.connect, Security: f} }

func (f *fixture) dial() *Conn {
	f.Helper()
	c, err := f.dialer().Dial(f.Context(), "other:9092")
	if err != nil {
		f.Fatal(err)
	}
	return c
}

func (f *fixture) Encrypt(_ context.Context, socket net.Conn, _ string) (net.Conn, error) {
	return socket, f.encryptErr
}

func (f *fixture) OwnLogin() sasl.Mechanism { return plain.Auth{User: "u", Pass: "p"}.AsMechanism() }

func (f *fixture) Refused(_ string, err error) { f.reported = append(f.reported, err) }

func (f *fixture) change(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

// wantSeen checks the requests since it was last called.
func (f *fixture) wantSeen(want ...string) {
	f.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	if !slices.Equal(f.seen, want) {
		f.Fatalf("the other node saw %v, want %v", f.seen, want)
	}
	f.seen = nil
}

func (f *fixture) connect(context.Context, string) (net.Conn, error) {
	ours, theirs := net.Pipe()
	f.Cleanup(func() { ours.Close() })
	replies := make(chan []byte, 8) // a pipe has no buffer, and requests may be pipelined
	go func() {
		defer close(replies)
		for {
			size := make([]byte, protocol.SizeLength)
			if _, err := io.ReadFull(theirs, size); err != nil {
				return
			}
			frame := make([]byte, protocol.Size(size))
			if _, err := io.ReadFull(theirs, frame); err != nil {
				return
			}
			if reply := f.answer(frame); reply != nil {
				replies <- reply
			}
		}
	}()
	go func() {
		for reply := range replies {
			_, _ = theirs.Write(reply) // fails once the test has closed its end
		}
	}()
	return ours, nil
}

const handshake, authenticate, apiVersions, call = "handshake", "authenticate", "versions", "call"

func (f *fixture) answer(frame []byte) []byte {
	f.mu.Lock()
	defer f.mu.Unlock()
	header, body, err := protocol.ParseHeader(frame)
	if err != nil || string(body) == "hang" {
		return nil
	}
	name := call
	switch kmsg.Key(header.Key) {
	case kmsg.SASLHandshake:
		name, body = handshake, (&kmsg.SASLHandshakeResponse{Version: header.Version}).AppendTo(nil)
	case kmsg.SASLAuthenticate:
		resp := kmsg.SASLAuthenticateResponse{
			Version: header.Version, SessionLifetimeMillis: f.lifetime.Milliseconds(),
		}
		if f.refusing {
			resp.ErrorCode = kerr.SaslAuthenticationFailed.Code
		}
		name, body = authenticate, resp.AppendTo(nil)
	case kmsg.ApiVersions:
		name, body = apiVersions, new(kmsg.ApiVersionsResponse).AppendTo(nil)
	}
	f.seen, f.clientID = append(f.seen, name), string(header.ClientID)
	const flexible = false
	reply := append(protocol.AppendResponseHeader(nil, header, flexible), body...)
	protocol.SetSize(reply, len(reply))
	return reply
}

func (f *fixture) echo(c *Conn) {
	f.Helper()
	if reply, err := c.Call(f.Context(), []byte("hello")); err != nil || string(reply) != "hello" {
		f.Fatalf("got %q, %v", reply, err)
	}
}
