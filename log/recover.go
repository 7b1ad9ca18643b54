package log

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/internal/producer"
	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol/record"
)

// A recovery brings a log back from its directory, before anyone else can see the log.
type recovery struct {
	*Log
	saved   *checkpoint // nil if there is none
	damaged bool        // there was one, but it cannot be read

	names   map[string]bool // paths of its files
	sizes   map[int64]int64 // of the data files, by base
	settled bool            // the directory has been synced
	lost    bool            // something was cut
}

// recover leaves the log in use or offline, and reports whether it is whole.
func (l *Log) recover(saved *checkpoint, savedErr error) (whole bool) {
	r := recovery{Log: l, saved: saved, damaged: errors.Is(savedErr, vfs.ErrDamaged)}
	if r.damaged {
		l.logger.Warn("checkpoint is damaged, so the whole log is scanned", "dir", l.path)
	}
	err := savedErr
	if err == nil || isLost(err) {
		err = r.run()
	}
	if err == nil {
		return !r.lost
	}
	l.logger.Error("partition is offline", "dir", l.path, "err", err)
	l.err = fmt.Errorf("%w: %w", ErrOffline, err)
	if l.damageRecorded = true; isDamage(err) {
		l.reportDamage()
	}
	return false
}

func (r *recovery) run() error {
	if err := r.fulfilIntent(); err != nil {
		return err
	}
	if err := r.list(); err != nil {
		return err
	}
	adopt := r.adoptCheckpoint
	if r.saved == nil {
		adopt = r.adoptFirstFile
	}
	for _, step := range []func() error{adopt, r.checkSuspects, r.scanTail, r.removeStrays, r.checkIndexes, r.rewriteTail} {
		if err := step(); err != nil {
			return err
		}
	}
	r.start = min(r.start, r.end)
	r.highWatermark = max(r.start, min(r.highWatermark, r.end))
	r.durable = r.end
	changes := r.unsaved
	r.setSegmentsLocked(r.segments)
	r.unsaved = changes
	return nil
}

// settle must precede any change that relies on the checkpoint, whose name the last process may
// not have synced: a power cut could otherwise bring back an older one, but not its files.
func (r *recovery) settle() error {
	if r.settled {
		return nil
	}
	r.settled = true
	return r.home.Load().fsys.SyncDir(r.path)
}

func (r *recovery) fulfilIntent() error {
	if r.saved == nil || r.saved.Intent.Kind == noIntent {
		return nil
	}
	if err := r.settle(); err != nil {
		return err
	}
	what := r.saved.Intent
	return r.fulfil(r.saved, func() error {
		if what.Kind == intentReset {
			return r.wipe(what.Base)
		}
		err := r.home.Load().fsys.Rename(segment.Path(r.path, what.Base, segment.CleanedSuffix),
			segment.Path(r.path, what.Base, segment.LogSuffix))
		if errors.Is(err, fs.ErrNotExist) {
			return nil // it was done already
		}
		return err
	})
}

func (r *recovery) list() (err error) {
	r.names, r.sizes, err = listSegmentFiles(r.home.Load().fsys, r.path)
	return err
}

// listSegmentFiles returns the paths of all files, and the sizes of the data files by base.
func listSegmentFiles(fsys vfs.FS, dir string) (names map[string]bool, sizes map[int64]int64, err error) {
	entries, err := fsys.ReadDir(dir)
	if err != nil {
		return nil, nil, err
	}
	names, sizes = map[string]bool{}, map[int64]int64{}
	for _, entry := range entries {
		names[filepath.Join(dir, entry.Name())] = true
		if base, suffix, _ := segment.ParseName(entry.Name()); suffix == segment.LogSuffix {
			info, err := entry.Info()
			if err != nil {
				return nil, nil, err
			}
			sizes[base] = info.Size()
		}
	}
	return names, sizes, nil
}

// checkSuspects keeps a log offline for as long as the damage that it was known to have is there.
func (r *recovery) checkSuspects() error {
	if r.saved == nil || len(r.saved.suspects) == 0 {
		return nil
	}
	_, found, err := r.knownDamage()
	if len(found) > 0 {
		return corruptAt(found[0])
	}
	r.unsaved.any, r.unsaved.urgent = true, true
	return err
}

func (r *recovery) has(base int64, suffix string) bool {
	return r.names[segment.Path(r.path, base, suffix)]
}

func (r *recovery) corrupt(base, position int64, reason string) error {
	return &CorruptError{Path: segment.Path(r.path, base, segment.LogSuffix), Position: position, Reason: reason}
}

// adoptCheckpoint takes the log as far as the checkpoint goes, all of which must be there.
func (r *recovery) adoptCheckpoint() error {
	c := r.saved
	for i, sum := range c.segments {
		switch size, ok := r.sizes[sum.Base]; {
		case !ok:
			return r.corrupt(sum.Base, 0, "the file is missing")
		case size < sum.Size:
			return r.corrupt(sum.Base, size, "the file ends before the data that was synced")
		case size > sum.Size && i < len(c.segments)-1:
			return r.corrupt(sum.Base, sum.Size, grown)
		}
		r.segments = append(r.segments, segment.Open(r.home.Load().files, r.path, sum))
		if sum.TxnIndex.Bytes > 0 {
			r.abortsEnd = sum.Next
		}
	}
	r.start, r.savedStart, r.highWatermark = c.Start, c.Start, c.HighWatermark
	r.end, r.synced, r.savedEnd = c.end(), c.end(), c.end()
	r.epochs, r.savedEpochs = slices.Clone(c.epochs), c.epochs
	r.moves, r.remade = c.Moves, c.Remade
	r.compaction.marks, r.unsettled = c.Compaction, c.unsettled
	var err error
	r.producers, err = producer.Restore(c.producers, c.seen, nowMillis())
	return err
}

