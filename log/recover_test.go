package log

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"syscall"
	"testing"

	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/internal/segment"
)

func cutTo(size int) func([]byte) []byte { return func(data []byte) []byte { return data[:size] } }

func (r *rig) remove(path string) { must(r.t, r.disk.Mount().RemoveAll(path)) }

const ordersCheckpoint = ordersDir + "/" + checkpointFile

func TestAFlawBeyondTheCheckpointEndsTheLog(t *testing.T) {
	overwrite := func(position int, with ...byte) func([]byte) []byte {
		return func(data []byte) []byte { copy(data[position:], with); return data }
	}
	for name, change := range map[string]func([]byte) []byte{
		"half a header":          cutTo(730),
		"half a batch":           cutTo(780),
		"a lost batch":           cutTo(700),
		"zeros":                  overwrite(700, make([]byte, 300)...),
		"a flipped bit":          flip(790),
		"a huge length":          overwrite(708, 0x7f, 0xff, 0xff, 0xff),
		"a negative length":      overwrite(708, 0xff),
		"a falling offset":       overwrite(707, 3),
		"an offset far off":      overwrite(702, 1),
		"a falling leader epoch": overwrite(712, 0xff, 0xff, 0xff, 0xff),
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				filled(r)
				want := firstRecords(r.records(), 27)
				r.kill()
				r.edit(dataFile(20), change)
				r.start()
				equal(t, "the log", r.records(), want)
				r.checkTidy()
			})
		})
	}
}

func TestDamageWithinTheCheckpointIsReportedAndNothingIsCut(t *testing.T) {
	for name, damage := range map[string]func(*rig){
		"a segment is gone":         func(r *rig) { r.remove(dataFile(10)) },
		"the last segment is gone":  func(r *rig) { r.remove(dataFile(20)) },
		"a segment lost a batch":    func(r *rig) { r.edit(dataFile(10), cutTo(900)) },
		"the last one lost a batch": func(r *rig) { r.edit(dataFile(20), cutTo(400)) },
		"a segment has grown":       func(r *rig) { r.edit(dataFile(0), func(b []byte) []byte { return append(b, 0) }) },
		"with the checkpoint too": func(r *rig) {
			r.edit(ordersCheckpoint, flip(20))
			r.edit(dataFile(0), flip(590))
		},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				r.fill(25)
				r.stop()
				damage(r)
				files := r.bases(segment.LogSuffix)
				r.start()
				_, err := r.Read(0, 1, ToEnd, true)
				if _, corrupt := errors.AsType[*CorruptError](err); !corrupt || !errors.Is(err, ErrOffline) {
					t.Fatalf("a read gives %v", err)
				}
				equal(t, "the previous epoch", r.m.PreviousEpoch(), -1)
				equalList(t, "segments", r.bases(segment.LogSuffix), files...)

				must(t, r.m.Delete(orders))
				r.Log, err = r.m.Create(orders, r.settings)
				must(t, err)
				r.fill(1)
			})
		})
	}
}

func TestAReadErrorIsNoGroundsForCutting(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		filled(r)
		r.kill()
		r.failOn(vfs.OpRead, ".log", syscall.EIO)
		r.start()
		wantError(t, r.Err(), ErrOffline)
		r.kill()
		r.start()
		equal(t, "the end", r.Offsets().End, 37)
	})
}

func TestALostCheckpointIsRebuiltFromTheSegments(t *testing.T) {
	for name, lose := range map[string]func(*rig){
		"damaged": func(r *rig) { r.edit(ordersCheckpoint, flip(30)) },
		"missing": func(r *rig) { r.remove(ordersCheckpoint) },
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				r.put(sequenced(0, 0))
				r.fill(20)
				must(t, r.AppendReplicated(placed(21, 4, "b=2"), 4))
				must(t, r.DeleteBefore(10))
				want := r.records()
				r.stop()
				lose(r)
				r.start()
				equal(t, "the log", r.records(), want)
				equal(t, "the offsets", r.Offsets(), Offsets{10, 10, 10, 22, 22})
				equal(t, "the first epoch's end", r.epochEnd(0), epochStart{0, 21})
				equal(t, "a retry of an expired batch is recognised", r.put(sequenced(0, 0)).Duplicate, true)
				equal(t, "the previous epoch", r.m.PreviousEpoch(), -1)
			})
		})
	}
}

