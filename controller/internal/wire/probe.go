package wire

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/ottla-dev/ottla/internal/wait"
)

// A Verdict is what a probe found.
type Verdict int8

// These numbers are part of the format.
const (
	Alive  Verdict = iota + 1
	Silent         // no answer in time, which proves nothing
	Dead           // the host says that nothing listens there
)

// Probe finds out whether a process answers at address, waiting at most for patience.
func (p *Pool) Probe(ctx context.Context, address string, patience time.Duration) Verdict {
	ctx, cancel := Patiently(ctx, patience)
	defer cancel()
	// A dying process may accept a connection and then reset it, so only a refusal ends the tries.
	pause := wait.Backoff{First: 2 * time.Millisecond, Max: patience}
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

// Patiently is like context.WithTimeout, but counts only the time in which this process runs. A
// process that was paused or starved would otherwise wake up and blame its peers.
func Patiently(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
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
