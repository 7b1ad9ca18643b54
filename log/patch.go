package log

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/ottla-dev/ottla/protocol/record"
)

// A Source returns another replica's batches, from the one that holds offset or else the next. If it
// has none there it returns nothing, and an error means that it could not be asked.
type Source func(offset int64) ([]byte, error)

// ErrUnlike means that a source's bytes cannot stand in for the damaged ones.
var ErrUnlike = errors.New("the other replica's batches differ")

// Patch prepares the files of a log whose Health is Repairable for a new [Recovery]. It writes the
// sources' batches over the damaged ones, and fails with [ErrUnlike] unless they are the same bytes.
// It then has still mended all that it could. There must be a source.
func (h Handle) Patch(sources ...Source) error {
	switch health := h.Health(); {
	case health == NoRoom:
		// Recovery alone completes the change, but not on a disk that is still full.
		return h.place.Load().roomToCompact()
	case !health.NeedsSource(), h.Condemned():
		return cmp.Or(h.Err(), errors.New("the log needs no repair"))
	}
	if err := h.recordDamage(); err != nil {
		return err
	}
	stored, found, err := knownDamage(h.place.Load())
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnlike, err)
	}
	var unlike error
	for _, d := range found {
		switch err := h.patchStretch(stored, d, sources); {
		case errors.Is(err, ErrUnlike):
			unlike = err
		case err != nil:
			return err
		default:
			h.logger.Info("mended damaged records from another replica", "file", d.Path, "position", d.Position,
				"bytes", d.Length, "first_offset", d.First, "last_offset", d.Next-1)
		}
	}
	return unlike
}

// patchStretch has each source go on where the last one could not.
func (h Handle) patchStretch(stored *Stored, d Damage, sources []Source) error {
	if d.Reason == grown {
		return h.overwrite(d.Path, nil, d.Position)
	}
	if d.Reason == endsBeforeSynced || d.Length == 0 && d.First < d.Next {
		// Nothing is left that could show a batch to be the one that was lost.
		return fmt.Errorf("%w: %s", ErrUnlike, d.Reason)
	}
	rest := stretch{Damage: d, stored: stored}
	var failure error
	for _, source := range sources {
		err := h.patchFrom(source, &rest)
		if err == nil {
			return nil
		} else if failure == nil || errors.Is(err, ErrUnlike) {
			failure = err
		}
	}
	return failure
}

func (h Handle) patchFrom(source Source, rest *stretch) error {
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
			// Any other batch may be one that compaction has removed here.
			if after.beginsWith(b) {
				ours = append(ours, b...)
				after.Position, after.Length, after.First = after.Position+int64(len(b)), after.Length-int64(len(b)), b.LastOffset()+1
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
			return ErrUnlike
		}
	}
	return nil
}

// A stretch is what is left of a damage.
type stretch struct {
	Damage
	stored *Stored
}

// beginsWith reports that a batch is the one that lay at the start of the stretch, to the byte. So a
// crash in the middle of a patch leaves less damage.
//
// Two replicas have the same batch at an offset if it is of the same leader epoch, whether or not it is
// committed, until either compacts it. After that only what is left of our bytes can show it.
func (s *stretch) beginsWith(b record.Batch) bool {
	if b.BaseOffset() < s.First || int64(len(b)) > s.Length || !s.hadEpochOf(b) {
		return false
	}
	oursIsUncompacted := s.stored.saved == nil || s.First >= s.stored.saved.Compaction.Cleaned
	theirsIsUncompacted := b.BaseOffset() == s.First && int64(b.Count()) == b.LastOffset()+1-s.First
	fits := int64(len(b)) == s.Length || b.LastOffset()+1 < s.Next
	return oursIsUncompacted && theirsIsUncompacted && fits || b.Resembles(s.stored.bytesAt(s.Path, s.Position, len(b)))
}

// hadEpochOf goes by the checkpoint, and beyond it by the next batch: whoever wrote that in the same
// epoch had this one before it.
func (s *stretch) hadEpochOf(b record.Batch) bool {
	if saved := s.stored.saved; saved != nil && s.First < saved.End() {
		return b.LeaderEpoch() == s.stored.epochAt(b.BaseOffset())
	}
	next, err := record.Header(s.stored.bytesAt(s.Path, s.Position+s.Length, record.HeaderSize))
	return err == nil && next.LeaderEpoch() == b.LeaderEpoch()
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
