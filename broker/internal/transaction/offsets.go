package transaction

import (
	"context"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/errcode"
	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/coordinator"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/protocol/record"
)

// OffsetsAppender verifies that a partition of __consumer_offsets is in the transaction of a
// TxnOffsetCommit, and returns the function that appends the offsets there. They count as a write by the
// producer, so they are verified like its other writes.
func (v *Verifier) OffsetsAppender(
	ctx context.Context, req *kmsg.TxnOffsetCommitRequest, index int32,
) (coordinator.Appender, error) {
	partition, err := v.replicas.Partition(v.metadata.Image().Topic(config.OffsetsTopic), index)
	if err != nil {
		return nil, kerr.NotCoordinator
	}
	client := offsetCommitClient(req.Version)
	guard, err := partition.StartVerification(log.VerificationRequest{
		ProducerID: req.ProducerID, Epoch: req.ProducerEpoch, Sequence: -1,
		BumpsEpoch: client.BumpsEpoch,
	})
	if err != nil {
		return nil, errcode.Of(err, v.logger)
	}
	if v.MustVerify(guard, client) {
		ctx, cancel := context.WithTimeout(ctx, MaxVerifyWait)
		defer cancel()
		results := v.Verify(ctx, Write{
			TransactionalID:  req.TransactionalID,
			Producer:         coordinator.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch},
			Client:           client,
			Partitions:       []Partition{{Topic: config.OffsetsTopic, Index: index}},
			CoordinatorEpoch: guard.CoordinatorEpoch,
		})
		if results[0] != nil {
			return nil, results[0]
		}
	}
	write := func(batch record.Batch, leaderEpoch int32) (replica.Written, error) {
		return partition.AppendGuarded(batch, guard, leaderEpoch, replica.AcksAll, time.Now())
	}
	return appender(partition, write, v.logger), nil
}

// appender lets the group coordinator write a producer's batch to its partition.
func appender(
	partition *replica.Partition,
	write func(batch record.Batch, leaderEpoch int32) (replica.Written, error),
	logger *slog.Logger,
) coordinator.Appender {
	return func(batch record.Batch, leaderEpoch int32) (int64, error) {
		written, err := write(batch, leaderEpoch)
		if err != nil {
			return 0, errcode.Of(err, logger)
		}
		partition.Traffic().CountIn(batch)
		return written.Pending.RequiredOffset, nil
	}
}
