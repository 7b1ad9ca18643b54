package log_test

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/ottla-dev/ottla/log"
	. "github.com/ottla-dev/ottla/log/internal/logtest"
	"github.com/ottla-dev/ottla/log/store"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/internal/segment"
)

const scrubOften = "ottla.log.scrub.interval.ms=60000"

// awaitScrub lets every segment fall due, and be read.
func (r *rig) awaitScrub() {
	time.Sleep(2*time.Minute + time.Second)
	synctest.Wait()
}

// otherReplica returns a healthy replica of the log as a source.
func (r *rig) otherReplica() (*rig, Source) {
	other := newRig(r.T, 2)
	Must(r.T, other.AppendReplicated(slices.Concat(r.Batches()...), math.MaxInt32))
	other.Commit()
	return other, func(offset int64) ([]byte, error) {
		found, err := other.Read(offset, 350, ToHighWatermark, AtLeastOneBatch)
		if errors.Is(err, ErrOutOfRange) {
			return nil, nil
		}
		return BytesOf(r.T, found), err
	}
}

func (r *rig) wantDamaged() {
	r.T.Helper()
	if _, err := r.Read(r.Offsets().Start, 1, ToEnd, AtLeastOneBatch); !IsCorrupt(err) || !r.Health().Repairable() {
		r.T.Fatalf("a read gives %v", err)
	}
}

func (r *rig) verify() []Damage {
	r.T.Helper()
	stored, err := Inspect(r.Disk.Mount(), OrdersDir)
	Must(r.T, err)
	found, err := stored.Verify()
	Must(r.T, err)
	return found
}

// damages each corrupt a log of 25 batches that a checkpoint covers.
func damages() map[string]func(*rig) {
	return map[string]func(*rig){
		"a flipped bit":             func(r *rig) { r.Edit(DataFile(10), Flip(390)) },
		"two in different segments": func(r *rig) { r.Edit(DataFile(0), Flip(8)); r.Edit(DataFile(20), Flip(499)) },
		"zeros over many batches":   func(r *rig) { r.Edit(DataFile(10), func(b []byte) []byte { clear(b[150:820]); return b }) },
		"a missing segment":         func(r *rig) { r.Remove(DataFile(10)) },
		"a short segment":           func(r *rig) { r.Edit(DataFile(20), CutTo(250)) },
		"a segment that has grown":  func(r *rig) { r.Edit(DataFile(0), func(b []byte) []byte { return append(b, 1, 2) }) },
	}
}

func TestEveryFlippedBitIsTracedToItsBatch(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Fill(25)
		r.Stop()
		for _, batch := range []int64{0, 4, 9} {
			for bit := int64(0); bit < 8*FillBytes; bit += Stride {
				toggle := func(data []byte) []byte { data[batch*FillBytes+bit/8] ^= 1 << (bit % 8); return data }
				r.Edit(DataFile(10), toggle)
				found := r.verify()
				for i := range found {
					found[i].Reason = ""
				}
				EqualList(t, fmt.Sprintf("the damages of bit %d of batch %d", bit, batch), found,
					Damage{Path: DataFile(10), Position: batch * FillBytes, Length: FillBytes, First: 10 + batch, Next: 11 + batch})
				r.Edit(DataFile(10), toggle)
			}
		}
	})
}

func TestNoFlippedOffsetOrEpochPassesTheCheckOfHeaders(t *testing.T) {
	const baseOffsetEnd, epochAt, epochEnd = 8, 12, 16
	for _, batch := range []int64{0, 1, 2, 3, 9} { // at a segment's ends, and at and between index entries
		for _, at := range []int64{0, baseOffsetEnd - 1, epochAt, epochEnd - 1} {
			for _, bit := range []byte{1, 2, 0x80} {
				withRig(t, func(t *testing.T, r *rig) {
					r.Fill(25)
					r.Restart()
					Must(t, r.CheckHeaders(10+batch, FillBytes))
					r.Edit(DataFile(10), func(data []byte) []byte { data[batch*FillBytes+at] ^= bit; return data })
					if err := r.CheckHeaders(10+batch, FillBytes); !IsCorrupt(err) {
						t.Errorf("bit %#x of byte %d of batch %d gave %v", bit, at, batch, err)
					}
				})
			}
		}
	}
}

