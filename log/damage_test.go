package log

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

// twin returns a healthy replica of the log as a source.
func (r *rig) twin() (*rig, Source) {
	other := newRig(r.t, 2)
	must(r.t, other.AppendReplicated(slices.Concat(r.batches()...), math.MaxInt32))
	other.commit()
	return other, func(offset int64) ([]byte, error) {
		found, err := other.Read(offset, 350, ToHighWatermark, true)
		if errors.Is(err, ErrOutOfRange) {
			return nil, nil
		}
		return bytesOf(r.t, found), err
	}
}

func (r *rig) wantDamaged() {
	r.t.Helper()
	if _, err := r.Read(r.Offsets().Start, 1, ToEnd, true); !isDamage(err) || !r.Health().Repairable() {
		r.t.Fatalf("a read gives %v", err)
	}
}

func (r *rig) verify() []Damage {
	r.t.Helper()
	stored, err := Inspect(r.disk.Mount(), ordersDir)
	must(r.t, err)
	found, err := stored.Verify()
	must(r.t, err)
	return found
}

func (r *rig) file(path string) []byte {
	data, err := vfs.ReadFile(r.disk.Mount(), path)
	must(r.t, err)
	return data
}

// damages each spoil a log of 25 batches that a checkpoint covers.
func damages() map[string]func(*rig) {
	return map[string]func(*rig){
		"a flipped bit":             func(r *rig) { r.edit(dataFile(10), flip(390)) },
		"two in different segments": func(r *rig) { r.edit(dataFile(0), flip(8)); r.edit(dataFile(20), flip(499)) },
		"zeros over many batches":   func(r *rig) { r.edit(dataFile(10), func(b []byte) []byte { clear(b[150:820]); return b }) },
		"a missing segment":         func(r *rig) { r.remove(dataFile(10)) },
		"a short segment":           func(r *rig) { r.edit(dataFile(20), cutTo(250)) },
		"a segment that has grown":  func(r *rig) { r.edit(dataFile(0), func(b []byte) []byte { return append(b, 1, 2) }) },
	}
}

func TestEveryFlippedBitIsTracedToItsBatch(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.fill(25)
		r.stop()
		for _, batch := range []int64{0, 4, 9} {
			for bit := int64(0); bit < 8*fillBytes; bit += stride {
				toggle := func(data []byte) []byte { data[batch*fillBytes+bit/8] ^= 1 << (bit % 8); return data }
				r.edit(dataFile(10), toggle)
				found := r.verify()
				for i := range found {
					found[i].Reason = ""
				}
				equalList(t, fmt.Sprintf("the damages of bit %d of batch %d", bit, batch), found,
					Damage{Path: dataFile(10), Position: batch * fillBytes, Length: fillBytes, First: 10 + batch, Next: 11 + batch})
				r.edit(dataFile(10), toggle)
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
					r.fill(25)
					r.restart()
					must(t, r.CheckHeaders(10+batch, fillBytes))
					r.edit(dataFile(10), func(data []byte) []byte { data[batch*fillBytes+at] ^= bit; return data })
					if err := r.CheckHeaders(10+batch, fillBytes); !isDamage(err) {
						t.Errorf("bit %#x of byte %d of batch %d gave %v", bit, at, batch, err)
					}
				})
			}
		}
	}
}

func TestTheCheckOfHeadersTakesGapsAndEpochsAsTheyWereWritten(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		must(t, r.AppendReplicated(slices.Concat(placed(2, 0, "a=1"), placed(5, 2, "b=2", "c=3"), placed(9, 3, "d=4")), 3))
		for offset := range int64(11) {
			must(t, r.CheckHeaders(offset, 1<<20))
		}
	})
}

func TestADamagedLengthSetsNoMemoryAside(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.configure(func(s *config.Topic) { s.SegmentBytes = 1 << 30 })
		for range 9 {
			r.commit("a=" + string(make([]byte, 1<<20)))
		}
		r.stop()
		r.edit(dataFile(0), func(b []byte) []byte { b[9] ^= 0x60; return b }) // 7 MiB
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		equal(t, "stretches of damage", len(r.verify()), 1)
		runtime.ReadMemStats(&after)
		equal(t, "that little was allocated", after.TotalAlloc-before.TotalAlloc < 4<<20, true)
	})
}

func TestTheScrubKeepsToItsRateAndItsInterval(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.configure(func(s *config.Topic) { s.SegmentBytes = 1 << 30 })
		for range 10 {
			r.commit("a=" + string(make([]byte, 100_000)))
		}
		time.Sleep(time.Hour + 5*time.Second)
		if done := r.m.Scrubbed(); done < 400_000 || done > 600_000 {
			t.Fatalf("%d bytes were scrubbed in 5 s", done)
		}
		time.Sleep(time.Minute)
		equal(t, "the bytes scrubbed", r.m.Scrubbed(), r.Size())
		r.restart()
		time.Sleep(50 * time.Minute)
		equal(t, "the bytes scrubbed after a restart", r.m.Scrubbed(), 0)
	}, "ottla.log.scrub.interval.ms=3600000", "ottla.log.scrub.bytes.per.second=100000")
}

