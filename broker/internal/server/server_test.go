package server

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/protocol"
)

const (
	produceKey = 0
	otherKey   = 3
	testIdle   = time.Minute
	testBudget = 16 << 20
)

// A script is the state of a ConnHandler that does what each request's body says. It replies with the
// first ten bytes of the body.
type script struct {
	mu      sync.Mutex
	handled []int32 // correlation ids, in order
	pauses  []int   // how many requests had been handled at each call of BeforeBlocking
	release chan struct{}
	ended   chan struct{} // closed when a delayed reply sees its connection end
}

// scripted is a script on one connection.
type scripted struct {
	*script
	client Client
}

func (s scripted) Handle(frame []byte, out *Output) (DelayedReply, error) {
	h, body, err := protocol.ParseHeader(frame)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	s.handled = append(s.handled, h.CorrelationID)
	s.mu.Unlock()
	echo := bytes.Clone(body[:min(len(body), 10)])
	reply := func(out *Output) error {
		frame := out.Begin(h, protocol.NotFlexible)
		return out.End(frame, append(out.Bytes(), echo...))
	}
	switch string(body) {
	case "refuse":
		return nil, errors.New("refused")
	case "explain":
		return nil, errors.Join(reply(out), ExplainedError{Cause: errors.New("refused")})
	case "panic":
		panic("a bug")
	case "mute":
		out.Mute(time.Second)
	case "follower":
		s.client.UseReplicationShare()
	case "describe":
		if err := errors.Join(s.client.ChargeBuild(testBudget/4), s.client.ReserveReply(3<<20)); err != nil {
			return nil, err
		}
		echo = make([]byte, 3<<20)
	case "list":
		if err := errors.Join(s.client.ChargeBuild(2*unchargedBytes), s.client.ReserveReply(2*unchargedBytes)); err != nil {
			return nil, err
		}
	case "slow":
		if err := s.client.ChargeSlowBuild(testBudget); err != nil {
			return nil, err
		}
		<-s.release
	case "costly":
		if err := s.client.ChargeRequest(testBudget); err != nil {
			return nil, err
		}
		fallthrough
	case "wait":
		return func(ctx context.Context, out *Output) error {
			_ = out.Flush()
			select {
			case <-s.release:
			case <-ctx.Done():
				close(s.ended)
				s.ended = make(chan struct{})
			}
			return reply(out)
		}, nil
	}
	return nil, reply(out)
}

func (s scripted) BeforeBlocking() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pauses = append(s.pauses, len(s.handled))
}

// pipes is a listener in memory.
type pipes chan net.Conn

func (p pipes) Close() error   { close(p); return nil }
func (p pipes) Addr() net.Addr { return nil }

