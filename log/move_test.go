package log_test

import (
	"cmp"
	"errors"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/internal/catalog"
	. "github.com/ottla-dev/ottla/log/internal/logtest"
	"github.com/ottla-dev/ottla/log/store"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/vfs"
)

func rateOf(bytes int64) func() int64 { return func() int64 { return bytes } }

// moveNow asks for a move to the second directory, and waits until that has ended.
func (r *rig) moveNow() error {
	if err := r.Store.Move(Orders, "/second", rateOf(0)); err != nil {
		return err
	}
	synctest.Wait()
	if r.Dir() != "/second" {
		return cmp.Or(r.Err(), errors.New("the log was not moved"))
	}
	return nil
}

func (r *rig) wantOnlyIn(dir, other string) {
	r.T.Helper()
	time.Sleep(2 * sweepInterval)
	Equal(r.T, "the log's directory", r.Dir(), dir)
	EqualList(r.T, "files left in "+dir, r.Names(dir), ".lock", "orders-0", catalog.File)
	EqualList(r.T, "files left in "+other, r.Names(other), ".lock", catalog.File)
}

func (r *rig) fillLarge(n int) {
	r.Reconfigure(func(s *config.Topic) { s.SegmentBytes = 300_000 })
	for range n {
		r.Commit("large=" + strings.Repeat("x", 100_000))
	}
}

func TestALogMovesWhileItIsWrittenTruncatedAndCompacted(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		transacted(r)
		r.fillLarge(10)
		early, err := r.Read(0, 100, ToEnd, AtLeastOneBatch)
		Must(t, err)
		Must(t, r.Store.Move(Orders, "/second", rateOf(100_000)))
		time.Sleep(4 * time.Second)
		if future, ok := r.Future(); !ok || future.Dir != "/second" || future.Size < 300_000 || future.Size > 700_000 || future.Lag == 0 {
			t.Fatalf("after 4 s the copy is %+v, %t", future, ok)
		}
		Must(t, r.Truncate(r.Offsets().End-2))
		r.Fill(3)
		time.Sleep(2 * time.Second)
		r.seal()
		Must(t, compactOnce(r))
		r.Reconfigure(func(s *config.Topic) { s.Compact = false })
		r.transact(1, "open=1")
		want, committed, producers := r.Records(), r.committed(), r.Producers()
		for range 6 { // a slow consumer
			time.Sleep(10 * time.Second)
			Must(t, early.ReadAt(make([]byte, 1), early.Position))
		}
		r.wantOnlyIn("/second", "/data")
		Equal(t, "bytes of a range from before", len(BytesOf(t, early)), early.Length)
		for range 2 {
			Equal(t, "the log", r.Records(), want)
			Equal(t, "what is committed", r.committed(), committed)
			EqualList(t, "producers", r.Producers(), producers...)
			r.PowerCut()
			r.Start()
		}
		Must(t, r.Store.Move(Orders, "/data", rateOf(0)))
		r.wantOnlyIn("/data", "/second")
		r.checkTidy()
	}, TwoDirs)
}

func TestNoAppendIsLostToAMove(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		for i := range 60 {
			Must(t, r.Store.Move(Orders, r.Config.LogDirs[i/10%2], rateOf(0)))
			r.Fill(3)
			Equal(t, "batches", len(r.Batches()), 3*(i+1))
		}
		want := r.Records()
		r.wantOnlyIn("/second", "/data")
		r.Restart()
		Equal(t, "the log", r.Records(), want)
	}, TwoDirs)
}

func TestAMoveThatEndsEarlyLeavesNothing(t *testing.T) {
	for name, end := range map[string]func(*rig){
		"called off":     func(r *rig) { Must(r.T, r.Store.Move(Orders, "/data", nil)) },
		"by a restart":   (*rig).Restart,
		"by a kill":      func(r *rig) { r.Kill(); r.Start() },
		"by a full disk": func(r *rig) { r.Disk.Fill(diskReserve / 2) },
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				r.fillLarge(10)
				Must(t, r.Store.Move(Orders, "/second", rateOf(100_000)))
				time.Sleep(time.Second)
				end(r)
				time.Sleep(time.Minute)
				r.wantOnlyIn("/data", "/second")
				_, moving := r.Future()
				Equal(t, "that it is still moving", moving, false)
			}, TwoDirs)
		})
	}
}

