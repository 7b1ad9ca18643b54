package log

import (
	"errors"
	"maps"
	"slices"

	"github.com/ottla-dev/ottla/log/internal/checkpoint"
	"github.com/ottla-dev/ottla/log/internal/segment"
)

// Checkpoint syncs the log and records its state, if anything has changed.
func (h Handle) Checkpoint() error { return h.checkpointIf((*unsaved).changed, required) }

// A checkpointPriority says whether a checkpoint may be abandoned for a DeleteBefore that is waiting: see
// checkpointer.shouldYield.
type checkpointPriority uint8

const (
	required checkpointPriority = iota
	yieldsToDeletion
)

// checkpointIf writes a checkpoint if wanted says so, or if a segment's index files are stale.
func (h Handle) checkpointIf(wanted func(*unsaved) bool, priority checkpointPriority) error {
	h.maintenance.Lock()
	defer h.maintenance.Unlock()
	h.mu.Lock()
	needed := wanted(&h.unsaved) || slices.ContainsFunc(h.segments.all, (*segment.Segment).Stale)
	err := h.status.err
	h.mu.Unlock()
	if needed {
		_, err = h.checkpointAs(priority)
	}
	return err
}

// checkpoint syncs the log and records its state. The caller holds the maintenance lock.
func (l *Log) checkpoint() (*checkpointDraft, error) { return l.checkpointAs(required) }

// checkpointAs is checkpoint with a priority. It returns nil and no error if it has yielded.
func (l *Log) checkpointAs(priority checkpointPriority) (*checkpointDraft, error) {
	if err := l.Err(); err != nil {
		return nil, err
	}
	l.writing.Lock()
	d := l.draftCheckpoint()
	l.writing.Unlock()
	d.priority = priority
	err := l.save(d)
	if err != nil {
		l.writing.Lock()
		l.requeueDraft(d)
		l.writing.Unlock()
	}
	if errors.Is(err, errYielded) {
		return nil, nil
	}
	return d, l.failUnlessExhausted(err)
}

// draftCheckpoint captures the log's state, and from then on counts it as saved. If the draft is not
// stored, the caller must call requeueDraft or take the log offline. The caller holds the maintenance and
// writing locks.
func (l *Log) draftCheckpoint() *checkpointDraft {
	producers, seen := l.producers.Snapshot()
	l.mu.Lock()
	defer l.mu.Unlock()
	d := &checkpointDraft{sources: l.segments.all, snapshots: l.snapshots, Checkpoint: checkpoint.Checkpoint{
		TopicID: l.id.TopicID, Start: l.offsets.start, HighWatermark: l.offsets.highWatermark,
		Compaction: l.compaction.progress, Moves: l.partitionDir.Load().moves, Remade: l.checkpoints.remade,
		Epochs:       slices.Clone(l.epochs.before(l.offsets.end)),
		Unreplicated: slices.Clone(l.transactions.unreplicated.from(l.offsets.highWatermark)),
		Producers:    producers, Seen: seen,
	}}
	for _, s := range d.sources {
		d.Segments = append(d.Segments, s.PrepareCheckpoint())
	}
	l.snapshots = nil
	l.unsaved = unsaved{}
	return d
}

// requeueDraft hands the snapshots of a failed checkpoint on to the next, and asks for that soon. The
// caller holds the writing lock.
func (l *Log) requeueDraft(d *checkpointDraft) {
	if l.snapshots == nil {
		l.snapshots = d.snapshots
	} else {
		maps.Copy(l.snapshots, d.snapshots)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.saveSoonLocked()
}

// save syncs a draft's data, and makes it the log's checkpoint.
func (l *Log) save(d *checkpointDraft) error {
	if err := l.syncWithDir(d.RecoveryPoint()); err != nil {
		return err
	}
	defer l.removeExpiredSoon()
	return l.checkpoints.store(l.partitionDir.Load(), d)
}

// commit is save for a change that has been made in memory and not yet in the files. The two differ until
// it succeeds, so a failure takes the log offline.
func (l *Log) commit(d *checkpointDraft, c fileChange) error {
	l.checkpoints.unfinished = &c
	return l.fail(l.save(d))
}