func (p pipes) Accept() (net.Conn, error) {
	if conn, ok := <-p; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

type fixture struct {
	*script
	t        *testing.T
	listener pipes
	server   *Server
	ready    chan struct{}
	full     bool
	admitted atomic.Int32
}

func testOptions(ready chan struct{}) Options {
	return Options{
		Logger:        slog.New(slog.DiscardHandler),
		Ready:         ready,
		Budget:        NewBudget(testBudget),
		MaxFrameBytes: 100 << 20,
		IdleTimeout:   testIdle,
	}
}

func withStartingServer(t *testing.T, test func(*testing.T, *fixture)) {
	testkit.Bubble(t, func(t *testing.T) {
		f := &fixture{t: t, listener: make(pipes), ready: make(chan struct{})}
		f.script = &script{release: make(chan struct{}), ended: make(chan struct{})}
		opts := testOptions(f.ready)
		opts.Admit = func(net.Addr) (time.Duration, func(), error) {
			if f.full {
				return 0, nil, errors.New("full")
			}
			f.admitted.Add(1)
			return 0, func() { f.admitted.Add(-1) }, nil
		}
		opts.Open = func(client Client) (ConnHandler, error) { return scripted{f.script, client}, nil }
		f.server = New(f.listener, opts)
		f.server.Start()
		func() {
			defer f.server.Close()
			test(t, f)
		}()
		if usage := opts.Budget.Usage(); usage.Bytes != 0 || usage.Waiting != 0 || f.admitted.Load() != 0 {
			t.Errorf("after Close, %d connections are admitted and the budget has %+v", f.admitted.Load(), usage)
		}
	})
}

func withServer(t *testing.T, test func(*testing.T, *fixture)) {
	withStartingServer(t, func(t *testing.T, f *fixture) {
		close(f.ready)
		test(t, f)
	})
}

type client struct {
	net.Conn
	t *testing.T
}

func (f *fixture) connect() client {
	ours, theirs := net.Pipe()
	f.listener <- theirs
	return client{Conn: ours, t: f.t}
}

func request(key int16, id int32, body string) []byte {
	header := protocol.Header{Key: key, CorrelationID: id}
	frame := append(protocol.AppendRequestHeader(nil, header, protocol.NotFlexible), body...)
	protocol.SetSize(frame, len(frame))
	return frame
}

// send writes the frames at once, and lets the server do all that it can with them.
func (c client) send(frames ...[]byte) {
	go func() { _, _ = c.Write(bytes.Join(frames, nil)) }()
	synctest.Wait()
}

func (c client) expect(id int32, body string) {
	c.t.Helper()
	got := make([]byte, 8+len(body))
	if _, err := io.ReadFull(c, got); err != nil {
		c.t.Fatalf("reply %d: %v", id, err)
	}
	if protocol.Size(got) != len(got)-4 || int32(binary.BigEndian.Uint32(got[4:])) != id || string(got[8:]) != body {
		c.t.Fatalf("got %.40q, want reply %d with %.40q", got, id, body)
	}
}

func (c client) expectClosed() {
	c.t.Helper()
	if rest, err := io.ReadAll(c); len(rest) > 0 || err != nil {
		c.t.Fatalf("read %q, %v from a connection that should be closed", rest, err)
	}
}

func TestRepliesToRequestsThatArriveTogetherLeaveInOneWrite(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		c := f.connect()
		c.send(request(otherKey, 1, "a"), request(produceKey, 2, "b"), request(otherKey, 3, "c"))
		if n, err := c.Read(make([]byte, 100)); n != 3*9 {
			t.Fatalf("one read gave %d bytes, %v", n, err)
		}
	})
}

func TestAnExplainedRefusalIsReadBeforeTheConnectionEnds(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		c, began := f.connect(), time.Now()
		c.send(request(otherKey, 1, "explain"))
		c.expect(1, "explain")
		c.send(request(otherKey, 2, "now"))
		c.expectClosed()
		if took := time.Since(began); took != lingerTime || len(f.handled) != 1 {
			t.Errorf("it ended after %v, and handled %v", took, f.handled)
		}
	})
}

func TestProducesArePipelinedButOtherRequestsWaitForEarlierReplies(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		c := f.connect()
		c.send(request(produceKey, 1, "wait"), request(produceKey, 2, "now"), request(produceKey, 3, "wait"),
			request(otherKey, 4, "wait"), request(produceKey, 5, "now"))
		if len(f.handled) != 3 {
			t.Fatalf("handled %v while the first produce waits", f.handled)
		}
		f.release <- struct{}{}
		c.expect(1, "wait")
		c.expect(2, "now")
		f.release <- struct{}{}
		c.expect(3, "wait")
		synctest.Wait()
		if len(f.handled) != 4 {
			t.Fatalf("handled %v while another API waits", f.handled)
		}
		f.release <- struct{}{}
		c.expect(4, "wait")
		c.expect(5, "now")
	})
}

func TestBeforeBlockingIsCalledBeforeEveryWaitButNotBetweenBufferedFrames(t *testing.T) {
	waits := request(produceKey, 1, "wait")
	for name, frames := range map[string][][]byte{
		"no more bytes":   {waits, waits, waits},
		"another API":     {waits, waits, request(otherKey, 1, "now")},
		"a full pipeline": {bytes.Repeat(waits, 2*maxPipelined)},
		"the end":         {request(produceKey, 1, "now"), request(produceKey, 1, "refuse")},
	} {
		withServer(t, func(t *testing.T, f *fixture) {
			f.connect().send(frames...)
			if len(f.pauses) < 2 || f.pauses[1] < 2 || f.pauses[len(f.pauses)-1] != len(f.handled) {
				t.Errorf("%s: paused after %v of %d frames", name, f.pauses, len(f.handled))
			}
		})
	}
}