func TestIndexesAreRebuiltAsTheyWere(t *testing.T) {
	for _, suffix := range []string{segment.IndexSuffix, segment.TimeIndexSuffix} {
		path := segment.Path(ordersDir, 0, suffix)
		for name, damage := range map[string]func(*rig){
			"damaged": func(r *rig) { r.edit(path, flip(7)) },
			"short":   func(r *rig) { r.edit(path, cutTo(3)) },
			"missing": func(r *rig) { r.remove(path) },
		} {
			t.Run(name+suffix, func(t *testing.T) {
				withRig(t, func(t *testing.T, r *rig) {
					r.settings = r.config.Topic(nil)
					r.Configure(r.settings)
					for i := range int64(30) {
						r.put(batchOf(nowMillis()+i, nil, "a="+string(make([]byte, 1000))))
					}
					r.stop()
					want, err := vfs.ReadFile(r.fs, path)
					must(t, err)
					damage(r)
					r.start()
					found, _, err := r.FindTime(nowMillis()+5, ToEnd)
					must(t, err)
					equal(t, "the offset found", found.Offset, 5)
					r.stop()
					got, err := vfs.ReadFile(r.fs, path)
					must(t, err)
					equalList(t, "the index's bytes", got, want...)
				})
			})
		}
	}
}

func TestTruncationForgetsProducersEvenWithoutSnapshots(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		for sequence := range int32(40) {
			r.put(sequenced(0, sequence))
		}
		r.restart()
		for _, base := range r.bases(segment.SnapshotSuffix) {
			r.edit(segment.Path(ordersDir, base, segment.SnapshotSuffix), flip(12))
		}
		must(t, r.Truncate(37))
		equal(t, "a batch that was kept is a duplicate", r.put(sequenced(0, 32)).Duplicate, true)
		equal(t, "a batch that was cut is a duplicate", r.put(sequenced(0, 37)).Duplicate, false)
	})
}

func TestANewerCheckpointStopsTheStart(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.stop()
		must(t, vfs.WriteVersioned(r.fs, ordersCheckpoint, checkpointVersion+1, nil))
		wantError(t, r.open(), vfs.ErrNewer)
	})
}

func FuzzRecovery(f *testing.F) {
	f.Add([]byte(slices.Concat(placed(0, 0, "a=1"), placed(7, 1, "b=2", "c"), placed(9, 1, "d=4")[:64])))
	f.Fuzz(func(t *testing.T, data []byte) {
		withRig(t, func(t *testing.T, r *rig) {
			r.kill()
			r.edit(dataFile(0), func([]byte) []byte { return data })
			r.start()
			must(t, r.Err())
			equal(t, "the log is a prefix of the file", bytes.HasPrefix(data, slices.Concat(r.batches()...)), true)
		})
	})
}

func FuzzCheckpoint(f *testing.F) {
	seed, err := (&checkpoint{
		segments: []segment.Summary{segment.Empty(3)}, epochs: epochTable{{1, 2}}, seen: []int64{4}, producers: []byte{5},
	}).encode()
	must(f, err)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, payload []byte) {
		if c, err := decodeCheckpoint(payload); err == nil {
			again, err := c.encode()
			must(t, err)
			decoded, err := decodeCheckpoint(again)
			must(t, err)
			equal(t, "that a second round gives the same", len(again) == len(payload) && reflect.DeepEqual(decoded, c), true)
		}
	})
}
