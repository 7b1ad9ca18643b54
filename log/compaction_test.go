package log_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/ottla-dev/ottla/log"
	. "github.com/ottla-dev/ottla/log/internal/logtest"

	"github.com/ottla-dev/ottla/protocol"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol/record"
)

// withCompacted runs a test on a topic that is compacted eagerly, and keeps tombstones an hour.
func withCompacted(t *testing.T, test func(*testing.T, *rig), properties ...string) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Reconfigure(func(s *config.Topic) {
			s.Compact, s.Delete, s.MinCleanableRatio, s.DeleteRetention = true, false, 0, time.Hour
		})
		test(t, r)
	}, properties...)
}

// seal commits what was appended and starts a new segment.
func (r *rig) seal() {
	r.Commit()
	Must(r.T, RollIfAt(r.Log, r.Offsets().End))
}

// clean lets the cleaner come round.
func (r *rig) clean() {
	time.Sleep(r.Config.LogCleanerBackoff)
	synctest.Wait()
}

func TestCompactionKeepsTheLastRecordOfEachKey(t *testing.T) {
	withCompacted(t, func(t *testing.T, r *rig) {
		r.Put(BatchOf(1, nil, "a=1", "b=1", "c="))
		r.seal()
		r.Commit("a=2", "b=2", "a=3")
		r.seal()
		r.Commit("b=3")
		r.clean()
		r.Restart()
		Equal(t, "the log", r.Records(), "2:c= 4:b=2 5:a=3 6:b=3")
		EqualList(t, "segments", r.Bases(segment.LogSuffix), 0, 6)
		Equal(t, "the cleaned offset", r.CleanedOffset(), 6)
		Equal(t, "the size", r.Size(), int64(len(slices.Concat(r.Batches()...))))
		Equal(t, "writes of an idle cleaner", r.Count(r.clean)[vfs.OpWrite], 1) // the catalog
	})
}

func TestCompactionWaits(t *testing.T) {
	for name, c := range map[string]struct{ hold, release func(*rig) }{
		"for the high watermark": {
			func(r *rig) { r.SetHighWatermark(2) },
			func(r *rig) { r.SetHighWatermark(3) },
		},
		"for min.compaction.lag.ms": {
			func(r *rig) { r.Reconfigure(func(s *config.Topic) { s.MinCompactionLag = time.Minute }) },
			func(*rig) { time.Sleep(time.Minute) },
		},
		"for min.cleanable.dirty.ratio, but not beyond max.compaction.lag.ms": {
			func(r *rig) {
				r.Reconfigure(func(s *config.Topic) { s.MinCleanableRatio, s.MaxCompactionLag = 0.5, time.Minute })
			},
			func(*rig) { time.Sleep(time.Minute) },
		},
		"for the policy": {
			func(r *rig) { r.Reconfigure(func(s *config.Topic) { s.Compact = false }) },
			func(r *rig) { r.Reconfigure(func(s *config.Topic) { s.Compact = true }) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			withCompacted(t, func(t *testing.T, r *rig) {
				r.Commit("a=1", "b=1")
				r.seal()
				r.clean()
				r.Commit("a=2")
				r.seal()
				c.hold(r)
				r.clean()
				Equal(t, "the log while held", r.Records(), "0:a=1 1:b=1 2:a=2")
				c.release(r)
				r.clean()
				Equal(t, "the log", r.Records(), "1:b=1 2:a=2")
			})
		})
	}
}

func TestMaxCompactionLagReachesAnIdleActiveSegment(t *testing.T) {
	withCompacted(t, func(t *testing.T, r *rig) {
		r.Reconfigure(func(s *config.Topic) { s.MaxCompactionLag = time.Minute })
		r.Commit("a=1", "a=2")
		time.Sleep(time.Minute)
		r.clean()
		Equal(t, "the log", r.Records(), "1:a=2")
	})
}

