package log_test

import (
	"strings"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/config"
	. "github.com/ottla-dev/ottla/log"
	. "github.com/ottla-dev/ottla/log/internal/logtest"
	"github.com/ottla-dev/ottla/log/store"
	"github.com/ottla-dev/ottla/protocol/record"
)

func (r *rig) restartOnDiskOf(bytes int64) {
	r.Stop()
	Must(r.T, r.Disk.Mount().Remove("/data/"+store.SpareFile)) // it was sized for the larger disk
	r.Disk.SetCapacity(bytes)
	r.Start()
}

func TestTheReserveIsForMarkersOffsetsAndRetention(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		offsets := r.Create("offsets")
		offsets.Configure(r.Config.NamedTopic(config.OffsetsTopic, nil))
		r.transact(1, "a=1")
		r.Fill(25)
		r.Disk.Fill(diskReserve - 1)
		time.Sleep(2 * sweepInterval)
		WantError(t, AppendTo(r.Log), ErrExhausted)
		WantError(t, r.AppendReplicated(Placed(26, 0, "a=1"), 0), ErrExhausted)
		Must(t, AppendTo(offsets))
		_, err := r.AppendMarker(record.Marker{Commit: true}.Batch(1, 0, 0), 0, keepsEpoch)
		Must(t, err)
		Equal(t, "records that can be read", len(strings.Fields(r.committed())), 26)
		Must(t, r.DeleteBefore(25))
		time.Sleep(2 * sweepInterval)
		Must(t, AppendTo(r.Log))
	})
}

func TestNoAppendRunsPastItsPartOfTheReserve(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		const total, reserve = 2_000_000, 100_000
		r.restartOnDiskOf(total)
		r.Disk.Fill(3 * reserve)
		time.Sleep(2 * sweepInterval)
		offsets := r.Create("offsets")
		offsets.Configure(r.Config.NamedTopic(config.OffsetsTopic, nil))
		// No time passes, so the volume is measured only if the appends see to it.
		for _, step := range []struct {
			log  *Log
			stop int64
		}{{r.Log, reserve}, {offsets, reserve / 2}} {
			err := step.log.CheckRoom()
			for err == nil {
				err = AppendTo(step.log)
			}
			WantError(t, err, ErrExhausted)
			WantError(t, step.log.CheckRoom(), ErrExhausted)
			if usage := r.Store.Usage()[0]; !usage.Full || usage.Usable >= step.stop || usage.Usable < step.stop-1000 {
				t.Fatalf("%v stopped at %+v", step.log.ID(), usage)
			}
		}
	})
}

func TestABatchThatWouldTakeMuchOfTheReserveIsRefusedAndReported(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.restartOnDiskOf(2_000_000)
		r.Disk.Fill(120_000)
		time.Sleep(2 * sweepInterval)
		WantError(t, r.AppendReplicated(Placed(0, 0, "a="+strings.Repeat("x", 60_000)), 0), ErrExhausted)
		Must(t, AppendTo(r.Log))
		time.Sleep(2 * sweepInterval)
		Equal(t, "that the disk counts as full", r.Store.Usage()[0].Full, true)
		time.Sleep(time.Minute)
		Equal(t, "that it still does", r.Store.Usage()[0].Full, false)
	})
}

func TestAStopAStartAndRetentionNeedNoFreeSpace(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Fill(25)
		r.Disk.Fill(0)
		r.Stop()
		r.Disk.Fill(0)
		r.Start()
		for _, start := range []int64{10, 25} {
			r.Disk.Fill(0) // the other program takes whatever is freed
			Must(t, r.DeleteBefore(start))
			Equal(t, "the start on disk", r.SavedStart(), start)
		}
	})
}

func TestChangesThatCannotBePutOffDoNotBeginOnAFullDisk(t *testing.T) {
	withCompacted(t, func(t *testing.T, r *rig) {
		r.Commit("a=1", "a=2", "b=1")
		r.seal()
		r.Disk.Fill(300)
		r.clean()
		WantError(t, r.Truncate(2), ErrExhausted)
		WantError(t, r.Reset(9), ErrExhausted)
		Equal(t, "the log", r.Records(), "0:a=1 1:a=2 2:b=1")
		r.Disk.Fill(-1)
		time.Sleep(compactionRetry + time.Minute)
		Equal(t, "the log", r.Records(), "1:a=2 2:b=1")
	})
}
