package log

import (
	"errors"
	"io/fs"
	"maps"
	"math"
	"path/filepath"
	"slices"

	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/internal/cleaner"
	"github.com/ottla-dev/ottla/log/internal/producer"
	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol/record"
)

// Truncate durably removes every batch that reaches offset, and the epochs and producer state
// that came with them. The log then ends after the last batch that is left, which may be below
// offset. If offset lies before all segments, Truncate is [Log.Reset].
func (l *Log) Truncate(offset int64) error {
	l.mu.Lock()
	l.epochs = l.epochs.before(l.end) // an epoch of our own that never got a batch
	nothingToCut, err := offset >= l.end, l.err
	l.mu.Unlock()
	if nothingToCut || err != nil {
		return err
	}

	l.maintenance.Lock()
	defer l.maintenance.Unlock()
	l.writing.Lock()
	defer l.writing.Unlock()
	v, err := l.view(ToEnd)
	if err != nil {
		return err
	}
	if offset < v.segments[0].Base() {
		return l.reset(offset)
	}
	if err := l.roomToCommit(); err != nil {
		return err
	}
	n := segmentAt(v.segments, offset) + 1
	kept, removed := slices.Clone(v.segments[:n]), v.segments[n:]
	prefix, err := kept[n-1].PrepareCut(offset)
	if errors.Is(err, segment.ErrAbortsLost) {
		if err = l.rebuildAborts(kept, v.end); err == nil {
			prefix, err = kept[n-1].PrepareCut(offset)
		}
	}
	if err != nil {
		return l.check(err)
	}
	producers := l.producers
	if producers.Reaches(prefix.Next) || mayHoldMarker(v.segments, prefix.Next) {
		if producers, err = l.producersAt(kept, prefix.Next); err != nil {
			return l.check(err)
		}
	}
	l.logger.Info("truncating the log", "from", v.end, "to", prefix.Next)
	// From here on memory and disk differ, so any failure is final.
	return l.fail(l.cut(kept, removed, prefix, producers))
}

// mayHoldMarker reports whether cutting at offset could open a transaction again.
func mayHoldMarker(segments []*segment.Segment, offset int64) bool {
	found := false
	err := eachHeader(segments, offset, math.MaxInt64, func(b record.Batch, _ int64) { found = found || b.IsControl() })
	return found || err != nil
}

func (l *Log) cut(kept, removed []*segment.Segment, prefix segment.Summary, producers producer.State) error {
	last, end := kept[len(kept)-1], prefix.Next
	maps.DeleteFunc(l.snapshots, func(base int64, _ []byte) bool { return base > end })
	l.mu.Lock()
	last.Shorten(prefix)
	l.setSegmentsLocked(kept)
	l.cuts++
	l.end, l.epochs = end, l.epochs.before(end)
	l.producers, l.unsettled = producers, l.unsettled.before(end)
	for _, mark := range []*int64{&l.start, &l.highWatermark, &l.durable, &l.synced, &l.compaction.marks.Cleaned} {
		*mark = min(*mark, end)
	}
	// Segments that retention dropped, but could not yet delete, also need the checkpoint.
	needsCheckpoint := end < l.savedEnd || len(l.dropped) > 0
	l.mu.Unlock()
	l.discard(removed)

	// No checkpoint that claims the bytes may outlive them. Even where the last one does not, a
	// process before ours may have left that one's name unsynced.
	if needsCheckpoint {
		if err := l.save(l.draft()); err != nil {
			return err
		}
	} else if err := l.sync(0, true); err != nil {
		return err
	}
	if err := l.removeDropped(); err != nil {
		return err
	}
	return last.Trim()
}

// discard drops segments whose records were never committed.
func (l *Log) discard(segments []*segment.Segment) {
	for _, s := range segments {
		s.Invalidate(0)
	}
	l.drop(segments)
}

// producersAt rebuilds the producers as they were when the log ended at end.
func (l *Log) producersAt(segments []*segment.Segment, end int64) (producer.State, error) {
	state, from, err := l.producersBefore(segments, end)
	if err != nil {
		return state, err
	}
	err = eachHeader(segments, from, end, func(b record.Batch, seen int64) { state.Apply(b, seen) })
	return state, err
}

