package fetcher_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/replica/replicatest"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/protocol"
)

const bothEmpty = "#0 0@0/-1 1@0/-1"

func TestAFetchNamesItsProcessAndOnlyThePartitionsThatMoved(t *testing.T) {
	with(t, nil, func(f *fixture, l *leader) {
		l.want(bothEmpty)
		if from := l.fetch.ReplicaState; from.ID != 1 || from.Epoch != brokerEpoch {
			t.Errorf("the fetch is from %+v", from)
		}
		l.answer(batch(0, 0), nothing(1))
		l.want("#1 0@1/1")
		l.answer(nothing(0))
		l.want("#2")
		f.wantEnd(0, 1)
	})
}

// Otherwise a follower that missed an epoch of the same leader would never be reconciled.
func TestTheLastEpochIsSentAgainInANewLeaderEpochAndInANewSession(t *testing.T) {
	with(t, nil, func(f *fixture, l *leader) {
		l.want(bothEmpty)
		l.answer(batch(0, 0))
		l.want("#1 0@1/1")
		l.answer(nothing(0))
		l.want("#2")

		f.elect(2, 0)
		l.want("ping")
		l.want("#3 0@1/1")
		if epoch := l.fetch.Topics[0].Partitions[0].CurrentLeaderEpoch; epoch != 2 {
			t.Errorf("it fetches in leader epoch %d", epoch)
		}
		l.send(l.fetch, &kmsg.FetchResponse{ErrorCode: kerr.FetchSessionIDNotFound.Code})
		l.want("#0 0@1/1 1@0/-1")
	})
}

func TestADivergedReplicaTruncatesAndTakesNothingElseFromTheReply(t *testing.T) {
	with(t, nil, func(f *fixture, l *leader) {
		l.want(bothEmpty)
		l.answer(batch(0, 0))
		l.want("#1 0@1/1")
		l.answer(batch(0, 1))
		l.want("#2 0@2/1")
		diverged := batch(0, 2)
		diverged.DivergingEpoch.Epoch, diverged.DivergingEpoch.EndOffset, diverged.HighWatermark = 1, 1, 3
		l.answer(diverged)
		l.want("#3 0@1/1")
		if got := f.Replica(0).Status().HighWatermark; got != 0 {
			t.Errorf("the high watermark is %d", got)
		}
	})
}

func TestABadPartitionIsPausedWhileTheOthersGoOnAndIsTriedAgain(t *testing.T) {
	with(t, nil, func(f *fixture, l *leader) {
		l.want(bothEmpty)
		damaged := batch(0, 0)
		damaged.RecordBatches[100]++
		l.answer(damaged, batch(1, 0))
		l.want("#1 -0 1@1/1")
		f.wantEnd(0, 0)
		time.Sleep(time.Second)
		l.answer(batch(1, 1))
		l.want("#2 0@0/-1 1@2/1")
		l.answer(batch(0, 0))
		f.wantEnd(0, 1)
	})
}

func TestAPartitionThatTheLeaderRefusesStaysInTheSession(t *testing.T) {
	with(t, nil, func(f *fixture, l *leader) {
		l.want(bothEmpty)
		early := nothing(0)
		early.ErrorCode = kerr.UnknownLeaderEpoch.Code
		l.answer(early)
		l.want("#1")
		l.answer(batch(0, 0))
		f.wantEnd(0, 1)
	})
}

func TestAFollowerTakesABatchAboveTheTopicsLimit(t *testing.T) {
	with(t, map[string]string{"max.message.bytes": "100"}, func(f *fixture, l *leader) {
		l.want(bothEmpty)
		l.answer(batch(0, 0))
		f.wantEnd(0, 1)
	})
}

func TestWithFlushMessagesAFetchOffsetIsSentOnlyOnceItIsSynced(t *testing.T) {
	with(t, map[string]string{"flush.messages": "1"}, func(f *fixture, l *leader) {
		l.want(bothEmpty)
		slowDisk := make(chan struct{})
		f.Disk.Inject(func(op vfs.Op, _ string) error {
			if op == vfs.OpSync {
				<-slowDisk
			}
			return nil
		})
		l.answer(batch(0, 0))
		time.Sleep(20 * time.Second)
		l.want("nothing")
		close(slowDisk)
		time.Sleep(moment)
		l.want("#1 0@1/1") // in the same session: its own disk is no reason to hang up
	})
}

