package log_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/ottla-dev/ottla/log"
	. "github.com/ottla-dev/ottla/log/internal/logtest"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/internal/journal"
	"github.com/ottla-dev/ottla/log/store"
	"github.com/ottla-dev/ottla/protocol"
)

const (
	firstJournalFile = "/data/" + journal.FilePrefix + "0"
	ordersSegment    = OrdersDir + "/00000000000000000000.log"
)

// withJournal gives a rig whose log has one record, and has made its token durable.
func withJournal(t *testing.T, test func(t *testing.T, r *rig), properties ...string) {
	withRig(t, func(t *testing.T, r *rig) {
		r.acknowledge(1)
		test(t, r)
	}, append(properties, OnDisk)...)
}

// acknowledge appends batches one at a time, and demands that each be synced without anybody asking.
func (r *rig) acknowledge(batches int) {
	r.T.Helper()
	for range batches {
		r.Fill(1)
		synctest.Wait()
		Equal(r.T, "the synced end", r.Offsets().Synced, r.Offsets().End)
	}
}

// loseUnsynced is a power cut that leaves the first batch of the log and none of the rest.
func (r *rig) loseUnsynced() {
	r.PowerCut()
	r.Edit(ordersSegment, CutTo(FillBytes))
}

func (r *rig) createLogs(n int) (logs []*Log) {
	for i := range n {
		l, err := r.Store.Create(ID{Topic: "wide", TopicID: protocol.TopicID{2}, Partition: int32(i)}, r.Settings)
		Must(r.T, err)
		logs = append(logs, l)
	}
	return logs
}

func appendToEach(t *testing.T, logs []*Log) {
	for _, l := range logs {
		_, err := l.AppendGuarded(BatchOf(Now(), nil, "k=v"), VerificationGuard{}, 0)
		Must(t, err)
	}
}

// countSlowSyncs has each sync take a millisecond, and counts them.
func (r *rig) countSlowSyncs() *atomic.Int64 {
	var count atomic.Int64
	r.Disk.Inject(func(op vfs.Op, _ string) error {
		if op == vfs.OpSync || op == vfs.OpSyncDir || op == vfs.OpSyncVolume {
			count.Add(1)
			time.Sleep(time.Millisecond)
		}
		return nil
	})
	return &count
}

func TestTheSyncsDoNotGrowWithThePartitions(t *testing.T) {
	const rounds = 100
	for _, partitions := range []int{40, 400} {
		withJournal(t, func(t *testing.T, r *rig) {
			r.Settings.SegmentBytes = 1 << 20
			logs := r.createLogs(partitions)
			syncs := r.countSlowSyncs()
			for round := range int64(rounds) {
				appendToEach(t, logs)
				for _, l := range logs {
					for l.Offsets().Synced <= round {
						time.Sleep(time.Millisecond)
					}
				}
			}
			// A round takes one sync, or two if the first begins early. The rest is new logs and reused files.
			if got := syncs.Load(); got > 2*rounds+200 {
				t.Errorf("%d rounds over %d partitions took %d syncs", rounds, partitions, got)
			}
			r.PowerCut()
			r.Start()
			for _, l := range logs {
				Equal(t, "the end after a power cut", r.Store.Get(l.ID()).Offsets().End, rounds)
			}
		}, "ottla.log.journal.bytes=4194304")
	}
}

func TestNothingCountsAsSyncedBeforeTheJournalIs(t *testing.T) {
	withJournal(t, func(t *testing.T, r *rig) {
		r.acknowledge(1)
		release := make(chan struct{})
		r.Disk.Inject(func(op vfs.Op, _ string) error {
			if op == vfs.OpSync {
				<-release
			}
			return nil
		})
		var told atomic.Int64
		r.OnSynced(func() { told.Store(r.Offsets().Synced) })
		r.Fill(3)
		synctest.Wait()
		Equal(t, "the synced end meanwhile", r.Offsets().Synced, 2)
		close(release)
		synctest.Wait()
		Equal(t, "what the listener saw", told.Load(), 5)
	})
}

