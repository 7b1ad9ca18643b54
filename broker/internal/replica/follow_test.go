package replica_test

import (
	"syscall"
	"testing"

	"github.com/ottla-dev/ottla/protocol"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/broker/internal/replica/replicatest"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log"
)

// reply is a leader's answer with one batch, at offset and in epoch.
func reply(offset int64, epoch int32, highWatermark int64) *kmsg.FetchResponseTopicPartition {
	batch := replicatest.Batch(1)
	batch.SetBaseOffset(offset)
	batch.SetLeaderEpoch(epoch)
	r := kmsg.NewFetchResponseTopicPartition()
	r.RecordBatches, r.HighWatermark, r.LogStartOffset = batch, highWatermark, 0
	return &r
}

func (f *fixture) fetchState() replica.FetchState {
	at, _, _ := f.p.FollowerFetchState(2)
	return at
}

func (f *fixture) wantFetchState(offset int64, lastEpoch int32) {
	f.t.Helper()
	if at := f.fetchState(); at.Offset != offset || at.LastEpoch != lastEpoch {
		f.t.Fatalf("it fetches from %+v, want offset %d after epoch %d", at, offset, lastEpoch)
	}
}

func TestANewFollowerKeepsWhatIsAboveItsHighWatermark(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Append(0)
		f.Elect(2)
		f.wantFetchState(1, 0)
		f.wantErr(f.p.Replicate(f.fetchState(), reply(1, 1, 50)), nil)
		f.wantFetchState(2, 1)
		f.wantHighWatermark(2) // not the leader's, which is beyond what it holds
	})
}

func TestAFollowerTruncatesToWhereBothHaveTheEpoch(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Append(0)
		f.Elect(2)
		f.Elect(1)
		f.Append(0)
		f.Append(0)
		f.Elect(2)
		diverged := reply(3, 3, 3)
		diverged.DivergingEpoch.Epoch, diverged.DivergingEpoch.EndOffset = 1, 2 // an epoch that we missed
		f.wantErr(f.p.Replicate(f.fetchState(), diverged), nil)
		f.wantFetchState(1, 0)
		f.wantHighWatermark(0)
	})
}

func TestAReplyFromBeforeARoleChangeIsIgnored(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Elect(2)
		sent := f.fetchState()
		f.wantErr(f.p.Replicate(sent, reply(0, 1, 0)), nil)
		f.wantErr(f.p.Replicate(sent, reply(0, 1, 0)), replica.ErrStaleReply)
		sent = f.fetchState()
		f.Elect(2)
		f.wantErr(f.p.Replicate(sent, reply(1, 1, 0)), replica.ErrStaleReply)
		f.wantFetchState(1, 1)
	})
}

func TestAFollowerBehindTheLeadersLogStartBeginsAgainThere(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Append(0)
		f.Elect(2)
		behind := kmsg.NewFetchResponseTopicPartition()
		behind.ErrorCode, behind.LogStartOffset = kerr.OffsetOutOfRange.Code, 0
		if f.p.Replicate(f.fetchState(), &behind) == nil {
			f.t.Fatal("a log that overlaps the leader's was thrown away")
		}
		behind.LogStartOffset = 40
		f.wantErr(f.p.Replicate(f.fetchState(), &behind), nil)
		f.wantFetchState(40, -1)
		f.wantHighWatermark(40)
	})
}

func TestATopicCreatedAgainInOneStepStartsEmpty(t *testing.T) {
	with(t, nil, func(f *fixture) {
		done := f.await(f.Append(0))
		id := protocol.TopicID{2}
		f.Commit(
			&metadata.DeleteTopic{ID: replicatest.TopicID()},
			&metadata.CreateTopic{Name: replicatest.Topic, ID: id},
			&metadata.PutPartition{TopicID: id, Partition: metadata.Partition{
				Leader: 1, Replicas: []int32{1}, ISR: []int32{1}, MinISR: 1,
			}},
		)
		f.wantErr(<-done, kerr.NotLeaderForPartition)
		if f.Replica(0) != nil || f.Find(id, 0).Status().Offsets != (log.Offsets{}) || len(f.Logs.Logs()) != 1 {
			f.t.Fatalf("the old log is still there: %+v", f.Find(id, 0).Status())
		}
	})
}

func TestAReplicaThatMovesAwayIsDeleted(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Change(func(p *metadata.Partition) {
			p.Leader, p.LeaderEpoch, p.Replicas, p.ISR = 2, 1, []int32{2, 3}, []int32{2, 3}
		})
		_, err := f.Partition(f.Image().Topic(replicatest.Topic), 0)
		f.wantErr(err, kerr.NotLeaderForPartition)
		if len(f.Logs.Logs()) > 0 {
			f.t.Fatal("its log is still there")
		}
	})
}

func TestAnEmptyFollowerForgetsAnEpochThatItsLeaderNeverHad(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Append(0)
		f.Elect(2)
		trimmed := reply(1, 1, 2)
		trimmed.LogStartOffset = 2
		f.wantErr(f.p.Replicate(f.fetchState(), trimmed), nil)
		f.Elect(2)
		f.wantFetchState(2, 1)
		diverged := kmsg.NewFetchResponseTopicPartition()
		diverged.DivergingEpoch.Epoch, diverged.DivergingEpoch.EndOffset = 0, 9 // elected uncleanly
		f.wantErr(f.p.Replicate(f.fetchState(), &diverged), nil)
		f.wantFetchState(2, -1)
	})
}

// The leader answers DeleteRecords once its followers have reported the new log start offset.
func TestAFollowerReportsOnlyALogStartThatItHasSaved(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.Elect(2)
		f.wantErr(f.p.Replicate(f.fetchState(), reply(0, 1, 1)), nil)
		f.wantErr(f.p.Replicate(f.fetchState(), reply(1, 1, 2)), nil)
		f.wantErr(f.p.Sync(), nil)
		trimmed := kmsg.NewFetchResponseTopicPartition()
		trimmed.HighWatermark, trimmed.LogStartOffset = 2, 1
		f.Disk.Inject(func(op vfs.Op, _ string) error {
			if op == vfs.OpCreate {
				return syscall.ENOSPC
			}
			return nil
		})
		f.wantErr(f.p.Replicate(f.fetchState(), &trimmed), log.ErrExhausted)
		if start := f.fetchState().LogStart; start != 0 {
			t.Errorf("it reports the start %d, which a restart would forget", start)
		}
		f.Disk.Inject(nil)
		f.wantErr(f.p.Replicate(f.fetchState(), &trimmed), nil)
		if f.fetchState().LogStart != 1 {
			t.Error("it did not try again")
		}
	})
}
