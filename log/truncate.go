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

// Truncate durably removes every batch that has a record at or above offset, together with its leader
// epochs and producer state. The log then ends after the last remaining batch, which may be below offset.
// If offset lies before all segments, Truncate is [Log.Reset].
func (l *Log) Truncate(offset int64) error {
	l.mu.Lock()
	l.epochs = l.epochs.before(l.offsets.end) // drops an epoch in which this broker led and wrote nothing
	nothingToCut, err := offset >= l.offsets.end, l.status.err
	l.mu.Unlock()
	if nothingToCut || err != nil {
		return err
	}

	l.maintenance.Lock()
	defer l.maintenance.Unlock()
	l.writing.Lock()
	defer l.writing.Unlock()
	v, err := l.readView(ToEnd)
	if err != nil {
		return err
	}
	if offset < v.segments[0].Base() {
		return l.reset(offset)
	}
	if err := l.partitionDir.Load().checkRoomToCommit(); err != nil {
		return err
	}
	if err := l.dropToken(); err != nil {
		return err
	}
	n := segmentAt(v.segments, offset) + 1
	kept, removed := slices.Clone(v.segments[:n]), v.segments[n:]
	prefix, err := kept[n-1].PrepareTruncate(offset)
	if errors.Is(err, segment.ErrAbortsLost) {
		err = l.rebuildAborts(kept, v.end)
		if err == nil {
			prefix, err = kept[n-1].PrepareTruncate(offset)
		}
	}
	if err != nil {
		return l.failUnlessExhausted(err)
	}
	producers := l.producers
	if producers.HasBatchFrom(prefix.Next) || mayHoldMarker(v.segments, prefix.Next) {
		producers, err = l.producersAt(kept, prefix.Next)
		if err != nil {
			return l.failUnlessExhausted(err)
		}
	}
	l.logger.Info("truncating the log", "from", v.end, "to", prefix.Next)
	// From here on memory and disk differ, so any failure takes the log offline.
	return l.fail(l.commitTruncation(kept, removed, prefix, producers))
}

// mayHoldMarker reports whether a truncation at offset could remove a marker, and so reopen a transaction.
func mayHoldMarker(segments []*segment.Segment, offset int64) bool {
	found := false
	err := eachHeader(segments, offset, math.MaxInt64, func(b record.Batch, _ int64) { found = found || b.IsControl() })
	return found || err != nil
}

// commitTruncation shortens the log in memory, then in the checkpoint, and last in the files.
func (l *Log) commitTruncation(kept, removed []*segment.Segment, prefix segment.Summary, producers producer.State) error {
	last, end := kept[len(kept)-1], prefix.Next
	maps.DeleteFunc(l.snapshots, func(base int64, _ []byte) bool { return base > end })
	l.mu.Lock()
	last.TruncateInMemory(prefix)
	l.segments.set(kept)
	l.segments.truncations++
	l.offsets.truncateTo(end)
	l.syncs.end, l.journal.unjournaledEnd = min(l.syncs.end, end), min(l.journal.unjournaledEnd, end)
	l.compaction.progress.Cleaned = min(l.compaction.progress.Cleaned, end)
	l.compaction.progress.Removed = min(l.compaction.progress.Removed, end)
	l.epochs = l.epochs.before(end)
	l.producers = producers
	l.transactions.unreplicated = l.transactions.unreplicated.before(end)
	l.unsaved.markChanged()
	// Segments that retention dropped, but could not yet delete, also need the checkpoint.
	needsCheckpoint := end < l.checkpoints.savedRecoveryPoint || len(l.checkpoints.dropped) > 0
	l.mu.Unlock()
	l.checkpoints.discard(removed)

	// A checkpoint that covers the truncated bytes must be durably replaced before they go, or a start
	// would report them as missing. If the latest checkpoint does not cover them, the directory still needs
	// a sync: an earlier process may have renamed that checkpoint into place without one.
	if needsCheckpoint {
		if err := l.save(l.draftCheckpoint()); err != nil {
			return err
		}
	} else if err := l.syncWithDir(0); err != nil {
		return err
	}
	if err := l.checkpoints.removeDropped(l.partitionDir.Load()); err != nil {
		return err
	}
	return last.TruncateFile()
}

// Reset durably empties the log, which then starts and ends at offset. It is Kafka's
// truncateFullyAndStartAt.
func (l *Log) Reset(offset int64) error {
	l.maintenance.Lock()
	defer l.maintenance.Unlock()
	l.writing.Lock()
	defer l.writing.Unlock()
	return l.reset(offset)
}

func (l *Log) reset(offset int64) error {
	v, err := l.readView(ToEnd)
	if err != nil {
		return err
	}
	if offset < 0 {
		return ErrOutOfRange
	}
	if err := l.partitionDir.Load().checkRoomToCommit(); err != nil {
		return err
	}
	if err := l.dropToken(); err != nil {
		return err
	}
	l.logger.Info("emptying the log", "start", v.start, "end", v.end, "restart", offset)
	p := l.partitionDir.Load()
	l.mu.Lock()
	l.segments.set([]*segment.Segment{p.openSegment(segment.Empty(offset))})
	l.segments.truncations++
	l.offsets = offsets{start: offset, highWatermark: offset, synced: offset, flushed: offset, end: offset}
	l.syncs.end = offset
	l.journal = journalState{}
	l.producers = producer.State{}
	l.snapshots = nil
	l.transactions = endedTransactions{}
	l.epochs = nil
	l.compaction.progress = cleaner.Progress{}
	l.mu.Unlock()
	l.checkpoints.discard(v.segments)
	return l.commit(l.draftCheckpoint(), fileChange{
		intent:   checkpoint.Intent{Kind: checkpoint.Reset, Base: offset},
		carryOut: func() error { return p.resetFiles(offset) },
	})
}