func TestALargeBatchIsSyncedInItsSegmentAndNotWrittenTwice(t *testing.T) {
	withJournal(t, func(t *testing.T, r *rig) {
		r.Reconfigure(func(s *config.Topic) { s.SegmentBytes = 1 << 20 })
		r.Commit("large="+strings.Repeat("v", 200<<10), "small=v")
		synctest.Wait()
		Equal(t, "the synced end", r.Offsets().Synced, 3)
		Equal(t, "that the journal has little", r.Store.JournalStats("/data").Bytes < 20<<10, true)
		r.PowerCut()
		r.Start()
		Equal(t, "the end", r.Offsets().End, 3)
	})
}

func TestAStartKnowsWhatIsSyncedWithoutSyncingIt(t *testing.T) {
	withJournal(t, func(t *testing.T, r *rig) {
		r.acknowledge(4)
		r.Kill()
		r.FailOn(vfs.OpSync, ".log", syscall.EIO)
		r.Start()
		synctest.Wait()
		Must(t, r.Err())
		Equal(t, "the synced end", r.Offsets().Synced, 5)
	})
}

func TestRecordsThatWereTruncatedDoNotComeBack(t *testing.T) {
	withJournal(t, func(t *testing.T, r *rig) {
		r.acknowledge(5)
		Must(t, r.Truncate(2))
		want := r.Records()
		r.PowerCut()
		r.Start()
		Equal(t, "the log", r.Records(), want)
	})
}

func TestALogThatIsMadeAgainGetsNothingOfItsPredecessor(t *testing.T) {
	withJournal(t, func(t *testing.T, r *rig) {
		r.acknowledge(5)
		Must(t, r.Store.Delete(Orders))
		var err error
		r.Log, err = r.Store.Create(Orders, r.Settings)
		Must(t, err)
		r.acknowledge(1)
		r.PowerCut()
		r.Start()
		Equal(t, "the end", r.Offsets().End, 1)
	})
}

func TestADeletedTopicThatIsKeptGetsItsRecordsFromTheJournal(t *testing.T) {
	withJournal(t, func(t *testing.T, r *rig) {
		r.acknowledge(5)
		kept := ID{Topic: protocol.DeletedName(Orders.Topic, Orders.TopicID), TopicID: Orders.TopicID}
		r.FailOn(vfs.OpCreate, "ottla.checkpoint"+vfs.TempSuffix, syscall.ENOSPC)
		Must(t, r.Store.Rename(Orders, kept.Topic))
		r.PowerCut()
		r.Edit("/data/"+kept.String()+"/00000000000000000000.log", CutTo(FillBytes))
		Must(t, r.Open())
		Equal(t, "the end", r.Store.Get(kept).Offsets().End, 6)
	})
}

func TestDeletingATopicWhoseDiskHasFailedKeepsTheJournalsCopy(t *testing.T) {
	withJournal(t, func(t *testing.T, r *rig) {
		r.acknowledge(5)
		r.FailOn(vfs.OpSync, ordersSegment, syscall.EIO)
		WantError(t, r.Sync(math.MaxInt64), ErrOffline)
		r.Disk.Inject(nil)
		r.Edit(ordersSegment, CutTo(FillBytes+10)) // the kernel drops the pages that it could not write
		kept := ID{Topic: protocol.DeletedName(Orders.Topic, Orders.TopicID), TopicID: Orders.TopicID}
		Must(t, r.Store.Rename(Orders, kept.Topic))
		r.PowerCut()
		Must(t, r.Open())
		Equal(t, "the end", r.Store.Get(kept).Offsets().End, 6)
	})
}

