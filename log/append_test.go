package log_test

import (
	"math"
	"slices"
	"syscall"
	"testing"
	"time"

	. "github.com/ottla-dev/ottla/log"
	. "github.com/ottla-dev/ottla/log/internal/logtest"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol/record"
)

func TestAppendedRecordsSurviveARestart(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Commit("a=1")
		Equal(t, "the place", r.Put(BatchOf(5, nil, "b=2", "c")), Appended{BaseOffset: 1, LastOffset: 2, Timestamp: 5})
		r.Restart()
		Equal(t, "the log", r.Records(), "0:a=1 1:b=2 2:c")
		Equal(t, "the offsets", r.Offsets(), Offsets{LastStable: 1, HighWatermark: 1, Synced: 3, Flushed: 3, End: 3})
	})
}

func TestAnAppendIsOneWriteAndARollNeedsNoSync(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		ops := r.Count(func() { r.Fill(35) })
		Equal(t, "writes", ops[vfs.OpWrite], 35)
		Equal(t, "syncs and reads", ops[vfs.OpSync]+ops[vfs.OpSyncDir]+ops[vfs.OpRead], 0)
		EqualList(t, "segments", r.Bases(segment.LogSuffix), 0, 10, 20, 30)
		Equal(t, "the size", r.Size(), 35*FillBytes)
	})
}

func TestSegmentsRollByAge(t *testing.T) {
	for name, timestamp := range map[string]func() int64{
		"of the records":     Now,
		"without timestamps": func() int64 { return record.NoTimestamp },
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				r.Reconfigure(func(s *config.Topic) { s.SegmentTime = time.Minute })
				for range 5 {
					r.Put(BatchOf(timestamp(), nil, "a=1"))
					time.Sleep(40 * time.Second)
					r.Restart()
				}
				EqualList(t, "segments", r.Bases(segment.LogSuffix), 0, 2, 4)
			})
		})
	}
}

func TestSegmentsRollWhenAnIndexIsFull(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Reconfigure(func(s *config.Topic) { s.IndexIntervalBytes, s.SegmentIndexBytes = 0, 24 })
		r.Fill(9)
		EqualList(t, "segments", r.Bases(segment.LogSuffix), 0, 4, 8)
	})
}

func TestOnlyAClientsBatchMustFitASegment(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		large := Placed(0, 0, "a="+string(make([]byte, 300<<10)))
		_, err := r.Append(large, 0)
		WantError(t, err, ErrBatchTooLarge)
		Must(t, r.AppendReplicated(large, 0))
		r.Kill()
		r.Start()
		Equal(t, "the size", r.Size(), int64(len(large)))
	})
}

func sequenced(epoch int16, sequence int32) record.Batch {
	return BatchOf(Now(), &record.Producer{ID: 9, Epoch: epoch, BaseSequence: sequence}, "a=1")
}

func TestTheLastFiveBatchesAreRecognised(t *testing.T) {
	for name, event := range map[string]func(*rig){
		"at once":           func(*rig) {},
		"after a restart":   (*rig).Restart,
		"after a kill":      func(r *rig) { r.Kill(); r.Start() },
		"after a power cut": func(r *rig) { Must(r.T, r.Sync(30)); r.PowerCut(); r.Start() },
		"after retention":   func(r *rig) { r.Commit(); Must(r.T, r.DeleteBefore(30)); r.Restart() },
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				for sequence := range int32(30) {
					r.Put(sequenced(0, sequence))
				}
				event(r)
				Equal(t, "the retry", r.Put(sequenced(0, 25)), Appended{25, 25, Now(), true})
				_, err := r.Append(sequenced(0, 24), 0)
				WantError(t, err, ErrSequence)
				Equal(t, "the next offset", r.Put(sequenced(0, 30)).BaseOffset, 30)
			})
		})
	}
}

func TestProducersExpireByTheBrokersClock(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Put(BatchOf(1, &record.Producer{ID: 9}, "ancient=1"))
		time.Sleep(50 * time.Minute)
		r.Restart()
		EqualList(t, "producers", r.Producers(), Producer{ID: 9, LastTimestamp: 1, CoordinatorEpoch: -1, TransactionStart: -1})
		time.Sleep(16 * time.Minute)
		EqualList(t, "producers", r.Producers())
	}, "producer.id.expiration.ms=3600000")
}

