package peer

import (
	"context"
	"errors"
	"testing"
	"time"
)

func TestRequestsNameTheirNode(t *testing.T) {
	withPeer(t, func(f *fixture) {
		f.echo(f.dial())
		if f.clientID != "ottla-node-7" {
			f.Errorf("the client id is %q", f.clientID)
		}
	})
}

func TestACallEndsWithItsContextAndTakesTheConnectionWithIt(t *testing.T) {
	withPeer(t, func(f *fixture) {
		c := f.dial()
		ctx, cancel := context.WithTimeout(f.Context(), time.Second)
		defer cancel()
		if _, err := c.Call(ctx, []byte("hang")); !errors.Is(err, context.DeadlineExceeded) {
			f.Errorf("got %v", err)
		}
		// A late reply could otherwise pass for that of the next call.
		if _, err := c.Call(f.Context(), nil); err == nil {
			f.Error("the connection is still in use")
		}
		if len(f.reported) > 0 {
			f.Errorf("a silent node was blamed on the settings: %v", f.reported)
		}
	})
}

func TestAContextThatEndsAfterItsCallLeavesTheConnectionOpen(t *testing.T) {
	withPeer(t, func(f *fixture) {
		c := f.dial()
		ctx, cancel := context.WithCancel(f.Context())
		err := c.Ping(ctx)
		cancel()
		if err != nil {
			f.Fatal(err)
		}
		time.Sleep(time.Second)
		f.echo(c)
	})
}

func TestALazyConnectionLogsInForACallButNotForAPing(t *testing.T) {
	withPeer(t, func(f *fixture) {
		reach := func() *Conn {
			c, err := f.dialer().DialLazy(f.Context(), "other:9092")
			if err != nil {
				f.Fatal(err)
			}
			return c
		}
		if err := reach().Ping(f.Context()); err != nil {
			f.Fatal(err)
		}
		f.wantSeen(apiVersions)
		f.echo(reach())
		f.wantSeen(handshake, authenticate, call)
	})
}
