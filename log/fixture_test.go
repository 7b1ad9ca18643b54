package log_test

import (
	"context"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ottla-dev/ottla/internal/testkit"
	. "github.com/ottla-dev/ottla/log"
	. "github.com/ottla-dev/ottla/log/internal/logtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// What docs/internals/storage.md specifies.
const (
	sweepInterval         = time.Second
	checkpointMediumBytes = 1 << 20
	checkpointMediumAge   = 30 * time.Second
	checkpointAge         = 10 * time.Minute
	compactionRetry       = 5 * time.Minute
	lastRoundBytes        = 4 << 20
	diskReserve           = 256 << 20
)

// A rig adds the helpers that only this package's tests need.
type rig struct{ *Rig }

func newRig(t testing.TB, seed uint64, properties ...string) *rig {
	return &rig{NewRig(t, seed, properties...)}
}

// withRig runs a test on a fake clock.
func withRig(t *testing.T, test func(t *testing.T, r *rig), properties ...string) {
	testkit.Bubble(t, func(t *testing.T) { test(t, newRig(t, 1, properties...)) })
}

// compact runs the cleaner on the caller's goroutine, and reports whether it completed a pass.
func (r *rig) compact(ctx context.Context) bool {
	return r.Handle().Compact(ctx, DirOf(r.Log), r.Config.LogCleanerDedupeBufferSize)
}
