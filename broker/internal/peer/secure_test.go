package peer

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/protocol"
)

func TestALoginIsRenewedHalfWayToItsEnd(t *testing.T) {
	withPeer(t, func(f *fixture) {
		f.lifetime = time.Minute
		c := f.dial()
		f.wantSeen(handshake, authenticate)
		for range 2 {
			time.Sleep(29 * time.Second)
			f.echo(c)
			f.wantSeen(call)
			time.Sleep(time.Second)
			f.echo(c)
			f.wantSeen(handshake, authenticate, call)
		}
	})
}

func TestALoginThatNoLongerExpiresIsNotRenewedAgain(t *testing.T) {
	withPeer(t, func(f *fixture) {
		f.lifetime = time.Minute
		c := f.dial()
		f.change(func() { f.lifetime = 0 })
		for range 2 {
			time.Sleep(time.Hour)
			f.echo(c)
		}
		f.wantSeen(handshake, authenticate, handshake, authenticate, call, call)
	})
}

// A login in between would read the reply of an earlier request.
func TestAPipelineRenewsItsLoginOnlyOnceEveryReplyIsRead(t *testing.T) {
	withPeer(t, func(f *fixture) {
		f.lifetime = time.Minute
		c := f.dial()
		f.wantSeen(handshake, authenticate)
		send := func() protocol.Sent {
			sent, err := c.SendPing()
			if err != nil {
				f.Fatal(err)
			}
			return sent
		}
		receive := func(sent protocol.Sent) {
			if _, err := c.Receive(sent); err != nil {
				f.Fatal(err)
			}
		}
		first := send()
		time.Sleep(40 * time.Second)
		second := send()
		receive(first)
		receive(second)
		f.wantSeen(apiVersions, apiVersions)
		receive(send())
		f.wantSeen(handshake, authenticate, apiVersions)
	})
}

func TestARefusedLoginFailsTheCallAndIsReported(t *testing.T) {
	withPeer(t, func(f *fixture) {
		f.lifetime = time.Minute
		calling, pipelining := f.dial(), f.dial()
		f.change(func() { f.refusing = true })
		time.Sleep(time.Minute)
		_, dialErr := f.dialer().Dial(f.Context(), "other:9092")
		_, callErr := calling.Call(f.Context(), nil)
		_, sendErr := pipelining.SendPing()
		for i, err := range []error{dialErr, callErr, sendErr} {
			if !errors.Is(err, kerr.SaslAuthenticationFailed) {
				f.Errorf("attempt %d gave %v", i, err)
			}
		}
		if len(f.reported) != 3 {
			f.Errorf("reported %v", f.reported)
		}
	})
}

func TestOnlyFailuresThatComeFromSettingsAreReported(t *testing.T) {
	for cause, reports := range map[error]int{
		&tls.CertificateVerificationError{Err: errors.New("unknown authority")}: 1,
		&net.OpError{Op: "remote error", Err: errors.New("bad certificate")}:    1,
		protocol.ErrSpeaksTLS:                 1,
		&net.OpError{Op: "read", Err: io.EOF}: 0,
	} {
		withPeer(t, func(f *fixture) {
			f.encryptErr = cause
			_, err := f.dialer().Dial(f.Context(), "other:9092")
			if !errors.Is(err, cause) || len(f.reported) != reports {
				f.Errorf("%v gave %v, and was reported %d times", cause, err, len(f.reported))
			}
		})
	}
}
