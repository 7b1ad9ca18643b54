package log

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/ottla-dev/ottla/log/internal/checkpoint"
	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol/record"
)

// droppedPrefix starts the names of the files in which Salvage keeps what it takes out.
const droppedPrefix = "ottla.dropped-"

// Salvage takes the damage that Verify found out of the log, for good. Every sound batch keeps its
// offsets. The caller has made sure that no broker uses the directory.
func (s *Stored) Salvage(dropped []Damage) error {
	damaged := map[string]bool{}
	for _, d := range dropped {
		damaged[d.Path] = true
		if err := s.keep(d); err != nil {
			return err
		}
	}
	standIns, err := s.standInsFor(dropped)
	if err != nil {
		return err
	}
	// A stand-in may be a jump, or make the next batch one.
	if err := removeAll(s.fsys, jumpNotesAmong(s.names)); err != nil {
		return err
	}
	c := salvage{Stored: s, dropped: dropped, standIns: standIns}
	for parts := s.parts(); len(parts) > 0; {
		n := 1
		if len(parts) > 1 && parts[1].Base == parts[0].Base {
			n = 2 // the checkpoint ends in this file
		}
		if damaged[s.pathOf(parts[0])] {
			if err := c.rewrite(parts[:n]); err != nil {
				return err
			}
		}
		parts = parts[n:]
	}
	return nil
}

// A salvage is a log, what is taken out of it, and what is put in.
type salvage struct {
	*Stored
	dropped  []Damage
	standIns map[Damage][]record.Batch
}

// keep copies what can be read of damaged bytes to a file of their own.
func (s *Stored) keep(d Damage) error {
	source, err := s.fsys.OpenFile(d.Path, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer source.Close()
	kept, err := s.fsys.OpenFile(filepath.Join(s.path, fmt.Sprint(droppedPrefix, d.First)), os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	_, err = io.Copy(io.NewOffsetWriter(kept, 0), io.NewSectionReader(source, d.Position, d.Length))
	if errors.Is(err, syscall.EIO) {
		err = nil
	}
	return errors.Join(err, kept.Sync(), kept.Close())
}

// rewrite replaces the file of the parts as compaction does, so that a crash leaves the old or the new.
func (s salvage) rewrite(parts []part) error {
	old := parts[0]
	out, err := segment.Create(segment.NewCache(s.fsys, storedFiles), s.path, old.Base, segment.CleanedSuffix)
	if err != nil {
		return err
	}
	defer out.Retire()
	if err := s.copySound(old, out); err != nil {
		return err
	}
	sum := out.Mark()
	for _, beyond := range parts[1:] {
		if err := s.copySound(beyond, out); err != nil {
			return err
		}
	}
	if err := out.Sync(); err != nil {
		return err
	}
	if s.saved == nil || old.beyond {
		return errors.Join(out.Promote(), s.fsys.SyncDir(s.path))
	}
	aborts, err := s.abortsOf(old.Summary)
	if errors.Is(err, segment.ErrAbortsLost) {
		return fmt.Errorf("segment %d and its %s are both damaged: delete %s, so that all is rebuilt, and try again",
			old.Base, segment.TxnIndexSuffix, checkpoint.File)
	} else if err != nil {
		return err
	}
	out.SetAborts(aborts)
	i := slices.IndexFunc(s.saved.Segments, func(saved segment.Summary) bool { return saved.Base == old.Base })
	s.saved.Segments[i], err = out.StoreIndexes(sum)
	if err != nil {
		return err
	}
	s.saved.Intent = checkpoint.Intent{Kind: checkpoint.Swap, Base: old.Base}
	for _, step := range []func() error{
		func() error { return s.fsys.SyncDir(s.path) },
		func() error { return s.saved.Write(s.fsys, s.path, s.level) },
		out.Promote,
		func() error { s.saved.Intent = checkpoint.Intent{}; return s.fsys.SyncDir(s.path) },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return s.saved.Write(s.fsys, s.path, s.level)
}

// copySound copies a part, with the stand-ins in the place of each damage.
func (s salvage) copySound(p part, out *segment.Segment) error {
	put := func(b record.Batch) error {
		_, err := out.Append(b, segment.DefaultIndexInterval, segment.Freshness{Now: p.Appended})
		return err
	}
	return s.walkSound(p, s.dropped, put, func(d Damage) error {
		for _, b := range s.standIns[d] {
			if err := put(b); err != nil {
				return err
			}
		}
		return nil
	})
}

// abortsOf lists the aborted transactions whose markers are in a segment.
func (s *Stored) abortsOf(sum segment.Summary) (aborts []Abort, err error) {
	file := s.open(sum)
	defer file.Retire()
	err = file.Aborts(0, func(a Abort) bool { aborts = append(aborts, a); return true })
	return aborts, err
}
