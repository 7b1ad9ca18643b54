package log

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol/record"
)

// maxReported bounds the stretches of damage that are logged for one partition.
const maxReported = 20

// isDamage tells the error of a log whose files are damaged from that of a disk that has failed.
func isDamage(err error) bool {
	_, damaged := errors.AsType[*CorruptError](err)
	return damaged
}

func isUnreadable(err error) bool { return errors.Is(err, syscall.EIO) }

func corruptAt(d Damage) error {
	return &CorruptError{Path: d.Path, Position: d.Position, Reason: d.Reason}
}

// recordDamage takes a last checkpoint of a log that was found damaged while in use. That keeps a
// restart from serving the damage, or from cutting the log there as if it were a torn end.
// It fails only if space or descriptors are out, and then the sweeps try again.
func (l *Log) recordDamage() error {
	corrupt, ok := errors.AsType[*CorruptError](l.Err())
	if !ok {
		return nil
	}
	l.maintenance.Lock()
	defer l.maintenance.Unlock()
	if l.damageRecorded || !isDamage(l.Err()) { // or it has been closed meanwhile
		return nil
	}
	l.writing.Lock()
	d := l.draft()
	l.writing.Unlock()
	if base, _, ok := segment.ParseName(filepath.Base(corrupt.Path)); ok {
		d.suspects = []int64{base}
	}
	err := syncSegments(d.sources)
	if err == nil {
		err = l.establish() // which also syncs the names in the directory
	}
	if err == nil {
		err = l.storeWithUnfinished(d)
	}
	if isExhaustion(err) {
		l.writing.Lock()
		l.takeBack(d)
		l.writing.Unlock()
		l.manager.damageUnrecorded.Store(true)
		return fmt.Errorf("cannot record yet that the log is damaged: %w", err)
	} else if err != nil {
		l.logger.Error("cannot record that the log is damaged", "dir", l.path, "err", err)
	}
	l.damageRecorded = true
	l.reportDamage()
	return nil
}

func (l *Log) knownDamage() (*Stored, []Damage, error) {
	stored, err := Inspect(l.home.Load().fsys, l.path)
	if err != nil {
		return nil, nil, err
	}
	found, err := stored.knownDamage()
	return stored, found, err
}

func (l *Log) reportDamage() {
	_, found, _ := l.knownDamage() // the log's own error has said where it begins
	for _, d := range found[:min(len(found), maxReported)] {
		l.logger.Error("records are damaged; if no replica can mend them, see: ottla log verify --help",
			"file", d.Path, "position", d.Position, "bytes", d.Length,
			"first_offset", d.First, "last_offset", d.Next-1, "reason", d.Reason)
	}
}

// A Source returns a healthy replica's committed batches, from the one that holds offset. If it has
// none there it returns nothing, and an error means that it could not be asked.
type Source func(offset int64) ([]byte, error)

// errUnlike means that a source's bytes cannot stand in for the damaged ones.
var errUnlike = errors.New("the other replica's batches differ")

// Repair brings back a log whose Health is Repairable. It writes the source's batches over the damaged ones if they are the
// same bytes. If not, as after compaction, it puts the whole log aside, to be copied afresh. The
// caller must have made sure that nobody counts on this replica.
//
// Unless there is an error, l is closed, and Get returns its successor. If Get returns nil
// the log was set aside, and the next Create gives a Partial one.
func (m *Manager) Repair(l *Log, source Source) error {
	err := l.recordDamage()
	if err != nil {
		return err
	}
	damaged := isDamage(l.Err())
	if damaged {
		err = l.patch(source)
	} else {
		err = l.roomToCompact() // recovery alone completes the change, but not on a disk still full
	}
	if err == nil {
		if l, err = m.reopen(l); err != nil {
			return err
		}
		if err = l.Err(); damaged && isDamage(err) {
			_ = m.putAside(l, err) // or else the successor is mended in its turn
		}
		return nil
	}
	if !errors.Is(err, errUnlike) {
		return err
	}
	if _, err := source(0); err != nil { // nothing is given up for a replica that does not answer
		return err
	}
	return m.putAside(l, err)
}

