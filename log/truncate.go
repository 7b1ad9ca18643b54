package log

import (
	"errors"
	"maps"
	"math"
	"slices"

	"github.com/ottla-dev/ottla/log/internal/checkpoint"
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
	l.epochs = l.epochs.before(l.offsets.end) // an epoch of our own that never got a batch
	nothingToCut, err := offset >= l.offsets.end, l.status.err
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
	if err := l.place.Load().roomToCommit(); err != nil {
		return err
	}
	if err := l.giveUpToken(); err != nil {
		return err
	}
	n := segmentAt(v.segments, offset) + 1
	kept, removed := slices.Clone(v.segments[:n]), v.segments[n:]
	prefix, err := kept[n-1].PrepareCut(offset)
	if errors.Is(err, segment.ErrAbortsLost) {
		err = l.rebuildAborts(kept, v.end)
		if err == nil {
			prefix, err = kept[n-1].PrepareCut(offset)
		}
	}
	if err != nil {
		return l.check(err)
	}
	producers := l.producers
	if producers.Reaches(prefix.Next) || mayHoldMarker(v.segments, prefix.Next) {
		producers, err = l.producersAt(kept, prefix.Next)
		if err != nil {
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
	l.segments.set(kept)
	l.segments.cuts++
	l.offsets.cutAt(end)
	l.syncs.end, l.journal.gapEnd = min(l.syncs.end, end), min(l.journal.gapEnd, end)
	l.compaction.marks.Cleaned = min(l.compaction.marks.Cleaned, end)
	l.compaction.marks.Removed = min(l.compaction.marks.Removed, end)
	l.epochs, l.producers = l.epochs.before(end), producers
	l.transactions.unreplicated = l.transactions.unreplicated.before(end)
	l.unsaved.touch()
	// Segments that retention dropped, but could not yet delete, also need the checkpoint.
	needsCheckpoint := end < l.checkpoints.savedEnd || len(l.checkpoints.dropped) > 0
	l.mu.Unlock()
	l.checkpoints.discard(removed)

	// No checkpoint that claims the bytes may outlive them. Even where the last one does not, a
	// process before ours may have left that one's name unsynced.
	if needsCheckpoint {
		if err := l.save(l.draft()); err != nil {
			return err
		}
	} else if err := l.syncWithNames(0); err != nil {
		return err
	}
	if err := l.checkpoints.removeDropped(l.place.Load()); err != nil {
		return err
	}
	return last.Trim()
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
	if err := l.place.Load().roomToCommit(); err != nil {
		return err
	}
	if err := l.giveUpToken(); err != nil {
		return err
	}
	l.logger.Info("emptying the log", "start", v.start, "end", v.end, "restart", offset)
	p := l.place.Load()
	l.mu.Lock()
	l.segments.set([]*segment.Segment{p.openSegment(segment.Empty(offset))})
	l.segments.cuts++
	l.offsets, l.syncs.end = offsets{offset, offset, offset, offset, offset}, offset
	l.journal = journalState{}
	l.producers, l.snapshots, l.transactions = producer.State{}, nil, endedTransactions{}
	l.epochs, l.compaction.marks = nil, cleaner.Marks{}
	l.mu.Unlock()
	l.checkpoints.discard(v.segments)
	return l.commit(l.draft(), change{
		intent:   checkpoint.Intent{Kind: checkpoint.Reset, Base: offset},
		carryOut: func() error { return p.wipe(offset) },
	})
}