func TestDamageThatIsKnownIsNeitherServedNorCutAfterARestart(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.fill(5) // which no checkpoint covers yet
		want := r.records()
		r.edit(dataFile(0), flip(190))
		r.awaitScrub()
		equal(t, "the log that was reported", <-r.reported, r.Log)
		r.wantDamaged()
		r.powerCut()
		r.start()
		r.wantDamaged()

		r.kill()
		r.edit(dataFile(0), flip(190)) // as from a backup
		r.start()
		equal(t, "the log", r.records(), want)
	}, scrubOften)
}

func TestDamageThatIsFoundOnAFullDiskIsRecordedOnceThereIsRoom(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.fill(5) // which no checkpoint covers yet
		r.edit(dataFile(0), flip(190))
		r.failOn(vfs.OpCreate, vfs.TempSuffix, syscall.ENOSPC)
		r.awaitScrub()
		r.wantDamaged()
		wantError(t, r.m.Repair(r.Log, nil), syscall.ENOSPC)
		r.disk.Inject(nil)
		time.Sleep(2 * sweepInterval)
		r.powerCut()
		r.start()
		r.wantDamaged() // and not cut there, as a torn end would be
	}, scrubOften)
}

func TestTheScrubRebuildsIndexesThatRotAfterTheirFirstUse(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		transacted(r)
		r.restart()
		want := r.committed()
		for _, suffix := range []string{segment.IndexSuffix, segment.TxnIndexSuffix} {
			path := segment.Path(ordersDir, 0, suffix)
			sound := r.file(path)
			r.edit(path, flip(7))
			r.awaitScrub()
			must(t, r.flush(false))
			equal(t, "that the file was written again", bytes.Equal(r.file(path), flip(7)(sound)), false)
			equal(t, "what is committed", r.committed(), want)
		}
	}, scrubOften)
}

func TestWhatAReaderCouldNotUseIsVerified(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.fill(25)
		r.edit(dataFile(10), flip(314)) // a leader epoch, which no checksum covers
		r.Suspect(20)
		synctest.Wait()
		must(t, r.Err())
		r.Suspect(11)
		synctest.Wait()
		r.wantDamaged()
	})
}

func TestARangeThatCannotBeReadTakesTheLogOffline(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.fill(5)
		found, err := r.Read(0, 100, ToEnd, true)
		must(t, err)
		r.failOn(vfs.OpRead, ".log", syscall.EIO)
		wantError(t, found.ReadAt(make([]byte, 100), 0), syscall.EIO)
		found.Release()
		r.disk.Inject(nil)
		r.wantDamaged()
	})
}

// mendAll mends the log for as long as the scrub or a start finds damage.
func (r *rig) mendAll(source Source) error {
	for r.awaitScrub(); r.Log != nil && r.Health().Repairable(); r.awaitScrub() {
		if err := r.m.Repair(r.Log, source); err != nil {
			return err
		}
		r.Log = r.m.Get(orders)
	}
	return nil
}

func TestMendingRestoresTheVeryBytes(t *testing.T) {
	for name, damage := range damages() {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				r.fill(25)
				other, source := r.twin()
				r.stop()
				damage(r)
				r.start()
				r.awaitScrub()
				r.wantDamaged()
				unreachable := errors.New("unreachable")
				if name != "a segment that has grown" {
					wantError(t, r.m.Repair(r.Log, func(int64) ([]byte, error) { return nil, unreachable }), unreachable)
				}
				must(t, r.mendAll(source))
				r.powerCut()
				r.start()
				equalList(t, "damages", r.verify())
				equalList(t, "the log's bytes", slices.Concat(r.batches()...), slices.Concat(other.batches()...)...)
				r.checkTidy()
			}, scrubOften)
		})
	}
}

func TestALogThatCannotBePatchedIsKeptUntilItIsReplaced(t *testing.T) {
	for name, diverge := range map[string]func(other *rig){
		"the records have expired": func(other *rig) { must(other.t, other.DeleteBefore(20)) },
		"they are another epoch's": func(other *rig) {
			must(other.t, other.Truncate(13))
			must(other.t, other.AppendReplicated(placed(13, 1, fmt.Sprintf("%04d=%028d", 13, 1)), 1))
			other.commit()
		},
		"they were compacted": func(other *rig) {
			other.commit("0013=again")
			other.seal()
			must(other.t, compactOnce(other))
		},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				r.fill(25)
				other, source := r.twin()
				other.settings.MinCleanableRatio = 0
				diverge(other)
				r.edit(dataFile(10), flip(390))
				must(t, r.mendAll(source))
				equal(t, "the log", r.Log, nil)
				r.kill()
				must(t, r.open())
				for _, replaced := range []bool{false, true} {
					l, err := r.m.Create(orders, r.settings)
					must(t, err)
					if replaced {
						must(t, r.m.MarkComplete(orders))
					}
					equal(t, "that the copy is partial", l.Partial(), !replaced)
					time.Sleep(2 * sweepInterval)
					equal(t, "that it is kept", strings.Contains(fmt.Sprint(r.names("/data")), damagedSuffix), !replaced)
				}
			}, scrubOften)
		})
	}
}

