package log

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/ottla-dev/ottla/protocol/record"
)

// A Source returns another replica's batches, from the one that holds offset or else the next. It returns
// no data if the replica has none there, and an error if the replica could not be asked.
type Source func(offset int64) ([]byte, error)

// ErrBatchesDiffer means that a source's batches cannot replace the damaged ones, so that the log can be
// repaired only by copying all of it again.
var ErrBatchesDiffer = errors.New("the other replica's batches differ")

// Patch prepares the files of a log whose Health is Repairable for a new [Recovery], which the caller then
// runs. The caller must pass at least one source.
//
// Patch overwrites each damaged range with a source's batches, if it can show that they are the very
// batches that were there. If it cannot for some range, it still patches all the others, and fails with
// [ErrBatchesDiffer].
func (h Handle) Patch(sources ...Source) error {
	switch health := h.Health(); {
	case health == Interrupted:
		// No batch is damaged. A recovery will complete the interrupted change, once the disk has room.
		return h.partitionDir.Load().checkRoomToCompact()
	case !health.NeedsSource(), h.Diverged():
		return cmp.Or(h.Err(), errors.New("the log needs no repair"))
	}
	if err := h.recordDamage(); err != nil {
		return err
	}
	stored, found, err := knownDamage(h.partitionDir.Load())
	if err != nil {
		return fmt.Errorf("%w: %w", ErrBatchesDiffer, err)
	}
	var mismatch error
	for _, d := range found {
		err := h.patchDamage(stored, d, sources)
		switch {
		case errors.Is(err, ErrBatchesDiffer):
			mismatch = err
		case err != nil:
			return err
		default:
			h.logger.Info("mended damaged records from another replica", "file", d.Path, "position", d.Position,
				"bytes", d.Length, "first_offset", d.First, "last_offset", d.Next-1)
		}
	}
	return mismatch
}

// patchDamage patches one damaged range. Each source continues where the one before it stopped.
func (h Handle) patchDamage(stored *Stored, d Damage, sources []Source) error {
	if d.Reason == grown {
		// No batch is missing, so it is enough to remove the extra bytes.
		return h.overwrite(d.Path, nil, d.Position)
	}
	if d.Reason == endsBeforeSynced || d.Length == 0 && d.First < d.Next {
		// The bytes are gone altogether, so nothing can show that a source's batch is the lost one.
		return fmt.Errorf("%w: %s", ErrBatchesDiffer, d.Reason)
	}
	rest := remainingDamage{Damage: d, stored: stored}
	var failure error
	for _, source := range sources {
		err := h.patchFrom(source, &rest)
		if err == nil {
			return nil
		} else if failure == nil || errors.Is(err, ErrBatchesDiffer) {
			failure = err
		}
	}
	return failure
}

// patchFrom overwrites as much of rest as one source can supply, and shrinks rest by that.
func (h Handle) patchFrom(source Source, rest *remainingDamage) error {
	for offset := rest.First; rest.Length > 0; {
		data, err := source(offset)
		if err != nil {
			return err
		}
		after, asked := *rest, offset
		var ours []byte
		for b, more, err := record.Next(data); err == nil && b.LastOffset() < rest.Next; b, more, err = record.Next(more) {
			if err := b.Verify(); err != nil {
				return fmt.Errorf("offset %d of the other replica: %w", offset, err)
			}
			// Skip a batch that does not match. Compaction may have removed it from this replica.
			if after.beginsWith(b) {
				ours = append(ours, b...)
				after.Position += int64(len(b))
				after.Length -= int64(len(b))
				after.First = b.LastOffset() + 1
			}
			offset = max(offset, b.LastOffset()+1)
		}
		if len(ours) > 0 {
			if err := h.overwrite(rest.Path, ours, rest.Position); err != nil {
				return err
			}
			*rest = after
		}
		if offset == asked {
			return ErrBatchesDiffer
		}
	}
	return nil
}

// A remainingDamage is the part of a damaged range that has not been patched yet.
type remainingDamage struct {
	Damage
	stored *Stored
}

// beginsWith reports whether b is, byte for byte, the batch that lay at the start of the range. Patch
// writes only such batches, so a crash in the middle of it can only leave less damage than before.
//
// Two replicas have the same batch at an offset if it has the same leader epoch in both, whether or not it
// is committed. That holds until either compacts it. After that, only a comparison with what is left of our
// bytes can show that it is the same.
func (s *remainingDamage) beginsWith(b record.Batch) bool {
	if b.BaseOffset() < s.First || int64(len(b)) > s.Length || !s.hadEpochOf(b) {
		return false
	}
	oursIsUncompacted := s.stored.saved == nil || s.First >= s.stored.saved.Compaction.Cleaned
	theirsIsUncompacted := b.BaseOffset() == s.First && int64(b.Count()) == b.LastOffset()+1-s.First
	fits := int64(len(b)) == s.Length || b.LastOffset()+1 < s.Next
	return oursIsUncompacted && theirsIsUncompacted && fits || b.Resembles(s.stored.bytesAt(s.Path, s.Position, len(b)))
}

// hadEpochOf reports whether the lost batch had the leader epoch of b. Below the recovery point the
// checkpoint says so. Beyond it, the next valid batch must have that epoch: the leader that wrote it had b
// before it.
func (s *remainingDamage) hadEpochOf(b record.Batch) bool {
	if saved := s.stored.saved; saved != nil && s.First < saved.RecoveryPoint() {
		return b.LeaderEpoch() == s.stored.epochAt(b.BaseOffset())
	}
	next, err := record.Header(s.stored.bytesAt(s.Path, s.Position+s.Length, record.HeaderSize))
	return err == nil && next.LeaderEpoch() == b.LeaderEpoch()
}

// overwrite durably writes data at a position of a file. If data is nil, it truncates the file there.
func (h Handle) overwrite(path string, data []byte, position int64) error {
	h.maintenance.Lock()
	defer h.maintenance.Unlock()
	if err := h.Err(); errors.Is(err, ErrClosed) {
		return err // the directory may be another log's by now
	}
	p := h.partitionDir.Load()
	file, err := p.logDir.FS.OpenFile(path, os.O_RDWR|os.O_CREATE)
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
	// After a failed sync the page cache would show a patch that the disk lacks. So any failure here makes
	// the caller copy the whole log.
	if err := errors.Join(err, file.Close(), p.syncDir()); err != nil {
		return fmt.Errorf("%w: %w", ErrBatchesDiffer, err)
	}
	return nil
}
