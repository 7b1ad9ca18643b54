package log_test

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"syscall"
	"testing"

	. "github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/internal/checkpoint"
	. "github.com/ottla-dev/ottla/log/internal/logtest"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/log/store"
	"github.com/ottla-dev/ottla/protocol/record"
)

const ordersCheckpoint = OrdersDir + "/" + checkpoint.File

func overwrite(position int, with ...byte) func([]byte) []byte {
	return func(data []byte) []byte { copy(data[position:], with); return data }
}

func TestWhatACrashCanLeaveBeyondTheCheckpointEndsTheLog(t *testing.T) {
	for name, c := range map[string]struct {
		change func([]byte) []byte
		kept   int
	}{
		"half a header":            {CutTo(730), 27},
		"half a batch":             {CutTo(780), 27},
		"a lost batch":             {CutTo(700), 27},
		"zeros to the end":         {overwrite(700, make([]byte, 300)...), 27},
		"the rest of a sector":     {overwrite(500, make([]byte, 12)...), 25},
		"garbage after the end":    {func(b []byte) []byte { return append(b, bytes.Repeat([]byte{2}, 200)...) }, 30},
		"a flaw in the last batch": {Flip(990), 29},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				filled(r)
				want := firstRecords(r.Records(), c.kept)
				r.Kill()
				r.Edit(DataFile(20), c.change)
				EqualList(t, "damages", r.verify())
				r.Start()
				Equal(t, "the log", r.Records(), want)
				r.checkTidy()
			})
		})
	}
}

func TestALostSectorBeforeValidBatchesEndsTheLog(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Reconfigure(func(s *config.Topic) { s.SegmentBytes = 1 << 20 })
		r.Fill(20)
		want := firstRecords(r.Records(), 5)
		r.Kill()
		r.Edit(DataFile(0), overwrite(512, make([]byte, 512)...))
		r.Start()
		Equal(t, "the log", r.Records(), want)
	})
}

func TestABatchInARecordDoesNotMakeATornWriteDamage(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Commit("a=1", "b="+string(Placed(5, 0, "c=3"))+"and more")
		r.Kill()
		r.Edit(DataFile(0), func(b []byte) []byte { return b[:len(b)-4] })
		r.Start()
		Equal(t, "the log", r.Records(), "0:a=1")
	})
}

func TestNoFlippedBitBeyondTheCheckpointIsTakenForATornWrite(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Fill(2)
		r.Restart()
		r.Fill(5)
		r.Kill()
		for _, batch := range []int64{2, 4} {
			for bit := int64(0); bit < 8*FillBytes; bit += Stride {
				toggle := func(data []byte) []byte { data[batch*FillBytes+bit/8] ^= 1 << (bit % 8); return data }
				r.Edit(DataFile(0), toggle)
				r.Start()
				r.wantDamaged()
				r.Kill()
				found := r.verify()
				if len(found) != 1 || found[0].First != batch || found[0].Next != batch+1 || found[0].Length != FillBytes {
					t.Fatalf("with bit %d of batch %d flipped, the damages are %v", bit, batch, found)
				}
				r.Edit(DataFile(0), toggle)
			}
		}
	})
}

func TestALogWhoseRecoveryStoppedAtAFlawDoesNotClaimToEndThere(t *testing.T) {
	for _, further := range []int{0, 5} {
		withRig(t, func(t *testing.T, r *rig) {
			r.Fill(3)
			r.Restart()
			r.Fill(further)
			r.Kill()
			if further > 0 {
				r.Edit(DataFile(0), Flip(5*FillBytes-1))
			} else {
				r.Edit(DataFile(0), Flip(FillBytes-1))
				r.Start()
				_, _ = r.Read(0, 1<<20, ToEnd, AtLeastOneBatch) // finds the damage, and records it for the next start
				_ = r.Store.Close(7)
				r.Kill()
			}
			r.Start()
			r.wantDamaged()
			Equal(t, "that it may reach further", r.EndUnknown(), further > 0)
		})
	}
}

func TestDamageBeyondTheCheckpointCostsNoOtherRecord(t *testing.T) {
	for _, c := range []struct {
		name    string
		prepare func(*rig)
		file    int64
		lost    int
	}{
		{"in the checkpoint's last segment", filled, 20, 26},
		{"in a later one", func(r *rig) { r.Fill(15); r.Restart(); r.Fill(14) }, 20, 26},
		{"without a checkpoint", func(r *rig) { r.Fill(9) }, 0, 6},
	} {
		for _, hasOther := range []bool{true, false} {
			t.Run(fmt.Sprint(c.name, ", with another replica ", hasOther), func(t *testing.T) {
				withRig(t, func(t *testing.T, r *rig) {
					c.prepare(r)
					want := strings.Fields(r.Records())
					_, source := r.otherReplica()
					r.Kill()
					r.Edit(DataFile(c.file), Flip(690))
					last := DataFile(slices.Max(r.Bases(segment.LogSuffix)))
					r.Edit(last, func(b []byte) []byte { return append(b, b[:70]...) }) // and a torn write
					r.Start()
					r.wantDamaged()
					if hasOther {
						Must(t, r.Store.Repair(r.Log, source))
						r.Kill()
					} else {
						r.Kill()
						_, err := store.Salvage(r.Disk.Mount(), OrdersDir)
						Must(t, err)
						want = slices.Delete(want, c.lost, c.lost+1)
					}
					r.Start()
					Equal(t, "the log", r.Records(), strings.Join(want, " "))
					r.checkTidy()
				})
			})
		}
	}
}

