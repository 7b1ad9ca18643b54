package log

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol/record"
)

// maxReported bounds the stretches of damage that are logged for one partition.
const maxReported = 20

// recordDamage takes a last checkpoint of a log that was found damaged while in use. That keeps a
// restart from serving the damage, or from cutting the log there as if it were a torn end.
// It fails only if space or descriptors are out, and then the sweeps try again.
func (h Handle) recordDamage() error {
	h.maintenance.Lock()
	defer h.maintenance.Unlock()
	h.mu.Lock()
	status := h.status
	h.mu.Unlock()
	corrupt, ok := errors.AsType[*CorruptError](status.err)
	if !ok || !status.owesDamageRecord() {
		return nil
	}
	h.writing.Lock()
	d := h.draft()
	h.writing.Unlock()
	if base, _, ok := segment.ParseName(filepath.Base(corrupt.Path)); ok {
		d.Suspects = []int64{base}
	}
	p := h.place.Load()
	err := syncSegments(d.sources)
	if err == nil {
		err = p.establish(h.id.TopicID) // which also syncs the names in the directory
	}
	if err == nil {
		err = h.checkpoints.store(p, d)
	}
	if IsExhaustion(err) {
		h.writing.Lock()
		h.takeBack(d) // which has the next sweep look at the log
		h.writing.Unlock()
		return fmt.Errorf("%w: %w", ErrDamageUnrecorded, err)
	} else if err != nil {
		h.logger.Error("cannot record that the log is damaged", "dir", p.path, "err", err)
	}
	h.mu.Lock()
	h.status.damageRecorded = true
	h.mu.Unlock()
	h.reportDamage()
	return nil
}

func knownDamage(p *place) (*Stored, []Damage, error) {
	stored, err := Inspect(p.dir.FS, p.path)
	if err != nil {
		return nil, nil, err
	}
	found, err := stored.knownDamage()
	return stored, found, err
}

func (h Handle) reportDamage() {
	_, found, _ := knownDamage(h.place.Load()) // the log's own error has said where it begins
	for _, d := range found[:min(len(found), maxReported)] {
		h.logger.Error("records are damaged; if no replica can repair them, see: ottla log verify --help",
			"file", d.Path, "position", d.Position, "bytes", d.Length,
			"first_offset", d.First, "last_offset", d.Next-1, "reason", d.Reason)
	}
}

// A Source returns a healthy replica's committed batches, from the one that holds offset. If it has
// none there it returns nothing, and an error means that it could not be asked.
type Source func(offset int64) ([]byte, error)

var (
	// ErrUnlike means that a source's bytes cannot stand in for the damaged ones.
	ErrUnlike = errors.New("the other replica's batches differ")
	// ErrDamageUnrecorded means that there was no room to note a log's damage in its checkpoint.
	ErrDamageUnrecorded = errors.New("cannot record yet that the log is damaged")
)

// Condemn takes a log offline whose batches are sound, but contradict its leader's. A repair replaces
// it with a fresh copy. A restart forgets this.
func (l *Log) Condemn(why error) error {
	return l.failAs(Damaged, fmt.Errorf("%w: %w", ErrUnlike, why))
}

// Patch prepares the files of a log whose Health is Repairable for a new [Recovery]. It writes the
// source's batches over the damaged ones, and fails with [ErrUnlike] unless they are the same bytes.
func (h Handle) Patch(source Source) error {
	switch health := h.Health(); {
	case health == NoRoom:
		// Recovery alone completes the change, but not on a disk that is still full.
		return h.place.Load().roomToCompact()
	case !health.NeedsSource(), errors.Is(h.Err(), ErrUnlike):
		return cmp.Or(h.Err(), errors.New("the log needs no repair"))
	}
	if err := h.recordDamage(); err != nil {
		return err
	}
	stored, found, err := knownDamage(h.place.Load())
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnlike, err)
	}
	for _, d := range found {
		if stored.saved == nil || d.First < stored.saved.Compaction.Cleaned {
			return ErrUnlike
		}
		if err := h.patchStretch(d, stored.epochAt, source); err != nil {
			return err
		}
		h.logger.Info("mended damaged records from another replica", "file", d.Path, "position", d.Position,
			"bytes", d.Length, "first_offset", d.First, "last_offset", d.Next-1)
	}
	return nil
}

// patchStretch takes only batches that compaction has not touched and that were written in the
// epochs in which ours were. Those are ours to the byte, so a crash halfway leaves less damage.
func (h Handle) patchStretch(d Damage, epochAt segment.EpochAt, source Source) error {
	if d.Reason == grown {
		return h.overwrite(d.Path, nil, d.Position)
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
			uncompacted := b.BaseOffset() == offset && int64(b.Count()) == b.LastOffset()+1-offset
			if !uncompacted || b.LeaderEpoch() != epochAt(offset) {
				return ErrUnlike
			}
			n, offset = n+b.Size(), b.LastOffset()+1
		}
		if n == 0 || offset > d.Next || position+int64(n) > end {
			return ErrUnlike
		}
		if err := h.overwrite(d.Path, data[:n], position); err != nil {
			return err
		}
		position += int64(n)
	}
	if position != end {
		return ErrUnlike
	}
	return nil
}

// overwrite durably puts data at a position of a file, or without data, cuts the file there.
func (h Handle) overwrite(path string, data []byte, position int64) error {
	h.maintenance.Lock()
	defer h.maintenance.Unlock()
	if err := h.Err(); errors.Is(err, ErrClosed) {
		return err // the directory may be another log's by now
	}
	p := h.place.Load()
	file, err := p.dir.FS.OpenFile(path, os.O_RDWR|os.O_CREATE)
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
	if err := errors.Join(err, file.Close(), p.syncNames()); err != nil {
		return fmt.Errorf("%w: %w", ErrUnlike, err)
	}
	return nil
}