func TestLogsSyncTheirOwnFilesWhileTheJournalFails(t *testing.T) {
	for _, op := range []vfs.Op{vfs.OpWrite, vfs.OpSync, vfs.OpCreate} {
		withJournal(t, func(t *testing.T, r *rig) {
			r.Disk.Inject(func(attempted vfs.Op, path string) error {
				if attempted == op && strings.Contains(path, journal.FilePrefix) {
					return syscall.EIO
				}
				return nil
			})
			r.acknowledge(4)
			Equal(t, "the journal's syncs", r.Store.JournalStats("/data").Syncs, 0)
			r.Disk.Inject(nil)
			time.Sleep(2 * time.Second)
			r.acknowledge(4)
			Equal(t, "that it is used again", r.Store.JournalStats("/data").Syncs >= 4, true)
			want := r.Records()
			r.PowerCut()
			r.Start()
			Equal(t, "the log after a failed "+string(op), r.Records(), want)
		})
	}
}

func TestAFailedSyncOfASegmentKeepsTheJournalForTheNextStart(t *testing.T) {
	withJournal(t, func(t *testing.T, r *rig) {
		r.acknowledge(5)
		want := r.Records()
		r.FailOn(vfs.OpSync, ordersSegment, syscall.EIO)
		WantError(t, r.Sync(math.MaxInt64), ErrOffline)

		// Another log fills the journal, and goes on without it.
		other := r.createLogs(1)
		for range 50 {
			appendToEach(t, other)
			synctest.Wait()
			Equal(t, "the other log's synced end", other[0].Offsets().Synced, other[0].Offsets().End)
		}
		Equal(t, "that the journal was full", r.Store.JournalStats("/data").Refused > 0, true)
		_ = r.Store.Close(7) // it fails, since a log is offline
		r.loseUnsynced()
		r.Start()
		Equal(t, "the log", r.Records(), want)
		Equal(t, "the other log's end", r.Store.Get(other[0].ID()).Offsets().End, 50)
	}, SmallJournal)
}

func TestDamageToTheJournalCostsOnlyWhatTheSegmentsLackToo(t *testing.T) {
	damage := func(r *rig) { Must(r.T, r.Disk.Rot(firstJournalFile, 2*vfs.BlockSize+100)) }
	withJournal(t, func(t *testing.T, r *rig) {
		r.acknowledge(5)
		want := r.Records()
		r.Kill()
		damage(r)
		r.Start()
		Equal(t, "the log after a kill", r.Records(), want)
	})
	withJournal(t, func(t *testing.T, r *rig) {
		r.acknowledge(5)
		all := strings.Fields(r.Records())
		r.loseUnsynced()
		damage(r)
		r.Start()
		r.wantDamagedUntilRepaired(slices.Delete(all, 3, 4), 6)
	})
}

// wantDamagedUntilRepaired demands that the log stay offline through a restart, and that a repair leave
// it with the given records and its old end.
func (r *rig) wantDamagedUntilRepaired(records []string, end int64) {
	r.T.Helper()
	Equal(r.T, "the health", r.Health(), Damaged)
	r.PowerCut()
	r.Start()
	Equal(r.T, "the health after a restart", r.Health(), Damaged)
	r.Kill()
	_, err := store.Salvage(r.Disk.Mount(), OrdersDir)
	Must(r.T, err)
	r.Start()
	Must(r.T, r.Err())
	EqualList(r.T, "the records", strings.Fields(r.Records()), records...)
	Equal(r.T, "the end", r.Offsets().End, end)

	Must(r.T, r.Truncate(1))
	r.PowerCut()
	r.Start()
	Must(r.T, r.Err())
}

func TestDamageToSyncedRecordsIsNotTakenForATornWrite(t *testing.T) {
	for name, damage := range map[string]func([]byte) []byte{
		"a flaw in the last batch": func(data []byte) []byte { data[len(data)-1]++; return data },
		"a batch that is missing":  CutTo(5 * FillBytes),
	} {
		for _, checkpointed := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", checkpoint ", checkpointed), func(t *testing.T) {
				withJournal(t, func(t *testing.T, r *rig) {
					if checkpointed {
						Must(t, r.Handle().Checkpoint())
					}
					r.acknowledge(5)
					all := strings.Fields(r.Records())
					// Another log has the journal reused, which leaves only a note of these records.
					other := r.createLogs(1)
					for range 20 {
						appendToEach(t, other)
						synctest.Wait()
					}
					r.PowerCut()
					r.Edit(ordersSegment, damage)
					r.Start()
					r.wantDamagedUntilRepaired(all[:5], 6)
				}, SmallJournal)
			})
		}
	}
}

