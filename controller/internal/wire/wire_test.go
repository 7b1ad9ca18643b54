package wire

import (
	"context"
	"errors"
	"io"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/internal/refusal"
	"github.com/ottla-dev/ottla/internal/testkit"
)

const double = Method[int, int](KindRaft)

// A peer is a process that can be restarted, and that doubles numbers.
type peer struct {
	mux        Mux
	generation int
	dialErrors []error // for the next dials
	hangs      bool
	open       int
}

func newPeer() *peer {
	p := &peer{mux: Mux{}}
	double.Handle(p.mux, func(_ context.Context, n int) (int, error) {
		if n < 0 {
			return 0, refusal.New(kerr.InvalidRequest, "%d is negative", n)
		}
		return 2 * n, nil
	})
	return p
}

func (p *peer) dial(context.Context, string) (Conn, error) {
	if len(p.dialErrors) > 0 {
		err := p.dialErrors[0]
		p.dialErrors = p.dialErrors[1:]
		return nil, err
	}
	p.open++
	return &peerConn{p, p.generation}, nil
}

type peerConn struct {
	*peer
	born int
}

func (c *peerConn) Close() error { c.open--; return nil }

func (c *peerConn) Ping(ctx context.Context) error {
	if c.hangs {
		<-ctx.Done()
	}
	return ctx.Err()
}

func (c *peerConn) Call(ctx context.Context, request []byte) ([]byte, error) {
	if c.born != c.generation {
		return nil, io.EOF
	}
	return c.mux.Serve(ctx, request)
}

func TestPoolReusesConnectionsAndRedialsBrokenOnes(t *testing.T) {
	p := newPeer()
	pool := NewPool(p.dial)
	for i := range 6 {
		p.generation = i / 2
		if got, err := double.Call(t.Context(), pool, "peer", i); got != 2*i || err != nil || p.open != 1 {
			t.Fatalf("call %d: got %d, %v, with %d connections", i, got, err, p.open)
		}
	}
	p.generation, p.dialErrors = -1, []error{syscall.ECONNREFUSED}
	if _, err := double.Call(t.Context(), pool, "peer", 1); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a dead peer gave %v", err)
	}
	if _, err := double.Call(t.Context(), pool, "peer", -1); !errors.Is(err, kerr.InvalidRequest) ||
		err.Error() != "-1 is negative" {
		t.Errorf("a refusal arrived as %v", err)
	}
	pool.Close()
	if p.open != 0 {
		t.Errorf("%d connections are still open", p.open)
	}
}

func TestNewerMessagesAreRefusedClearly(t *testing.T) {
	for _, request := range [][]byte{{3, byte(KindRaft), '1'}, {1, 200, '1'}, {2, 200, '1'}} {
		frame, err := newPeer().mux.Serve(t.Context(), request)
		if err == nil {
			err = decodeReply(frame, new(int))
		}
		if !errors.Is(err, kerr.UnsupportedVersion) || !strings.Contains(err.Error(), "upgrade") {
			t.Errorf("%v: got %v", request, err)
		}
	}
}

func TestOnlyARefusalMeansDead(t *testing.T) {
	for name, tt := range map[string]struct {
		peer peer
		want ProbeResult
	}{
		"answers":             {peer{}, Alive},
		"resets once":         {peer{dialErrors: []error{syscall.ECONNRESET}}, Alive},
		"resets then refuses": {peer{dialErrors: []error{syscall.ECONNRESET, syscall.ECONNREFUSED}}, Dead},
		"is frozen":           {peer{hangs: true}, Silent},
	} {
		testkit.Bubble(t, func(t *testing.T) {
			if got := NewPool(tt.peer.dial).Probe(t.Context(), "peer", time.Second); got != tt.want || tt.peer.open != 0 {
				t.Errorf("a peer that %s: got %d, want %d; %d connections open", name, got, tt.want, tt.peer.open)
			}
		})
	}
}

func FuzzFrames(f *testing.F) {
	f.Add([]byte{1, byte(KindRaft), '2'})
	f.Add(append([]byte{2, replyError}, `{"Code":41,"Message":"no"}`...))
	f.Fuzz(func(t *testing.T, frame []byte) {
		if decodeReply(frame, new(int)) == nil && frame[1] != replyResult {
			t.Error("an error was taken for a result")
		}
		reply, err := newPeer().mux.Serve(t.Context(), frame)
		if err != nil {
			return
		}
		var refused *refusal.Error
		if err := decodeReply(reply, new(int)); err != nil && !errors.As(err, &refused) {
			t.Errorf("the reply %q is unreadable: %v", reply, err)
		}
	})
}
