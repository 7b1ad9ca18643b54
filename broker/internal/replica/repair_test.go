package replica_test

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/broker/internal/replica/replicatest"
	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log"
)

// damageFirstBatch commits a batch and corrupts it, and returns what it was.
func (f *fixture) damageFirstBatch() []byte {
	f.Append(0)
	f.fetch(1, 2, 3)
	path := f.p.Log().Dir() + "/orders-0/00000000000000000000.log"
	intact, err := vfs.ReadFile(f.Disk.Mount(), path)
	f.wantErr(errors.Join(err, f.Disk.Rot(path, 100)), nil)
	return intact
}

// resignTo commits this broker's resignation for damage.
func (f *fixture) resignTo(leader int32) {
	f.Change(func(p *metadata.Partition) {
		p.Leader, p.LeaderEpoch, p.ISR, p.Offline = leader, p.LeaderEpoch+1, []int32{2, 3}, []int32{1}
	})
}

// letRepairRun gives the broker time to try to repair the replica.
func (f *fixture) letRepairRun() {
	time.Sleep(10 * time.Second)
	synctest.Wait()
}

func (f *fixture) wantToFollowFrom(offset int64) {
	f.t.Helper()
	if at, _, follows := f.p.FollowerFetchState(2); !follows || at.Offset != offset {
		f.t.Fatalf("the replica follows: %t, from %d; want from %d", follows, at.Offset, offset)
	}
}

func TestAFollowerThatAsksAgainHasTheLeaderVerifyItself(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.damageFirstBatch()
		f.fetch(0, 2)
		synctest.Wait()
		f.wantErr(f.p.Log().Err(), nil)
		f.fetch(0, 2)
		synctest.Wait()
		_, err := f.read(consumer(""), f.at(0))
		f.wantErr(err, kerr.KafkaStorageError)
		f.wantResignations("[true]")
	})
}

func TestAFollowerThatCatchesUpIsNotSentAWrongBaseOffset(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Append(0)
		f.fetch(1, 2)
		f.SetISR(1, 2)
		f.fetch(0, 3)
		f.wantErr(f.Disk.Rot(f.p.Log().Dir()+"/orders-0/00000000000000000000.log", 7), nil)
		_, err := f.read(follower(3), f.at(0))
		if err == nil || f.p.Log().Health() != log.Damaged {
			t.Fatalf("the fetch gave %v", err)
		}
		f.wantResignations("[true]")
	})
}

func TestWithoutALeaderAReplicaIsPatchedFromAnotherOnceTheLevelAllowsIt(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Offer(f.damageFirstBatch(), nil)
		f.p.Log().VerifySoon(0)
		synctest.Wait()
		f.resignTo(metadata.NoLeader)
		time.Sleep(time.Hour)
		if warnings := f.Journal.Count("ottla cluster upgrade"); warnings == 0 || warnings > 20 || f.AskedToReinstate.Load() {
			t.Fatalf("at level 1 it logged:\n%s", &f.Journal)
		}
		f.Commit(&metadata.SetLevel{Level: format.Level2})
		f.letRepairRun()
		if f.p.Status().End != 1 || !f.AskedToReinstate.Load() {
			t.Fatalf("the replica is %+v", f.p.Status())
		}
	})
}

func TestADamagedReplicaIsLeftAloneUntilAnotherLeadsAndAnswers(t *testing.T) {
	with(t, nil, func(f *fixture) {
		intact := f.damageFirstBatch()
		f.Offer(intact, nil)
		f.p.Log().VerifySoon(0)
		for _, step := range []func(){
			func() {}, // the controller has not heard yet
			func() { f.resignTo(metadata.NoLeader) },
			func() { f.Offer(nil, syscall.ECONNREFUSED); f.resignTo(2) },
		} {
			step()
			f.letRepairRun()
			if f.p.Log().Health() != log.Damaged {
				t.Fatalf("the log's error is %v", f.p.Log().Err())
			}
		}
		f.Offer(intact, nil)
		f.letRepairRun()
		f.wantToFollowFrom(1)
	})
}

func TestALogThatCannotBePatchedIsKeptUntilTheReplicaIsInSync(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.damageFirstBatch()
		f.p.Log().VerifySoon(0)
		f.resignTo(2)
		f.letRepairRun()
		f.wantResignations("[true]")
		f.wantToFollowFrom(0)
		for _, kept := range []bool{true, false} {
			f.letRepairRun()
			entries, err := f.Disk.Mount().ReadDir(f.p.Log().Dir())
			if err != nil || strings.Contains(fmt.Sprint(entries), "-damaged") != kept {
				t.Fatalf("the directory holds %v (%v)", entries, err)
			}
			f.Change(func(p *metadata.Partition) { p.ISR, p.Offline = []int32{1, 2, 3}, nil })
		}
	})
}

