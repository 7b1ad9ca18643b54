package store

import (
	"context"

	"golang.org/x/time/rate"
)

// paceBytes is the step in which slow work rests.
const paceBytes = 64 << 10

// newLimiter limits bytes a second. A rate below 1 is no limit.
func newLimiter(bytesPerSecond int64) *rate.Limiter {
	return rate.NewLimiter(limitOf(bytesPerSecond), paceBytes)
}

func limitOf(bytesPerSecond int64) rate.Limit {
	if bytesPerSecond < 1 {
		return rate.Inf
	}
	return rate.Limit(bytesPerSecond)
}

// A pacer holds one goroutine to a limiter that it may share. It pays in whole steps, so that small
// batches do not cost a timer each.
type pacer struct {
	limiter *rate.Limiter
	unpaid  int
}

func (p *pacer) setRate(bytesPerSecond int64) { p.limiter.SetLimit(limitOf(bytesPerSecond)) }

// pay fails only if ctx has ended.
func (p *pacer) pay(ctx context.Context, bytes int) error {
	for p.unpaid += bytes; p.unpaid >= paceBytes; p.unpaid -= paceBytes {
		if err := p.limiter.WaitN(ctx, paceBytes); err != nil {
			return err
		}
	}
	return nil
}
