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

// CoordinatorLog makes the coordinator a client of a partition, for one leader epoch. It gets
// the errors that a producer would.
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

// MaxBatchBytes heeds segment.bytes too: a batch that only the log refuses makes the coordinator
// load the whole partition again.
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
			l.partition.Log().Suspect(offset) // the load fails; this has the replica replaced
			break
		}
		offset = b.LastOffset() + 1
	}
	// Checked last: only a later leader epoch truncates.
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
	return written.Promise.End, l.translate(err)
}

func (l *coordinatorLog) AwaitCommitted(ctx context.Context, end int64) error {
	err := l.partition.Await(ctx, replica.Promise{LeaderEpoch: l.leaderEpoch, End: end, Acks: replica.AcksAll})
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return l.translate(err)
}
