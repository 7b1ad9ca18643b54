package memnet

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/internal/testkit"
)

const serverAddress = "192.0.2.2:9092"

// A pair is a connection between two machines.
type pair struct {
	*testing.T
	network            *Network
	clientIP, serverIP netip.Addr
	dialer, process    *Process
	client, server     net.Conn
}

func withPair(t *testing.T, test func(p pair)) {
	testkit.Bubble(t, func(t *testing.T) {
		p := pair{T: t, network: New(1), clientIP: netip.MustParseAddr("192.0.2.1"), serverIP: netip.MustParseAddr("192.0.2.2")}
		p.dialer, p.process = p.network.Start(p.clientIP), p.network.Start(p.serverIP)
		listener, err := p.process.Listen(serverAddress)
		p.expect(err, nil)
		p.client, err = p.dialer.Dial(t.Context(), serverAddress)
		p.expect(err, nil)
		p.server, err = listener.Accept()
		p.expect(err, nil)
		test(p)
	})
}

func (p pair) expect(err, want error) {
	p.Helper()
	if !errors.Is(err, want) {
		p.Fatalf("got %v, want %v", err, want)
	}
}

func (p pair) send(c net.Conn, text string) {
	p.Helper()
	_, err := io.WriteString(c, text)
	p.expect(err, nil)
}

// receive reads for a second, and demands the text followed by the error.
func (p pair) receive(c net.Conn, text string, end error) {
	p.Helper()
	p.expect(c.SetReadDeadline(time.Now().Add(time.Second)), nil)
	got, err := io.ReadAll(c)
	if err == nil {
		err = io.EOF
	}
	if string(got) != text || !errors.Is(err, end) {
		p.Fatalf("read %q and %v, want %q and %v", got, err, text, end)
	}
}

func (p pair) dial() error {
	ctx, cancel := context.WithTimeout(p.Context(), time.Second)
	defer cancel()
	_, err := p.dialer.Dial(ctx, serverAddress)
	return err
}

func TestBytesKeepTheirOrderWhenADelayEnds(t *testing.T) {
	withPair(t, func(p pair) {
		p.network.Delay(p.clientIP, p.serverIP, 1500*time.Millisecond)
		p.send(p.client, "slow ")
		p.network.Delay(p.clientIP, p.serverIP, 0)
		p.send(p.client, "fast")
		p.expect(p.client.Close(), nil)
		p.receive(p.server, "", os.ErrDeadlineExceeded)
		p.receive(p.server, "slow fast", io.EOF)
	})
}

func TestAKilledProcessClosesAndRefuses(t *testing.T) {
	withPair(t, func(p pair) {
		p.send(p.server, "last words")
		p.process.Kill()
		p.receive(p.client, "last words", io.EOF)
		p.expect(p.dial(), syscall.ECONNREFUSED)
		_, err := p.server.Write([]byte("ghost"))
		p.expect(err, net.ErrClosed)
	})
}

func TestAMachineWithoutPowerIsSilentUntilItBoots(t *testing.T) {
	withPair(t, func(p pair) {
		p.send(p.server, "in flight")
		p.process.PowerOff()
		p.send(p.client, "anyone?")
		p.receive(p.client, "", os.ErrDeadlineExceeded)
		p.expect(p.dial(), context.DeadlineExceeded)
		p.network.Start(p.serverIP)
		p.receive(p.client, "", syscall.ECONNRESET)
		p.expect(p.dial(), syscall.ECONNREFUSED)
	})
}

func TestAnIdleConnectionLearnsOfARebootByKeepAlive(t *testing.T) {
	withPair(t, func(p pair) {
		p.process.PowerOff()
		p.network.Start(p.serverIP)
		p.receive(p.client, "", os.ErrDeadlineExceeded)
		time.Sleep(keepAlive)
		p.receive(p.client, "", syscall.ECONNRESET)
	})
}

func TestABlockHoldsOneDirection(t *testing.T) {
	withPair(t, func(p pair) {
		p.network.Block(p.serverIP, p.clientIP)
		p.send(p.client, "request")
		p.send(p.server, "reply")
		p.receive(p.server, "request", os.ErrDeadlineExceeded)
		p.expect(p.dial(), context.DeadlineExceeded)
		p.process.Kill()
		p.receive(p.client, "", os.ErrDeadlineExceeded)
		p.network.Unblock(p.serverIP, p.clientIP)
		p.receive(p.client, "reply", io.EOF)
	})
}

func TestAPausedProcessWaitsWhileItsKernelAccepts(t *testing.T) {
	withPair(t, func(p pair) {
		p.process.Pause()
		go p.send(p.server, "late")
		p.expect(p.dial(), nil)
		p.receive(p.client, "", os.ErrDeadlineExceeded)
		p.process.Resume()
		p.receive(p.client, "late", os.ErrDeadlineExceeded)
	})
}

func TestResetBreaksConnectionsButNotListeners(t *testing.T) {
	withPair(t, func(p pair) {
		p.send(p.client, "in flight")
		p.network.Reset(p.serverIP)
		p.receive(p.client, "", syscall.ECONNRESET)
		p.receive(p.server, "", syscall.ECONNRESET)
		p.expect(p.dial(), nil)
	})
}

func TestAWriterWaitsForASlowReader(t *testing.T) {
	withPair(t, func(p pair) {
		full := string(bytes.Repeat([]byte("x"), window))
		p.send(p.client, full)
		p.expect(p.client.SetWriteDeadline(time.Now().Add(time.Second)), nil)
		_, err := p.client.Write([]byte("y"))
		p.expect(err, os.ErrDeadlineExceeded)
		p.expect(p.client.SetDeadline(time.Time{}), nil)
		go p.send(p.client, "z")
		p.receive(p.server, full+"z", os.ErrDeadlineExceeded)
	})
}