func TestATombstoneGoesAfterItsTimeAndOnceEveryReplicaHasCompacted(t *testing.T) {
	withCompacted(t, func(t *testing.T, r *rig) {
		written := Now()
		r.Commit("a=1", "a")
		time.Sleep(2 * time.Hour) // the time runs from the first compaction, not from the write
		r.seal()
		r.clean()
		time.Sleep(59 * time.Minute)
		r.Restart()
		r.clean()
		Equal(t, "the log before the time", r.Records(), "1:a")
		found, _, err := r.FindMaxTime(ToEnd)
		Must(t, err)
		Equal(t, "the tombstone's timestamp", found.Timestamp, written)

		r.SetRemovalLimit(1)
		time.Sleep(time.Hour)
		Equal(t, "the log while a replica lags", r.Records(), "1:a")
		r.SetRemovalLimit(2)
		r.clean()
		Equal(t, "the log", r.Records(), "")
		Equal(t, "the last offset that a reader reaches", r.Batches()[0].LastOffset(), 1)
	})
}

// A reader of this replica may have seen the value that the tombstone deletes a moment ago.
func TestATombstoneWithAnOldHorizonFromAnotherReplicaGetsANewOne(t *testing.T) {
	withCompacted(t, func(t *testing.T, r *rig) {
		r.Commit("a=1")
		withHorizon, err := Placed(1, 0, "a").Filter(Now()-1, func(record.Record) bool { return true })
		Must(t, err)
		Must(t, r.AppendReplicated(withHorizon, 0))
		r.SetRemovalLimit(2)
		r.seal()
		time.Sleep(59 * time.Minute)
		Equal(t, "the log before the time", r.Records(), "1:a")
		time.Sleep(3 * time.Minute)
		Equal(t, "the log", r.Records(), "")
	})
}

func TestANewReplicaLearnsTheProducersFromACompactedLog(t *testing.T) {
	withCompacted(t, func(t *testing.T, r *rig) {
		for sequence := range int32(8) {
			r.Put(sequenced(3, sequence))
		}
		r.Commit("a=2")
		r.seal()
		r.clean()
		Equal(t, "the log", r.Records(), "8:a=2")
		follower := newRig(t, 2)
		Must(t, follower.AppendReplicated(slices.Concat(r.Batches()...), 0))
		EqualList(t, "producers", follower.Producers(), r.Producers()...)
		Equal(t, "the offset of a retry", follower.Put(sequenced(3, 3)).BaseOffset, 3)
	})
}

// Should the copy come to lead, it tells the others where to cut what was never committed.
func TestANewReplicaLearnsWhereEachEpochEndsFromACompactedLog(t *testing.T) {
	for start, want := range map[int64][]int64{0: {2, 4, 6}, 3: {3, 4, 6}, 5: {5, 5, 6}} {
		withCompacted(t, func(t *testing.T, r *rig) {
			for offset := range int32(8) {
				_, err := r.Append(BatchOf(1, nil, "a=1"), offset/2)
				Must(t, err)
			}
			r.seal()
			r.clean()
			Must(t, r.DeleteBefore(start))
			follower := newRig(t, 2)
			Must(t, follower.Reset(start))
			Must(t, follower.AppendReplicated(slices.Concat(r.Batches()...), 3))
			var ends []int64
			for epoch := range int32(3) {
				_, end := follower.EpochEndForFollower(epoch)
				ends = append(ends, end)
				if _, told := follower.EpochEnd(epoch); told < want[epoch] {
					t.Errorf("from offset %d a consumer is told that epoch %d was cut at %d", start, epoch, told)
				}
			}
			for epoch, end := range ends {
				// Below the start it cannot know, and may only have a follower cut too much.
				if end > want[epoch] || end < want[epoch] && end != start {
					t.Errorf("from offset %d the epochs end at %v, want %v", start, ends, want)
				}
			}
		})
	}
}

func TestMarkersTakeNoPartInCompaction(t *testing.T) {
	withCompacted(t, func(t *testing.T, r *rig) {
		const markerKey = "\x00\x00\x00\x01"
		marker := func() { r.Put(record.Marker{Commit: true}.Batch(-1, 0, Now())) }
		marker()
		r.Commit(markerKey + "=1")
		marker()
		r.seal()
		want := r.Records()
		r.clean()
		Equal(t, "the log", r.Records(), want)
		Equal(t, "the cleaned offset", r.CleanedOffset(), 3)
	})
}