func TestPipelinedProducesAreBounded(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		f.connect().send(bytes.Repeat(request(produceKey, 1, "wait"), 10*maxPipelined))
		if n := len(f.handled); n < maxPipelined || n > maxPipelined+2 {
			t.Fatalf("%d produces are waiting", n)
		}
	})
}

func TestEarlierRepliesAreNotHeldUpByADelayedOne(t *testing.T) {
	withServer(t, func(_ *testing.T, f *fixture) {
		c := f.connect()
		c.send(request(otherKey, 1, "now"), request(otherKey, 2, "wait"))
		c.expect(1, "now")
	})
}

func TestADisconnectEndsADelayedReply(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		c, ended := f.connect(), f.ended
		c.send(request(otherKey, 1, "wait"))
		c.Close()
		<-ended
		synctest.Wait()
		if f.server.Connections() != 0 {
			t.Fatal("the connection is still counted")
		}
	})
}

func TestABadRequestCostsOnlyItsConnection(t *testing.T) {
	for name, bad := range map[string][]byte{
		"refused":   request(otherKey, 2, "refuse"),
		"panics":    request(otherKey, 2, "panic"),
		"oversized": {0x7f, 0, 0, 0},
		"negative":  {0xff, 0xff, 0xff, 0xff},
		"empty":     {0, 0, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			withServer(t, func(_ *testing.T, f *fixture) {
				good, c := f.connect(), f.connect()
				c.send(request(otherKey, 1, "before"), bad, request(otherKey, 3, "after"))
				c.expect(1, "before")
				c.expectClosed()
				good.send(request(otherKey, 1, "fine"))
				good.expect(1, "fine")
			})
		})
	}
}

func TestOnlyASilentClientThatWaitsForNothingIsIdle(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		waiting, silent, start := f.connect(), f.connect(), time.Now()
		waiting.send(request(otherKey, 1, "wait"))
		silent.expectClosed()
		if took := time.Since(start); took < testIdle || took > 2*testIdle {
			t.Fatalf("closed after %v", took)
		}
		time.Sleep(3 * testIdle)
		f.release <- struct{}{}
		waiting.expect(1, "wait")
	})
}

func TestAClientThatStopsReadingIsDropped(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		f.connect().send(request(otherKey, 1, "never read"))
		time.Sleep(2 * testIdle)
		if f.server.Connections() != 0 {
			t.Fatal("the connection is still open")
		}
	})
}

func TestClientsAreTurnedAwayUntilTheServerIsReadyAndWhileItIsFull(t *testing.T) {
	withStartingServer(t, func(_ *testing.T, f *fixture) {
		f.connect().expectClosed()
		justInTime := f.connect()
		justInTime.send(request(otherKey, 1, "a"))
		close(f.ready)
		justInTime.expect(1, "a")
		f.full = true
		f.connect().expectClosed()
	})
}

func TestAMutedConnectionGetsItsReplyAtOnceAndItsNextOneLate(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		c, start := f.connect(), time.Now()
		c.send(request(produceKey, 1, "mute"), request(produceKey, 2, "next"))
		c.expect(1, "mute")
		first := time.Since(start)
		c.expect(2, "next")
		if first != 0 || time.Since(start) != time.Second {
			t.Fatalf("the replies came after %v and %v", first, time.Since(start))
		}
	})
}

func TestAFrameThatArrivesTooSlowlyClosesItsConnection(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		c, start := f.connect(), time.Now()
		for _, b := range request(otherKey, 1, string(make([]byte, 100))) {
			if _, err := c.Write([]byte{b}); err != nil {
				break
			}
			time.Sleep(7 * time.Second)
		}
		if took := time.Since(start); took < frameStepTimeout || took > frameStepTimeout+7*time.Second {
			t.Fatalf("closed after %v", took)
		}
	})
}

func TestASlowButSteadyFrameIsServed(t *testing.T) {
	withServer(t, func(_ *testing.T, f *fixture) {
		c := f.connect()
		for piece := range slices.Chunk(padded(1, 8*progressStep), progressStep) {
			c.send(piece)
			time.Sleep(frameStepTimeout / 2)
		}
		c.expect(1, padding)
	})
}
