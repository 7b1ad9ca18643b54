package log_test

import (
	"bytes"
	"errors"
	"slices"
	"syscall"
	"testing"

	. "github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/internal/checkpoint"
	. "github.com/ottla-dev/ottla/log/internal/logtest"

	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/internal/segment"
)

const ordersCheckpoint = OrdersDir + "/" + checkpoint.File

func TestAFlawBeyondTheCheckpointEndsTheLog(t *testing.T) {
	overwrite := func(position int, with ...byte) func([]byte) []byte {
		return func(data []byte) []byte { copy(data[position:], with); return data }
	}
	for name, change := range map[string]func([]byte) []byte{
		"half a header":          CutTo(730),
		"half a batch":           CutTo(780),
		"a lost batch":           CutTo(700),
		"zeros":                  overwrite(700, make([]byte, 300)...),
		"a flipped bit":          Flip(790),
		"a huge length":          overwrite(708, 0x7f, 0xff, 0xff, 0xff),
		"a negative length":      overwrite(708, 0xff),
		"a falling offset":       overwrite(707, 3),
		"an offset far off":      overwrite(702, 1),
		"a falling leader epoch": overwrite(712, 0xff, 0xff, 0xff, 0xff),
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				filled(r)
				want := firstRecords(r.Records(), 27)
				r.Kill()
				r.Edit(DataFile(20), change)
				r.Start()
				Equal(t, "the log", r.Records(), want)
				r.checkTidy()
			})
		})
	}
}

func TestABatchWhoseLeaderEpochWasRaisedBeyondTheCheckpointIsCut(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		filled(r)
		want, epoch := firstRecords(r.Records(), 27), r.LastEpoch()
		r.Kill()
		r.Edit(DataFile(20), Flip(714))
		r.Start()
		Equal(t, "the log", r.Records(), want)
		Equal(t, "the last epoch", r.LastEpoch(), epoch)
	})
}

func TestALastBatchOfAnEpochThatNeverWasIsCutButTwoAreKept(t *testing.T) {
	for batches, wantEnd := range map[int]int64{1: 1, 2: 3} {
		withRig(t, func(t *testing.T, r *rig) {
			for _, epoch := range []int32{2, 9, 9}[:1+batches] {
				_, err := r.Append(BatchOf(Now(), nil, "k=v"), epoch)
				Must(t, err)
			}
			Must(t, r.CutImpossibleEpoch(9))
			Equal(t, "the end in epoch 9", r.Log.Offsets().End, int64(1+batches))
			Must(t, r.CutImpossibleEpoch(8))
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
				_, err := r.Read(0, 1, ToEnd, true)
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
				Equal(t, "the offsets", r.Offsets(), Offsets{10, 10, 10, 22, 22})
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
			Must(t, r.Err())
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
