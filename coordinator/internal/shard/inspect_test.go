package shard

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/coordinator/internal/shard/shardtest"
)

func TestAnInspectionThatGaveUpOnAStuckShardCostsItNothingLater(t *testing.T) {
	withShard(t, func(f *fixture) {
		var runs atomic.Int32
		survey := func() []int {
			ctx, cancel := context.WithTimeout(f.Context(), time.Second)
			defer cancel()
			return Inspect(ctx, f.Set, func(n *notebook) int {
				runs.Add(1)
				return len(n.words)
			})
		}
		gate := make(chan struct{})
		f.log.Set(shardtest.Faults{Gate: gate})
		write := start(func() error { return f.write("a") })
		if results := survey(); len(results) != 0 {
			f.Errorf("a stuck shard answered %v", results)
		}
		close(gate)
		f.wantCode(<-write, nil)
		if results := survey(); !slices.Equal(results, []int{1}) || runs.Load() != 1 {
			f.Errorf("got %v from %d runs, want [1] from one", results, runs.Load())
		}
	})
}
