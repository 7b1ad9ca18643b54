package wire

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/ottla-dev/ottla/internal/wait"
)

// A ProbeResult says whether a process answered a probe.
type ProbeResult int8

// These numbers are part of the format.
const (
	Alive  ProbeResult = iota + 1 // it answered
	Silent                        // it did not answer in time, so it may be slow, cut off or dead
	Dead                          // its host refused the connection, so nothing listens there
)

// Probe finds out whether a process answers at address. It waits for at most timeout.
func (p *Pool) Probe(ctx context.Context, address string, timeout time.Duration) ProbeResult {
	ctx, cancel := WithRunningTimeout(ctx, timeout)
	defer cancel()
	// A dying process may accept a connection and then reset it. So try again after any error other than
	// a refused connection.
	pause := wait.Backoff{First: 2 * time.Millisecond, Max: timeout}
	for {
		conn, err := p.dial(ctx, address)
		if errors.Is(err, syscall.ECONNREFUSED) {
			return Dead
		}
		if err == nil {
			err = conn.Ping(ctx)
			closeAll([]Conn{conn})
		}
		if err == nil {
			return Alive
		}
		if !pause.Sleep(ctx) {
			return Silent
		}
	}
}

// WithRunningTimeout is like context.WithTimeout, but counts only the time in which this process runs, in
// steps of 100 ms. Otherwise a process that was paused or starved of CPU would wake up and conclude that
// its peers had timed out.
func WithRunningTimeout(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	const step = 100 * time.Millisecond
	ctx, cancel := context.WithCancel(ctx)
	var count func(left time.Duration)
	count = func(left time.Duration) {
		if left <= 0 {
			cancel()
		} else if ctx.Err() == nil {
			time.AfterFunc(min(left, step), func() { count(left - step) })
		}
	}
	count(limit)
	return ctx, cancel
}
