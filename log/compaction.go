package log

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/log/internal/checkpoint"
	"github.com/ottla-dev/ottla/log/internal/cleaner"
	"github.com/ottla-dev/ottla/log/internal/segment"
)

// compactionRetry is how long a log whose compaction failed is left alone.
const compactionRetry = 5 * time.Minute

// compactionState is how far a log has been compacted, and how far it may be.
type compactionState struct {
	marks        cleaner.Marks
	removalLimit int64
	failedAt     time.Time // zero unless the last attempt failed
}

// CleanedOffset is how far this replica has been compacted.
func (l *Log) CleanedOffset() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return max(l.compaction.marks.Cleaned, l.offsets.start)
}

// SetRemovalLimit keeps the tombstones and markers at and above offset, however old. The caller
// passes the lowest CleanedOffset of all replicas: one that has not compacted past a tombstone may
// still hold the value, and would never hear of its deletion. There is no limit until the first call.
func (l *Log) SetRemovalLimit(offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.compaction.removalLimit = offset
}

// RemovedOffset is the offset below which the log may lack tombstones and markers. Every replica had
// compacted that far when they were removed.
func (l *Log) RemovedOffset() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.compaction.marks.Removed
}

// RaiseRemovedOffset is for a follower, whose log lacks what its leader's does.
func (l *Log) RaiseRemovedOffset(offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if offset > l.compaction.marks.Removed {
		l.compaction.marks.Removed = offset
		l.unsaved.touch()
	}
}

// Uncleanable reports that the last attempt to compact the log failed. It is tried again.
func (l *Log) Uncleanable() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.compaction.failedAt.IsZero()
}

// A compaction is a plan and the state of the log that it was made for.
type compaction struct {
	log   *Log
	place *place
	view  view
	state cleaner.Log
	plan  cleaner.Plan
}

// CompactionDue reports whether Compact has work, and the share of the log that is dirty.
func (h Handle) CompactionDue() (dirty float64, due bool) {
	c := h.planCompaction()
	return c.plan.Dirty, c.plan.Clean || c.plan.Roll
}

func (h Handle) planCompaction() compaction {
	l := h.Log
	l.mu.Lock()
	defer l.mu.Unlock()
	failedAt := l.compaction.failedAt
	if l.status.err != nil || !l.settings.known || !l.settings.Compact ||
		(!failedAt.IsZero() && time.Since(failedAt) < compactionRetry) {
		return compaction{}
	}
	c := compaction{log: l, place: l.place.Load(), view: l.viewLocked(ToLastStable)}
	c.state = cleaner.Log{
		Start: l.offsets.start, LastStable: c.view.limit, RemovalLimit: l.compaction.removalLimit,
		Marks: l.compaction.marks, Settings: l.settings.Topic, Now: nowMillis(),
	}
	for _, s := range l.segments.all {
		c.state.Segments = append(c.state.Segments, s.Summary())
	}
	c.plan = c.state.Plan()
	return c
}