func TestAReplicaThatHasNoRoomToSyncIsPausedUntilItHas(t *testing.T) {
	for _, lack := range []error{syscall.EMFILE, syscall.ENOSPC} {
		with(t, map[string]string{"flush.messages": "1"}, func(f *fixture, l *leader) {
			l.want(bothEmpty)
			f.Disk.Inject(func(_ vfs.Op, path string) error {
				if strings.Contains(path, "partition.metadata") {
					return lack
				}
				return nil
			})
			l.answer(batch(0, 0))
			l.want("#1 -0")
			time.Sleep(time.Second)
			l.answer()
			l.want("#2")
			f.Disk.Inject(nil)
			time.Sleep(time.Second)
			l.answer()
			l.want("#3 0@1/1")
			if f.log.Count(lack.Error()) != 1 {
				t.Errorf("the log should give the cause once:\n%s", &f.log)
			}
		})
	}
}

// The end of a move deletes the old replica, which may have had these records on disk for weeks.
func TestAnAddedReplicaSyncsItsCopyBeforeItShowsThatItHasCaughtUp(t *testing.T) {
	with(t, nil, func(f *fixture, l *leader) {
		l.want(bothEmpty)
		f.change(func(p *metadata.Partition) { p.ISR, p.Adding = []int32{2, 3}, []int32{1} }, 0)
		l.want("ping")
		l.want("#1")
		var syncs atomic.Int32
		f.Disk.Inject(func(op vfs.Op, path string) error {
			if op == vfs.OpSync && strings.HasSuffix(path, ".log") {
				syncs.Add(1)
			}
			return nil
		})
		for offset, step := range []struct {
			highWatermark int64
			bytes         int
			syncs         int32
		}{
			{4, 1000, 0},
			{4, 9 << 20, 1}, // in steps, so that none holds up the other partitions for long
			{4, 1000, 1},
			{4, 1000, 2},
			{5, 1000, 2}, // a sync for each would keep it behind a busy leader
		} {
			b, reply := replicatest.Batch(step.bytes), nothing(0)
			b.SetBaseOffset(int64(offset))
			b.SetLeaderEpoch(1)
			reply.RecordBatches, reply.HighWatermark = b, step.highWatermark
			l.answer(reply)
			l.want(fmt.Sprintf("#%d 0@%d/1", offset+2, offset+1))
			if syncs.Load() != step.syncs {
				t.Fatalf("%d syncs before it reported offset %d, want %d", syncs.Load(), offset+1, step.syncs)
			}
		}
	})
}

func TestAReplicaThatAMoveLeavesAsTheOnlyOneSyncsBeforeItRejoins(t *testing.T) {
	with(t, nil, func(f *fixture, l *leader) {
		l.want(bothEmpty)
		l.answer(batch(0, 0))
		l.want("#1 0@1/1")
		var synced atomic.Bool
		f.Disk.Inject(func(op vfs.Op, path string) error {
			synced.CompareAndSwap(false, op == vfs.OpSync && strings.HasSuffix(path, ".log"))
			return nil
		})
		f.change(func(p *metadata.Partition) { p.ISR, p.Removing = []int32{2, 3}, []int32{2, 3} }, 0)
		l.want("ping")
		l.want("#2")
		if !synced.Load() {
			t.Error("it asks again without a sync")
		}
	})
}

func TestOnlyAReplicaOutsideTheISRIsThrottled(t *testing.T) {
	with(t, map[string]string{"follower.replication.throttled.replicas": "*"}, func(f *fixture, l *leader) {
		f.Commit(&metadata.SetBrokerSettings{ID: 1, Settings: map[string]string{
			"follower.replication.throttled.rate": "250",
		}})
		l.want(bothEmpty)
		f.change(func(p *metadata.Partition) { p.ISR = []int32{2, 3} }, 0)
		l.want("ping")
		l.want("#1")
		l.answer(batch(0, 0), batch(1, 0)) // four seconds' worth, of which one was saved up
		l.want("#2 -0 1@1/1")
		time.Sleep(2 * time.Second)
		l.answer(batch(1, 1))
		l.want("#3 1@2/1")
		time.Sleep(2 * time.Second)
		l.answer()
		l.want("#4 0@1/1")
	})
}

func TestOnlyACompactedReplicaSaysHowFarItHasCompacted(t *testing.T) {
	for policy, want := range map[string]int64{"compact": 0, "delete": -1} {
		with(t, map[string]string{"cleanup.policy": policy}, func(_ *fixture, l *leader) {
			l.want(bothEmpty)
			tags := &l.fetch.Topics[0].Partitions[0].UnknownTags
			if got := protocol.OffsetTag(tags, protocol.CompactionTag); got != want {
				t.Errorf("with policy %s it says %d, want %d", policy, got, want)
			}
		})
	}
}
