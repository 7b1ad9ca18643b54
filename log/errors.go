package log

import (
	"errors"
	"syscall"

	"github.com/ottla-dev/ottla/log/internal/producer"
	"github.com/ottla-dev/ottla/log/internal/segment"
)

// Errors for errors.Is.
var (
	ErrOutOfRange       = errors.New("offset is outside the log")
	ErrBatchTooLarge    = errors.New("batch is larger than segment.bytes")
	ErrTooManyProducers = producer.ErrTooManyProducers
	ErrSequence         = producer.ErrSequence
	ErrProducerEpoch    = producer.ErrEpoch
	ErrCoordinatorEpoch = producer.ErrCoordinatorEpoch
	ErrTransactionState = producer.ErrTransactionState
	ErrClosed           = errors.New("log is closed")

	// ErrOffline means that the log is damaged or its disk has failed. It stays so until it
	// is repaired or the broker restarts.
	ErrOffline = errors.New("log is offline")
	// ErrExhausted means that disk space or file descriptors ran out. The log is intact, and the
	// call may be repeated.
	ErrExhausted = errors.New("storage is exhausted")
	// ErrLogChanged ends background work whose log was truncated, moved, closed or reconfigured meanwhile.
	// Nothing is wrong.
	ErrLogChanged = errors.New("the log has changed")
)

// A CorruptError says where a log's files are damaged. It comes wrapped in [ErrOffline].
type CorruptError = segment.CorruptError

// IsExhaustion reports whether a file system error means a lack of space or descriptors, so that the
// operation is safe to repeat. A failed sync never counts, whatever its cause.
func IsExhaustion(err error) bool {
	if _, failedSync := errors.AsType[*segment.SyncError](err); failedSync {
		return false
	}
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) ||
		errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

func isCorrupt(err error) bool {
	_, corrupt := errors.AsType[*CorruptError](err)
	return corrupt
}

func corruptAt(d Damage) error {
	return &CorruptError{Path: d.Path, Position: d.Position, Reason: d.Reason}
}
