package store

import (
	"context"

	"golang.org/x/time/rate"
)

// paceBytes is how much rate-limited work is done between two waits.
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

// A pacer limits the rate of one goroutine, by a limiter that it may share with others. It waits once for
// every paceBytes, so that small batches do not cost a timer each.
type pacer struct {
	limiter *rate.Limiter
	pending int
}

func (p *pacer) setRate(bytesPerSecond int64) { p.limiter.SetLimit(limitOf(bytesPerSecond)) }

// wait accounts for bytes, and sleeps as long as the limiter demands. It fails only if ctx has ended.
func (p *pacer) wait(ctx context.Context, bytes int) error {
	for p.pending += bytes; p.pending >= paceBytes; p.pending -= paceBytes {
		if err := p.limiter.WaitN(ctx, paceBytes); err != nil {
			return err
		}
	}
	return nil
}
