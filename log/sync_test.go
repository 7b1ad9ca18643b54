package log_test

import (
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/ottla-dev/ottla/log"
	. "github.com/ottla-dev/ottla/log/internal/logtest"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/vfs"
)

// slowSyncs makes each sync of the first data file take a second, and counts them.
func (r *rig) slowSyncs() *atomic.Int64 {
	var syncs atomic.Int64
	r.Disk.Inject(func(op vfs.Op, path string) error {
		if op == vfs.OpSync && path == DataFile(0) {
			syncs.Add(1)
			time.Sleep(time.Second)
		}
		return nil
	})
	return &syncs
}

func TestWaitersShareASyncWhileAppendsAndReadsGoOn(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Reconfigure(func(s *config.Topic) { s.FlushMessages = 1 })
		syncs, began := r.slowSyncs(), time.Now()
		var waiters sync.WaitGroup
		for end := int64(1); end <= 8; end++ {
			r.Fill(1)
			waiters.Go(func() {
				if err := r.Sync(end); err != nil || r.Offsets().Flushed < end {
					t.Errorf("after a sync to %d: %+v, %v", end, r.Offsets(), err)
				}
			})
			synctest.Wait()
		}
		Equal(t, "batches read meanwhile", len(r.Batches()), 8)
		Equal(t, "the time that this took", time.Since(began), 0)
		Equal(t, "the durable end meanwhile", r.Offsets().Flushed, 0)
		time.Sleep(1500 * time.Millisecond)
		Equal(t, "the durable end after the first sync", r.Offsets().Flushed, 1)
		waiters.Wait()
		Equal(t, "syncs", syncs.Load(), 2)
	})
}

func TestASyncDoesNotCoverWhatReplacedItsData(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Reconfigure(func(s *config.Topic) { s.FlushMessages = 1 })
		r.Fill(5)
		r.slowSyncs()
		go func() { _ = r.Sync(5) }()
		synctest.Wait()
		Must(t, r.Truncate(2))
		r.Fill(3)
		Equal(t, "the durable end", r.Offsets().Flushed <= 2, true)
	})
}

func TestFlushMessagesDemandsASyncEverySoOften(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Reconfigure(func(s *config.Topic) { s.FlushMessages = 3 })
		var demanded []int64
		for range 7 {
			r.Fill(1)
			if at := r.Offsets(); at.Flushed < at.End {
				demanded = append(demanded, at.End)
				Must(t, r.Sync(at.End))
			}
		}
		EqualList(t, "ends at which a sync was demanded", demanded, 3, 6)
	})
}

func TestFlushMessagesCoversWhatAKilledProcessLeftUnsynced(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Reconfigure(func(s *config.Topic) { s.FlushMessages = 1 })
		r.Fill(200)
		r.Kill()
		r.Start()
		synctest.Wait()
		Equal(t, "the durable end", r.Offsets().Flushed, 200) // so a retry of any would be acknowledged
		r.PowerCut()
		r.Start()
		Equal(t, "the end", r.Offsets().End, 200)
	})
}

func TestFlushMillisSyncsOnlyWhileThereIsNewData(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		syncs := r.slowSyncs()
		r.Fill(1)
		r.Reconfigure(func(s *config.Topic) { s.FlushInterval = 200 * time.Millisecond })
		for round := range int64(2) {
			time.Sleep(199 * time.Millisecond)
			Equal(t, "syncs before the time", syncs.Load(), round)
			time.Sleep(5 * time.Second)
			Equal(t, "syncs after the time", syncs.Load(), round+1)
			r.Fill(1)
		}
	})
}

func TestAFailedSyncIsFinalAndTheNextStartWritesTheDataAgain(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Fill(5)
		want := r.Records()
		r.FailOn(vfs.OpSync, ".log", syscall.ENOSPC)
		WantError(t, r.Sync(5), ErrOffline)
		r.Disk.Inject(nil)
		WantError(t, r.Sync(5), ErrOffline)
		WantError(t, r.Store.Close(7), ErrOffline)
		r.Kill()

		r.Start()
		Equal(t, "the previous epoch", r.Store.PreviousEpoch(), -1)
		Must(t, r.Sync(5))
		r.PowerCut()
		r.Start()
		Equal(t, "the log", r.Records(), want)
	})
}

func TestABackgroundCheckpointBoundsWhatARestartReads(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Reconfigure(func(s *config.Topic) { s.SegmentBytes = 1 << 30 })
		for r.Size() < checkpointMediumBytes {
			r.Commit("a=" + string(make([]byte, 100<<10)))
		}
		time.Sleep(checkpointMediumAge + 2*sweepInterval)
		want := r.Offsets()
		r.PowerCut()
		r.FailOn(vfs.OpRead, ".log", syscall.EIO)
		r.Start()
		Must(t, r.Err())
		Equal(t, "the offsets", r.Offsets(), want)
	})
}

func TestSyncedDataSoonHasACheckpointSoThatDamageIsNotTakenForATornEnd(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Fill(5)
		Must(t, r.Sync(5))
		time.Sleep(checkpointMediumAge + 2*sweepInterval)
		r.Kill()
		r.Edit(DataFile(0), CutTo(250))
		r.Start()
		r.wantDamaged()
	})
}
