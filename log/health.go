package log

import (
	"errors"
	"fmt"
	"strconv"
)

// Health says whether a log is in use, and if not, what can bring it back.
type Health uint8

const (
	// Healthy is a log in use. Its directory may be full or stalled all the same.
	Healthy Health = iota
	// Interrupted is offline because space or descriptors ran out in the middle of a change. It has lost
	// nothing, and a repair brings it back without another replica.
	Interrupted
	// Damaged is offline because some of its bytes are known to be wrong.
	Damaged
	// Unreadable is offline because a read failed in a directory that works. It is repaired like a damaged
	// log, but its data may be intact.
	Unreadable
	// DiskFailed is offline for any other error, or because its directory has failed. Its data may be
	// intact. It stays offline until the broker restarts.
	DiskFailed
	// Closed was deleted, shut down or replaced. A log is also closed while a repair replaces it,
	// and goes back to its earlier health if that fails.
	Closed
)

func (h Health) String() string {
	names := [...]string{"Healthy", "Interrupted", "Damaged", "Unreadable", "DiskFailed", "Closed"}
	if int(h) < len(names) {
		return names[h]
	}
	return "Health(" + strconv.Itoa(int(h)) + ")"
}

// NeedsSource reports whether only another replica's batches can repair the log.
func (h Health) NeedsSource() bool { return h == Damaged || h == Unreadable }

// Repairable reports whether a repair can bring the log back.
func (h Health) Repairable() bool { return h == Interrupted || h.NeedsSource() }

// healthAfter classifies the error that takes a log offline.
func healthAfter(err error) Health {
	corrupt, found := errors.AsType[*CorruptError](err)
	switch {
	case found && corrupt.Unreadable():
		return Unreadable
	case found:
		return Damaged
	case IsExhaustion(err):
		return Interrupted
	}
	return DiskFailed
}

// status says whether a log is in use. The first failure decides its health, and only closing the log
// changes that again. err is nil exactly while the health is Healthy.
type status struct {
	health Health
	err    error

	damageRecorded bool // a restart will find the damage too
	endUnknown     bool // the recovery stopped before the end of the log's files
}

func (s *status) mustRecordDamage() bool { return s.health.NeedsSource() && !s.damageRecorded }

// Health returns the log's health. A log that would be repairable counts as DiskFailed once its directory
// has failed. It never waits for the disk.
func (l *Log) Health() Health {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.status.health.Repairable() && l.host().Err() != nil {
		return DiskFailed
	}
	return l.status.health
}

// Err returns nil while the log is in use, and afterwards an [ErrOffline] or [ErrClosed].
func (l *Log) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.status.err
}

// failUnlessExhausted handles the error of a file operation that is safe to repeat. A lack of space or
// descriptors becomes an [ErrExhausted], and leaves the log in use. Any other error takes the log offline.
func (l *Log) failUnlessExhausted(err error) error {
	if err == nil || errors.Is(err, ErrExhausted) {
		return err
	}
	if IsExhaustion(err) {
		return fmt.Errorf("%w: %w", ErrExhausted, err)
	}
	return l.fail(err)
}

// fail takes the log offline, unless err is nil. It returns the error that first took the log out of use.
func (l *Log) fail(err error) error {
	if err == nil {
		return nil
	}
	return l.failAs(healthAfter(err), err)
}

func (l *Log) failAs(health Health, cause error) error {
	l.mu.Lock()
	first := l.status.err == nil
	if first {
		l.status = status{health: health, err: fmt.Errorf("%w: %w", ErrOffline, cause)}
		if l.status.mustRecordDamage() {
			l.requestLocked(jobRecordDamage)
		}
		l.syncs.done.Broadcast()
		l.host().Notify(l, WentOffline)
	}
	err := l.status.err
	l.mu.Unlock()
	if first {
		l.logger.Error("partition is offline", "dir", l.partitionDir.Load().path, "err", cause)
	}
	return err
}
