package server

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const padding = "0123456789"

// padded returns a produce of about that size, which is answered with padding.
func padded(id int32, size int) []byte {
	return request(produceKey, id, padding+string(make([]byte, size)))
}

func (f *fixture) usage() Usage {
	synctest.Wait()
	return f.server.opts.Budget.Usage()
}

// expectServed sends a request on a new connection, and fails if its reply takes longer.
func (f *fixture) expectServed(within time.Duration, frame []byte, body string) {
	f.t.Helper()
	c, start := f.connect(), time.Now()
	defer c.Close()
	c.send(frame)
	c.expect(1, body)
	if time.Since(start) > within {
		f.t.Fatalf("the reply took %v", time.Since(start))
	}
}

func TestFramesThatTogetherExceedTheBudgetAllFinish(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		const largest = 5 << 20
		var senders sync.WaitGroup
		for i := range uint64(30) {
			c, random := f.connect(), rand.New(rand.NewPCG(i, 0))
			frame := padded(1, []int{1 << 20, 1 << 20, largest}[i%3])
			senders.Go(func() {
				for piece := range slices.Chunk(bytes.Repeat(frame, 2), 100_000) {
					_, _ = c.Write(piece)
					time.Sleep(time.Duration(random.IntN(1000)) * time.Microsecond)
					// Each of two shares may be overdrawn by a frame and the buffer that it outgrew.
					if used := f.server.opts.Budget.Usage().Bytes; used > testBudget*10/16+3*(largeRequest+largest) {
						t.Errorf("%d bytes are in use", used)
					}
				}
			})
			senders.Go(func() { c.expect(1, padding); c.expect(1, padding) })
		}
		senders.Wait()
		if f.usage().Evicted != 0 {
			t.Fatalf("healthy clients were closed: %+v", f.usage())
		}
	})
}

func TestHalfSentLargeFramesDelayNoOrdinaryRequestAndAreClosed(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		start := append([]byte{6, 0, 0, 0}, make([]byte, 1<<20)...)
		for range 30 {
			f.connect().send(start)
		}
		if usage := f.usage(); usage.Waiting == 0 || usage.Bytes > testBudget/2 {
			t.Fatalf("the frames were not held back: %+v", usage)
		}
		f.expectServed(0, padded(1, 1<<20), padding)
		f.expectServed(30*(slowClientTimeout+sweepInterval), padded(1, 20<<20), padding)
		time.Sleep(30*slowClientTimeout + 2*frameStepTimeout)
		if f.server.Connections() != 0 || f.usage().Evicted == 0 {
			t.Fatalf("%d connections are left, with %+v", f.server.Connections(), f.usage())
		}
	})
}

func TestShortRequestsAndFollowersGoOnWhileClientsWaitForMemory(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		for range 20 {
			f.connect().send(padded(1, 1<<20)[:1<<20])
		}
		if f.usage().Waiting == 0 {
			t.Fatal("nobody waits")
		}
		f.expectServed(0, request(otherKey, 1, "heartbeat"), "heartbeat")

		follower, start := f.connect(), time.Now()
		follower.send(request(otherKey, 1, "follower"), padded(2, 100<<10))
		follower.expect(1, "follower")
		follower.expect(2, padding)
		if time.Since(start) > 0 {
			t.Fatalf("the follower waited for %v", time.Since(start))
		}
	})
}

func TestUnreadRepliesAreBoundedAndOrdinaryOnesPassThem(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		for range 30 {
			f.connect().send(bytes.Repeat(request(otherKey, 1, "describe"), 10))
		}
		// One overdraws with its reply, and another with what it has built.
		if usage := f.usage(); usage.Waiting != 29 || usage.Bytes > testBudget/2 {
			t.Fatalf("the requests were not held back: %+v", usage)
		}
		f.expectServed(0, padded(1, 1<<20), padding)
		f.expectServed(0, request(otherKey, 1, "short"), "short")
		f.expectServed(2*(slowClientTimeout+sweepInterval), request(otherKey, 1, "list"), "list")
	})
}

func TestLargeRepliesThatTogetherExceedTheBudgetAllArrive(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		var readers sync.WaitGroup
		for range 30 {
			c := f.connect()
			c.send(request(otherKey, 1, "describe"))
			readers.Go(func() {
				_, _ = c.Read(nil)
				time.Sleep(slowClientTimeout / 2)
				c.expect(1, string(make([]byte, 3<<20)))
			})
		}
		readers.Wait()
		if f.usage() != (Usage{}) {
			t.Fatalf("the budget has %+v", f.usage())
		}
	})
}

func TestASlowBuildDelaysOnlyOtherSlowBuilds(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		first, second := f.connect(), f.connect()
		first.send(request(otherKey, 1, "slow"))
		second.send(request(otherKey, 1, "slow"))
		time.Sleep(2 * blockedTimeout)
		if usage := f.usage(); usage.Waiting != 1 {
			t.Errorf("the budget has %+v", usage)
		}
		f.expectServed(0, request(otherKey, 1, "list"), "list")
		close(f.release)
		first.expect(1, "slow")
		second.expect(1, "slow")
	})
}

func TestADelayedRequestKeepsItsMemoryOnlyWhileNobodyNeedsIt(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		delayed := f.connect()
		delayed.send(request(otherKey, 1, "costly"))
		time.Sleep(10 * blockedTimeout)
		if f.usage().Bytes != testBudget {
			t.Fatalf("the request holds %+v", f.usage())
		}
		next := f.connect()
		next.send(request(otherKey, 1, "costly"))
		delayed.expectClosed()
		synctest.Wait()
		f.release <- struct{}{}
		next.expect(1, "costly")
		if f.usage().Bytes != 0 {
			t.Fatalf("an answered request still holds %+v", f.usage())
		}
	})
}
