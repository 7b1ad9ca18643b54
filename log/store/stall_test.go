package store_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log"
	. "github.com/ottla-dev/ottla/log/internal/logtest"
	"github.com/ottla-dev/ottla/log/store"
	"github.com/ottla-dev/ottla/protocol"
)

// A hang blocks every file operation in a directory, from the nth on, until it is thawed.
type hang struct {
	n      int64
	ops    atomic.Int64
	thawed chan struct{}
	thaw   func()
}

func hangFrom(r *Rig, dir string, n int) *hang {
	h := &hang{n: int64(n), thawed: make(chan struct{})}
	h.thaw = sync.OnceFunc(func() {
		close(h.thawed)
		synctest.Wait()
	})
	r.T.Cleanup(h.thaw)
	r.Disk.Inject(func(_ vfs.Op, path string) error {
		if !strings.HasPrefix(path, dir) {
			return nil
		}
		ops := h.ops.Add(1)
		if ops >= h.n {
			<-h.thawed
		}
		return nil
	})
	return h
}

func (h *hang) began() bool { return h.ops.Load() >= h.n }

func createIn(r *Rig, dir, topic string) *log.Log {
	id := log.ID{Topic: topic}
	copy(id.TopicID[:], topic)
	Must(r.T, r.Store.Move(id, dir, nil))
	l, err := r.Store.Create(id, r.Settings)
	Must(r.T, err)
	Equal(r.T, "the new log's directory", l.Dir(), dir)
	return l
}

// jamSecond hangs the second directory, with more logs than it has workers. Each has a producer that
// is stuck, and is due for every kind of upkeep. One more log there is being deleted.
func jamSecond(r *Rig) (*hang, []*log.Log) {
	var logs []*log.Log
	for i := range 12 {
		other := &Rig{T: r.T, Log: createIn(r, "/second", fmt.Sprint("stuck", i)), Settings: r.Settings}
		other.Fill(25)
		other.Reconfigure(func(s *config.Topic) { s.Compact, s.RetentionBytes, s.FlushInterval = true, 2400, time.Second })
		logs = append(logs, other.Log)
	}
	doomed := createIn(r, "/second", "doomed")
	h := hangFrom(r, "/second", 1)
	for _, l := range logs {
		go func() { _ = AppendTo(l) }() // the result depends on how the test ends
	}
	go func() { _ = r.Store.Delete(doomed.ID()) }()
	synctest.Wait()
	return h, logs
}

func TestAHungDirectoryStopsNoUpkeepOfAnother(t *testing.T) {
	for name, check := range map[string]func(*testing.T, *Rig){
		"retention": func(t *testing.T, r *Rig) {
			r.Reconfigure(func(s *config.Topic) { s.RetentionBytes = 1000 })
			r.Fill(50)
			pass(2 * time.Second)
			EqualList(t, "segments", r.Bases(".log"), 40)
		},
		"syncs for flush.ms": func(t *testing.T, r *Rig) {
			r.Reconfigure(func(s *config.Topic) { s.FlushInterval = time.Second })
			r.Fill(1)
			pass(time.Second)
			Equal(t, "that the log was synced", r.Handle().EverSynced(), true)
		},
		"checkpoints": func(t *testing.T, r *Rig) {
			r.Fill(11)
			pass(2 * sweepInterval)
			Equal(t, "the checkpoint's end", checkpointEnd(r, r.Log), 11)
		},
		"compaction": func(t *testing.T, r *Rig) {
			r.Reconfigure(func(s *config.Topic) { s.Compact = true })
			for range 20 {
				r.Commit("a=" + strings.Repeat("v", 31))
			}
			pass(2 * time.Second)
			Equal(t, "the cleaned offset", r.CleanedOffset(), 10)
		},
		"deletion": func(t *testing.T, r *Rig) {
			r.Fill(15)
			pass(2 * sweepInterval)
			Must(t, r.Store.Delete(Orders))
			pass(2 * sweepInterval)
			trash := slices.DeleteFunc(r.Names("/data"), func(name string) bool { return !strings.HasSuffix(name, "-delete") })
			Equal(t, "names that wait for the hung catalog", len(trash), 1)
			EqualList(t, "files of the deleted log", r.Names("/data/"+trash[0]))
		},
		"creation": func(t *testing.T, r *Rig) { Must(t, AppendTo(createIn(r, "/data", "new"))) },
		"the check of free space": func(t *testing.T, r *Rig) {
			r.Disk.Fill(diskReserve / 2)
			pass(2 * sweepInterval)
			WantError(t, AppendTo(r.Log), log.ErrExhausted)
		},
		"the scrub": func(t *testing.T, r *Rig) {
			r.Fill(5)
			r.Edit(DataFile(0), Flip(190))
			pass(11 * time.Second)
			Equal(t, "the health", r.Health(), log.Damaged)
		},
	} {
		for _, after := range []time.Duration{3 * time.Second, 2 * stallTime} {
			t.Run(fmt.Sprint(name, " after ", after), func(t *testing.T) {
				WithRig(t, func(t *testing.T, r *Rig) {
					jamSecond(r)
					pass(after)
					check(t, r)
				}, TwoDirs, "log.retention.check.interval.ms=1000", "log.cleaner.backoff.ms=1000",
					"ottla.log.scrub.interval.ms=5000")
			})
		}
	}
}

