// Package errcode picks the Kafka error code that a client sees for an error of a partition. Clients
// choose whether to retry from the code alone, so the errors of the log and of record batches are
// translated here and only here.
package errcode

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"syscall"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/store"
	"github.com/ottla-dev/ottla/protocol/record"
)

// Of returns the code for err, which must not be nil. The details of an unexpected error go to logger for
// the operator, and never to the client.
func Of(err error, logger *slog.Logger) *kerr.Error {
	var decided *kerr.Error
	switch {
	case errors.As(err, &decided):
		return decided
	case errors.Is(err, log.ErrOutOfRange):
		return kerr.OffsetOutOfRange
	case errors.Is(err, log.ErrClosed):
		return kerr.NotLeaderForPartition
	case errors.Is(err, log.ErrOffline), errors.Is(err, log.ErrExhausted),
		errors.Is(err, store.ErrStalled):
		return kerr.KafkaStorageError
	case errors.Is(err, log.ErrTooManyProducers):
		return kerr.PolicyViolation
	case errors.Is(err, log.ErrSequence):
		return kerr.OutOfOrderSequenceNumber
	case errors.Is(err, log.ErrProducerEpoch):
		return kerr.InvalidProducerEpoch
	case errors.Is(err, log.ErrCoordinatorEpoch):
		return kerr.TransactionCoordinatorFenced
	case errors.Is(err, log.ErrTransactionState):
		return kerr.InvalidTxnState
	case errors.Is(err, log.ErrBatchTooLarge):
		return kerr.RecordListTooLarge
	case errors.Is(err, record.ErrCorrupt):
		return kerr.CorruptMessage
	case errors.Is(err, record.ErrInvalid):
		return kerr.InvalidRecord
	case errors.Is(err, record.ErrTimestamp):
		return kerr.InvalidTimestamp
	case errors.Is(err, record.ErrTooLarge):
		return kerr.MessageTooLarge
	case errors.Is(err, record.ErrCodec):
		return kerr.UnsupportedCompressionType
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		return kerr.RequestTimedOut
	case isStorage(err):
		logger.Error("a request failed on a storage error", "err", err)
		return kerr.KafkaStorageError
	}
	logger.Error("a request failed on an error that has no Kafka code; this is a bug", "err", err)
	return kerr.UnknownServerError
}

// isStorage reports whether err comes from a file operation. Of asks only about errors that have not taken
// their log offline. A read that ends early counts, because the file is shorter than the log expects.
func isStorage(err error) bool {
	return wraps[*fs.PathError](err) || wraps[*os.LinkError](err) || wraps[syscall.Errno](err) ||
		wraps[*log.CorruptError](err) || errors.Is(err, vfs.ErrDetached) ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

func wraps[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
