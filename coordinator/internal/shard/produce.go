package shard

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/protocol/record"
)

// An Appender appends a producer's batch to a shard's log in the given leader epoch, and returns the
// new log end offset. It sets the batch's offsets in place. Its errors are those of a [Log].
type Appender = func(b record.Batch, leaderEpoch int32) (end int64, err error)

// Produce writes a batch that belongs to a producer: transactional records, or a marker. prepare runs
// on the machine and returns the batch, or nil if there is nothing to write. Produce returns once the
// batch is committed.
//
// The log checks such a batch against the producer's state, and often refuses it, for example because
// the producer is fenced. That must not force a reload. So the usual order is reversed: prepare must
// not apply the batch, and the machine gets it through Replay after the log has accepted it.
func Produce[M Machine](
	ctx context.Context, s *Shard[M], prepare func(M) (record.Batch, error), write Appender,
) error {
	var refused error
	err := s.await(ctx, func(l *loop[M], answered func()) {
		batch, err := prepare(l.machine)
		if err == nil && batch != nil {
			err = l.produce(batch, write)
		}
		refused = err
		answered()
	})
	if err != nil {
		return err
	}
	return refused
}

// produce appends batch and replays it. If the log refuses the batch without writing anything, produce
// returns that error. After any other failure it sets l.failure, which ends the loop and fails the
// call.
func (l *loop[M]) produce(batch record.Batch, write Appender) error {
	// The log must get the records in the order in which the machine applies them.
	l.flush()
	if l.failure != nil {
		return nil
	}
	end, err := write(batch, l.leaderEpoch)
	switch {
	case err == nil:
		l.end = max(l.end, end)
		l.failure = l.machine.Replay(batch)
	case leftLogUntouched(err):
		return err
	default:
		l.failure = err
	}
	return nil
}

// leftLogUntouched reports whether err is one that the log returns before it writes anything.
func leftLogUntouched(err error) bool {
	var known *kerr.Error
	return errors.As(err, &known) && slices.Contains([]*kerr.Error{
		kerr.InvalidProducerEpoch, kerr.ProducerFenced, kerr.InvalidProducerIDMapping,
		kerr.InvalidTxnState, kerr.TransactionAbortable, kerr.TransactionCoordinatorFenced,
		kerr.ConcurrentTransactions, kerr.NotEnoughReplicas, kerr.MessageTooLarge,
	}, known)
}
