package store_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/internal/checkpoint"
	. "github.com/ottla-dev/ottla/log/internal/logtest"
	"github.com/ottla-dev/ottla/log/store"
)

// damage leaves a log of 15 batches offline.
func damage(r *Rig) {
	r.Fill(15)
	r.Edit(DataFile(0), Flip(390))
	r.VerifySoon(0)
	synctest.Wait()
	Equal(r.T, "the health", r.Health(), log.Damaged)
}

// beginCopy repairs the log from a leader that no longer has the damaged records.
func beginCopy(r *Rig) (err error) {
	if err := r.Store.Repair(r.Log, func(int64) ([]byte, error) { return nil, nil }); err != nil {
		return err
	}
	r.Log, err = r.Store.Create(Orders, r.Settings)
	return err
}

func copyUpTo(r *Rig, end int64) error {
	for offset := r.Offsets().End; offset < end; offset++ {
		if err := r.AppendReplicated(Placed(offset, 0, "copied=1"), 0); err != nil {
			return err
		}
	}
	return nil
}

func oldCopies(r *Rig) (paths []string) {
	for _, dir := range r.Config.LogDirs {
		for _, name := range r.Names(dir) {
			if strings.HasSuffix(name, damagedSuffix) {
				paths = append(paths, dir+"/"+name)
			}
		}
	}
	return paths
}

func hasMark(r *Rig) bool { return slices.Contains(r.Names(r.Dir()+"/orders-0"), partialFile) }

// wantOnlyLevel1 demands that the disk has nothing that the first release would read otherwise.
func wantOnlyLevel1(r *Rig, dir string) {
	entries, err := r.Disk.Mount().ReadDir(dir)
	Must(r.T, err)
	for _, entry := range entries {
		path := dir + "/" + entry.Name()
		if entry.IsDir() {
			wantOnlyLevel1(r, path)
			continue
		}
		_, _, err := vfs.ReadVersioned(r.Disk.Mount(), path, 1)
		if errors.Is(err, vfs.ErrNewer) || strings.HasPrefix(entry.Name(), partialFile) {
			r.T.Fatalf("%s was written at level 1", path)
		}
	}
}

func withPartial(t *testing.T, level format.Level, test func(*testing.T, *Rig)) {
	testkit.Bubble(t, func(t *testing.T) {
		r := NewRigAt(t, level, 1, TwoDirs)
		damage(r)
		Must(t, errors.Join(beginCopy(r), copyUpTo(r, 5), r.Sync(5)))
		Equal(t, "that the copy is partial", r.Partial(), true)
		test(t, r)
	})
}

// wantPartialByItself takes the old copy away, and restarts with the level unknown.
func wantPartialByItself(r *Rig) {
	r.PowerCut()
	for _, path := range oldCopies(r) {
		r.Remove(path)
	}
	r.SetLevel(0)
	for range 2 {
		r.Start()
		Equal(r.T, "that the copy is partial without the old one", r.Partial(), true)
		Must(r.T, copyUpTo(r, r.Offsets().End+1))
		r.Stop()
	}
}

func TestAtLevel1OnlyTheOldCopySaysThatALogIsPartial(t *testing.T) {
	for _, level := range []format.Level{0, format.Level1} {
		withPartial(t, level, func(t *testing.T, r *Rig) {
			pass(checkpointAge)
			r.Restart()
			Equal(t, "that the copy is partial", r.Partial(), true)
			r.Stop()
			wantOnlyLevel1(r, "/data")
			wantOnlyLevel1(r, "/second")
			r.Remove(oldCopies(r)[0]) // as the first release does when the copy is complete
			r.Start()
			Equal(t, "that the copy is partial afterwards", r.Partial(), false)
		})
	}
}

func TestAtLevel2ALogIsPartialByItsOwnMark(t *testing.T) {
	for name, meanwhile := range map[string]func(*Rig){
		"from the start": func(*Rig) {},
		"after a reset":  func(r *Rig) { Must(r.T, r.Reset(100)) },
		"after a move": func(r *Rig) {
			Must(r.T, r.Store.Move(Orders, "/second", func() int64 { return 0 }))
			synctest.Wait()
			Equal(r.T, "the directory", r.Dir(), "/second")
		},
		"without its checkpoint": func(r *Rig) {
			r.Stop()
			r.Edit(OrdersDir+"/"+checkpoint.File, CutTo(3))
		},
		"with the mark damaged": func(r *Rig) { r.Edit(OrdersDir+"/"+partialFile, CutTo(0)) },
	} {
		t.Run(name, func(t *testing.T) {
			withPartial(t, format.Level2, func(_ *testing.T, r *Rig) {
				meanwhile(r)
				wantPartialByItself(r)
			})
		})
	}
}

