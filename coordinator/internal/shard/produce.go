package shard

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/protocol/record"
)

// An Appender writes a producer's batch to a shard's log in the given leader epoch, setting its offsets
// in place, and returns the new log end. Errors are those of a [Log].
type Appender = func(b record.Batch, leaderEpoch int32) (end int64, err error)

// Produce writes a batch that belongs to a producer: a part of its transaction, or the marker.
//
// The log has rules of its own for those and may well refuse one, which must not cost a reload.
// So prepare applies nothing of the batch, and the machine replays the batch once the log has taken
// it. Produce returns when the batch is committed. A nil batch writes nothing.
func Produce[M Machine](
	ctx context.Context, s *Shard[M], prepare func(M) (record.Batch, error), write Appender,
) error {
	var verdict error
	err := s.await(ctx, func(l *loop[M], answered func()) {
		batch, err := prepare(l.machine)
		if err == nil && batch != nil {
			err = l.produce(batch, write)
		}
		verdict = err
		answered()
	})
	if err != nil {
		return err
	}
	return verdict
}

// produce returns the log's refusal. Any other failure ends the loop, which answers the caller.
func (l *loop[M]) produce(batch record.Batch, write Appender) error {
	// The log must get the records in the order in which the machine applies them.
	l.flush()
	if l.failure != nil {
		return nil
	}
	end, err := write(batch, l.leaderEpoch)
	switch {
	case err == nil:
		l.end, l.failure = max(l.end, end), l.machine.Replay(batch)
	case leftLogUntouched(err):
		return err
	default:
		l.failure = err
	}
	return nil
}

func leftLogUntouched(err error) bool {
	var known *kerr.Error
	return errors.As(err, &known) && slices.Contains([]*kerr.Error{
		kerr.InvalidProducerEpoch, kerr.ProducerFenced, kerr.InvalidProducerIDMapping,
		kerr.InvalidTxnState, kerr.TransactionAbortable, kerr.TransactionCoordinatorFenced,
		kerr.ConcurrentTransactions, kerr.NotEnoughReplicas, kerr.MessageTooLarge,
	}, known)
}