func TestTheCheckOfHeadersTakesGapsAndEpochsAsTheyWereWritten(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		Must(t, r.AppendReplicated(slices.Concat(Placed(2, 0, "a=1"), Placed(5, 2, "b=2", "c=3"), Placed(9, 3, "d=4")), 3))
		for offset := range int64(11) {
			Must(t, r.CheckHeaders(offset, 1<<20))
		}
	})
}

func TestADamagedLengthSetsNoMemoryAside(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Reconfigure(func(s *config.Topic) { s.SegmentBytes = 1 << 30 })
		for range 9 {
			r.Commit("a=" + string(make([]byte, 1<<20)))
		}
		r.Stop()
		r.Edit(DataFile(0), func(b []byte) []byte { b[9] ^= 0x60; return b }) // 7 MiB
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		Equal(t, "stretches of damage", len(r.verify()), 1)
		runtime.ReadMemStats(&after)
		Equal(t, "that little was allocated", after.TotalAlloc-before.TotalAlloc < 4<<20, true)
	})
}

func TestTheScrubKeepsToItsRateAndItsInterval(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Reconfigure(func(s *config.Topic) { s.SegmentBytes = 1 << 30 })
		for range 10 {
			r.Commit("a=" + string(make([]byte, 100_000)))
		}
		time.Sleep(time.Hour + 5*time.Second)
		if done := r.Store.Scrubbed(); done < 400_000 || done > 700_000 {
			t.Fatalf("%d bytes were scrubbed in 5 s", done)
		}
		time.Sleep(time.Minute)
		Equal(t, "the bytes scrubbed", r.Store.Scrubbed(), r.Size())
		r.Restart()
		time.Sleep(50 * time.Minute)
		Equal(t, "the bytes scrubbed after a restart", r.Store.Scrubbed(), 0)
	}, "ottla.log.scrub.interval.ms=3600000", "ottla.log.scrub.bytes.per.second=100000")
}

func TestDamageThatIsKnownIsNeitherServedNorCutAfterARestart(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Fill(5) // beyond the recovery point
		want := r.Records()
		r.Edit(DataFile(0), Flip(190))
		r.awaitScrub()
		Equal(t, "the log that was reported", <-r.Reported, r.Log)
		r.wantDamaged()
		r.PowerCut()
		r.Start()
		r.wantDamaged()

		r.Kill()
		r.Edit(DataFile(0), Flip(190)) // as from a backup
		r.Start()
		Equal(t, "the log", r.Records(), want)
	}, scrubOften)
}

func TestDamageThatIsFoundOnAFullDiskIsRecordedOnceThereIsRoom(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Fill(5) // beyond the recovery point
		r.Edit(DataFile(0), Flip(190))
		r.FailOn(vfs.OpCreate, vfs.TempSuffix, syscall.ENOSPC)
		r.awaitScrub()
		r.wantDamaged()
		WantError(t, r.Store.Repair(r.Log, nil), syscall.ENOSPC)
		r.Disk.Inject(nil)
		time.Sleep(2 * sweepInterval)
		r.PowerCut()
		r.Start()
		r.wantDamaged() // it is not truncated there, as a torn write would be
	}, scrubOften)
}

func TestTheScrubRebuildsIndexesThatRotAfterTheirFirstUse(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		transacted(r)
		r.Restart()
		want := r.committed()
		for _, suffix := range []string{segment.IndexSuffix, segment.TxnIndexSuffix} {
			path := segment.Path(OrdersDir, 0, suffix)
			intact := r.File(path)
			r.Edit(path, Flip(7))
			r.awaitScrub()
			Must(t, r.Handle().Checkpoint())
			Equal(t, "that the file was written again", bytes.Equal(r.File(path), Flip(7)(intact)), false)
			Equal(t, "what is committed", r.committed(), want)
		}
	}, scrubOften)
}

func TestWhatAReaderCouldNotUseIsVerified(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Fill(25)
		r.Edit(DataFile(10), Flip(314)) // a leader epoch, which no checksum covers
		r.VerifySoon(20)
		synctest.Wait()
		Must(t, r.Err())
		r.VerifySoon(11)
		synctest.Wait()
		r.wantDamaged()
	})
}