func TestALogThatIsPartialWhenTheLevelRisesGetsTheMark(t *testing.T) {
	for name, raise := range map[string]func(*Rig){
		"while the broker runs": func(r *Rig) { r.SetLevel(format.Level2) },
		"while it is down": func(r *Rig) {
			r.Kill()
			r.SetLevel(0)
			r.Start()
			pass(3 * sweepInterval)
			r.SetLevel(format.Level2)
		},
		"while the disk is full": func(r *Rig) {
			r.FailOn(vfs.OpCreate, vfs.TempSuffix, syscall.ENOSPC)
			r.SetLevel(format.Level2)
			pass(5 * sweepInterval)
			Equal(r.T, "that there is a mark", hasMark(r), false)
			r.Disk.Inject(nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			withPartial(t, format.Level1, func(_ *testing.T, r *Rig) {
				raise(r)
				pass(2 * sweepInterval)
				wantPartialByItself(r)
			})
		})
	}
}

func TestAStartDoesNotGoBackToLevel1WhileTheLevelIsUnknown(t *testing.T) {
	WithRig(t, func(t *testing.T, r *Rig) {
		r.Stop()
		r.SetLevel(0)
		r.Start()
		r.Fill(1)
		r.Stop()
		_, level, err := checkpoint.Read(r.FS, OrdersDir)
		Must(t, err)
		Equal(t, "the checkpoint's level", level, format.Level2)
	})
}

func TestACopyStaysPartialWhileItsOldCopyCannotBeDiscarded(t *testing.T) {
	withPartial(t, format.Level1, func(t *testing.T, r *Rig) {
		Must(t, r.Store.Move(Orders, "/second", func() int64 { return 0 }))
		synctest.Wait()
		h := hangFrom(r, "/data", 1)
		WantError(t, r.Store.MarkComplete(Orders), store.ErrStalled)
		Equal(t, "that the copy is partial", r.Partial(), true)
		h.thaw()
		pass(2 * sweepInterval)
		Must(t, r.Store.MarkComplete(Orders))
		r.PowerCut()
		r.Start()
		Equal(t, "that the copy is partial at last", r.Partial(), false)
	})
}

func TestDeleteTakesAnOldCopyWithoutItsTopicName(t *testing.T) {
	withPartial(t, format.Level2, func(t *testing.T, r *Rig) {
		r.Kill()
		r.Remove(OrdersDir)
		Must(t, r.Open())
		EqualList(t, "old copies", r.Store.OldCopies(), log.ID{TopicID: Orders.TopicID})
		Must(t, r.Store.Delete(r.Store.OldCopies()[0]))
		EqualList(t, "old copies on disk", oldCopies(r))
		l, err := r.Store.Create(Orders, r.Settings)
		Must(t, err)
		Equal(t, "that a later log is partial", l.Partial(), false)
	})
}

// The whole of a repair by copying is interrupted at each of its file operations in turn. A start
// must then find the damaged log, a partial copy or a complete one, and be able to finish.
func TestNoInterruptionPassesAPartialCopyOffAsComplete(t *testing.T) {
	kill := func(r *Rig) error { r.Disk.Kill(); return vfs.ErrKilled }
	faults := map[string]struct {
		strike func(*Rig) error
		after  func(*Rig)
	}{
		"power cut": {kill, (*Rig).PowerCut},
		"kill":      {kill, (*Rig).Kill},
		"kill, start and power cut": {kill, func(r *Rig) {
			r.Kill()
			r.Start()
			r.PowerCut()
		}},
		"I/O error": {func(*Rig) error { return syscall.EIO }, (*Rig).PowerCut},
		"no space":  {func(*Rig) error { return syscall.ENOSPC }, (*Rig).PowerCut},
	}
	for _, levels := range [][2]format.Level{{1, 1}, {2, 2}, {1, 2}} {
		repair := func(r *Rig) error {
			if r.Health().Repairable() {
				if err := beginCopy(r); err != nil {
					return err
				}
			}
			if err := errors.Join(copyUpTo(r, 8), r.Sync(8)); err != nil {
				return err
			}
			r.SetLevel(levels[1])
			pass(2 * sweepInterval)
			if err := copyUpTo(r, 15); err != nil {
				return err
			}
			return r.Store.MarkComplete(Orders)
		}
		for name, fault := range faults {
			t.Run(fmt.Sprintf("from level %d to %d/%s", levels[0], levels[1], name), func(t *testing.T) {
				for n, more := 1, true; more && !t.Failed(); n += Stride {
					testkit.Bubble(t, func(t *testing.T) {
						r := NewRigAt(t, levels[0], uint64(n))
						damage(r)
						var err error
						more = r.Interrupt(n, func() error { return fault.strike(r) }, func() { err = repair(r) })
						fault.after(r)
						if levels[1] == format.Level1 {
							wantOnlyLevel1(r, "/data")
						}
						r.Start()
						complete := r.Err() == nil && !r.Partial()
						if complete && r.Offsets().End != 15 || err == nil && !complete {
							t.Fatalf("after operation %d and %v, the log is %v, ends at %d, and partial is %t",
								n, err, r.Health(), r.Offsets().End, r.Partial())
						}
						if r.Partial() && r.Offsets().End < 15 {
							Equal(t, "old copies beside an unfinished copy", len(oldCopies(r)), 1)
						}

						Must(t, repair(r))
						r.PowerCut()
						r.Start()
						Equal(t, "that the log is complete at last", !r.Partial() && !hasMark(r), true)
						Equal(t, "its batches", len(r.Batches()), 15)
						EqualList(t, "old copies", oldCopies(r))
					})
				}
			})
		}
	}
}