// adoptFirstFile prepares to scan everything.
func (r *recovery) adoptFirstFile() (err error) {
	var base int64
	if bases := r.bases(); len(bases) > 0 {
		// A log that was never synced began at 0, and a later first file means a hole.
		if r.established || r.damaged || r.has(bases[0], segment.IndexSuffix) {
			base = bases[0]
		}
	}
	first := segment.Open(r.home.Load().files, r.path, segment.Empty(base))
	if _, ok := r.sizes[base]; !ok {
		if first, err = segment.Create(r.home.Load().files, r.path, base, segment.LogSuffix); err != nil {
			return err
		}
	}
	r.segments = []*segment.Segment{first}
	r.start, r.end, r.synced = base, base, base
	r.lost = r.established || r.damaged
	r.unsaved = unsaved{any: r.lost, urgent: r.damaged}
	r.producers, _, err = r.readSnapshot(base)
	r.producers.ForgetOpen() // compaction may have taken their markers; what is left of them opens them again
	return err
}

func (r *recovery) bases() []int64 { return slices.Sorted(maps.Keys(r.sizes)) }

// scanTail takes in what was written after the checkpoint, up to the first flaw.
func (r *recovery) scanTail() error {
	active := r.activeLocked()
	later := slices.DeleteFunc(r.bases(), func(base int64) bool { return base <= active.Base() })
	for {
		flaw, err := r.scanSegment(active)
		if err != nil {
			return err
		}
		// Files that overlap are sources that compaction had yet to delete.
		later = slices.DeleteFunc(later, func(base int64) bool { return base < r.end })
		if flaw == nil && len(later) == 0 {
			return nil
		}
		if sum := active.Summary(); flaw == nil && !continues(sum, later[0]) {
			flaw = r.corrupt(sum.Base, sum.Size, "the next segment does not start where this one ends")
		}
		if flaw != nil {
			return r.cutTail(flaw, later)
		}
		active.Seal()
		active = segment.Open(r.home.Load().files, r.path, segment.Empty(later[0]))
		r.segments, later = append(r.segments, active), later[1:]
		r.snapshotProducers(active.Base())
		r.unsaved.any, r.unsaved.urgent = true, true
	}
}

// continues reports whether a segment at base can follow the previous one; see Log.write.
func continues(previous segment.Summary, base int64) bool {
	return base == previous.Next || (previous.Size == 0 && base-previous.Next > segment.MaxSpan/2)
}

func (r *recovery) scanSegment(s *segment.Segment) (flaw, err error) {
	now := nowMillis()
	return s.Recover(r.sizes[s.Base()], now, func(b record.Batch) bool {
		if follows(b, r.end, r.epochs.last(r.end)) != nil {
			return false
		}
		r.noteLocked(b, now)
		r.unsaved.add(int64(b.Size()), now)
		return true
	})
}

func (r *recovery) cutTail(flaw error, later []int64) error {
	if r.damaged && len(later) > 0 {
		return flaw // whole segments are at stake, and nothing says that they were unsynced
	}
	r.logger.Warn("cutting the unsynced end of the log", "end", r.end, "later_segments", len(later), "flaw", flaw)
	r.lost, r.dropped = true, later
	if err := r.settle(); err != nil {
		return err
	}
	if err := r.removeDropped(); err != nil {
		return err
	}
	return r.activeLocked().Trim()
}

// removeStrays deletes the files of segments that are not part of the log.
func (r *recovery) removeStrays() error {
	removed := false
	for _, path := range slices.Sorted(maps.Keys(r.names)) {
		base, suffix, _ := segment.ParseName(filepath.Base(path))
		switch suffix {
		case segment.LogSuffix, segment.IndexSuffix, segment.TimeIndexSuffix, segment.TxnIndexSuffix,
			segment.SnapshotSuffix:
			if r.segments[segmentAt(r.segments, base)].Base() == base {
				continue
			}
		case segment.CleanedSuffix, segment.SnapshotSuffix + vfs.TempSuffix:
		default:
			continue // not ours
		}
		if err := r.settle(); err != nil {
			return err
		}
		if err := r.home.Load().fsys.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		removed = true
	}
	if !removed {
		return nil
	}
	return r.home.Load().fsys.SyncDir(r.path) // the names may be used again
}

// checkIndexes rebuilds the indexes that are missing, or that an unfinished compaction may have
// overwritten. Other damage is found when an index is first used.
func (r *recovery) checkIndexes() error {
	if r.saved == nil {
		return nil
	}
	for i, sum := range r.saved.segments {
		complete := r.has(sum.Base, segment.IndexSuffix) && r.has(sum.Base, segment.TimeIndexSuffix)
		if sum.Size == 0 || (complete && !r.has(sum.Base, segment.CleanedSuffix)) {
			continue
		}
		if err := r.segments[i].LoadIndexes(); err != nil {
			return err
		}
		r.unsaved.any, r.unsaved.urgent = true, true
	}
	return nil
}

// rewriteTail makes the next sync send all that lies beyond the checkpoint to the disk. If a sync
// of the last process failed, the page cache has data that the disk lacks, and takes it for written.
func (r *recovery) rewriteTail() error {
	for _, s := range r.segments[segmentAt(r.segments, r.synced):] {
		if err := s.Rewrite(r.synced); err != nil && !isExhaustion(err) {
			return err
		}
	}
	return nil
}