func TestALastBatchWhoseOffsetOrEpochWasRaisedIsCut(t *testing.T) {
	const baseOffset, epoch = 7, 15
	for _, at := range []int{baseOffset, epoch} {
		for _, beginsEpoch := range []int32{0, 1} {
			withRig(t, func(t *testing.T, r *rig) {
				Must(t, r.AppendReplicated(slices.Concat(Placed(0, 2, "a=1"), Placed(1, 2, "b=2")), 9))
				size := int(r.Size())
				Must(t, r.AppendReplicated(Placed(2, 2+beginsEpoch, "c=3"), 9))
				Must(t, r.Sync(3))
				r.PowerCut()
				r.Edit(DataFile(0), func(b []byte) []byte { b[size+at] ^= 4; return b })
				r.Start()
				Equal(t, "the log", r.Records(), "0:a=1 1:b=2")
				Equal(t, "the last epoch", r.LastEpoch(), 2)
			})
		}
	}
}

func TestASyncedLastBatchThatBeginsAnEpochOrFollowsAGapIsKept(t *testing.T) {
	for seed := range uint64(20) {
		testkit.Bubble(t, func(t *testing.T) {
			r := newRig(t, seed)
			for i, next := range []record.Batch{Placed(0, 2, "a=1"), Placed(1, 3, "b=2"), Placed(7, 3, "c=3")} {
				Must(t, r.AppendReplicated(next, 9))
				Must(t, r.Sync(math.MaxInt64))
				Must(t, r.AppendReplicated(Placed(20, 9, "d=4"), 9))
				r.PowerCut()
				r.Start()
				Must(t, r.Truncate(20))
				r.Kill()
				r.Start()
				Equal(t, "the log", r.Records(), firstRecords("0:a=1 1:b=2 7:c=3", i+1))
			}
		})
	}
}

func TestNoJumpIsNotedAtLevel1(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		r := NewRigAt(t, format.Level1, 1)
		r.Commit("a=1")
		Equal(t, "that there is a note", strings.Contains(fmt.Sprint(r.Names(OrdersDir)), "jump"), false)
	})
}

func TestALastBatchOfAnEpochThatNeverWasIsCutButTwoAreKept(t *testing.T) {
	for batches, wantEnd := range map[int]int64{1: 1, 2: 3} {
		withRig(t, func(t *testing.T, r *rig) {
			for _, epoch := range []int32{2, 9, 9}[:1+batches] {
				_, err := r.Append(BatchOf(Now(), nil, "k=v"), epoch)
				Must(t, err)
			}
			Must(t, r.TruncateImpossibleEpoch(9))
			Equal(t, "the end in epoch 9", r.Log.Offsets().End, int64(1+batches))
			Must(t, r.TruncateImpossibleEpoch(8))
			Equal(t, "the end in epoch 8", r.Log.Offsets().End, wantEnd)
		})
	}
}

func TestDamageWithinTheCheckpointIsReportedAndNothingIsCut(t *testing.T) {
	for name, damage := range map[string]func(*rig){
		"a segment is gone":         func(r *rig) { r.Remove(DataFile(10)) },
		"the last segment is gone":  func(r *rig) { r.Remove(DataFile(20)) },
		"a segment lost a batch":    func(r *rig) { r.Edit(DataFile(10), CutTo(900)) },
		"the last one lost a batch": func(r *rig) { r.Edit(DataFile(20), CutTo(400)) },
		"a segment has grown":       func(r *rig) { r.Edit(DataFile(0), func(b []byte) []byte { return append(b, 0) }) },
		"with the checkpoint too": func(r *rig) {
			r.Edit(ordersCheckpoint, Flip(20))
			r.Edit(DataFile(0), Flip(590))
		},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				r.Fill(25)
				r.Stop()
				damage(r)
				files := r.Bases(segment.LogSuffix)
				r.Start()
				_, err := r.Read(0, 1, ToEnd, AtLeastOneBatch)
				if _, corrupt := errors.AsType[*CorruptError](err); !corrupt || !errors.Is(err, ErrOffline) {
					t.Fatalf("a read gives %v", err)
				}
				Equal(t, "the previous epoch", r.Store.PreviousEpoch(), -1)
				EqualList(t, "segments", r.Bases(segment.LogSuffix), files...)

				Must(t, r.Store.Delete(Orders))
				r.Log, err = r.Store.Create(Orders, r.Settings)
				Must(t, err)
				r.Fill(1)
			})
		})
	}
}