// Compact does what is due, with at most mapBytes of memory for keys, and reports whether it
// completed a pass. It does nothing if the log has moved out of dir. Calls for one dir must not overlap.
func (h Handle) Compact(ctx context.Context, dir *Dir, mapBytes int64) bool {
	l, c := h.Log, h.planCompaction()
	rolled := c.plan.Roll && c.place.dir == dir && l.rollIfAt(c.view.end) == nil
	if rolled {
		c = h.planCompaction()
	}
	if !c.plan.Clean || c.place.dir != dir {
		return false
	}
	err := c.run(ctx, mapBytes)
	if ctx.Err() != nil || errors.Is(err, ErrOvertaken) || l.overtaken(c.view, err) || l.Err() != nil {
		return false
	}
	if isCorrupt(err) {
		_ = l.fail(err) // which reports it
		return false
	}
	var failedAt time.Time
	if err != nil {
		l.logger.Error("compaction failed, and will be tried again", "in", compactionRetry, "err", err)
		failedAt = time.Now()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.compaction.failedAt = failedAt
	// Records with old timestamps call for a roll at once, so that must wait for the next round.
	return err == nil && !rolled
}

// run holds no lock while it reads and writes, and checks before each change to the log that
// what it read is still there.
func (c *compaction) run(ctx context.Context, mapBytes int64) error {
	l, segments := c.log, c.view.segments[:c.plan.Segments]
	// Until a swap commits, recovery needs its sources to reach the segments after them.
	if err := l.Sync(c.view.segments[len(segments)].Base()); err != nil {
		return err
	}
	l.writing.Lock()
	anchors := l.producers.Anchors()
	l.writing.Unlock()
	aborts, err := l.aborts(c.view, c.view.segments[0].Base(), c.view.segments[len(segments)].Base())
	if err != nil {
		return err
	}
	pass := cleaner.NewPass(c.state, anchors, l.epochStarts(), aborts, mapBytes)
	if err := pass.Map(ctx, segments); err != nil {
		return err
	}
	l.RaiseRemovedOffset(c.state.Removable()) // which each swap's checkpoint then has
	before := l.Size()
	mapped := segments[:min(len(segments), segmentAt(segments, pass.Marks().Cleaned-1)+1)]
	for i := 0; i < len(mapped); {
		n := cleaner.Group(c.state.Segments[i:len(mapped)], c.state.Settings.SegmentBytes)
		if err := c.replace(ctx, pass, mapped[i:i+n]); err != nil {
			return err
		}
		i += n
	}
	l.logger.Debug("compacted the log",
		"to", pass.Marks().Cleaned, "bytes_before", before, "bytes_after", l.Size())
	return c.ifUnchanged(nil, func() error {
		l.mu.Lock()
		marks := pass.Marks()
		marks.Removed = l.compaction.marks.Removed
		l.compaction.marks = marks
		l.host().Notify(l, Trimmed)
		l.mu.Unlock()
		_, err := l.checkpoint()
		return err
	})
}

// ifUnchanged runs change under the maintenance lock, if the plan still holds for the sources.
func (c *compaction) ifUnchanged(sources []*segment.Segment, change func() error) error {
	l := c.log
	l.maintenance.Lock()
	defer l.maintenance.Unlock()
	l.mu.Lock()
	// Retention takes from the front, so the first source stands for them all.
	unchanged := l.status.err == nil && l.segments.cuts == c.view.cuts && l.place.Load() == c.place &&
		l.settings.Topic == c.state.Settings &&
		(len(sources) == 0 || slices.Contains(l.segments.all, sources[0]))
	l.mu.Unlock()
	if !unchanged {
		return ErrOvertaken
	}
	return change()
}

// replace puts one compacted segment in place of the sources.
func (c *compaction) replace(ctx context.Context, pass *cleaner.Pass, sources []*segment.Segment) error {
	l := c.log
	var out *segment.Segment
	err := c.ifUnchanged(sources, func() (err error) {
		// An earlier swap's intent must be durably gone before its file name is used again.
		err = l.syncWithNames(0)
		if err == nil {
			out, err = c.place.createSegment(sources[0].Base(), segment.CleanedSuffix)
		}
		return err
	})
	if err != nil {
		return err
	}
	out.SetVerified(nowMillis())
	changed, err := pass.Copy(ctx, sources, out, c.place.roomToCompact)
	swapped := false
	if err == nil && (changed || len(sources) > 1) {
		out.Seal()
		err = errors.Join(c.verify(ctx, sources), out.Sync(), c.place.roomToCommit())
		if err == nil {
			err = c.ifUnchanged(sources, func() error {
				swapped = true
				return c.swap(sources, out)
			})
		}
	}
	if swapped {
		return err
	}
	return errors.Join(err, c.abandon(out))
}

// verify checks what no checksum covers in the batches that were copied. Their copy counts as verified,
// and would vouch for a damaged leader epoch or base offset.
func (c *compaction) verify(ctx context.Context, sources []*segment.Segment) error {
	for _, s := range sources {
		want, epochAt := c.log.describe(s)
		found, err := s.Survey(want, segment.Start{Offset: want.Base}, epochAt, func(int) error { return ctx.Err() })
		if len(found) > 0 {
			return corruptAt(found[0])
		} else if err != nil {
			return err
		}
	}
	return nil
}

// abandon deletes a cleaned file, unless the directory is no longer the log's.
func (c *compaction) abandon(out *segment.Segment) error {
	l := c.log
	out.Retire()
	l.maintenance.Lock()
	defer l.maintenance.Unlock()
	if l.Err() != nil || l.place.Load() != c.place {
		return nil
	}
	path := c.place.segmentFile(out.Base(), segment.CleanedSuffix)
	if err := c.place.dir.FS.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// swap commits with the checkpoint that names out as its intent. Before that, recovery deletes
// the cleaned file; after it, recovery completes the swap.
func (c *compaction) swap(sources []*segment.Segment, out *segment.Segment) error {
	l := c.log
	l.writing.Lock()
	l.mu.Lock()
	all := l.segments.all
	i := slices.Index(all, sources[0])
	l.segments.set(slices.Concat(all[:i], []*segment.Segment{out}, all[i+len(sources):]))
	l.syncs.nameChanges++
	l.segments.swaps++
	l.mu.Unlock()
	d := l.draft()
	l.writing.Unlock()
	sources[0].Retire() // its names pass to out
	l.checkpoints.drop(sources[1:])
	intent := checkpoint.Intent{Kind: checkpoint.Swap, Base: out.Base()}
	return l.commit(d, change{intent: intent, carryOut: out.Promote})
}
