package replica_test

import (
	"syscall"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/broker/internal/replica/replicatest"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/vfs"
)

func (f *fixture) runOutOfDescriptors() {
	f.Disk.Inject(func(op vfs.Op, _ string) error {
		if op == vfs.OpOpen || op == vfs.OpCreate || op == vfs.OpSyncDir {
			return syscall.EMFILE
		}
		return nil
	})
}

func TestALogIsCreatedOnceThereAreDescriptorsAgain(t *testing.T) {
	with(t, nil, func(f *fixture) {
		put := func(index, leader int32, replicas ...int32) *metadata.PutPartition {
			state := metadata.Partition{Leader: leader, Replicas: replicas, ISR: replicas, MinISR: 1}
			return &metadata.PutPartition{TopicID: replicatest.TopicID(), Index: index, Partition: state}
		}
		f.runOutOfDescriptors()
		f.Commit(put(1, 1, 1), put(2, 2, 2, 1), put(3, 1, 1))
		moved := put(3, 2, 2)
		moved.Partition.Epoch, moved.Partition.LeaderEpoch = 1, 1
		f.Commit(moved)
		if !f.Postponed() || f.Replica(1) != nil {
			t.Fatal("the creation was not put off")
		}

		f.Disk.Inject(nil)
		f.Apply(f.Image(), func(_ metadata.Delta, changed []*replica.Partition) {
			if len(changed) != 2 {
				t.Errorf("%d replicas were announced, want the leader and the follower", len(changed))
			}
		})
		f.Append(1)
		if _, _, follows := f.Replica(2).FollowerPosition(2); !follows || f.Postponed() || f.Replica(3) != nil {
			t.Fatal("want a follower of partition 2, nothing of partition 3, and nothing left to do")
		}
		f.wantResignations("[]")
	})
}

func TestALeaderThatCouldNotCreateItsLogComesBackAsAFollower(t *testing.T) {
	with(t, nil, func(f *fixture) {
		state := metadata.Partition{Leader: 1, Replicas: []int32{1, 2}, ISR: []int32{1, 2}, MinISR: 1}
		f.runOutOfDescriptors()
		f.Commit(&metadata.PutPartition{TopicID: replicatest.TopicID(), Index: 1, Partition: state})
		state.Leader, state.LeaderEpoch, state.Epoch, state.ISR, state.Offline = 2, 1, 1, []int32{2}, []int32{1}
		f.Commit(&metadata.PutPartition{TopicID: replicatest.TopicID(), Index: 1, Partition: state})
		if _, _, follows := f.Replica(1).FollowerPosition(2); follows {
			t.Fatal("a replica without a log follows")
		}

		f.Disk.Inject(nil)
		f.settle()
		if _, _, follows := f.Replica(1).FollowerPosition(2); !follows || f.Postponed() {
			t.Fatal("want a follower, and nothing left to do")
		}
	})
}

func TestASyncOutlastsALackOfDescriptors(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Append(0) // which opens the segment
		f.runOutOfDescriptors()
		f.configure(map[string]string{"flush.messages": "1"})
		written, err := f.p.Append(replicatest.Batch(1), replica.AnyEpoch, false, time.Now())
		f.wantErr(err, nil)
		time.Sleep(maxLag / 2)
		f.wantKept(written.Promise, false)

		f.Disk.Inject(nil)
		f.wantErr(<-f.await(written.Promise), nil)
		f.wantResignations("[]")
	})
}
