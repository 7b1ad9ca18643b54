package log

import (
	"errors"
	"strconv"
)

// Health says whether a log is in use, and if not, what can bring it back.
type Health uint8

const (
	// Healthy is a log in use. Its directory may be full or stalled all the same.
	Healthy Health = iota
	// NoRoom is offline because space or descriptors ran out in the middle of a change. It is
	// whole, and a repair brings it back without another replica.
	NoRoom
	// Damaged is offline because some of its bytes are known to be wrong.
	Damaged
	// Unreadable is offline because a read failed in a directory that works. It is repaired like a
	// damaged log, but may be whole.
	Unreadable
	// DiskFailed is offline for any other error, or because its directory has failed. It may be
	// whole, and stays offline until the broker restarts.
	DiskFailed
	// Closed was deleted, shut down or replaced. A log is also closed while a repair replaces it,
	// and goes back to its earlier health if that fails.
	Closed
)

func (h Health) String() string {
	names := [...]string{"Healthy", "NoRoom", "Damaged", "Unreadable", "DiskFailed", "Closed"}
	if int(h) < len(names) {
		return names[h]
	}
	return "Health(" + strconv.Itoa(int(h)) + ")"
}

// NeedsSource reports whether only another replica's batches can repair the log.
func (h Health) NeedsSource() bool { return h == Damaged || h == Unreadable }

// Repairable reports whether a repair can bring the log back.
func (h Health) Repairable() bool { return h == NoRoom || h.NeedsSource() }

// healthAfter classifies the error that takes a log offline.
func healthAfter(err error) Health {
	corrupt, isCorrupt := errors.AsType[*CorruptError](err)
	switch {
	case isCorrupt && corrupt.Unreadable():
		return Unreadable
	case isCorrupt:
		return Damaged
	case isExhaustion(err):
		return NoRoom
	}
	return DiskFailed
}

// Health never waits for the disk.
func (l *Log) Health() Health {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.err == nil:
		return Healthy
	case errors.Is(l.err, ErrClosed):
		return Closed
	case l.root.err() != nil:
		return DiskFailed
	}
	return healthAfter(l.err)
}

// Partial reports that the log is a fresh copy which replaces a damaged one, and is not complete
// yet. It lacks records that this broker once had, so it must never be elected.
func (l *Log) Partial() bool { return l.partial.Load() }