func TestARangeThatCannotBeReadTakesTheLogOffline(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Fill(5)
		found, err := r.Read(0, 100, ToEnd, AtLeastOneBatch)
		Must(t, err)
		r.FailOn(vfs.OpRead, ".log", syscall.EIO)
		WantError(t, found.ReadAt(make([]byte, 100), 0), syscall.EIO)
		found.Release()
		r.Disk.Inject(nil)
		r.wantDamaged()
	})
}

// repairAll repairs the log for as long as the scrub or a start finds damage.
func (r *rig) repairAll(source Source) error {
	for r.awaitScrub(); r.Log != nil && r.Health().Repairable(); r.awaitScrub() {
		if err := r.Store.Repair(r.Log, source); err != nil {
			return err
		}
		r.Log = r.Store.Get(Orders)
	}
	return nil
}

func TestPatchingRestoresTheSameBytes(t *testing.T) {
	for name, damage := range damages() {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				r.Fill(25)
				other, source := r.otherReplica()
				r.Stop()
				damage(r)
				r.Start()
				r.awaitScrub()
				r.wantDamaged()
				unreachable := errors.New("unreachable")
				if name != "a segment that has grown" {
					WantError(t, r.Store.Repair(r.Log, func(int64) ([]byte, error) { return nil, unreachable }), unreachable)
				}
				Must(t, r.repairAll(source))
				r.PowerCut()
				r.Start()
				EqualList(t, "damages", r.verify())
				EqualList(t, "the log's bytes", slices.Concat(r.Batches()...), slices.Concat(other.Batches()...)...)
				r.checkTidy()
			}, scrubOften)
		})
	}
}

func TestALogThatCannotBePatchedIsKeptUntilItIsReplaced(t *testing.T) {
	for name, diverge := range map[string]func(other *rig){
		"the records have expired": func(other *rig) { Must(other.T, other.DeleteBefore(20)) },
		"they are another epoch's": func(other *rig) {
			Must(other.T, other.Truncate(13))
			Must(other.T, other.AppendReplicated(Placed(13, 1, fmt.Sprintf("%04d=%028d", 13, 1)), 1))
			other.Commit()
		},
		"they were compacted": func(other *rig) {
			other.Commit("0013=again")
			other.seal()
			Must(other.T, compactOnce(other))
		},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				r.Fill(25)
				other, source := r.otherReplica()
				other.Settings.MinCleanableRatio = 0
				diverge(other)
				r.Edit(DataFile(10), Flip(390))
				Must(t, r.repairAll(source))
				Equal(t, "the log", r.Log, nil)
				r.Kill()
				Must(t, r.Open())
				for _, replaced := range []bool{false, true} {
					l, err := r.Store.Create(Orders, r.Settings)
					Must(t, err)
					if replaced {
						Must(t, r.Store.MarkComplete(Orders))
					}
					Equal(t, "that the copy is partial", l.Partial(), !replaced)
					time.Sleep(2 * sweepInterval)
					Equal(t, "that it is kept", strings.Contains(fmt.Sprint(r.Names("/data")), "-damaged"), !replaced)
				}
			}, scrubOften)
		})
	}
}

func TestSalvageKeepsEveryValidRecordAtItsOffset(t *testing.T) {
	for name, damage := range damages() {
		for _, checkpoint := range []bool{true, false} {
			t.Run(fmt.Sprint(name, ", with a checkpoint ", checkpoint), func(t *testing.T) {
				withRig(t, func(t *testing.T, r *rig) {
					Must(t, r.AppendReplicated(Placed(0, 3, fmt.Sprintf("%04d=%028d", 0, 0)), 3))
					r.Fill(24)
					want := strings.Fields(r.Records())
					r.Stop()
					damage(r)
					if !checkpoint {
						r.Edit(ordersCheckpoint, Flip(20))
					}
					dropped, err := store.Salvage(r.FS, OrdersDir)
					Must(t, err)
					for _, d := range slices.Backward(dropped) {
						want = slices.Delete(want, int(d.First), int(min(d.Next, 25)))
					}
					EqualList(t, "damages", r.verify())
					r.PowerCut()
					r.Start()
					Equal(t, "the log", r.Records(), strings.Join(want, " "))
					Equal(t, "that it lost little", len(want) >= 15, true)
					Equal(t, "the previous epoch", r.Store.PreviousEpoch(), -1)
					r.checkTidy()
				})
			})
		}
	}
}

