package transaction

import (
	"context"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/broker/internal/errcode"
	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/coordinator"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/protocol/record"
)

// CoordinatorLog returns the log through which a coordinator reads and writes a partition during one leader
// epoch. Its errors are the Kafka codes that a producer would get.
func CoordinatorLog(
	partition *replica.Partition, leaderEpoch int32, logger *slog.Logger,
) coordinator.Log {
	return &coordinatorLog{partition: partition, leaderEpoch: leaderEpoch, logger: logger}
}

type coordinatorLog struct {
	partition   *replica.Partition
	leaderEpoch int32
	logger      *slog.Logger
}

func (l *coordinatorLog) translate(err error) error {
	if err == nil {
		return nil
	}
	return errcode.Of(err, l.logger)
}

func (l *coordinatorLog) Bounds(ctx context.Context) (start, end int64, err error) {
	offsets, err := l.partition.AwaitLeading(ctx, l.leaderEpoch)
	if err != nil && ctx.Err() != nil {
		return 0, 0, ctx.Err()
	}
	return offsets.Start, offsets.End, l.translate(err)
}

// MaxBatchBytes is limited by segment.bytes too. If the log refused a batch that the coordinator had
// accepted, the coordinator would have to load the whole partition again.
func (l *coordinatorLog) MaxBatchBytes() int {
	settings := l.partition.Settings()
	return int(min(int64(settings.MaxMessageBytes), settings.SegmentBytes))
}

func (l *coordinatorLog) Writable() error {
	if err := l.partition.Writable(l.leaderEpoch, replica.AcksAll); err != nil {
		return l.translate(err)
	}
	return l.translate(l.partition.Log().CheckRoom())
}

func (l *coordinatorLog) Read(offset int64, maxBytes int) ([]byte, error) {
	records, err := l.partition.Log().Read(offset, maxBytes, log.ToEnd, log.AtLeastOneBatch)
	defer records.Release()
	data := make([]byte, records.Length)
	if len(data) > 0 {
		err = records.ReadAt(data, records.Position)
	}
	for b, rest, end := record.Next(data); end == nil; b, rest, end = record.Next(rest) {
		if b.Verify() != nil {
			// The load will fail on this batch. Have the log verify it, so that the replica goes offline
			// and is repaired.
			l.partition.Log().VerifySoon(offset)
			break
		}
		offset = b.LastOffset() + 1
	}
	// The log can be truncated only in a later leader epoch. So if this one still lasts after the read, the
	// data is valid.
	if _, deposed := l.partition.LeaderOffsets(l.leaderEpoch); deposed != nil {
		return nil, kerr.NotLeaderForPartition
	}
	return data, l.translate(err)
}

func (l *coordinatorLog) Append(batch record.Batch) (end int64, err error) {
	written, err := l.partition.Append(batch, l.leaderEpoch, replica.AcksAll, time.Now())
	if err == nil {
		l.partition.Traffic().CountIn(batch)
	}
	return written.Pending.RequiredOffset, l.translate(err)
}

func (l *coordinatorLog) AwaitCommitted(ctx context.Context, end int64) error {
	err := l.partition.Await(ctx, replica.PendingWrite{LeaderEpoch: l.leaderEpoch, RequiredOffset: end, Acks: replica.AcksAll})
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return l.translate(err)
}
