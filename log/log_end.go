package log

import (
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/ottla-dev/ottla/protocol/record"
)

// A LogEnd is a log's last leader epoch and its log end offset. Of two logs of one replica, the one with
// the greater LogEnd has every committed record of the other.
type LogEnd struct {
	LastEpoch int32
	Offset    int64
}

// Compare orders logs as an election does.
func (r LogEnd) Compare(other LogEnd) int {
	return cmp.Or(cmp.Compare(r.LastEpoch, other.LastEpoch), cmp.Compare(r.Offset, other.Offset))
}

// LogEnd returns the log's last leader epoch and its log end offset.
func (l *Log) LogEnd() LogEnd {
	l.mu.Lock()
	defer l.mu.Unlock()
	return LogEnd{l.epochs.last(l.offsets.end), l.offsets.end}
}

// EndUnknown reports whether the log is offline because its recovery stopped early. Its files or the
// journal may then have records beyond the log end offset that it shows.
func (l *Log) EndUnknown() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.status.endUnknown
}

// A StoredState is what a start would find in a partition's directory.
type StoredState struct {
	LogEnd
	Damaged bool // some of its bytes are known to be wrong
	Partial bool // it has the file ottla.partial
}

// ErrUnknownEnd means that damage hides where a log ends.
var ErrUnknownEnd = errors.New("nothing says where the damaged log ends")

// ReadStoredState reads as much of a log that is not in use as a start would, and changes nothing. Any
// error but [ErrUnknownEnd] comes from the disk, so the log may be intact.
func ReadStoredState(dir *Dir, path string) (StoredState, error) {
	stored, err := Inspect(dir.FS, path)
	if _, fromDisk := errors.AsType[syscall.Errno](err); err != nil && (!fromDisk || errors.Is(err, fs.ErrNotExist)) {
		return StoredState{}, errors.Join(ErrUnknownEnd, err)
	} else if err != nil {
		return StoredState{}, err
	}
	found, err := stored.knownDamage()
	if err != nil {
		return StoredState{}, err
	}
	if i := slices.IndexFunc(found, isUnreadable); i >= 0 {
		return StoredState{}, corruptAt(found[i])
	}
	a := StoredState{Damaged: len(found) > 0, Partial: stored.paths[filepath.Join(path, partialFile)]}
	if a.Damaged && (stored.saved == nil || stored.Unsynced() > 0) {
		return StoredState{}, ErrUnknownEnd
	}
	a.LogEnd, err = stored.logEnd()
	return a, err
}

func isUnreadable(d Damage) bool { return (&CorruptError{Reason: d.Reason}).Unreadable() }

// logEnd follows the batches beyond the recovery point, up to the first flaw.
func (s *Stored) logEnd() (LogEnd, error) {
	r := LogEnd{LastEpoch: noEpoch}
	if s.saved != nil {
		r = LogEnd{epochTable(s.saved.Epochs).last(s.saved.RecoveryPoint()), s.saved.RecoveryPoint()}
	}
	errTorn := errors.New("torn")
	err := s.Walk(r.Offset, func(_ string, _ int64, b record.Batch) error {
		r = LogEnd{b.LeaderEpoch(), b.LastOffset() + 1}
		return nil
	}, func(d Damage) error {
		if isUnreadable(d) {
			return corruptAt(d)
		}
		return errTorn
	})
	if errors.Is(err, errTorn) {
		err = nil
	}
	return r, err
}
