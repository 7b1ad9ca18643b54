package log

import (
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/internal/checkpoint"
	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol/record"
)

// A Damage is a range of a segment that holds no valid batch. It has a Path, Position and Length, the
// offsets [First, Next) that it may have held, and a Reason.
type Damage = segment.Damage

// UnknownEnd is the Next of a Damage if nothing records where its offsets end.
const UnknownEnd = segment.UnknownEnd

// storedFiles is how many files of a [Stored] segment are open at once, at most.
const storedFiles = 16

// A Stored reads a partition's directory without opening it as a log. It serves the "ottla log" commands
// and the search for damage. Only Salvage changes the directory.
type Stored struct {
	fsys  vfs.FS
	path  string
	saved *checkpoint.Checkpoint // nil if it is lost
	level format.Level           // the format level of the checkpoint
	// segments come from the checkpoint, or without one, from the names and sizes of the files.
	segments []segment.Summary
	sizes    map[int64]int64 // of the data files, by base offset
	paths    map[string]bool // of all files in the directory
	synced   int64           // see syncedOffsetName
}

// Inspect reads the directory of a partition that is not in use.
func Inspect(fsys vfs.FS, path string) (*Stored, error) {
	paths, sizes, err := listSegmentFiles(fsys, path)
	if err != nil {
		return nil, err
	}
	s := &Stored{fsys: fsys, path: path, sizes: sizes, paths: paths, synced: syncedOffsetAmong(paths)}
	s.saved, s.level, err = checkpoint.Read(fsys, path)
	switch {
	case err != nil && !vfs.IsLost(err):
		return nil, err
	case err != nil && len(sizes) == 0:
		return nil, fmt.Errorf("%q is not a partition's directory: it has no segments", path)
	case err != nil:
		s.segments = s.filesFrom(0)
	case s.saved.Intent.Kind != checkpoint.NoIntent:
		return nil, fmt.Errorf("%q was stopped while its segments were being replaced: start the broker to finish that", path)
	default:
		s.segments = s.saved.Segments
	}
	return s, nil
}

// filesFrom describes the data files from a base on by their names and sizes.
func (s *Stored) filesFrom(lowest int64) (files []segment.Summary) {
	for _, base := range slices.Sorted(maps.Keys(s.sizes)) {
		if base < lowest {
			continue
		}
		if len(files) > 0 {
			files[len(files)-1].Next = base
		}
		sum := segment.Empty(base)
		sum.Size, sum.Next = s.sizes[base], segment.UnknownEnd
		files = append(files, sum)
	}
	return files
}

// HasCheckpoint is false if nothing records which of the data was synced.
func (s *Stored) HasCheckpoint() bool { return s.saved != nil }

// Unsynced counts the bytes beyond the recovery point. A start scans those, and truncates a torn write.
func (s *Stored) Unsynced() (bytes int64) {
	if s.saved == nil {
		return 0
	}
	last := s.segments[len(s.segments)-1]
	for _, file := range s.filesFrom(last.Base) {
		bytes += file.Size
	}
	return max(0, bytes-last.Size)
}

func (s *Stored) epochAt(offset int64) int32 {
	if s.saved == nil || offset >= s.saved.RecoveryPoint() {
		return noEpoch
	}
	return epochTable(s.saved.Epochs).at(offset)
}

// readOnly lets segments be opened on a volume that cannot be written.
type readOnly struct{ vfs.FS }

func (r readOnly) OpenFile(name string, _ int) (vfs.File, error) {
	return r.FS.OpenFile(name, os.O_RDONLY)
}

// open returns a segment for reading, which the caller retires.
func (s *Stored) open(sum segment.Summary) *segment.Segment {
	return segment.Open(segment.NewCache(readOnly{s.fsys}, storedFiles), s.path, sum)
}

// Verify reads every batch and returns all the damage. Beyond the recovery point it stops at the first flaw
// that may be a torn write, and does not list that.
func (s *Stored) Verify() ([]Damage, error) {
	return s.findDamage(func(int) bool { return true })
}

// knownDamage is a cheaper Verify. It reads only the tail, and the segments that the checkpoint names as
// damaged or whose size contradicts the checkpoint.
func (s *Stored) knownDamage() ([]Damage, error) {
	if s.saved == nil {
		if found, err := s.tailDamage(); len(found) > 0 || err != nil {
			return found, err
		}
		return s.Verify()
	}
	return s.findDamage(func(i int) bool {
		sum := s.segments[i]
		size, exists := s.sizes[sum.Base]
		return slices.Contains(s.saved.DamagedSegments, sum.Base) || !exists || size < sum.Size || s.hasGrown(i)
	})
}

func (s *Stored) hasGrown(i int) bool {
	return i < len(s.segments)-1 && s.sizes[s.segments[i].Base] > s.segments[i].Size
}

func (s *Stored) findDamage(wanted func(i int) bool) (all []Damage, err error) {
	for i, sum := range s.segments {
		if !wanted(i) {
			continue
		}
		found, err := s.findDamageInPart(wholePart(sum))
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
		if s.hasGrown(i) {
			all = append(all, Damage{
				Path: segment.Path(s.path, sum.Base, segment.LogSuffix), Position: sum.Size,
				Length: s.sizes[sum.Base] - sum.Size, First: sum.Next, Next: sum.Next, Reason: grown,
			})
		}
	}
	if s.Unsynced() == 0 {
		return s.withLostEnd(all)
	}
	found, err := s.tailDamage()
	if err != nil {
		return nil, err
	}
	return s.withLostEnd(append(all, found...))
}

const grown = "the file has grown after it was closed"

// Walk visits in order the batches that end at or after from, and the damage between them, including the
// tail. It stops at the first error of a visitor.
func (s *Stored) Walk(from int64, batch func(path string, position int64, b record.Batch) error, damage func(Damage) error) error {
	for _, p := range s.parts() {
		if p.Next <= from {
			continue
		}
		found, err := s.findDamageInPart(p)
		if err != nil {
			return err
		}
		path := s.pathOf(p)
		err = s.walkPart(p, found, func(position int64, b record.Batch) error {
			if b.LastOffset() < from {
				return nil
			}
			return batch(path, position, b)
		}, damage)
		if err != nil {
			return err
		}
	}
	return nil
}
