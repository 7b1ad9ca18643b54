package log

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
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
	for i, sum := range s.segments {
		if damaged[segment.Path(s.path, sum.Base, segment.LogSuffix)] {
			if err := s.rewrite(i); err != nil {
				return err
			}
		}
	}
	return nil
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

// rewrite replaces a segment as compaction does, so that a crash leaves the old or the new.
func (s *Stored) rewrite(i int) error {
	old := s.segments[i]
	out, err := segment.Create(segment.NewCache(s.fsys, storedFiles), s.path, old.Base, segment.CleanedSuffix)
	if err != nil {
		return err
	}
	defer out.Retire()
	if err := s.copySound(i, out); err != nil {
		return err
	}
	if s.saved == nil {
		if err := out.Sync(); err != nil {
			return err
		}
		s.segments[i] = out.Summary()
		return errors.Join(out.Promote(), s.fsys.SyncDir(s.path))
	}
	sum := out.Mark()
	if err := s.copyTail(i, out); err != nil {
		return err
	}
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

// copySound puts an empty batch in the place of each damage, so that readers pass over its offsets.
// An abort marker among them is written again: without it the producer's later records would be hidden.
// The start of a leader epoch is written again too, for the replicas that will copy this one.
func (s *Stored) copySound(i int, out *segment.Segment) error {
	old := s.segments[i]
	aborts, err := s.abortsOf(old, out)
	if err != nil {
		return err
	}
	lastEpoch, err := s.epochBefore(i)
	if err != nil {
		return err
	}
	producerEpochs := map[int64]int16{}
	put := func(b record.Batch) error {
		producerEpochs[b.ProducerID()], lastEpoch = b.ProducerEpoch(), b.LeaderEpoch()
		return out.Append(b, segment.DefaultIndexInterval, old.Appended)
	}
	putAt := func(b record.Batch, offset int64) error {
		b.SetBaseOffset(offset)
		b.SetLeaderEpoch(max(lastEpoch, s.epochAt(offset)))
		return put(b)
	}
	return s.walkSegment(old, func(_ int64, b record.Batch) error { return put(b) }, func(d Damage) error {
		standIns := map[int64]record.Batch{}
		if s.saved != nil {
			for _, e := range s.saved.Epochs {
				if e.Epoch > 0 && d.First <= e.Offset && e.Offset < min(d.Next, old.Next) {
					standIns[e.Offset] = record.Empty()
				}
			}
		}
		for _, a := range aborts {
			if d.First <= a.Last && a.Last < d.Next {
				standIns[a.Last] = record.Marker{}.Batch(a.ProducerID, producerEpochs[a.ProducerID], old.Appended)
			}
		}
		for _, offset := range slices.Sorted(maps.Keys(standIns)) {
			if err := putAt(standIns[offset], offset); err != nil {
				return err
			}
		}
		if d.Next == segment.UnknownEnd || out.Summary().Next >= d.Next {
			return nil
		}
		return putAt(record.Empty(), d.Next-1)
	})
}

// epochBefore is the leader epoch of the last sound batch before a segment, if no checkpoint knows.
func (s *Stored) epochBefore(i int) (epoch int32, err error) {
	epoch = noEpoch
	for ; s.saved == nil && i > 0 && epoch == noEpoch && err == nil; i-- {
		err = s.walkSegment(s.segments[i-1], func(_ int64, b record.Batch) error {
			epoch = b.LeaderEpoch()
			return nil
		}, func(Damage) error { return nil })
	}
	return max(0, epoch), err
}

// abortsOf carries a segment's aborted transactions over to its copy.
func (s *Stored) abortsOf(old segment.Summary, out *segment.Segment) (aborts []Abort, err error) {
	file := s.open(old)
	defer file.Retire()
	err = file.Aborts(0, func(a Abort) bool { aborts = append(aborts, a); return true })
	if errors.Is(err, segment.ErrAbortsLost) {
		return nil, fmt.Errorf("segment %d and its %s are both damaged: delete %s, so that all is rebuilt, and try again",
			old.Base, segment.TxnIndexSuffix, checkpoint.File)
	}
	out.SetAborts(aborts)
	return aborts, err
}

// copyTail adds the sound batches that the last segment holds beyond the checkpoint, and syncs.
func (s *Stored) copyTail(i int, out *segment.Segment) error {
	old := s.segments[i]
	if size := s.sizes[old.Base]; i == len(s.segments)-1 && size > old.Size {
		file := s.open(old)
		defer file.Retire()
		scanner := file.Between(old.Size, size)
		defer scanner.Close()
		for scanner.Next() {
			if err := out.Append(scanner.Batch(), segment.DefaultIndexInterval, old.Appended); err != nil {
				return err
			}
		}
		if err := scanner.Err(); err != nil && !isCorrupt(err) {
			return err
		}
	}
	return out.Sync()
}