func TestAFollowerTakesWholeBatchesUpToTheLeadersEpoch(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		Must(t, r.AppendReplicated(slices.Concat(Placed(0, 1, "a=1"), Placed(5, 2, "b=2"), Placed(6, 2, "c=3")[:65]), 2))
		Must(t, r.AppendReplicated(slices.Concat(Placed(6, 2, "c=3"), Placed(7, 3, "d=4")), 2))
		Equal(t, "the log", r.Records(), "0:a=1 5:b=2 6:c=3")
	})
}

func TestAFollowerChecksNoSequences(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		b := sequenced(0, 77)
		b.SetLeaderEpoch(0)
		Must(t, r.AppendReplicated(b, 0))
		Equal(t, "a retry is recognised", r.Put(sequenced(0, 77)).Duplicate, true)
	})
}

func TestAFollowerRefusesBadBatchesAndStaysOnline(t *testing.T) {
	for name, data := range map[string][]byte{
		"checksum":       slices.Concat(Placed(1, 2, "b=2"), Flip(63)(Placed(2, 2, "c=3"))),
		"format":         Flip(16)(Placed(1, 2, "b=2")),
		"repeated":       Placed(0, 2, "b=2"),
		"falling offset": slices.Concat(Placed(2, 2, "b=2"), Placed(1, 2, "c=3")),
		"falling epoch":  Placed(1, 1, "b=2"),
		"overflow":       Placed(math.MaxInt64, 2, "b=2"),
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				Must(t, r.AppendReplicated(Placed(0, 2, "a=1"), 2))
				WantError(t, r.AppendReplicated(data, 2), record.ErrCorrupt)
				Equal(t, "the log", r.Records(), "0:a=1")
			})
		})
	}
}

func TestAFollowerTakesAFirstBatchThatBeginsBelowItsStart(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		Must(t, r.Reset(11))
		Must(t, r.AppendReplicated(Placed(10, 0, "a=1", "b=2", "c=3"), 0))
		r.PowerCut()
		r.Start()
		Equal(t, "the offsets", r.Offsets(), Offsets{11, 11, 11, 13, 13, 13})
	})
}

func TestAGapTooWideForAnIndexStartsASegment(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		Must(t, r.AppendReplicated(slices.Concat(Placed(0, 0, "a=1"), Placed(1<<33, 0, "b=2")), 0))
		for _, restart := range []func(){func() { r.Kill(); r.Start() }, r.Restart} {
			restart()
			Equal(t, "the log", r.Records(), "0:a=1 8589934592:b=2")
		}
	})
}

func TestAFullDiskRefusesAnAppendAndLeavesNoTrace(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.FailOn(vfs.OpWrite, ".log", syscall.ENOSPC)
		_, err := r.Append(sequenced(0, 0), 0)
		WantError(t, err, ErrExhausted)
		info, err := r.FS.Stat(DataFile(0))
		Must(t, err)
		Equal(t, "the file's size", info.Size(), 0)
		r.Disk.Inject(nil)
		Equal(t, "the retry", r.Put(sequenced(0, 0)), Appended{Timestamp: Now()})
	})
}

func TestANearlyFullDiskStopsAppendsButNotDeletion(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.restartOnDiskOf(50_000)
		var err error
		for err == nil {
			err = AppendTo(r.Log)
		}
		WantError(t, err, ErrExhausted)
		r.SetHighWatermark(r.Offsets().End)
		Must(t, r.DeleteBefore(r.Offsets().End))
		time.Sleep(time.Millisecond) // so many files go in the background
		r.Fill(1)
	})
}

func TestAWriteErrorTakesTheLogOffline(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.FailOn(vfs.OpWrite, ".log", syscall.EIO)
		_, err := r.Append(sequenced(0, 0), 0)
		WantError(t, err, ErrOffline)
		Equal(t, "the log reported", <-r.Reported, r.Log)
		r.Disk.Inject(nil)
		_, err = r.Append(sequenced(0, 0), 0)
		WantError(t, err, ErrOffline)
	})
}

func FuzzAppendReplicated(f *testing.F) {
	f.Add([]byte(slices.Concat(Placed(0, 0, "a=1"), Placed(1<<40, 1, "b=2", "c"))))
	f.Fuzz(func(t *testing.T, data []byte) {
		withRig(t, func(t *testing.T, r *rig) {
			if err := r.AppendReplicated(data, 5); err != nil {
				WantError(t, err, record.ErrCorrupt)
			}
			size := r.Size()
			r.Kill()
			r.Start()
			Equal(t, "the size after recovery", r.Size(), size)
			Equal(t, "the log is what was sent", string(slices.Concat(r.Batches()...)), string(data[:size]))
		})
	})
}