func TestALogThatWasPutAsideDoesNotOutliveACrashJustAfterTheReplicaIsInSync(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.damageFirstBatch()
		f.p.Log().VerifySoon(0)
		f.resignTo(2)
		f.letRepairRun()
		f.Change(func(p *metadata.Partition) { p.ISR, p.Offline = []int32{1, 2, 3}, nil })
		f.Disk.PowerCut()
		entries, err := f.Disk.Mount().ReadDir(f.p.Log().Dir())
		if err != nil || strings.Contains(fmt.Sprint(entries), "-damaged") {
			t.Errorf("the directory holds %v (%v)", entries, err)
		}
	})
}

func TestALogThatWasPutAsideGoesWithItsPartition(t *testing.T) {
	for _, restart := range []bool{false, true} {
		with(t, nil, func(f *fixture) {
			f.damageFirstBatch()
			f.p.Log().VerifySoon(0)
			f.resignTo(2)
			f.letRepairRun()
			if len(f.Logs.OldCopies()) != 1 {
				t.Fatal("the damaged log was not put aside")
			}
			if restart {
				f.Close()
			}
			f.Change(func(p *metadata.Partition) { p.Replicas, p.Offline = []int32{2, 3}, nil })
			if restart {
				f.restart()
			}
			f.letRepairRun()
			if len(f.Logs.OldCopies()) != 0 || len(f.Logs.Logs()) != 0 {
				t.Errorf("after a restart: %t; the logs %v and %v are left", restart, f.Logs.Logs(), f.Logs.OldCopies())
			}
		})
	}
}

func TestALogThatStillHasNoRoomWhenItIsOpenedAgainIsNeverCalledLost(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Append(0)
		f.Append(0)
		f.wantErr(f.p.Log().Sync(2), nil)
		f.Elect(2)
		first := f.p.Log()
		var failed atomic.Bool
		f.Disk.Inject(func(op vfs.Op, path string) error {
			if op == vfs.OpTruncate || op == vfs.OpOpen && strings.Contains(path, "orders-0/0") && failed.Load() {
				time.Sleep(50 * time.Millisecond)
				failed.Store(true)
				return syscall.ENOSPC
			}
			return nil
		})
		f.wantErr(first.Truncate(1), log.ErrOffline)
		f.resignTo(metadata.NoLeader)
		for range 1000 {
			time.Sleep(10 * time.Millisecond)
			if state := f.LogEnd(f.p.ID().TopicID, 0).State; state != controller.LogUnreadable {
				t.Fatalf("it reports the log state %d", state)
			}
		}
		if f.p.Log() == first || f.Repaired() != 0 {
			t.Errorf("want the log opened again, in vain; %d were repaired", f.Repaired())
		}
	})
}

func TestAFailedSyncEndsTheReplicaUntilARestart(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.configure(map[string]string{"flush.messages": "1"})
		f.Disk.Degrade(vfs.Faults{Ops: []vfs.Op{vfs.OpSync}, ErrorRate: 1})
		f.wantErr(<-f.await(f.Append(0)), kerr.KafkaStorageError)
		f.Disk.Inject(nil)
		f.wantResignations("[true]")
		f.resignTo(2)
		f.letRepairRun()
		if !f.p.Status().Offline {
			t.Fatal("the replica is back")
		}
	})
}

func TestAReplicaThatRanOutOfSpaceInATruncationComesBack(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Append(0)
		f.Append(0)
		f.Elect(2)
		f.Disk.Inject(func(op vfs.Op, _ string) error {
			if op == vfs.OpTruncate {
				return syscall.ENOSPC
			}
			return nil
		})
		f.wantErr(f.p.Log().Truncate(1), log.ErrOffline)
		f.Disk.Inject(nil)
		f.resignTo(2)
		f.letRepairRun()
		f.wantToFollowFrom(2) // and the leader tells it again where to cut
	})
}

func TestWithNoLeaderOnlyAReplicaThatIsWholeAgainIsWaitedFor(t *testing.T) {
	for _, patched := range []bool{true, false} {
		with(t, nil, func(f *fixture) {
			if intact := f.damageFirstBatch(); patched {
				f.Offer(intact, nil)
			}
			f.p.Log().VerifySoon(0)
			f.resignTo(2)
			f.letRepairRun()
			f.resignTo(metadata.NoLeader)
			f.letRepairRun()
			state := f.LogEnd(f.p.ID().TopicID, 0).State
			if asked := f.AskedToReinstate.Load(); asked != patched || (state == controller.LogUnreadable) != patched {
				t.Errorf("patched: %t; it asked to be reinstated: %t, and reports log state %d", patched, asked, state)
			}
			if warnings := f.Journal.Count("a partial copy"); (warnings == 1) == patched || warnings > 1 {
				t.Errorf("patched: %t; it logged:\n%s", patched, &f.Journal)
			}
		})
	}
}

