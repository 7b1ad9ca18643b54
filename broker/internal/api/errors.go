package api

import (
	"context"
	"errors"
	"log/slog"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/protocol/record"
)

// errStopping closes the connection of a request that the node can no longer serve.
var errStopping = errors.New("the node is stopping")

// code picks the number that a client sees for err, which may be nil.
func (c *call) code(err error) int16 {
	if err == nil {
		return 0
	}
	return kafkaError(err, c.Logger).Code
}

// kafkaError translates err. Clients choose whether to retry from the code alone, so the errors of
// the log and of record batches are translated here and only here.
func kafkaError(err error, logger *slog.Logger) *kerr.Error {
	var decided *kerr.Error
	switch {
	case errors.As(err, &decided):
		return decided
	case errors.Is(err, log.ErrOutOfRange):
		return kerr.OffsetOutOfRange
	case errors.Is(err, log.ErrClosed):
		return kerr.NotLeaderForPartition
	case errors.Is(err, log.ErrOffline), errors.Is(err, log.ErrExhausted):
		return kerr.KafkaStorageError
	case errors.Is(err, log.ErrCrowded):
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
	}
	// What is left comes from the file system. The details go to the operator, not the client.
	logger.Error("a request failed on a storage error", "err", err)
	return kerr.KafkaStorageError
}

// forOldClient replaces KAFKA_STORAGE_ERROR for a version that predates it, by an error that also
// makes the client look for another leader.
func forOldClient(code int16, knowsStorageError bool) int16 {
	if code == kerr.KafkaStorageError.Code && !knowsStorageError {
		return kerr.NotLeaderForPartition.Code
	}
	return code
}
