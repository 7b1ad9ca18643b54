package replica_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/broker/internal/replica/replicatest"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/vfs"
)

// onDisk runs a test at the format level from which ottla.durability is in effect.
func onDisk(t *testing.T, test func(*fixture)) {
	with(t, nil, func(f *fixture) {
		f.Commit(&metadata.SetLevel{Level: format.Level2})
		test(f)
	})
}

// report has the followers say how much they have written, and how much of that is synced.
func (f *fixture) report(written, synced int64, followers ...int32) {
	f.t.Helper()
	synctest.Wait()
	at := f.at(written)
	at.Synced = synced
	for _, id := range followers {
		_, err := f.read(follower(id), at)
		f.wantErr(err, nil)
	}
}

// holdSyncs keeps the leader's disk from syncing until release is called.
func (f *fixture) holdSyncs() (release func()) {
	released := make(chan struct{})
	f.Disk.Inject(func(op vfs.Op, _ string) error {
		if op == vfs.OpSync {
			<-released
		}
		return nil
	})
	return func() { close(released) }
}

func TestARecordIsCommittedOnceAllHaveItAndTwoOfThreeHaveSyncedIt(t *testing.T) {
	onDisk(t, func(f *fixture) {
		f.Append(0)
		f.report(1, 0, 2, 3)
		f.wantHighWatermark(0)
		f.report(1, 1, 3)
		f.wantHighWatermark(1)

		f.Append(0)
		f.report(2, 2, 3)
		f.wantHighWatermark(1) // 2 could be elected without it

		release := f.holdSyncs()
		defer release()
		f.Append(0)
		f.report(3, 3, 2, 3)
		f.wantHighWatermark(3) // nor does the leader's own disk set the pace
	})
}

func TestWithAMinISROfOneEveryMemberSyncs(t *testing.T) {
	onDisk(t, func(f *fixture) {
		f.Change(func(p *metadata.Partition) { p.MinISR = 1 })
		f.Append(0)
		f.report(1, 1, 2)
		f.report(1, 0, 3)
		f.wantHighWatermark(0) // an election may have only 3 to choose from
		f.report(1, 1, 3)
		f.wantHighWatermark(1)
	})
}

func TestAFollowerJoinsOnlyOnceItHasSyncedWhatIsCommitted(t *testing.T) {
	onDisk(t, func(f *fixture) {
		f.SetISR(1, 2)
		f.Append(0)
		f.report(1, 1, 2)
		f.report(1, 0, 3)
		f.wantProposals("[]")
		f.report(1, 1, 3)
		f.wantProposals("[[1 2 3]]")
	})
}

func TestAFollowerThatWritesButNeverSyncsLeavesTheISR(t *testing.T) {
	onDisk(t, func(f *fixture) {
		f.Append(0)
		for range 4 {
			f.report(1, 1, 2)
			f.report(1, 0, 3)
			time.Sleep(maxLag / 3)
		}
		f.wantProposals("[[1 2]]")
	})
}

func TestIdleFollowersGetTimeToSyncWhenTheLevelRises(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Append(0)
		f.fetch(1, 2, 3)
		time.Sleep(10 * maxLag)
		f.Commit(&metadata.SetLevel{Level: format.Level2})
		f.report(1, 0, 2, 3)
		time.Sleep(maxLag / 2)
		f.wantProposals("[]")
	})
}

func TestAcksOneIsAnsweredBeforeTheSyncAndReadAfterIt(t *testing.T) {
	onDisk(t, func(f *fixture) {
		f.Change(func(p *metadata.Partition) { p.Replicas, p.ISR, p.MinISR = []int32{1}, []int32{1}, 1 })
		release := f.holdSyncs()
		written, err := f.p.Append(replicatest.Batch(1), -1, replica.AcksLeader, time.Now())
		if err != nil || !written.AcksSatisfied {
			t.Fatalf("got %+v, %v", written, err)
		}
		f.p.AwaitOwnSync(time.Now().Add(time.Second))
		f.wantHighWatermark(0)
		time.AfterFunc(time.Millisecond, release)
		f.p.AwaitOwnSync(time.Now().Add(time.Second))
		if got := f.p.Status().HighWatermark; got != 1 {
			t.Errorf("the high watermark is %d after the wait", got)
		}
	})
}

func TestATopicInMemoryWaitsForNoDisk(t *testing.T) {
	onDisk(t, func(f *fixture) {
		f.configure(map[string]string{"ottla.durability": "memory"})
		defer f.holdSyncs()()
		f.Append(0)
		f.report(1, -1, 2, 3)
		f.wantHighWatermark(1)
	})
}

func TestEveryMemberSyncsWhileReplicasAreBeingMoved(t *testing.T) {
	onDisk(t, func(f *fixture) {
		f.Change(func(p *metadata.Partition) { p.Removing = []int32{3} })
		f.Append(0)
		f.report(1, 0, 2)
		f.report(1, 1, 3)
		f.wantHighWatermark(0) // the move would leave it on one disk
		f.report(1, 1, 2)
		f.wantHighWatermark(1)
	})
}

func TestALeaderConfirmsASyncOnlyOnceEveryMemberHasSyncedWhatIsCommitted(t *testing.T) {
	onDisk(t, func(f *fixture) {
		f.Append(0)
		f.report(1, 0, 2)
		f.report(1, 1, 3)
		f.wantHighWatermark(1)

		f.Change(func(p *metadata.Partition) { p.SyncRequested = true })
		f.Append(0)
		f.report(2, 0, 2)
		f.report(2, 2, 3)
		f.wantProposals("[]")
		f.wantHighWatermark(1)
		f.report(2, 1, 2)
		f.wantProposals("[[1 2 3]]")
	})
}

func TestALeaderConfirmsNoSyncBeforeItsOwnDiskHasSynced(t *testing.T) {
	onDisk(t, func(f *fixture) {
		release := f.holdSyncs()
		f.Append(0)
		f.report(1, 1, 2, 3)
		f.Change(func(p *metadata.Partition) { p.SyncRequested = true })
		f.wantProposals("[]")
		release()
		f.wantProposals("[[1 2 3]]")
	})
}