func TestAReadErrorIsNoGroundsForCutting(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		filled(r)
		r.Kill()
		r.FailOn(vfs.OpRead, ".log", syscall.EIO)
		r.Start()
		WantError(t, r.Err(), ErrOffline)
		r.Kill()
		r.Start()
		Equal(t, "the end", r.Offsets().End, 37)
	})
}

func TestALostCheckpointIsRebuiltFromTheSegments(t *testing.T) {
	for name, lose := range map[string]func(*rig){
		"damaged": func(r *rig) { r.Edit(ordersCheckpoint, Flip(30)) },
		"missing": func(r *rig) { r.Remove(ordersCheckpoint) },
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				r.Put(sequenced(0, 0))
				r.Fill(20)
				Must(t, r.AppendReplicated(Placed(21, 4, "b=2"), 4))
				Must(t, r.DeleteBefore(10))
				want := r.Records()
				r.Stop()
				lose(r)
				r.Start()
				Equal(t, "the log", r.Records(), want)
				Equal(t, "the offsets", r.Offsets(), Offsets{10, 10, 10, 22, 22, 22})
				Equal(t, "the first epoch's end", r.epochEnd(0), epochEnd{Epoch: 0, Offset: 21})
				Equal(t, "a retry of an expired batch is recognised", r.Put(sequenced(0, 0)).Duplicate, true)
				Equal(t, "the previous epoch", r.Store.PreviousEpoch(), -1)
			})
		})
	}
}

func TestIndexesAreRebuiltAsTheyWere(t *testing.T) {
	for _, suffix := range []string{segment.IndexSuffix, segment.TimeIndexSuffix} {
		path := segment.Path(OrdersDir, 0, suffix)
		for name, damage := range map[string]func(*rig){
			"damaged": func(r *rig) { r.Edit(path, Flip(7)) },
			"short":   func(r *rig) { r.Edit(path, CutTo(3)) },
			"missing": func(r *rig) { r.Remove(path) },
		} {
			t.Run(name+suffix, func(t *testing.T) {
				withRig(t, func(t *testing.T, r *rig) {
					r.Settings = r.Config.Topic(nil)
					r.Configure(r.Settings)
					for i := range int64(30) {
						r.Put(BatchOf(Now()+i, nil, "a="+string(make([]byte, 1000))))
					}
					r.Stop()
					want, err := vfs.ReadFile(r.FS, path)
					Must(t, err)
					damage(r)
					r.Start()
					found, _, err := r.FindTime(Now()+5, ToEnd)
					Must(t, err)
					Equal(t, "the offset found", found.Offset, 5)
					r.Stop()
					got, err := vfs.ReadFile(r.FS, path)
					Must(t, err)
					EqualList(t, "the index's bytes", got, want...)
				})
			})
		}
	}
}

func TestTruncationForgetsProducersEvenWithoutSnapshots(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		for sequence := range int32(40) {
			r.Put(sequenced(0, sequence))
		}
		r.Restart()
		for _, base := range r.Bases(segment.SnapshotSuffix) {
			r.Edit(segment.Path(OrdersDir, base, segment.SnapshotSuffix), Flip(12))
		}
		Must(t, r.Truncate(37))
		Equal(t, "a batch that was kept is a duplicate", r.Put(sequenced(0, 32)).Duplicate, true)
		Equal(t, "a batch that was cut is a duplicate", r.Put(sequenced(0, 37)).Duplicate, false)
	})
}

func TestANewerCheckpointStopsTheStart(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Stop()
		Must(t, vfs.WriteVersioned(r.FS, ordersCheckpoint, 3, nil))
		WantError(t, r.Open(), vfs.ErrNewer)
	})
}

func FuzzRecovery(f *testing.F) {
	f.Add([]byte(slices.Concat(Placed(0, 0, "a=1"), Placed(7, 1, "b=2", "c"), Placed(9, 1, "d=4")[:64])))
	f.Fuzz(func(t *testing.T, data []byte) {
		withRig(t, func(t *testing.T, r *rig) {
			r.Kill()
			r.Edit(DataFile(0), func([]byte) []byte { return data })
			r.Start()
			if r.Err() != nil {
				r.wantDamaged()
				Equal(t, "that the file is untouched", bytes.Equal(r.File(DataFile(0)), data), true)
				return
			}
			Equal(t, "the log is a prefix of the file", bytes.HasPrefix(data, slices.Concat(r.Batches()...)), true)
		})
	})
}

func FuzzTopicID(f *testing.F) {
	f.Add(TopicIDText(Orders.TopicID))
	f.Fuzz(func(t *testing.T, text []byte) {
		if id, ok := ParseTopicID(text); ok {
			again, _ := ParseTopicID(TopicIDText(id))
			Equal(t, "the topic id", again, id)
		}
	})
}