// eachHeader visits the batches between two offsets, with the time of their segment's last append.
func eachHeader(segments []*segment.Segment, from, end int64, visit func(b record.Batch, seen int64)) error {
	for _, s := range segments[segmentAt(segments, from):] {
		sum := s.Summary()
		if max(from, sum.Base) >= min(end, sum.Next) {
			continue
		}
		scanner := s.Headers(from)
		for scanner.Next() && scanner.Batch().LastOffset() < end {
			if visit(scanner.Batch(), sum.Appended); scanner.Batch().LastOffset() == end-1 {
				break // what follows may be damaged
			}
		}
		scanner.Close()
		if err := scanner.Err(); err != nil {
			return err
		}
	}
	return nil
}

// producersBefore returns the latest usable record of the producers up to end, and its offset.
func (l *Log) producersBefore(segments []*segment.Segment, end int64) (producer.State, int64, error) {
	c, err := readCheckpoint(l.home.Load().fsys, l.path)
	if err != nil && !isLost(err) {
		return producer.State{}, 0, err
	}
	// Compaction may have removed the marker of a transaction that a record shows as open.
	cleaned := l.compaction.marks.Cleaned // which changes only under the maintenance lock
	usable := func(state producer.State, at int64) bool { return at >= cleaned || state.FirstOpen() == producer.None }
	for i, s := range slices.Backward(segments) {
		if c != nil && s.Base() <= c.end() && c.end() <= end {
			if state, err := producer.Restore(c.producers, c.seen, nowMillis()); err == nil && usable(state, c.end()) {
				return state, c.end(), nil
			}
		}
		state, ok, err := l.readSnapshot(s.Base())
		if i == 0 && !usable(state, s.Base()) {
			state.ForgetOpen() // what is left of them opens them again
		}
		if err != nil || (ok && usable(state, s.Base())) {
			return state, s.Base(), err
		}
	}
	return producer.State{}, segments[0].Base(), nil
}

// readSnapshot returns the producers at a segment's base, unless that record is lost.
func (l *Log) readSnapshot(base int64) (state producer.State, ok bool, err error) {
	data, ok := l.snapshots[base]
	if !ok {
		data, err = vfs.ReadFile(l.home.Load().fsys, segment.Path(l.path, base, segment.SnapshotSuffix))
		if err != nil && !isLost(err) {
			return state, false, err
		}
	}
	state, err = producer.Restore(data, nil, nowMillis())
	return state, err == nil, nil
}

// isLost tells a file that is missing or damaged from one that merely could not be read.
func isLost(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, vfs.ErrDamaged)
}

// Reset durably empties the log, which then starts and ends at offset.
func (l *Log) Reset(offset int64) error {
	l.maintenance.Lock()
	defer l.maintenance.Unlock()
	l.writing.Lock()
	defer l.writing.Unlock()
	return l.reset(offset)
}

func (l *Log) reset(offset int64) error {
	v, err := l.view(ToEnd)
	if err != nil {
		return err
	}
	if offset < 0 {
		return ErrOutOfRange
	}
	if err := l.roomToCommit(); err != nil {
		return err
	}
	l.logger.Info("emptying the log", "start", v.start, "end", v.end, "restart", offset)
	l.mu.Lock()
	l.producers, l.snapshots, l.unsettled, l.abortsEnd = producer.State{}, nil, nil, 0
	l.setSegmentsLocked([]*segment.Segment{segment.Open(l.home.Load().files, l.path, segment.Empty(offset))})
	l.cuts++
	l.start, l.highWatermark, l.durable, l.synced, l.end = offset, offset, offset, offset, offset
	l.epochs, l.compaction.marks = nil, cleaner.Marks{}
	l.mu.Unlock()
	l.discard(v.segments)
	return l.fail(l.commit(l.draft(), intent{intentReset, offset}, func() error { return l.wipe(offset) }))
}

// wipe deletes every segment's files and makes an empty data file at base.
func (l *Log) wipe(base int64) error {
	entries, err := l.home.Load().fsys.ReadDir(l.path)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if _, _, ok := segment.ParseName(entry.Name()); ok {
			if err := l.home.Load().fsys.Remove(filepath.Join(l.path, entry.Name())); err != nil {
				return err
			}
		}
	}
	_, err = segment.Create(l.home.Load().files, l.path, base, segment.LogSuffix)
	return err
}