func TestSalvageDoesNotLetALostAbortMarkerHideLaterRecords(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.transact(1, "a=aborted")
		marker := int(r.Size())
		r.decide(1, abort)
		r.transact(1, "b=committed")
		r.decide(1, commit)
		r.Restart()
		r.Commit("c=unsynced")
		r.Kill()
		r.Edit(DataFile(0), Flip(marker+70))
		_, err := store.Salvage(r.Disk.Mount(), OrdersDir)
		Must(t, err)
		r.Start()
		r.Commit()
		EqualList(t, "the committed records", r.committedFrom(0, 1000), "2:b=committed", "4:c=unsynced")
		Equal(t, "the bytes kept", len(r.File(OrdersDir+"/ottla.dropped-1")), 78)
	})
}

func TestACopyOfASalvagedLogLearnsWhereItsEpochsBegan(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Commit("a=1")
		second := int(r.Size())
		_, err := r.Append(BatchOf(1, nil, "b=1", "b=2", "b=3"), 1)
		Must(t, err)
		r.Commit("c=1")
		r.Stop()
		r.Edit(DataFile(0), Flip(second+65))
		_, err = store.Salvage(r.Disk.Mount(), OrdersDir)
		Must(t, err)
		r.Start()
		follower := newRig(t, 2)
		Must(t, follower.AppendReplicated(slices.Concat(r.Batches()...), 1))
		_, end := follower.EpochEnd(0)
		Equal(t, "the end of epoch 0", end, 1)
	})
}

func FuzzFindDamage(f *testing.F) {
	f.Add([]byte(slices.Concat(Placed(0, 0, "a=1"), Placed(7, 1, "b=2", "c")[3:], Placed(9, 1, "d=4"))))
	f.Fuzz(func(t *testing.T, data []byte) {
		withRig(t, func(t *testing.T, r *rig) {
			r.Kill()
			r.Edit(DataFile(0), func([]byte) []byte { return data })
			var end int64
			for _, d := range r.verify() {
				if d.Position < end || d.Length < 0 || d.Position+d.Length > int64(len(data)) {
					t.Fatalf("%v follows byte %d", d, end)
				}
				end = d.Position + d.Length
			}
			_, err := store.Salvage(r.Disk.Mount(), OrdersDir)
			Must(t, err)
			EqualList(t, "damages after salvage", r.verify())
		})
	})
}

// An interrupted repair must leave the damage known or gone, and can be done again.
func TestNoInterruptionBreaksARepair(t *testing.T) {
	for name, repair := range map[string]func(*rig, Source) error{
		"patch": func(r *rig, source Source) error { return r.Store.Repair(r.Log, source) },
		"salvage": func(r *rig, _ Source) error {
			r.Disk.Kill()
			_, err := store.Salvage(r.Disk.Mount(), OrdersDir)
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			for n, more := 1, true; more && !t.Failed(); n += Stride {
				testkit.Bubble(t, func(t *testing.T) {
					r := newRig(t, uint64(n))
					r.Fill(25)
					other, source := r.otherReplica()
					want := strings.Fields(other.Records())
					if name == "salvage" {
						want = slices.Delete(want, 13, 14)
					}
					r.Edit(DataFile(10), Flip(390))
					r.VerifySoon(10)
					synctest.Wait()
					more = r.Interrupt(n, func() error { r.Disk.Kill(); return nil }, func() { _ = repair(r, source) })
					r.PowerCut()
					r.Start()
					if r.Err() != nil {
						r.wantDamaged()
						Must(t, repair(r, source))
						r.PowerCut()
						r.Start()
					}
					Equal(t, fmt.Sprint("after a cut at operation ", n, ", the log"), r.Records(), strings.Join(want, " "))
				})
			}
		})
	}
}
