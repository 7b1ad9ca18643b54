package log

import (
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/vfs"
)

// slowSyncs makes each sync of the first data file take a second, and counts them.
func (r *rig) slowSyncs() *atomic.Int64 {
	var syncs atomic.Int64
	r.disk.Inject(func(op vfs.Op, path string) error {
		if op == vfs.OpSync && path == dataFile(0) {
			syncs.Add(1)
			time.Sleep(time.Second)
		}
		return nil
	})
	return &syncs
}

func TestWaitersShareASyncWhileAppendsAndReadsGoOn(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.configure(func(s *config.Topic) { s.FlushMessages = 1 })
		syncs, began := r.slowSyncs(), time.Now()
		var waiters sync.WaitGroup
		for end := int64(1); end <= 8; end++ {
			r.fill(1)
			waiters.Go(func() {
				if err := r.Sync(end); err != nil || r.Offsets().Durable < end {
					t.Errorf("after a sync to %d: %+v, %v", end, r.Offsets(), err)
				}
			})
			synctest.Wait()
		}
		equal(t, "batches read meanwhile", len(r.batches()), 8)
		equal(t, "the time that this took", time.Since(began), 0)
		equal(t, "the durable end meanwhile", r.Offsets().Durable, 0)
		time.Sleep(1500 * time.Millisecond)
		equal(t, "the durable end after the first sync", r.Offsets().Durable, 1)
		waiters.Wait()
		equal(t, "syncs", syncs.Load(), 2)
	})
}

func TestASyncDoesNotVouchForWhatReplacedItsData(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.configure(func(s *config.Topic) { s.FlushMessages = 1 })
		r.fill(5)
		r.slowSyncs()
		go func() { _ = r.Sync(5) }()
		synctest.Wait()
		must(t, r.Truncate(2))
		r.fill(3)
		equal(t, "the durable end", r.Offsets().Durable <= 2, true)
	})
}

func TestFlushMessagesDemandsASyncEverySoOften(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.configure(func(s *config.Topic) { s.FlushMessages = 3 })
		var demanded []int64
		for range 7 {
			r.fill(1)
			if at := r.Offsets(); at.Durable < at.End {
				demanded = append(demanded, at.End)
				must(t, r.Sync(at.End))
			}
		}
		equalList(t, "ends at which a sync was demanded", demanded, 3, 6)
	})
}

func TestFlushMessagesCoversWhatAKilledProcessLeftUnsynced(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.configure(func(s *config.Topic) { s.FlushMessages = 1 })
		r.fill(200)
		r.kill()
		r.start()
		synctest.Wait()
		equal(t, "the durable end", r.Offsets().Durable, 200) // so a retry of any would be acknowledged
		r.powerCut()
		r.start()
		equal(t, "the end", r.Offsets().End, 200)
	})
}

func TestFlushMillisSyncsOnlyWhileThereIsNewData(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		syncs := r.slowSyncs()
		r.fill(1)
		r.configure(func(s *config.Topic) { s.FlushInterval = 200 * time.Millisecond })
		for round := range int64(2) {
			time.Sleep(199 * time.Millisecond)
			equal(t, "syncs before the time", syncs.Load(), round)
			time.Sleep(5 * time.Second)
			equal(t, "syncs after the time", syncs.Load(), round+1)
			r.fill(1)
		}
	})
}

func TestAFailedSyncIsFinalAndTheNextStartWritesTheDataAgain(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.fill(5)
		want := r.records()
		r.failOn(vfs.OpSync, ".log", syscall.ENOSPC)
		wantError(t, r.Sync(5), ErrOffline)
		r.disk.Inject(nil)
		wantError(t, r.Sync(5), ErrOffline)
		wantError(t, r.m.Close(7), ErrOffline)
		r.kill()

		r.start()
		equal(t, "the previous epoch", r.m.PreviousEpoch(), -1)
		must(t, r.Sync(5))
		r.powerCut()
		r.start()
		equal(t, "the log", r.records(), want)
	})
}

func TestABackgroundCheckpointBoundsWhatARestartReads(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.configure(func(s *config.Topic) { s.SegmentBytes = 1 << 30 })
		for r.Size() < checkpointFairBytes {
			r.commit("a=" + string(make([]byte, 100<<10)))
		}
		want := r.Offsets()
		time.Sleep(checkpointFairAge + 2*sweepInterval)
		r.powerCut()
		r.failOn(vfs.OpRead, ".log", syscall.EIO)
		r.start()
		must(t, r.Err())
		equal(t, "the offsets", r.Offsets(), want)
	})
}

func TestSyncedDataSoonHasACheckpointSoThatDamageIsNotTakenForATornEnd(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.fill(5)
		must(t, r.Sync(5))
		time.Sleep(checkpointFairAge + 2*sweepInterval)
		r.kill()
		r.edit(dataFile(0), cutTo(250))
		r.start()
		r.wantDamaged()
	})
}
