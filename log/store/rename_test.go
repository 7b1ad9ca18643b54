package store_test

import (
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log"
	. "github.com/ottla-dev/ottla/log/internal/logtest"
	"github.com/ottla-dev/ottla/protocol"
)

func deletedOrders() log.ID {
	return log.ID{Topic: protocol.DeletedName(Orders.Topic, Orders.TopicID), TopicID: Orders.TopicID}
}

func TestARenamedLogKeepsItsRecordsAndFreesItsName(t *testing.T) {
	WithRig(t, func(t *testing.T, r *Rig) {
		r.Commit("a=1", "b=2")
		Must(t, r.Store.Rename(Orders, deletedOrders().Topic))
		WantError(t, AppendTo(r.Log), log.ErrClosed)
		Equal(t, "the high watermark", r.Store.Get(deletedOrders()).Offsets().HighWatermark, 2)
		Must(t, AppendTo(r.Create("orders")))
		r.PowerCut()
		Must(t, r.Open())
		EqualList(t, "missing logs", r.Vanished)
		r.Log = r.Store.Get(deletedOrders())
		Equal(t, "the log", r.Records(), "0:a=1 1:b=2")
	})
}

func TestNoFaultInARenamingLosesTheLog(t *testing.T) {
	for name, fault := range map[string]func(*Rig) error{
		"power cut": func(r *Rig) error { r.Disk.Kill(); return errors.New("no power") },
		"I/O error": func(*Rig) error { return syscall.EIO },
		"full disk": func(*Rig) error { return syscall.ENOSPC },
	} {
		t.Run(name, func(t *testing.T) {
			for n, more := 1, true; more; n++ {
				testkit.Bubble(t, func(t *testing.T) {
					r := NewRig(t, uint64(n))
					r.Commit("a=1")
					Must(t, r.Sync(1))
					time.Sleep(2 * sweepInterval)
					more = r.Interrupt(n, func() error { return fault(r) }, func() {
						_ = r.Store.Rename(Orders, deletedOrders().Topic)
						_, _ = r.Store.Create(log.ID{Topic: Orders.Topic, TopicID: protocol.TopicID{2}}, r.Settings)
					})
					r.PowerCut()
					Must(t, r.Open())
					EqualList(t, "missing logs", r.Vanished)
					r.Log = r.Store.Find(Orders)
					Equal(t, "the log", r.Records(), "0:a=1")
				})
			}
		})
	}
}

func TestRenamingDoesNotBringBackALogWhoseSyncFailed(t *testing.T) {
	WithRig(t, func(t *testing.T, r *Rig) {
		r.Commit("a=1")
		r.FailOn(vfs.OpSync, ".log", syscall.EIO)
		WantError(t, r.Sync(1), log.ErrOffline)
		r.Disk.Inject(nil)
		Must(t, r.Store.Rename(Orders, deletedOrders().Topic))
		Equal(t, "the health", r.Store.Get(deletedOrders()).Health(), log.DiskFailed)
	})
}

// backUp copies the directory of Orders, and returns what puts it back.
func backUp(r *Rig) (restore func()) {
	files := map[string][]byte{}
	for _, name := range r.Names(OrdersDir) {
		files[name] = r.File(OrdersDir + "/" + name)
	}
	return func() {
		Must(r.T, r.Disk.Mount().MkdirAll(OrdersDir))
		for name, data := range files {
			Must(r.T, vfs.Replace(r.Disk.Mount(), OrdersDir+"/"+name, data))
		}
	}
}

func wantOneStray(r *Rig, content string) (path string) {
	r.T.Helper()
	strays := r.Store.Strays()
	if len(strays) != 1 || !strings.Contains(string(r.File(strays[0]+"/00000000000000000000.log")), content) {
		r.T.Fatalf("the strays are %q, want one with %q", strays, content)
	}
	return strays[0]
}

func TestABackupThatIsRestoredBesideItsDeletedTopicIsSetAside(t *testing.T) {
	for previousEpoch, end := range map[int64]func(*Rig){7: (*Rig).Stop, -1: (*Rig).Kill} {
		WithRig(t, func(t *testing.T, r *Rig) {
			r.Commit("a=saved")
			r.Restart()
			restore := backUp(r)
			r.Commit("b=later")
			Must(t, r.Store.Rename(Orders, deletedOrders().Topic))
			end(r)
			restore()
			Must(t, r.Open())
			wantOneStray(r, "saved")
			Equal(t, "the end of the deleted topic", r.Store.Get(deletedOrders()).Offsets().End, 2)
			Equal(t, "the previous epoch", r.Store.PreviousEpoch(), previousEpoch)
		})
	}
}

func TestALogThatComesBackAfterItsDeletionHasAppeared(t *testing.T) {
	for name, end := range map[string]func(*Rig){"a stop": (*Rig).Stop, "a kill": (*Rig).Kill} {
		t.Run(name, func(t *testing.T) {
			WithRig(t, func(t *testing.T, r *Rig) {
				r.Commit("a=saved")
				r.Restart()
				Equal(t, "that the broker's own log has appeared", r.Store.Appeared(Orders), false)
				restore := backUp(r)
				Must(t, r.Store.Delete(Orders))
				end(r)
				restore()
				Must(t, r.Open())
				Equal(t, "that the backup has appeared", r.Store.Appeared(Orders), true)
			})
		})
	}
}

func TestANewLogOverwritesNothingAndAStrayIsReportedUntilItIsGone(t *testing.T) {
	WithRig(t, func(t *testing.T, r *Rig) {
		r.Commit("a=saved")
		restore := backUp(r)
		Must(t, r.Store.Delete(Orders))
		restore()
		Equal(t, "the new log's end", r.Create("orders").Offsets().End, 0)
		wantOneStray(r, "saved")
		r.Stop()
		Must(t, r.Open())
		r.Remove(wantOneStray(r, "saved"))
		time.Sleep(3 * time.Second)
		EqualList(t, "the strays", r.Store.Strays())
	})
}
