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

// An urgency says whether a checkpoint may give way to a deletion.
type urgency uint8

const (
	required urgency = iota
	optional
)

func (h Handle) checkpointIf(wanted func(*unsaved) bool, u urgency) error {
	h.maintenance.Lock()
	defer h.maintenance.Unlock()
	h.mu.Lock()
	needed := wanted(&h.unsaved) || slices.ContainsFunc(h.segments.all, (*segment.Segment).Stale)
	err := h.status.err
	h.mu.Unlock()
	if needed {
		_, err = h.checkpointAs(u)
	}
	return err
}

// checkpoint syncs the log and records its state. The caller holds the maintenance lock.
func (l *Log) checkpoint() (*draft, error) { return l.checkpointAs(required) }

func (l *Log) checkpointAs(u urgency) (*draft, error) {
	if err := l.Err(); err != nil {
		return nil, err
	}
	l.writing.Lock()
	d := l.draft()
	l.writing.Unlock()
	d.urgency = u
	err := l.save(d)
	if err != nil {
		l.writing.Lock()
		l.takeBack(d)
		l.writing.Unlock()
	}
	if errors.Is(err, errGaveWay) {
		return nil, nil
	}
	return d, l.check(err)
}

// draft captures the log's state. The caller holds the maintenance and writing locks.
func (l *Log) draft() *draft {
	producers, seen := l.producers.Snapshot()
	l.mu.Lock()
	defer l.mu.Unlock()
	d := &draft{sources: l.segments.all, snapshots: l.snapshots, Checkpoint: checkpoint.Checkpoint{
		TopicID: l.id.TopicID, Start: l.offsets.start, HighWatermark: l.offsets.highWatermark,
		Compaction: l.compaction.marks, Moves: l.place.Load().moves, Remade: l.checkpoints.remade,
		Epochs:       slices.Clone(l.epochs.before(l.offsets.end)),
		Unreplicated: slices.Clone(l.transactions.unreplicated.from(l.offsets.highWatermark)),
		Producers:    producers, Seen: seen,
	}}
	for _, s := range d.sources {
		d.Segments = append(d.Segments, s.Mark())
	}
	l.snapshots, l.unsaved = nil, unsaved{}
	return d
}

// takeBack leaves to the next checkpoint what a failed one had. The caller holds the writing lock.
func (l *Log) takeBack(d *draft) {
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
func (l *Log) save(d *draft) error {
	if err := l.syncWithNames(d.End()); err != nil {
		return err
	}
	defer l.removeExpiredSoon()
	return l.checkpoints.store(l.place.Load(), d)
}

// commit is save for a draft that shows a change which the files do not. Memory and disk differ
// until it succeeds, so a failure takes the log offline.
func (l *Log) commit(d *draft, c change) error {
	l.checkpoints.unfinished = &c
	return l.fail(l.save(d))
}
