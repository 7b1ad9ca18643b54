// Package wait has the three ways in which Ottla's goroutines wait: for a time, for a signal, and
// for longer after each failed attempt.
package wait

import (
	"context"
	"time"
)

// Sleep pauses for d. It reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}

// A Signal wakes the one goroutine that receives from it. Notifications that arrive while that
// goroutine is busy count as one.
type Signal chan struct{}

// NewSignal returns a Signal that has not been notified.
func NewSignal() Signal { return make(Signal, 1) }

// Notify never blocks.
func (s Signal) Notify() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// A Backoff spaces the attempts of one goroutine: each pause is twice the last, from First to Max.
type Backoff struct {
	First, Max time.Duration

	last time.Duration
}

// Next returns the pause before the next attempt.
func (b *Backoff) Next() time.Duration {
	b.last = min(max(2*b.last, b.First), b.Max)
	return b.last
}

// Sleep pauses before the next attempt. It reports false if ctx ended first.
func (b *Backoff) Sleep(ctx context.Context) bool { return Sleep(ctx, b.Next()) }

// Reset makes the next pause First again.
func (b *Backoff) Reset() { b.last = 0 }
