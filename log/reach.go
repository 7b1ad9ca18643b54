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

// A Reach is how far a log goes. Of two logs of one replica, the one that reaches further has every
// committed record of the other.
type Reach struct {
	LastEpoch int32
	End       int64
}

// Compare orders logs as an election does.
func (r Reach) Compare(other Reach) int {
	return cmp.Or(cmp.Compare(r.LastEpoch, other.LastEpoch), cmp.Compare(r.End, other.End))
}

// Reach returns how far the log goes.
func (l *Log) Reach() Reach {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Reach{l.epochs.last(l.offsets.end), l.offsets.end}
}

// MayReachFurther reports an offline log whose recovery stopped at a flaw, with more records behind it.
func (l *Log) MayReachFurther() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.status.endUnknown
}

// An Appraisal is what a start would find in a partition's directory.
type Appraisal struct {
	Reach
	Damaged bool // some of its bytes are known to be wrong
	Partial bool // it has the mark
}

// ErrUnknownReach means that damage hides how far a log goes.
var ErrUnknownReach = errors.New("nothing says where the damaged log ends")

// Appraise reads as much of a log that is not in use as a start would, and changes nothing. Any error
// but [ErrUnknownReach] comes from the disk, so the log may be whole.
func Appraise(dir *Dir, path string) (Appraisal, error) {
	stored, err := Inspect(dir.FS, path)
	if _, fromDisk := errors.AsType[syscall.Errno](err); err != nil && (!fromDisk || errors.Is(err, fs.ErrNotExist)) {
		return Appraisal{}, errors.Join(ErrUnknownReach, err)
	} else if err != nil {
		return Appraisal{}, err
	}
	found, err := stored.knownDamage()
	if err != nil {
		return Appraisal{}, err
	}
	if i := slices.IndexFunc(found, isUnreadable); i >= 0 {
		return Appraisal{}, corruptAt(found[i])
	}
	a := Appraisal{Damaged: len(found) > 0, Partial: stored.names[filepath.Join(path, partialFile)]}
	if a.Damaged && (stored.saved == nil || stored.Unsynced() > 0) {
		return Appraisal{}, ErrUnknownReach
	}
	a.Reach, err = stored.reach()
	return a, err
}

func isUnreadable(d Damage) bool { return (&CorruptError{Reason: d.Reason}).Unreadable() }

// reach follows the batches beyond the checkpoint up to a torn end.
func (s *Stored) reach() (Reach, error) {
	r := Reach{LastEpoch: noEpoch}
	if s.saved != nil {
		r = Reach{epochTable(s.saved.Epochs).last(s.saved.End()), s.saved.End()}
	}
	errTorn := errors.New("torn")
	err := s.Walk(r.End, func(_ string, _ int64, b record.Batch) error {
		r = Reach{b.LeaderEpoch(), b.LastOffset() + 1}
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
