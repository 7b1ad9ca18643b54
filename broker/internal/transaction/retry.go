package transaction

import (
	"context"
	"time"

	"github.com/ottla-dev/ottla/internal/wait"
)

func newBackoff() *wait.Backoff {
	return &wait.Backoff{First: 5 * time.Millisecond, Max: 500 * time.Millisecond}
}

// pause waits before the next attempt, but only until the metadata changes, since that may name a
// new leader. It reports whether to try again.
func pause(ctx context.Context, backoff *wait.Backoff, changed <-chan struct{}) bool {
	timer := time.NewTimer(backoff.Next())
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-changed:
		backoff.Reset()
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
