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
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/protocol/record"
)

func (f *fixture) await(pending replica.PendingWrite) <-chan error {
	return later(func() error { return f.p.Await(f.t.Context(), pending) })
}

func TestAcksAllWaitsForTheWholeISRAndNotJustTheMinimum(t *testing.T) {
	with(t, nil, func(f *fixture) {
		pending := f.Append(0)
		done := f.await(pending)
		f.fetch(1, 2)
		f.wantStillPending(pending)
		f.fetch(1, 3)
		f.wantErr(<-done, nil)
	})
}

func TestAShrinkReleasesTheWritesThatWaitedForTheLostFollower(t *testing.T) {
	with(t, nil, func(f *fixture) {
		done := f.await(f.Append(0))
		f.fetch(1, 2)
		f.SetISR(1, 2)
		f.wantErr(<-done, nil)
	})
}

func TestBelowTheMinimumISRNothingIsCommitted(t *testing.T) {
	with(t, nil, func(f *fixture) {
		done := f.await(f.Append(0))
		f.SetISR(1)
		f.wantErr(<-done, kerr.NotEnoughReplicasAfterAppend)

		_, err := f.p.Append(replicatest.Batch(1), replica.AnyEpoch, replica.AcksAll, time.Now())
		f.wantErr(err, kerr.NotEnoughReplicas)
		written, err := f.p.Append(replicatest.Batch(1), replica.AnyEpoch, replica.AcksLeader, time.Now())
		if err != nil || !written.AcksSatisfied || written.BaseOffset != 1 {
			f.t.Fatalf("acks=1 gave %+v, %v", written, err)
		}
		f.wantHighWatermark(0)
	})
}

func TestAPendingWriteFailsWhenItsLeaderEpochEnds(t *testing.T) {
	with(t, nil, func(f *fixture) {
		pending := f.Append(0)
		done := f.await(pending)
		f.Elect(2)
		f.wantErr(<-done, kerr.NotLeaderForPartition)

		f.Elect(1)
		f.fetch(1, 2, 3)
		f.wantHighWatermark(1)
		_, err := f.p.AcksSatisfied(pending)
		f.wantErr(err, kerr.NotLeaderForPartition)
		_, err = f.p.Append(replicatest.Batch(1), pending.LeaderEpoch, replica.AcksAll, time.Now())
		f.wantErr(err, kerr.NotLeaderForPartition)
	})
}

func TestARetriedBatchWaitsForTheOriginalToBeReplicated(t *testing.T) {
	with(t, nil, func(f *fixture) {
		var written replica.Written
		for range 2 {
			builder := record.Builder{Producer: &record.Producer{ID: 7}}
			builder.Add(1, nil, nil)
			written, _ = f.p.Append(builder.Build(), replica.AnyEpoch, replica.AcksAll, time.Now())
		}
		if !written.Duplicate || written.AcksSatisfied {
			f.t.Fatalf("the retry gave %+v", written)
		}
		f.fetch(1, 2, 3)
		f.wantAcksSatisfied(written.Pending)
	})
}

func TestWithFlushMessagesTheLeaderCountsOnlyWhatItSynced(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.configure(map[string]string{"flush.messages": "1"})
		slowDisk := make(chan struct{})
		f.Disk.Inject(func(op vfs.Op, _ string) error {
			if op == vfs.OpSync {
				<-slowDisk
			}
			return nil
		})
		replicated := f.Append(0)
		local, _ := f.p.Append(replicatest.Batch(1), replica.AnyEpoch, replica.AcksLeader, time.Now())
		f.fetch(2, 2, 3)
		synctest.Wait()
		f.wantStillPending(replicated)
		f.wantStillPending(local.Pending)

		close(slowDisk)
		f.wantErr(<-f.await(local.Pending), nil)
		f.wantErr(<-f.await(replicated), nil)
	})
}

func TestAFailedLogFailsItsWritersAndResigns(t *testing.T) {
	with(t, nil, func(f *fixture) {
		done := f.await(f.Append(0))
		f.Disk.Inject(func(vfs.Op, string) error { return syscall.EIO })
		_, err := f.p.Append(replicatest.Batch(1), replica.AnyEpoch, replica.AcksAll, time.Now())
		f.wantErr(err, log.ErrOffline)
		f.wantErr(<-done, kerr.KafkaStorageError)
		f.wantResignations("[true]")

		f.Change(func(p *metadata.Partition) {
			p.Leader, p.LeaderEpoch, p.ISR, p.Offline = 2, 1, []int32{2, 3}, []int32{1}
		})
		f.Requests() // it asked again until the metadata showed the outcome
		time.Sleep(maxLag)
		f.wantResignations("[]")
		if _, _, follows := f.p.FollowerFetchState(2); follows {
			f.t.Fatal("the failed replica would fetch, and so rejoin the ISR")
		}
	})
}

func TestDeletingRecordsWaitsForEveryLiveReplica(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Append(0)
		f.Append(0)
		f.fetch(1, 2, 3)
		_, err := f.p.DeleteBefore(2)
		f.wantErr(err, kerr.OffsetOutOfRange)
		pending, err := f.p.DeleteBefore(-1)
		f.wantErr(err, nil)
		done := later(func() error { _, err := f.p.AwaitDeleted(f.t.Context(), pending); return err })

		at := f.at(2)
		at.LogStart = 1
		_, err = f.read(follower(2), at)
		synctest.Wait()
		if err != nil || len(done) > 0 {
			f.t.Fatalf("answered while broker 3 still has the records (%v)", err)
		}
		f.changeBroker(3, func(b *metadata.Broker) { b.Fenced = true })
		f.wantErr(<-done, nil)
	})
}

func TestALeaderThatHearsFromNobodyStopsServing(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.CutOff()
		for range 60 { // without a controller, live followers are enough
			f.BeginRead(2, time.Now())
			f.EndRead(2, time.Now())
			time.Sleep(time.Second)
			f.wantErr(f.p.Writable(replica.AnyEpoch, replica.AcksAll), nil)
		}
		f.wantErr(<-f.await(f.Append(0)), kerr.NotLeaderForPartition)
		f.wantErr(f.p.Writable(replica.AnyEpoch, replica.AcksLeader), kerr.NotLeaderForPartition)

		f.SetISR(1) // now nobody could have replaced it
		f.wantErr(f.p.Writable(replica.AnyEpoch, replica.AcksLeader), nil)
	})
}