// The key map holds 18 keys here, so passes end inside segments and inside batches.
func TestCompactionInLittleMemoryKeepsEveryKeysValue(t *testing.T) {
	for seed := range uint64(6) {
		withCompacted(t, func(t *testing.T, r *rig) {
			r.Reconfigure(func(s *config.Topic) { s.DeleteRetention = 20 * time.Second })
			random, want := rand.New(rand.NewPCG(seed, 0)), map[string]string{}
			for range 60 {
				builder := record.Builder{Codec: []record.Codec{record.None, record.Snappy}[random.IntN(2)]}
				for i := range 1 + random.IntN(30) {
					key, value := fmt.Sprint("k", random.IntN(60)), fmt.Append(nil, random.IntN(1000))
					want[key] = fmt.Sprintf("%d:%s=%s", r.Offsets().End+int64(i), key, value)
					if random.IntN(4) == 0 {
						value = nil
						delete(want, key)
					}
					builder.Add(Now(), []byte(key), value)
				}
				r.Put(builder.Build())
				r.Commit()
				if random.IntN(8) == 0 {
					r.clean()
					r.Kill()
					r.Start()
					EqualList(t, "live records", liveRecords(r.Records()), slices.Sorted(maps.Values(want))...)
				}
			}
			r.seal()
			time.Sleep(time.Minute)
			EqualList(t, "records", slices.Sorted(strings.FieldsSeq(r.Records())), slices.Sorted(maps.Values(want))...)
		}, "log.cleaner.dedupe.buffer.size=1024")
	}
}

// liveRecords is the table that a consumer builds.
func liveRecords(records string) []string {
	live := map[string]string{}
	for text := range strings.FieldsSeq(records) {
		if key, _, ok := strings.Cut(text[strings.Index(text, ":"):], "="); ok {
			live[key] = text
		} else {
			delete(live, key)
		}
	}
	return slices.Sorted(maps.Values(live))
}

func TestAChangeToTheLogCancelsItsCompaction(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*rig)
		want   string
	}{
		"truncation": {func(r *rig) { Must(r.T, r.Truncate(2)) }, "0:a=1 1:b=1"},
		"deletion":   {func(r *rig) { Must(r.T, r.DeleteBefore(2)) }, "2:a=2 3:a=3"},
		"policy":     {func(r *rig) { r.Reconfigure(func(s *config.Topic) { s.Compact = false }) }, "0:a=1 1:b=1 2:a=2 3:a=3"},
		"another topic of the name": {func(r *rig) {
			var err error
			r.Log, err = r.Store.Create(ID{Topic: "orders", TopicID: protocol.TopicID{2}}, r.Settings)
			Must(r.T, err)
		}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			withCompacted(t, func(t *testing.T, r *rig) {
				r.Commit("a=1", "b=1")
				r.seal()
				r.Commit("a=2", "a=3")
				r.seal()
				var once sync.Once
				r.Disk.Inject(func(op vfs.Op, path string) error {
					if op == vfs.OpSync && strings.HasSuffix(path, segment.CleanedSuffix) {
						once.Do(func() { c.change(r) })
					}
					return nil
				})
				Equal(t, "the pass completed", r.compact(t.Context()), false)
				Equal(t, "the log", r.Records(), c.want)
				EqualList(t, "cleaned files", r.Bases(segment.CleanedSuffix))
				Equal(t, "uncleanable", r.Uncleanable(), false)
			})
		})
	}
}

func TestDamageThatIsFoundInTheMiddleOfASwapCostsNoOtherSegment(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		for _, key := range []string{"a", "b", "c"} {
			r.Commit(key+"=1", key+"=2")
			r.seal()
		}
		r.Commit("d=1")
		r.Restart()
		r.Edit(DataFile(6), Flip(65))
		merging := false
		r.Disk.Inject(func(op vfs.Op, path string) error {
			if op == vfs.OpSync && strings.HasSuffix(path, segment.CleanedSuffix) {
				merging = true
			} else if op == vfs.OpSyncDir && merging {
				FailWith(r.Log, &CorruptError{Path: DataFile(6), Reason: "as the scrub would find"})
			}
			return nil
		})
		if compactOnce(r) == nil {
			t.Fatal("the damage came too late to show anything")
		}
		synctest.Wait()
		r.Kill()
		Equal(t, "stretches of damage", len(r.verify()), 1)
		r.Edit(DataFile(6), Flip(65)) // as from a backup
		r.Start()
		Equal(t, "the log", r.Records(), "1:a=2 3:b=2 5:c=2 6:d=1")
	})
}