func TestEntriesBeyondALostUnjournaledAppendDoNotFollowWhatTakesItsPlace(t *testing.T) {
	withJournal(t, func(t *testing.T, r *rig) {
		r.Reconfigure(func(s *config.Topic) { s.SegmentBytes = 1 << 20 })
		large := "large=" + strings.Repeat("v", 200<<10)
		held := make(chan struct{})
		r.Disk.Inject(func(op vfs.Op, path string) error {
			if op == vfs.OpSync && path == ordersSegment {
				<-held
			}
			return nil
		})
		r.Commit(large, "never=acknowledged")
		synctest.Wait()
		Equal(t, "the synced end", r.Offsets().Synced, 1)
		r.Disk.Kill()
		close(held)
		r.loseUnsynced()
		r.Start()
		Must(t, r.Err())
		r.Commit(large)
		Must(t, r.AwaitSynced(2))
		r.PowerCut()
		r.Start()
		Equal(t, "the end", r.Offsets().End, 2)
	})
}

func TestTheJournalRepairsRecentDamageAtAStart(t *testing.T) {
	withJournal(t, func(t *testing.T, r *rig) {
		r.acknowledge(5)
		want := r.Records()
		r.Kill()
		Must(t, r.Disk.Rot(ordersSegment, 6*FillBytes-1))
		r.Start()
		Equal(t, "the log", r.Records(), want)
	})
}

func TestAnEpochThatOnlyTheJournalHasIsNotCut(t *testing.T) {
	withJournal(t, func(t *testing.T, r *rig) {
		_, err := r.Append(BatchOf(Now(), nil, "new=epoch"), 4)
		Must(t, err)
		Must(t, r.AwaitSynced(2))
		r.loseUnsynced()
		r.Remove(OrdersDir + "/ottla.jump-1-1-4")
		Must(t, vfs.Replace(r.Disk.Mount(), OrdersDir+"/ottla.jump-0-0-0", nil))
		r.Start()
		Equal(t, "the last epoch", r.LastEpoch(), 4)
	})
}

func TestARepairKeepsWhatOnlyTheJournalHas(t *testing.T) {
	withJournal(t, func(t *testing.T, r *rig) {
		r.acknowledge(5)
		want := strings.Join(strings.Fields(r.Records())[1:], " ")
		r.loseUnsynced()
		Must(t, r.Disk.Rot(ordersSegment, FillBytes-1))
		_, err := store.Salvage(r.Disk.Mount(), OrdersDir)
		Must(t, err)
		r.PowerCut()
		r.Start()
		Equal(t, "the log", r.Records(), want)
	})
}

func TestACleanStopLeavesWholeSegmentsAndNoJournal(t *testing.T) {
	withJournal(t, func(t *testing.T, r *rig) {
		r.acknowledge(5)
		r.Stop()
		Equal(t, "that a journal is left", strings.Contains(fmt.Sprint(r.Names("/data")), journal.FilePrefix), false)
		r.PowerCut()
		Equal(t, "the segment's size", len(r.File(ordersSegment)), 6*FillBytes)
	})
}

func TestAChangeToDiskSyncsWhatWasWrittenBefore(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Fill(3)
		synctest.Wait()
		Equal(t, "the synced end in memory", r.Offsets().Synced, 0)
		r.Reconfigure(func(s *config.Topic) { s.Durable = true })
		synctest.Wait()
		Equal(t, "the synced end on disk", r.Offsets().Synced, 3)
	})
}