func TestSalvageKeepsEverySoundRecordAtItsOffset(t *testing.T) {
	for name, damage := range damages() {
		for _, checkpoint := range []bool{true, false} {
			t.Run(fmt.Sprint(name, ", with a checkpoint ", checkpoint), func(t *testing.T) {
				withRig(t, func(t *testing.T, r *rig) {
					must(t, r.AppendReplicated(placed(0, 3, fmt.Sprintf("%04d=%028d", 0, 0)), 3))
					r.fill(24)
					want := strings.Fields(r.records())
					r.stop()
					if damage(r); !checkpoint {
						r.edit(ordersCheckpoint, flip(20))
					}
					dropped, err := Salvage(r.fs, ordersDir)
					must(t, err)
					for _, d := range slices.Backward(dropped) {
						want = slices.Delete(want, int(d.First), int(min(d.Next, 25)))
					}
					equalList(t, "damages", r.verify())
					r.powerCut()
					r.start()
					equal(t, "the log", r.records(), strings.Join(want, " "))
					equal(t, "that it lost little", len(want) >= 15, true)
					equal(t, "the previous epoch", r.m.PreviousEpoch(), -1)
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
		r.restart()
		r.commit("c=unsynced")
		r.kill()
		r.edit(dataFile(0), flip(marker+70))
		_, err := Salvage(r.disk.Mount(), ordersDir)
		must(t, err)
		r.start()
		r.commit()
		equalList(t, "the committed records", r.committedFrom(0, 1000), "2:b=committed", "4:c=unsynced")
		equal(t, "the bytes kept", len(r.file(ordersDir+"/"+droppedPrefix+"1")), 78)
	})
}

func TestACopyOfASalvagedLogLearnsWhereItsEpochsBegan(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.commit("a=1")
		second := int(r.Size())
		_, err := r.Append(batchOf(1, nil, "b=1", "b=2", "b=3"), 1)
		must(t, err)
		r.commit("c=1")
		r.stop()
		r.edit(dataFile(0), flip(second+65))
		_, err = Salvage(r.disk.Mount(), ordersDir)
		must(t, err)
		r.start()
		follower := newRig(t, 2)
		must(t, follower.AppendReplicated(slices.Concat(r.batches()...), 1))
		_, end := follower.EpochEnd(0)
		equal(t, "the end of epoch 0", end, 1)
	})
}

func FuzzSurvey(f *testing.F) {
	f.Add([]byte(slices.Concat(placed(0, 0, "a=1"), placed(7, 1, "b=2", "c")[3:], placed(9, 1, "d=4"))))
	f.Fuzz(func(t *testing.T, data []byte) {
		withRig(t, func(t *testing.T, r *rig) {
			r.kill()
			r.edit(dataFile(0), func([]byte) []byte { return data })
			var end int64
			for _, d := range r.verify() {
				if d.Position < end || d.Length < 0 || d.Position+d.Length > int64(len(data)) {
					t.Fatalf("%v follows byte %d", d, end)
				}
				end = d.Position + d.Length
			}
			_, err := Salvage(r.disk.Mount(), ordersDir)
			must(t, err)
			equalList(t, "damages after salvage", r.verify())
		})
	})
}

// An interrupted repair must leave the damage known or gone, and can be done again.
func TestNoInterruptionBreaksARepair(t *testing.T) {
	for name, repair := range map[string]func(*rig, Source) error{
		"mend":    func(r *rig, source Source) error { return r.m.Repair(r.Log, source) },
		"salvage": func(r *rig, _ Source) error { r.disk.Kill(); _, err := Salvage(r.disk.Mount(), ordersDir); return err },
	} {
		t.Run(name, func(t *testing.T) {
			for n, more := 1, true; more && !t.Failed(); n += stride {
				testkit.Bubble(t, func(t *testing.T) {
					r := newRig(t, uint64(n))
					r.fill(25)
					other, source := r.twin()
					want := strings.Fields(other.records())
					if name == "salvage" {
						want = slices.Delete(want, 13, 14)
					}
					r.edit(dataFile(10), flip(390))
					r.Suspect(10)
					synctest.Wait()
					more = r.interrupt(n, func() error { r.disk.Kill(); return nil }, func() { _ = repair(r, source) })
					r.powerCut()
					if r.start(); r.Err() != nil {
						r.wantDamaged()
						must(t, repair(r, source))
						r.powerCut()
						r.start()
					}
					equal(t, fmt.Sprint("after a cut at operation ", n, ", the log"), r.records(), strings.Join(want, " "))
				})
			}
		})
	}
}