// The swap rewrites the list of aborts in place, without those whose records it has removed.
func TestAReadDuringASwapShowsNoAbortedRecord(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.transact(1, "a=aborted")
		r.decide(1, abort)
		r.transact(1, "b=1")
		r.decide(1, commit)
		r.seal()
		r.transact(2, "c=aborted") // the last batch of a producer's epoch stays, and so does its abort
		_, err := r.AppendMarker(record.Marker{}.Batch(2, next(r.Producers(), 2).Epoch, Now()), max(0, r.LastEpoch()), keepsEpoch)
		Must(t, err)
		r.seal()
		r.Restart()
		Equal(t, "what is committed", r.committed(), "2:b=1")

		var copied atomic.Bool
		reading, swapped, read := make(chan struct{}), make(chan struct{}), make(chan string)
		r.Disk.Inject(func(op vfs.Op, path string) error {
			firstSync := false
			if op == vfs.OpSync && strings.HasSuffix(path, segment.CleanedSuffix) {
				firstSync = !copied.Swap(true)
			}
			if firstSync {
				go func() { read <- strings.Join(r.committedFrom(0, 1000), " ") }()
				<-reading
			} else if op == vfs.OpRead && strings.HasSuffix(path, segment.TxnIndexSuffix) && copied.Load() {
				r.Disk.Inject(nil)
				close(reading)
				<-swapped
			}
			return nil
		})
		Must(t, compactOnce(r))
		close(swapped)
		Equal(t, "what the reader got", <-read, "2:b=1")
	})
}

func TestAFailedCompactionSparesOtherLogsAndIsTriedAgain(t *testing.T) {
	withCompacted(t, func(t *testing.T, r *rig) {
		other := rig{&Rig{T: t}}
		var err error
		other.Log, err = r.Store.Create(ID{Topic: "other"}, r.Settings)
		Must(t, err)
		for _, r := range []*rig{r, &other} {
			r.Commit("a=1", "a=2")
			r.seal()
		}
		r.FailOn(vfs.OpWrite, segment.Path(OrdersDir, 0, segment.CleanedSuffix), syscall.ENOSPC)
		r.clean()
		EqualList(t, "the logs", []string{r.Records(), other.Records()}, "0:a=1 1:a=2", "1:a=2")
		EqualList(t, "uncleanable", []bool{r.Uncleanable(), other.Uncleanable()}, true, false)
		r.Disk.Inject(nil)
		time.Sleep(compactionRetry)
		r.clean()
		Equal(t, "the log", r.Records(), "1:a=2")
		Equal(t, "uncleanable", r.Uncleanable(), false)
	})
}

func TestTheCleanerReportsBitRotAndDoesNotCoverItUp(t *testing.T) {
	withCompacted(t, func(t *testing.T, r *rig) {
		r.Put(BatchOf(1, nil, "a=1", "a=2"))
		r.seal()
		r.Edit(DataFile(0), Flip(68))
		r.clean()
		if _, corrupt := errors.AsType[*CorruptError]((<-r.Reported).Err()); !corrupt {
			t.Fatalf("the log's error is %v", r.Err())
		}
	})
}

// No checksum covers a base offset, and no later batch of the file contradicts that of the last.
func TestCompactionDoesNotHideADamagedLeaderEpoch(t *testing.T) {
	withCompacted(t, func(t *testing.T, r *rig) {
		r.Put(BatchOf(1, nil, "k=old", "other=1"))
		r.seal()
		r.Commit("k=new")
		r.seal()
		const epochByte = 14
		r.Edit(DataFile(0), Flip(epochByte))
		r.clean()
		if !IsCorrupt(r.Err()) {
			t.Errorf("the log's error is %v", r.Err())
		}
	})
}

func TestADamagedOffsetDoesNotMakeAnOldValueTheNewest(t *testing.T) {
	withCompacted(t, func(t *testing.T, r *rig) {
		r.Put(BatchOf(1, nil, "k=old"))
		r.seal()
		r.Commit("k=new")
		r.seal()
		r.Edit(DataFile(0), Flip(5))
		r.clean()
		if !IsCorrupt(r.Err()) {
			t.Errorf("the log's error is %v", r.Err())
		}
		r.Kill()
		r.Edit(DataFile(0), Flip(5)) // as from a backup
		r.Start()
		Equal(t, "the log", r.Records(), "0:k=old 1:k=new")
	})
}
