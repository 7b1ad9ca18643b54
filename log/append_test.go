package log

import (
	"math"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol/record"
)

func TestAppendedRecordsSurviveARestart(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.commit("a=1")
		equal(t, "the place", r.put(batchOf(5, nil, "b=2", "c")), Appended{BaseOffset: 1, LastOffset: 2, Timestamp: 5})
		r.restart()
		equal(t, "the log", r.records(), "0:a=1 1:b=2 2:c")
		equal(t, "the offsets", r.Offsets(), Offsets{LastStable: 1, HighWatermark: 1, Durable: 3, End: 3})
	})
}

func TestAnAppendIsOneWriteAndARollNeedsNoSync(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		ops := r.count(func() { r.fill(35) })
		equal(t, "writes", ops[vfs.OpWrite], 35)
		equal(t, "syncs and reads", ops[vfs.OpSync]+ops[vfs.OpSyncDir]+ops[vfs.OpRead], 0)
		equalList(t, "segments", r.bases(segment.LogSuffix), 0, 10, 20, 30)
		equal(t, "the size", r.Size(), 35*fillBytes)
	})
}

func TestSegmentsRollByAge(t *testing.T) {
	for name, timestamp := range map[string]func() int64{
		"of the records":     nowMillis,
		"without timestamps": func() int64 { return record.NoTimestamp },
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				r.configure(func(s *config.Topic) { s.SegmentTime = time.Minute })
				for range 5 {
					r.put(batchOf(timestamp(), nil, "a=1"))
					time.Sleep(40 * time.Second)
					r.restart()
				}
				equalList(t, "segments", r.bases(segment.LogSuffix), 0, 2, 4)
			})
		})
	}
}

func TestSegmentsRollWhenAnIndexIsFull(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.configure(func(s *config.Topic) { s.IndexIntervalBytes, s.SegmentIndexBytes = 0, 24 })
		r.fill(9)
		equalList(t, "segments", r.bases(segment.LogSuffix), 0, 4, 8)
	})
}

func TestOnlyAClientsBatchMustFitASegment(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		large := placed(0, 0, "a="+string(make([]byte, 300<<10)))
		_, err := r.Append(large, 0)
		wantError(t, err, ErrBatchTooLarge)
		must(t, r.AppendReplicated(large, 0))
		r.kill()
		r.start()
		equal(t, "the size", r.Size(), int64(len(large)))
	})
}

func sequenced(epoch int16, sequence int32) record.Batch {
	return batchOf(nowMillis(), &record.Producer{ID: 9, Epoch: epoch, BaseSequence: sequence}, "a=1")
}

func TestTheLastFiveBatchesAreRecognised(t *testing.T) {
	for name, event := range map[string]func(*rig){
		"at once":           func(*rig) {},
		"after a restart":   (*rig).restart,
		"after a kill":      func(r *rig) { r.kill(); r.start() },
		"after a power cut": func(r *rig) { must(r.t, r.Sync(30)); r.powerCut(); r.start() },
		"after retention":   func(r *rig) { r.commit(); must(r.t, r.DeleteBefore(30)); r.restart() },
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				for sequence := range int32(30) {
					r.put(sequenced(0, sequence))
				}
				event(r)
				equal(t, "the retry", r.put(sequenced(0, 25)), Appended{25, 25, nowMillis(), true})
				_, err := r.Append(sequenced(0, 24), 0)
				wantError(t, err, ErrSequence)
				equal(t, "the next offset", r.put(sequenced(0, 30)).BaseOffset, 30)
			})
		})
	}
}

func TestProducersExpireByTheBrokersClock(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.put(batchOf(1, &record.Producer{ID: 9}, "ancient=1"))
		time.Sleep(50 * time.Minute)
		r.restart()
		equalList(t, "producers", r.Producers(), Producer{ID: 9, LastTimestamp: 1, CoordinatorEpoch: -1, TransactionStart: -1})
		time.Sleep(16 * time.Minute)
		equalList(t, "producers", r.Producers())
	}, "producer.id.expiration.ms=3600000")
}

func TestAFollowerTakesWholeBatchesUpToTheLeadersEpoch(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		must(t, r.AppendReplicated(slices.Concat(placed(0, 1, "a=1"), placed(5, 2, "b=2"), placed(6, 2, "c=3")[:65]), 2))
		must(t, r.AppendReplicated(slices.Concat(placed(6, 2, "c=3"), placed(7, 3, "d=4")), 2))
		equal(t, "the log", r.records(), "0:a=1 5:b=2 6:c=3")
	})
}

