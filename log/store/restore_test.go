package store_test

import (
	"errors"
	"fmt"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log"
	. "github.com/ottla-dev/ottla/log/internal/logtest"
	"github.com/ottla-dev/ottla/log/store"
)

// setAsideWhole has read errors put an intact log of 15 batches aside, and copies some of it.
func setAsideWhole(r *Rig, copied int64) {
	r.Fill(15)
	pass(2 * time.Minute) // so that a read is verified
	r.FailOn(vfs.OpRead, ".log", syscall.EIO)
	_, err := r.Read(14, 1<<20, log.ToEnd, log.AtLeastOneBatch)
	WantError(r.T, err, log.ErrOffline)
	Equal(r.T, "the health", r.Health(), log.Unreadable)
	Must(r.T, beginCopy(r))
	r.Disk.Inject(nil)
	Must(r.T, errors.Join(copyUpTo(r, copied), r.Sync(copied)))
}

func restore(r *Rig) error {
	err := r.Store.Restore(Orders)
	r.Log = r.Store.Get(Orders)
	return err
}

func wantWhole(r *Rig, end int64) {
	r.T.Helper()
	Must(r.T, r.Err())
	Equal(r.T, "that the log is partial", r.Partial(), false)
	Equal(r.T, "its end", r.Offsets().End, end)
	EqualList(r.T, "old copies", oldCopies(r))
}

func TestAWholeLogIsPutBackInPlaceOfACopyInAnotherDirectory(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		r := NewRigAt(t, format.Level2, 1, TwoDirs)
		setAsideWhole(r, 5)
		Must(t, r.Store.Move(Orders, "/second", func() int64 { return 0 }))
		synctest.Wait()
		Must(t, restore(r))
		wantWhole(r, 15)
		r.PowerCut()
		r.Start()
		wantWhole(r, 15)
		Equal(t, "its batches", len(r.Batches()), 15)
	})
}

func TestALogThatIsPutBackBringsNoDeletedRecordsWithIt(t *testing.T) {
	WithRig(t, func(t *testing.T, r *Rig) {
		setAsideWhole(r, 8)
		r.SetHighWatermark(8)
		Must(t, errors.Join(r.DeleteBefore(6), restore(r)))
		wantWhole(r, 15)
		Equal(t, "its start", r.Offsets().Start, 6)
	})
}

func TestALogThatStillCannotBeReadIsNeitherPutBackNorGivenUp(t *testing.T) {
	WithRig(t, func(t *testing.T, r *Rig) {
		setAsideWhole(r, 5)
		r.FailOn(vfs.OpRead, ".log", syscall.EIO)
		if err := restore(r); err == nil || errors.Is(err, store.ErrNoWholeCopy) || r.Offsets().End != 5 {
			t.Fatalf("got %v, and a log that ends at %d", err, r.Offsets().End)
		}
	})
}

func TestADamagedLogStaysAsideUntilItsCopyHasOvertakenIt(t *testing.T) {
	withPartial(t, format.Level2, func(t *testing.T, r *Rig) {
		Must(t, copyUpTo(r, 14))
		WantError(t, restore(r), store.ErrNoWholeCopy)
		Equal(t, "that the copy is partial", r.Partial(), true)
		Must(t, errors.Join(copyUpTo(r, 15), restore(r)))
		wantWhole(r, 15)
	})
}

func TestACopyWithoutItsOldLogIsNotRestored(t *testing.T) {
	withPartial(t, format.Level2, func(t *testing.T, r *Rig) {
		r.Stop()
		r.Remove(oldCopies(r)[0])
		r.Start()
		WantError(t, restore(r), store.ErrNoWholeCopy)
	})
}

func TestNoInterruptionOfARestorationCostsTheWholeLog(t *testing.T) {
	strikes := map[string]func(*Rig) error{
		"crash":     func(r *Rig) error { r.Disk.Kill(); return vfs.ErrKilled },
		"I/O error": func(*Rig) error { return syscall.EIO },
	}
	for _, copied := range []int64{5, 17} {
		for name, strike := range strikes {
			t.Run(fmt.Sprintf("%d copied/%s", copied, name), func(t *testing.T) {
				for n, more := 1, true; more && !t.Failed(); n += Stride {
					testkit.Bubble(t, func(t *testing.T) {
						r := NewRigAt(t, format.Level2, uint64(n))
						setAsideWhole(r, copied)
						more = r.Interrupt(n, func() error { return strike(r) }, func() { _ = r.Store.Restore(Orders) })
						r.PowerCut()
						r.Start()
						if r.Partial() {
							Must(t, restore(r))
						}
						wantWhole(r, max(15, copied))
						Equal(t, "its batches", int64(len(r.Batches())), max(15, copied))
					})
				}
			})
		}
	}
}