func TestALogThatWasPutAsideAfterReadErrorsIsOfferedAgainWhenTheLeaderIsLost(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Append(0)
		f.fetch(1, 2, 3)
		time.Sleep(2 * time.Minute) // so that a read is verified
		var failing atomic.Bool
		failing.Store(true)
		f.Disk.Inject(func(op vfs.Op, path string) error {
			if op == vfs.OpRead && strings.HasSuffix(path, ".log") && failing.Load() {
				return syscall.EIO
			}
			return nil
		})
		_, err := f.read(consumer(""), f.at(0))
		f.wantErr(err, log.ErrOffline)
		f.resignTo(2)
		f.letRepairRun()
		f.wantToFollowFrom(0)

		f.resignTo(metadata.NoLeader)
		f.letRepairRun()
		if state := f.LogEnd(f.p.ID().TopicID, 0).State; state != controller.LogUnreadable || f.AskedToReinstate.Load() {
			t.Fatalf("while the reads fail it reports log state %d", state)
		}
		failing.Store(false)
		f.letRepairRun()
		f.Change(func(p *metadata.Partition) { p.Offline = nil })
		if end := f.LogEnd(f.p.ID().TopicID, 0); end.State != controller.LogReadable || end.End != 1 || !f.AskedToReinstate.Load() {
			t.Fatalf("it reports %+v, and logged:\n%s", end, &f.Journal)
		}
	})
}

// withoutTrustedLog gives broker 1 a replica that an election counts on, and whose log it does not have.
func withoutTrustedLog(t *testing.T, leader int32, test func(*fixture, func(*metadata.Partition))) {
	with(t, nil, func(f *fixture) {
		state := metadata.Partition{Leader: leader, Replicas: []int32{1, 2, 3}, LastKnownELR: []int32{1}, Offline: []int32{1}, MinISR: 2}
		if leader != metadata.NoLeader {
			state.ISR = []int32{leader}
		}
		put := func(next *metadata.Partition) {
			f.Commit(&metadata.PutPartition{TopicID: replicatest.TopicID(), Index: 1, Partition: *next})
			f.letRepairRun()
		}
		put(&state)
		f.p = f.Replica(1)
		test(f, put)
	})
}

func TestACopyOfALostLogIsNotOfferedInItsPlace(t *testing.T) {
	withoutTrustedLog(t, 2, func(f *fixture, put func(*metadata.Partition)) {
		state := *f.p.Status().State
		state.Leader, state.ISR, state.LastKnownELR = metadata.NoLeader, nil, []int32{1, 2}
		state.Epoch, state.LeaderEpoch = state.Epoch+1, state.LeaderEpoch+1
		put(&state)
		if end := f.LogEnd(f.p.ID().TopicID, 1); f.p.Log() == nil || end.State != controller.LogLost || f.AskedToReinstate.Load() {
			t.Fatalf("it reports %+v, and logged:\n%s", end, &f.Journal)
		}
	})
}

func TestABackupOfAMissingLogThatNoCatalogListsIsLeftForTheNextStart(t *testing.T) {
	withoutTrustedLog(t, metadata.NoLeader, func(f *fixture, _ func(*metadata.Partition)) {
		fsys, dir := f.Disk.Mount(), f.Logs.Dirs()[0]+"/"+f.p.ID().String()
		f.wantErr(fsys.MkdirAll(dir), nil)
		f.wantErr(vfs.Replace(fsys, dir+"/00000000000000000000.log", replicatest.Batch(1)), nil)
		time.Sleep(time.Minute)
		if strays := f.Logs.Strays(); len(strays) > 0 {
			t.Fatalf("it was set aside as %q", strays)
		}
	})
}

func TestAWholeReplicaAsksToBeReinstatedAsSoonAsItsBrokerStarts(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.resignTo(metadata.NoLeader)
		f.Close()
		f.AskedToReinstate.Store(false)
		f.restart()
		time.Sleep(50 * time.Millisecond)
		if !f.AskedToReinstate.Load() {
			t.Error("it has not asked")
		}
	})
}

func TestAStartingBrokerWaitsForTheResignationOfADamagedReplica(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.damageFirstBatch()
		f.Close()
		f.p.Log().VerifySoon(0)
		synctest.Wait()
		m := replica.New(f.restartOptions())
		defer m.Close()
		m.Apply(f.Image())
		started := later(func() error { return m.AwaitStarted(f.t.Context()) })
		f.letRepairRun()
		f.wantResignations("[true]")
		if len(started) > 0 {
			t.Fatal("it has started although the metadata still counts on the replica")
		}
		f.resignTo(2)
		m.Apply(f.Image())
		f.wantErr(<-started, nil)
	})
}
