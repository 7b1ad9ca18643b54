package replica_test

import (
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/broker/internal/replica/replicatest"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/protocol"
)

func (f *fixture) runOutOfDescriptors() {
	f.Disk.Inject(func(op vfs.Op, _ string) error {
		if op == vfs.OpOpen || op == vfs.OpCreate || op == vfs.OpSyncDir {
			return syscall.EMFILE
		}
		return nil
	})
}

// put gives a partition of the topic replicas that are all in sync. The first leads.
func put(index int32, replicas ...int32) *metadata.PutPartition {
	state := metadata.Partition{Leader: replicas[0], Replicas: replicas, ISR: replicas, MinISR: 1}
	return &metadata.PutPartition{TopicID: replicatest.TopicID(), Index: index, Partition: state}
}

func TestALogIsCreatedOnceThereAreDescriptorsAgain(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.runOutOfDescriptors()
		f.Commit(put(1, 1), put(2, 1))
		moved := put(2, 2)
		moved.Partition.Epoch, moved.Partition.LeaderEpoch = 1, 1
		f.Commit(moved)
		f.letRepairRun()
		f.wantErr(f.Replica(1).Writable(replica.AnyEpoch, replica.AcksLeader), kerr.KafkaStorageError)
		if warnings := f.Journal.Count("cannot create a log yet"); warnings != 2 {
			t.Errorf("it logged:\n%s", &f.Journal)
		}

		f.Disk.Inject(nil)
		time.Sleep(replica.RetryDelay + time.Millisecond)
		f.Append(1)
		if logs := f.Logs.Logs(); len(logs) != 2 || f.Replica(2) != nil {
			t.Fatalf("the logs are %v, want none for partition 2", logs)
		}
		f.wantResignations("[]")
	})
}

func TestAReplicaThatCannotCreateItsLogLetsTheOthersGoOn(t *testing.T) {
	for _, replicas := range [][]int32{{1, 2}, {2, 1}} {
		with(t, nil, func(f *fixture) {
			f.runOutOfDescriptors()
			f.Commit(put(1, replicas...))
			f.wantResignations("[false]")
			left := put(1, replicas...)
			left.Partition.Leader, left.Partition.LeaderEpoch, left.Partition.Epoch = 2, 1, 1
			left.Partition.ISR = []int32{2}
			f.Commit(left)
			if _, _, follows := f.Replica(1).FollowerFetchState(2); follows {
				t.Fatal("a replica without a log follows")
			}

			f.Disk.Inject(nil)
			f.letRepairRun()
			if _, _, follows := f.Replica(1).FollowerFetchState(2); !follows {
				t.Fatal("the replica does not follow")
			}
		})
	}
}

func TestARequestWaitsAMomentForALogThatIsBeingCreated(t *testing.T) {
	for takes, want := range map[time.Duration]error{time.Second: nil, time.Minute: kerr.NotLeaderForPartition} {
		with(t, nil, func(f *fixture) {
			release := f.hang(vfs.OpMkdir, "orders-1")
			time.AfterFunc(takes, release)
			began := time.Now()
			f.Commit(put(1, 1))
			p, err := f.Partition(f.Image().Topic(replicatest.Topic), 1)
			f.wantErr(err, nil)
			f.wantErr(p.Writable(replica.AnyEpoch, replica.AcksAll), want)
			if waited := time.Since(began); waited != min(takes, 2*time.Second) {
				t.Errorf("it waited %v for a log that took %v", waited, takes)
			}
		})
	}
}

func TestATopicThatIsCreatedAgainWaitsForTheOldOnesLog(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Append(0)
		release := f.hang(vfs.OpRename, "orders-0")
		again := put(0, 1)
		again.TopicID = protocol.TopicID{2}
		f.Commit(&metadata.DeleteTopic{ID: replicatest.TopicID()},
			&metadata.CreateTopic{Name: replicatest.Topic, ID: again.TopicID}, again)
		p := f.Find(again.TopicID, 0)
		f.wantErr(p.Writable(replica.AnyEpoch, replica.AcksAll), kerr.NotLeaderForPartition)
		release()
		synctest.Wait()
		f.wantErr(p.Writable(replica.AnyEpoch, replica.AcksAll), nil)
		if logs := f.Logs.Logs(); len(logs) != 1 || logs[0] != p.Log() || p.Status().End != 0 {
			t.Errorf("the logs are %v, and the new one ends at %d", logs, p.Status().End)
		}
	})
}

func TestASyncOutlastsALackOfDescriptors(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Append(0) // this opens the segment
		f.runOutOfDescriptors()
		f.configure(map[string]string{"flush.messages": "1"})
		written, err := f.p.Append(replicatest.Batch(1), replica.AnyEpoch, replica.AcksLeader, time.Now())
		f.wantErr(err, nil)
		time.Sleep(maxLag / 2)
		f.wantStillPending(written.Pending)

		f.Disk.Inject(nil)
		f.wantErr(<-f.await(written.Pending), nil)
		f.wantResignations("[]")
	})
}