func TestAFollowerChecksNoSequences(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		b := sequenced(0, 77)
		b.SetLeaderEpoch(0)
		must(t, r.AppendReplicated(b, 0))
		equal(t, "a retry is recognised", r.put(sequenced(0, 77)).Duplicate, true)
	})
}

func TestAFollowerRefusesBadBatchesAndStaysOnline(t *testing.T) {
	for name, data := range map[string][]byte{
		"checksum":       slices.Concat(placed(1, 2, "b=2"), flip(63)(placed(2, 2, "c=3"))),
		"format":         flip(16)(placed(1, 2, "b=2")),
		"repeated":       placed(0, 2, "b=2"),
		"falling offset": slices.Concat(placed(2, 2, "b=2"), placed(1, 2, "c=3")),
		"falling epoch":  placed(1, 1, "b=2"),
		"overflow":       placed(math.MaxInt64, 2, "b=2"),
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				must(t, r.AppendReplicated(placed(0, 2, "a=1"), 2))
				wantError(t, r.AppendReplicated(data, 2), record.ErrCorrupt)
				equal(t, "the log", r.records(), "0:a=1")
			})
		})
	}
}

func TestAFollowerTakesAFirstBatchThatBeginsBelowItsStart(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		must(t, r.Reset(11))
		must(t, r.AppendReplicated(placed(10, 0, "a=1", "b=2", "c=3"), 0))
		r.powerCut()
		r.start()
		equal(t, "the offsets", r.Offsets(), Offsets{11, 11, 11, 13, 13})
	})
}

func TestAGapTooWideForAnIndexStartsASegment(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		must(t, r.AppendReplicated(slices.Concat(placed(0, 0, "a=1"), placed(1<<33, 0, "b=2")), 0))
		for _, restart := range []func(){func() { r.kill(); r.start() }, r.restart} {
			restart()
			equal(t, "the log", r.records(), "0:a=1 8589934592:b=2")
		}
	})
}

func TestAFullDiskRefusesAnAppendAndLeavesNoTrace(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.failOn(vfs.OpWrite, ".log", syscall.ENOSPC)
		_, err := r.Append(sequenced(0, 0), 0)
		wantError(t, err, ErrExhausted)
		info, err := r.fs.Stat(dataFile(0))
		must(t, err)
		equal(t, "the file's size", info.Size(), 0)
		r.disk.Inject(nil)
		equal(t, "the retry", r.put(sequenced(0, 0)), Appended{Timestamp: nowMillis()})
	})
}

func TestANearlyFullDiskStopsAppendsButNotDeletion(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.disk.SetCapacity(50_000)
		for r.Size() < 48_000 {
			r.fill(10)
		}
		time.Sleep(2 * sweepInterval)
		_, err := r.Append(sequenced(0, 0), 0)
		wantError(t, err, ErrExhausted)
		must(t, r.DeleteBefore(r.Offsets().End))
		time.Sleep(2 * sweepInterval)
		r.fill(1)
	})
}

func TestAWriteErrorTakesTheLogOffline(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.failOn(vfs.OpWrite, ".log", syscall.EIO)
		_, err := r.Append(sequenced(0, 0), 0)
		wantError(t, err, ErrOffline)
		equal(t, "the log reported", <-r.reported, r.Log)
		r.disk.Inject(nil)
		_, err = r.Append(sequenced(0, 0), 0)
		wantError(t, err, ErrOffline)
	})
}

func FuzzAppendReplicated(f *testing.F) {
	f.Add([]byte(slices.Concat(placed(0, 0, "a=1"), placed(1<<40, 1, "b=2", "c"))))
	f.Fuzz(func(t *testing.T, data []byte) {
		withRig(t, func(t *testing.T, r *rig) {
			if err := r.AppendReplicated(data, 5); err != nil {
				wantError(t, err, record.ErrCorrupt)
			}
			size := r.Size()
			r.kill()
			r.start()
			equal(t, "the size after recovery", r.Size(), size)
			equal(t, "the log is what was sent", string(slices.Concat(r.batches()...)), string(data[:size]))
		})
	})
}
