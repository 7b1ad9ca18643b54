package log

import (
	"context"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/vfs"
)

func rateOf(bytes int64) func() int64 { return func() int64 { return bytes } }

// moveNow runs a move on the caller's goroutine.
func (r *rig) moveNow() error {
	mv := &move{log: r.Log, to: r.m.roots[1], pace: pacer{rate: rateOf(0)}}
	r.mu.Lock()
	r.move = mv
	r.mu.Unlock()
	return mv.run(context.Background())
}

func (r *rig) wantOnlyIn(dir, other string) {
	r.t.Helper()
	time.Sleep(2 * sweepInterval)
	equal(r.t, "the log's directory", r.Dir(), dir)
	equalList(r.t, "files left in "+dir, r.names(dir), lockFile, "orders-0", catalogFile)
	equalList(r.t, "files left in "+other, r.names(other), lockFile, catalogFile)
}

func (r *rig) fillLarge(n int) {
	r.configure(func(s *config.Topic) { s.SegmentBytes = 300_000 })
	for range n {
		r.commit("large=" + strings.Repeat("x", 100_000))
	}
}

func TestALogMovesWhileItIsWrittenTruncatedAndCompacted(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		transacted(r)
		r.fillLarge(10)
		early, err := r.Read(0, 100, ToEnd, true)
		must(t, err)
		must(t, r.m.Move(orders, "/second", rateOf(100_000)))
		time.Sleep(4 * time.Second)
		if future, ok := r.Future(); !ok || future.Dir != "/second" || future.Size < 300_000 || future.Size > 600_000 || future.Lag == 0 {
			t.Fatalf("after 4 s the copy is %+v, %t", future, ok)
		}
		must(t, r.Truncate(r.Offsets().End-2))
		r.fill(3)
		time.Sleep(2 * time.Second)
		r.seal()
		must(t, compactOnce(r))
		r.configure(func(s *config.Topic) { s.Compact = false })
		r.transact(1, "open=1")
		want, committed, producers := r.records(), r.committed(), r.Producers()
		time.Sleep(time.Minute)
		r.wantOnlyIn("/second", "/data")
		equal(t, "bytes of a range from before", len(bytesOf(t, early)), early.Length)
		for range 2 {
			equal(t, "the log", r.records(), want)
			equal(t, "what is committed", r.committed(), committed)
			equalList(t, "producers", r.Producers(), producers...)
			r.powerCut()
			r.start()
		}
		must(t, r.m.Move(orders, "/data", rateOf(0)))
		r.wantOnlyIn("/data", "/second")
		r.checkTidy()
	}, twoDirs)
}

func TestNoAppendIsLostToAMove(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		for i := range 60 {
			must(t, r.m.Move(orders, r.config.LogDirs[i/10%2], rateOf(0)))
			r.fill(3)
			equal(t, "batches", len(r.batches()), 3*(i+1))
		}
		want := r.records()
		r.wantOnlyIn("/second", "/data")
		r.restart()
		equal(t, "the log", r.records(), want)
	}, twoDirs)
}

func TestAMoveThatEndsEarlyLeavesNothing(t *testing.T) {
	for name, end := range map[string]func(*rig){
		"called off":     func(r *rig) { must(r.t, r.m.Move(orders, "/data", nil)) },
		"by a restart":   (*rig).restart,
		"by a kill":      func(r *rig) { r.kill(); r.start() },
		"by a full disk": func(r *rig) { r.disk.Fill(diskReserve / 2) },
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				r.fillLarge(10)
				must(t, r.m.Move(orders, "/second", rateOf(100_000)))
				time.Sleep(time.Second)
				end(r)
				time.Sleep(time.Minute)
				r.wantOnlyIn("/data", "/second")
				_, moving := r.Future()
				equal(t, "that it is still moving", moving, false)
			}, twoDirs)
		})
	}
}

func TestALogIsMadeWhereItWasAskedFor(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		for _, dir := range []string{"/third", "data", ""} {
			wantError(t, r.m.Move(orders, dir, nil), ErrUnknownDir)
		}
		must(t, r.m.Move(ID{Topic: "later"}, "/data/", nil))
		equal(t, "its directory", r.create("later").Dir(), "/data")
	}, twoDirs)
}

// failAtTheSwitch leaves a whole copy under the log's name in the second directory.
func (r *rig) failAtTheSwitch(cause error) {
	r.fill(3)
	r.failOn(vfs.OpSyncDir, "/second", cause)
	wantError(r.t, r.moveNow(), ErrOffline)
	r.disk.Inject(nil)
}

func TestALogWhoseMoveMayHaveTakenEffectStaysOfflineUntilAStartDecides(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.failAtTheSwitch(syscall.EMFILE)
		equal(t, "that it may be opened again in the old place", r.Health().Repairable(), false)
		r.kill()
		r.start()
		equal(t, "batches", len(r.batches()), 3)
		r.wantOnlyIn("/second", "/data")
	}, twoDirs)
}

func TestACopyThatWasOutOfReachDoesNotReplaceALogThatHasGrown(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.failAtTheSwitch(syscall.EIO)
		r.kill()
		r.failOn(vfs.OpReadDir, "/second", syscall.EIO)
		r.start()
		r.fill(1)
		r.kill()
		if err := r.open(); err == nil || !strings.Contains(err.Error(), "is in both") {
			t.Errorf("the start gave %v", err)
		}
		r.kill()
		must(t, r.disk.Mount().RemoveAll("/second/orders-0"))
		r.start()
		equal(t, "batches", len(r.batches()), 4)
	}, twoDirs)
}

func TestAMoveEndsThoughEachRoundLeavesMuchToCopy(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.configure(func(s *config.Topic) { s.SegmentBytes = 1 << 30 })
		rounds := 0
		r.disk.Inject(func(op vfs.Op, path string) error {
			// The copy's sync, except in the last round, when appends are held.
			if op == vfs.OpSync && strings.HasPrefix(path, "/second") && strings.HasSuffix(path, ".log") && !r.writing.Held() {
				if rounds++; rounds > 10 {
					return syscall.EIO
				}
				r.commit("large=" + strings.Repeat("x", lastRoundBytes))
			}
			return nil
		})
		must(t, r.moveNow())
		equal(t, "the log's directory", r.Dir(), "/second")
	}, twoDirs)
}

func TestANewLogDoesNotTakeOverWhatAMoveLeftBehind(t *testing.T) {
	for _, dir := range []string{"/data", "/second"} {
		withRig(t, func(t *testing.T, r *rig) {
			r.fill(3)
			r.failOn(vfs.OpRename, ordersDir, syscall.ENOSPC)
			wantError(t, r.moveNow(), syscall.ENOSPC)
			r.disk.Inject(nil)
			must(t, r.m.Delete(orders))
			time.Sleep(time.Minute)

			again := orders
			again.TopicID[0]++
			must(t, r.m.Move(again, dir, nil))
			var err error
			r.Log, err = r.m.Create(again, r.settings)
			must(t, err)
			r.commit("new=1")
			must(t, r.Sync(1))
			r.powerCut()
			must(t, r.open())
			if r.Log = r.m.Get(again); r.Log == nil {
				t.Fatalf("the log in %s is gone", dir)
			}
			equal(t, "the log", r.records(), "0:new=1")
		}, twoDirs)
	}
}