func TestALogIsMadeWhereItWasAskedFor(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		for _, dir := range []string{"/third", "data", ""} {
			WantError(t, r.Store.Move(Orders, dir, nil), store.ErrUnknownDir)
		}
		Must(t, r.Store.Move(ID{Topic: "later"}, "/data/", nil))
		Equal(t, "its directory", r.Create("later").Dir(), "/data")
	}, TwoDirs)
}

// failAtTheSwitch leaves a whole copy under the log's name in the second directory.
func (r *rig) failAtTheSwitch(cause error) {
	r.Fill(3)
	r.FailOn(vfs.OpSyncDir, "/second", cause)
	WantError(r.T, r.moveNow(), ErrOffline)
	r.Disk.Inject(nil)
}

func TestALogWhoseMoveMayHaveTakenEffectStaysOfflineUntilAStartDecides(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.failAtTheSwitch(syscall.EMFILE)
		Equal(t, "that it may be opened again in the old place", r.Health().Repairable(), false)
		r.Kill()
		r.Start()
		Equal(t, "batches", len(r.Batches()), 3)
		r.wantOnlyIn("/second", "/data")
	}, TwoDirs)
}

func TestACopyThatWasUnavailableDoesNotReplaceALogThatHasGrown(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.failAtTheSwitch(syscall.EIO)
		r.Kill()
		r.FailOn(vfs.OpReadDir, "/second", syscall.EIO)
		r.Start()
		r.Fill(1)
		r.Kill()
		if err := r.Open(); err == nil || !strings.Contains(err.Error(), "is in both") {
			t.Errorf("the start gave %v", err)
		}
		r.Kill()
		Must(t, r.Disk.Mount().RemoveAll("/second/orders-0"))
		r.Start()
		Equal(t, "batches", len(r.Batches()), 4)
	}, TwoDirs)
}

func TestAMoveEndsThoughEachRoundLeavesMuchToCopy(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Reconfigure(func(s *config.Topic) { s.SegmentBytes = 1 << 30 })
		rounds := 0
		r.Disk.Inject(func(op vfs.Op, path string) error {
			// The copy's sync, except in the last round, when appends are held.
			if op == vfs.OpSync && strings.HasPrefix(path, "/second") && strings.HasSuffix(path, ".log") && !AppendsAreHeld(r.Log) {
				rounds++
				if rounds > 10 {
					return syscall.EIO
				}
				r.Commit("large=" + strings.Repeat("x", lastRoundBytes))
			}
			return nil
		})
		Must(t, r.moveNow())
		Equal(t, "the log's directory", r.Dir(), "/second")
	}, TwoDirs)
}

func TestANewLogDoesNotTakeOverWhatAMoveLeftBehind(t *testing.T) {
	for _, dir := range []string{"/data", "/second"} {
		withRig(t, func(t *testing.T, r *rig) {
			r.Fill(3)
			r.FailOn(vfs.OpRename, OrdersDir, syscall.ENOSPC)
			Must(t, r.moveNow())
			r.Disk.Inject(nil)
			Must(t, r.Store.Delete(Orders))
			time.Sleep(time.Minute)

			again := Orders
			again.TopicID[0]++
			Must(t, r.Store.Move(again, dir, nil))
			var err error
			r.Log, err = r.Store.Create(again, r.Settings)
			Must(t, err)
			r.Commit("new=1")
			Must(t, r.Sync(1))
			r.PowerCut()
			Must(t, r.Open())
			r.Log = r.Store.Get(again)
			if r.Log == nil {
				t.Fatalf("the log in %s is gone", dir)
			}
			Equal(t, "the log", r.Records(), "0:new=1")
		}, TwoDirs)
	}
}
