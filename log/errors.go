package log

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/ottla-dev/ottla/log/internal/producer"
	"github.com/ottla-dev/ottla/log/internal/segment"
)

// Errors for errors.Is.
var (
	ErrOutOfRange       = errors.New("offset is outside the log")
	ErrBatchTooLarge    = errors.New("batch is larger than segment.bytes")
	ErrCrowded          = producer.ErrCrowded
	ErrSequence         = producer.ErrSequence
	ErrProducerEpoch    = producer.ErrEpoch
	ErrCoordinatorEpoch = producer.ErrCoordinatorEpoch
	ErrTransactionState = producer.ErrTransactionState
	ErrClosed           = errors.New("log is closed")

	// ErrOffline means that the log is damaged or its disk has failed. It stays so until it
	// is mended or the broker restarts.
	ErrOffline = errors.New("log is offline")
	// ErrExhausted means that disk space or file descriptors ran out. The log is intact, and the
	// call may be repeated.
	ErrExhausted = errors.New("storage is exhausted")
)

// A CorruptError says where a log's files are damaged. It comes wrapped in [ErrOffline].
type CorruptError = segment.CorruptError

func isExhaustion(err error) bool {
	if _, failedSync := errors.AsType[*segment.SyncError](err); failedSync {
		return false
	}
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) ||
		errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// check handles the outcome of file operations that are safe to repeat.
func (l *Log) check(err error) error {
	if errors.Is(err, ErrExhausted) {
		return err
	}
	if isExhaustion(err) {
		return fmt.Errorf("%w: %w", ErrExhausted, err)
	}
	return l.fail(err)
}

// fail takes the log offline, unless err is nil, and returns why the log is out of use.
func (l *Log) fail(err error) error {
	if err == nil {
		return nil
	}
	l.mu.Lock()
	first := l.err == nil
	if first {
		l.err = fmt.Errorf("%w: %w", ErrOffline, err)
		l.requestLocked(jobReportOffline)
		l.root.notices.add(func() { l.manager.opts.OnOffline(l) })
	}
	reason, path := l.err, l.path
	l.mu.Unlock()
	if first {
		l.logger.Error("partition is offline", "dir", path, "err", err)
		l.manager.catalogChanged.Store(true) // which tries the directories
	}
	return reason
}

// Err returns nil while the log is in use, and afterwards an [ErrOffline] or [ErrClosed].
func (l *Log) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err
}
