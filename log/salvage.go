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

// droppedPrefix starts the names of the files in which Salvage saves the damaged bytes.
const droppedPrefix = "ottla.dropped-"

// Salvage removes the damage that Verify found from the log, and gives those records up for good. Every
// valid batch keeps its offsets. The caller must have made sure that no broker uses the directory.
func (s *Stored) Salvage(dropped []Damage) error {
	damaged := map[string]bool{}
	for _, d := range dropped {
		damaged[d.Path] = true
		if err := s.saveDamagedBytes(d); err != nil {
			return err
		}
	}
	replacements, err := s.replacementsFor(dropped)
	if err != nil {
		return err
	}
	// A replacement batch may be a jump, or make the next batch one. The jump file would contradict it.
	if err := removeAll(s.fsys, jumpFilesAmong(s.paths)); err != nil {
		return err
	}
	c := salvage{Stored: s, dropped: dropped, replacements: replacements}
	for parts := s.parts(); len(parts) > 0; {
		n := 1
		if len(parts) > 1 && parts[1].Base == parts[0].Base {
			n = 2 // the recovery point lies in this file, so it has two parts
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

// A salvage is one run of Salvage: the log, the damage to remove, and the batches that replace it.
type salvage struct {
	*Stored
	dropped      []Damage
	replacements map[Damage][]record.Batch
}

// saveDamagedBytes copies what can be read of a damaged range to a file of its own.
func (s *Stored) saveDamagedBytes(d Damage) error {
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

// rewrite replaces the data file that the parts make up. It commits as compaction does, so a crash leaves
// either the old file or the new.
func (s salvage) rewrite(parts []part) error {
	old := parts[0]
	out, err := segment.Create(segment.NewCache(s.fsys, storedFiles), s.path, old.Base, segment.CleanedSuffix)
	if err != nil {
		return err
	}
	defer out.Retire()
	if err := s.copyValid(old, out); err != nil {
		return err
	}
	sum := out.PrepareCheckpoint()
	for _, tail := range parts[1:] {
		if err := s.copyValid(tail, out); err != nil {
			return err
		}
	}
	if err := out.Sync(); err != nil {
		return err
	}
	if s.saved == nil || old.isTail {
		return errors.Join(out.RenameCleaned(), s.fsys.SyncDir(s.path))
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
		out.RenameCleaned,
		func() error { s.saved.Intent = checkpoint.Intent{}; return s.fsys.SyncDir(s.path) },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return s.saved.Write(s.fsys, s.path, s.level)
}

// copyValid copies the valid batches of a part, and the replacement batches for each damaged range.
func (s salvage) copyValid(p part, out *segment.Segment) error {
	put := func(b record.Batch) error {
		_, err := out.Append(b, segment.DefaultIndexInterval, segment.Freshness{Now: p.Appended})
		return err
	}
	return s.walkValid(p, s.dropped, put, func(d Damage) error {
		for _, b := range s.replacements[d] {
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
