package coordinator

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/shard/shardtest"
	"github.com/ottla-dev/ottla/protocol/record"
)

const producerID = 7

func (f *fixture) append(b record.Batch, _ int32) (int64, error) { return f.log.Append(b) }

// stageOne commits partition 0 of topic t in a transaction whose verification ends with unverified.
func (f *fixture) stageOne(version int16, generation int32, offset int64, unverified error) int16 {
	req := wire(f, version, &kmsg.TxnOffsetCommitRequest{
		Group: here, ProducerID: producerID, Generation: generation,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{
			Topic: "t", TopicID: topicID(),
			Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset}},
		}},
	})
	resp := f.TxnOffsetCommit(f.Context(), req, func(int32) (Appender, error) {
		return f.append, unverified
	})
	return resp.Topics[0].Partitions[0].ErrorCode
}

func (f *fixture) commitTransaction(partition int32) error {
	return f.WriteOffsetsMarker(f.Context(), partition,
		record.Marker{Commit: true}.Batch(producerID, 0, 0), f.append)
}

func TestTransactionalOffsetsCountFromTheirMarker(t *testing.T) {
	withCoordinator(t, func(f *fixture) {
		for version := range int16(7) {
			f.wantCode("stage", f.stageOne(version, -1, int64(version), nil), nil)
			f.Lead(0, int32(2+version), f.log)
			before := f.fetchOne(7, here).Offset
			err := f.commitTransaction(0)
			if after := f.fetchOne(7, here).Offset; err != nil || before != int64(version)-1 || after != before+1 {
				f.Errorf("v%d: offset %d before the marker and %d after: %v", version, before, after, err)
			}
		}
	})
}

func TestTransactionalCommitRefusals(t *testing.T) {
	withCoordinator(t, func(f *fixture) {
		f.wantCode("unverified", f.stageOne(4, -1, 1, kerr.InvalidTxnState), kerr.InvalidTxnState)
		f.wantCode("no group, v5", f.stageOne(5, 1, 1, nil), kerr.IllegalGeneration)
		f.wantCode("no group, v6", f.stageOne(6, 1, 1, nil), kerr.GroupIDNotFound)
		if written := len(f.log.Batches()); written != 0 {
			f.Errorf("%d batches were written", written)
		}
	})
}

func TestMarkerIsAcknowledgedOnlyOnceReplicated(t *testing.T) {
	withCoordinator(t, func(f *fixture) {
		f.stageOne(4, -1, 1, nil)
		f.log.Set(shardtest.Faults{Lagging: true})
		lagging, notLed := f.commitTransaction(0), f.commitTransaction(1)
		if !errors.Is(lagging, kerr.CoordinatorNotAvailable) || !errors.Is(notLed, kerr.NotCoordinator) {
			f.Errorf("with a lagging follower: %v; for a partition led elsewhere: %v", lagging, notLed)
		}
	})
}