func (l *Log) patch(source Source) error {
	stored, found, err := l.knownDamage()
	if err != nil {
		return fmt.Errorf("%w: %w", errUnlike, err)
	}
	for _, d := range found {
		if stored.saved == nil || d.First < stored.saved.Compaction.Cleaned {
			return errUnlike
		}
		if err := l.patchStretch(d, stored.epochAt, source); err != nil {
			return err
		}
		l.logger.Info("mended damaged records from another replica", "file", d.Path, "position", d.Position,
			"bytes", d.Length, "first_offset", d.First, "last_offset", d.Next-1)
	}
	return nil
}

// patchStretch takes only batches that compaction has not touched and that were written in the
// epochs in which ours were. Those are ours to the byte, so a crash halfway leaves less damage.
func (l *Log) patchStretch(d Damage, epochAt segment.EpochAt, source Source) error {
	if d.Reason == grown {
		return l.overwrite(d.Path, nil, d.Position)
	}
	position, end := d.Position, d.Position+d.Length
	for offset := d.First; offset < d.Next; {
		data, err := source(offset)
		if err != nil {
			return err
		}
		n := 0
		for b, rest, err := record.Next(data); err == nil && offset < d.Next; b, rest, err = record.Next(rest) {
			if err := b.Verify(); err != nil {
				return fmt.Errorf("offset %d of the other replica: %w", offset, err)
			}
			if b.BaseOffset() != offset || int64(b.Count()) != b.LastOffset()+1-offset || b.LeaderEpoch() != epochAt(offset) {
				return errUnlike
			}
			n, offset = n+b.Size(), b.LastOffset()+1
		}
		if n == 0 || offset > d.Next || position+int64(n) > end {
			return errUnlike
		}
		if err := l.overwrite(d.Path, data[:n], position); err != nil {
			return err
		}
		position += int64(n)
	}
	if position != end {
		return errUnlike
	}
	return nil
}

// overwrite durably puts data at a position of a file, or without data, cuts the file there.
func (l *Log) overwrite(path string, data []byte, position int64) error {
	l.maintenance.Lock()
	defer l.maintenance.Unlock()
	if err := l.Err(); errors.Is(err, ErrClosed) {
		return err // the directory may be another log's by now
	}
	file, err := l.home.Load().fsys.OpenFile(path, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	if data == nil {
		err = file.Truncate(position)
	} else {
		_, err = file.WriteAt(data, position)
	}
	if err == nil {
		err = file.Sync()
	}
	// After a failed sync the page cache would show the patch, and the disk not have it.
	if err = errors.Join(err, file.Close(), l.home.Load().fsys.SyncDir(l.path)); err != nil {
		return fmt.Errorf("%w: %w", errUnlike, err)
	}
	return nil
}

// replacing runs change with sole charge of a log's name, if the log still has that.
func (m *Manager) replacing(l *Log, change func() error) error {
	current, err := m.claim(l.id.name())
	if err != nil {
		return err
	}
	defer m.unclaim(l.id.name())
	if current != l {
		return ErrClosed
	}
	cause := l.Err()
	l.close()
	if err = change(); err != nil {
		l.mu.Lock()
		l.err = cause
		l.mu.Unlock()
	}
	return err
}

func (m *Manager) reopen(l *Log) (next *Log, err error) {
	err = m.replacing(l, func() error {
		saved, err := readCheckpoint(m.fsys, l.path)
		if err != nil && !isLost(err) {
			return err
		}
		next = m.newLog(l.id, l.root)
		next.partial.Store(l.Partial())
		next.established = saved != nil
		next.recover(saved, err)
		m.mu.Lock()
		defer m.mu.Unlock()
		m.logs[l.id.name()] = next
		m.nextCheckpoint.Store(0) // its recovery may call for one
		m.recatalog(l.id)
		return nil
	})
	return next, err
}

func (m *Manager) putAside(l *Log, why error) error {
	return m.replacing(l, func() error {
		aside := filepath.Join(l.root.path, markedName(l.id, damagedSuffix))
		if err := m.vacate(l, aside); err != nil {
			return err
		}
		l.logger.Warn("the damaged log is put aside until it has been copied afresh", "to", aside, "why", why)
		m.mu.Lock()
		defer m.mu.Unlock()
		m.damaged = append(m.damaged, aside)
		m.reserveLocked(l.id)
		return nil
	})
}
