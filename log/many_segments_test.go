package log_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/internal/vfs"
	. "github.com/ottla-dev/ottla/log/internal/logtest"
	"github.com/ottla-dev/ottla/log/internal/segment"
)

// The clock is fake, and each sync or removal takes one tick of it. So time counts how many of those a
// deletion waits for in a row.
func TestDeletingManySegmentsDoesNotWaitForEachInTurn(t *testing.T) {
	const segments, tick = 320, time.Millisecond
	for name, pause := range map[string]time.Duration{"being synced": 3 * tick, "synced long ago": time.Minute} {
		t.Run(name, func(t *testing.T) {
			WithRig(t, func(t *testing.T, r *Rig) {
				r.Disk.Inject(func(op vfs.Op, _ string) error {
					if op == vfs.OpSync || op == vfs.OpSyncDir || op == vfs.OpRemove {
						time.Sleep(tick)
					}
					return nil
				})
				r.Fill(10 * segments)
				time.Sleep(sweepInterval + pause)
				began := time.Now()
				Must(t, r.DeleteBefore(10*segments-1))
				if ticks := time.Since(began) / tick; ticks > segments/4 {
					t.Errorf("deleting %d segments waited for %d operations in a row", segments, ticks)
				}
				time.Sleep(time.Minute)
				r.Disk.Inject(nil)
				EqualList(t, "the segments on disk", r.Bases(segment.LogSuffix), 10*segments-10)
			})
		})
	}
}

func TestExpiredSegmentsThatAreLeftOverChangeNothing(t *testing.T) {
	for name, next := range map[string]func(*Rig) (start int64){
		"a power cut": func(r *Rig) int64 { r.PowerCut(); r.Start(); return 995 },
		"a reset":     func(r *Rig) int64 { Must(r.T, r.Reset(900)); return 900 },
	} {
		t.Run(name, func(t *testing.T) {
			WithRig(t, func(t *testing.T, r *Rig) {
				r.Fill(1000)
				var removals atomic.Int64
				r.Disk.Inject(func(op vfs.Op, _ string) error {
					if op != vfs.OpRemove {
						return nil
					}
					n := removals.Add(1)
					if n > 10 {
						time.Sleep(time.Millisecond)
					}
					return nil
				})
				Must(t, r.DeleteBefore(995))
				start := next(r)
				r.Commit("after=1")
				end := r.Offsets().End
				time.Sleep(time.Minute)
				r.Restart()
				Equal(t, "the start", r.Offsets().Start, start)
				Equal(t, "the batches", int64(len(r.Batches())), end-start)
				Equal(t, "the first segment", r.Bases(segment.LogSuffix)[0], start/10*10)
			})
		})
	}
}