func TestQuestionsAboutAHungDirectoryAreAnsweredAtOnce(t *testing.T) {
	WithRig(t, func(t *testing.T, r *Rig) {
		h, logs := jamSecond(r)
		for _, want := range []store.DirHealth{store.DirHealthy, store.DirStalled} {
			pass(stallTime/2 + time.Second)
			for _, l := range logs {
				Equal(t, "the log", r.Store.Get(l.ID()), l)
				Equal(t, "its directory", r.Store.DirFor(l.ID()), "/second")
				Equal(t, "its health", l.Health(), log.Healthy)
				Equal(t, "that it is partial", l.Partial(), false)
				Equal(t, "its end", l.Offsets().End, 25)
				l.Configure(r.Settings)
			}
			Equal(t, "the health of the hung directory", r.Store.DirHealth("/second"), want)
			Equal(t, "that of the other", r.Store.DirHealth("/data"), store.DirHealthy)
			Equal(t, "that its usage says so", r.Store.Usage()[1].Stalled, want == store.DirStalled)
		}
		for partition := range int32(20) {
			Equal(t, "the place for a new log", r.Store.DirFor(log.ID{Topic: "new", Partition: partition}), "/data")
		}
		h.thaw()
		pass(2 * time.Second)
		Equal(t, "the health afterwards", r.Store.DirHealth("/second"), store.DirHealthy)
		Equal(t, "the end of a log afterwards", logs[0].Offsets().End, 26)
		r.Restart()
		Equal(t, "the previous epoch", r.Store.PreviousEpoch(), 7)
	}, TwoDirs)
}

func TestALogThatIsDeletedWhileAnotherDirectoryHangsIsNotMissed(t *testing.T) {
	WithRig(t, func(t *testing.T, r *Rig) {
		Must(t, AppendTo(r.Log))
		pass(2 * sweepInterval)
		h := hangFrom(r, "/second", 1)
		Must(t, r.Store.Delete(Orders))
		pass(time.Minute)
		r.Disk.PowerCut()
		h.thaw()
		r.Kill()
		Must(t, r.Open())
		EqualList(t, "missing logs", r.Vanished)
		pass(2 * sweepInterval)
		EqualList(t, "files", r.Names("/data"), lockFile, "ottla.catalog")
	}, TwoDirs)
}

func TestCloseGivesUpAHungDirectoryAndSavesTheOthers(t *testing.T) {
	WithRig(t, func(t *testing.T, r *Rig) {
		h, _ := jamSecond(r)
		r.Fill(5)
		began, closed := time.Now(), make(chan error)
		go func() { closed <- r.Store.Close(7) }()
		synctest.Wait()
		Equal(t, "the checkpoint of the healthy directory, at once", checkpointEnd(r, r.Log), 5)
		WantError(t, <-closed, store.ErrStalled)
		Equal(t, "that it waited for the stall and no longer", time.Since(began) <= stallTime+2*time.Second, true)

		stuck := h.ops.Load()
		h.thaw()
		Equal(t, "operations that began after the disk woke", h.ops.Load()-stuck, 0)
		r.PowerCut()
		r.Start()
		Equal(t, "the healthy log's end", r.Offsets().End, 5)
		Equal(t, "the previous epoch", r.Store.PreviousEpoch(), -1)
	}, TwoDirs)
}

// Either disk hangs at each file operation of a move in turn.
func TestAMoveWhoseDiskHangsHoldsUpNothingOnTheOther(t *testing.T) {
	for hung, healthy := range map[string]string{"/data": "/second", "/second": "/data"} {
		for _, ending := range []string{"a thaw", "a stop"} {
			t.Run(hung+" until "+ending, func(t *testing.T) {
				for n, more := 1, true; more && !t.Failed(); n += Stride {
					testkit.Bubble(t, func(t *testing.T) {
						r := NewRig(t, uint64(n), TwoDirs)
						r.Fill(12)
						Must(t, r.Sync(12))
						bystander, want := createIn(r, healthy, "bystander"), r.Records()
						h := hangFrom(r, hung, n)
						Must(t, r.Store.Move(Orders, "/second", func() int64 { return 0 }))
						synctest.Wait()
						more = h.began()
						pass(stallTime + 2*time.Second)

						Equal(t, "the healthy directory's health", r.Store.DirHealth(healthy), store.DirHealthy)
						Must(t, AppendTo(bystander))
						if r.Dir() == healthy { // this takes the locks that the move held
							if err := r.Handle().Checkpoint(); err != nil && !errors.Is(err, store.ErrStalled) {
								t.Fatalf("after a hang at operation %d: %v", n, err)
							}
						}
						if ending == "a thaw" {
							h.thaw()
							pass(3 * sweepInterval)
						}
						began := time.Now()
						_ = r.Store.Close(7) // it fails if the disk still hangs, or the log is offline
						Equal(t, "that Close was prompt", time.Since(began) <= stallTime+2*time.Second, true)
						h.thaw()
						r.PowerCut()
						r.Start()
						Equal(t, fmt.Sprint("after a hang at operation ", n, ", the log"), r.Records(), want)
					})
				}
			})
		}
	}
}

func TestALogThatHasMovedIsLookedAfterByItsNewDirectory(t *testing.T) {
	WithRig(t, func(t *testing.T, r *Rig) {
		r.Fill(5)
		Must(t, r.Store.Move(Orders, "/second", func() int64 { return 0 }))
		synctest.Wait()
		hangFrom(r, "/data", 1)
		r.Reconfigure(func(s *config.Topic) { s.RetentionBytes = 1000 })
		r.Fill(45)
		pass(2 * time.Second)
		EqualList(t, "segments", r.Bases(".log"), 40)
		Must(t, r.Store.Delete(Orders))
		again := log.ID{Topic: Orders.Topic, TopicID: protocol.TopicID{2}}
		l, err := r.Store.Create(again, r.Settings)
		Must(t, err)
		Equal(t, "the directory of its successor", l.Dir(), "/second")
	}, TwoDirs, "log.retention.check.interval.ms=1000")
}
