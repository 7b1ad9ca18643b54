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
	progress     cleaner.Progress
	removalLimit int64
	failedAt     time.Time // zero unless the last attempt failed
}

// CleanedOffset is the offset up to which this replica has been compacted. Kafka calls it the first dirty
// offset.
func (l *Log) CleanedOffset() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return max(l.compaction.progress.Cleaned, l.offsets.start)
}

// SetRemovalLimit keeps the tombstones and markers at and above offset, however old they are. There is no
// limit until the first call.
//
// The caller passes the lowest CleanedOffset of all replicas. A replica that has not compacted past a
// tombstone may still hold the deleted value, and must be able to fetch the tombstone.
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
	return l.compaction.progress.Removed
}

// RaiseRemovedOffset raises RemovedOffset. A follower calls it with its leader's value, since it cannot
// have copied what the leader has removed.
func (l *Log) RaiseRemovedOffset(offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if offset > l.compaction.progress.Removed {
		l.compaction.progress.Removed = offset
		l.unsaved.markChanged()
	}
}

// Uncleanable reports that the last attempt to compact the log failed. It is tried again.
func (l *Log) Uncleanable() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.compaction.failedAt.IsZero()
}

// A compaction is a plan for one pass of the cleaner, and the state of the log for which it was made.
type compaction struct {
	log          *Log
	partitionDir *partitionDir
	readView     readView
	state        cleaner.Log
	plan         cleaner.Plan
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
	c := compaction{log: l, partitionDir: l.partitionDir.Load(), readView: l.readViewLocked(ToLastStable)}
	c.state = cleaner.Log{
		Start: l.offsets.start, LastStable: c.readView.limit, RemovalLimit: l.compaction.removalLimit,
		Progress: l.compaction.progress, Settings: l.settings.Topic, Now: nowMillis(),
	}
	for _, s := range l.segments.all {
		c.state.Segments = append(c.state.Segments, s.Summary())
	}
	c.plan = c.state.Plan()
	return c
}

// Compact runs a pass if one is due, with at most mapBytes of memory for keys. It reports whether the pass
// succeeded and the caller should look for another at once. It does nothing if the log has moved out of
// dir. Calls for one dir must not overlap.
func (h Handle) Compact(ctx context.Context, dir *Dir, mapBytes int64) bool {
	l, c := h.Log, h.planCompaction()
	rolled := false
	if c.plan.Roll && c.partitionDir.logDir == dir {
		rolled = l.rollIfAt(c.readView.end) == nil
	}
	if rolled {
		c = h.planCompaction()
	}
	if !c.plan.Clean || c.partitionDir.logDir != dir {
		return false
	}
	err := c.run(ctx, mapBytes)
	if ctx.Err() != nil || errors.Is(err, ErrLogChanged) || l.invalidated(c.readView, err) || l.Err() != nil {
		return false
	}
	if isCorrupt(err) {
		_ = l.fail(err) // fail logs the error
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
	// With old timestamps, every new active segment is overdue at once. So after a roll the next pass waits
	// for the cleaner's next round.
	return err == nil && !rolled
}

// run does one pass. It holds no lock while it reads and writes batches. Before each change to the log, it
// checks that what it has read is still there.
func (c *compaction) run(ctx context.Context, mapBytes int64) error {
	l, segments := c.log, c.readView.segments[:c.plan.Segments]
	// Until a swap has committed, a recovery has to scan through the sources to reach the later segments.
	// So the sources must be durable.
	if err := l.Sync(c.readView.segments[len(segments)].Base()); err != nil {
		return err
	}
	l.writing.Lock()
	lastBatches := l.producers.LastBatches()
	l.writing.Unlock()
	aborts, err := l.aborts(c.readView, c.readView.segments[0].Base(), c.readView.segments[len(segments)].Base())
	if err != nil {
		return err
	}
	pass := cleaner.NewPass(c.state, lastBatches, l.epochStarts(), aborts, mapBytes)
	if err := pass.Map(ctx, segments); err != nil {
		return err
	}
	l.RaiseRemovedOffset(c.state.Removable()) // before any swap, so that each swap's checkpoint has it
	before := l.Size()
	mapped := segments[:min(len(segments), segmentAt(segments, pass.Progress().Cleaned-1)+1)]
	for i := 0; i < len(mapped); {
		n := cleaner.Group(c.state.Segments[i:len(mapped)], c.state.Settings.SegmentBytes)
		if err := c.replace(ctx, pass, mapped[i:i+n]); err != nil {
			return err
		}
		i += n
	}
	l.logger.Debug("compacted the log",
		"to", pass.Progress().Cleaned, "bytes_before", before, "bytes_after", l.Size())
	return c.ifUnchanged(nil, func() error {
		l.mu.Lock()
		progress := pass.Progress()
		progress.Removed = l.compaction.progress.Removed
		l.compaction.progress = progress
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
	unchanged := l.status.err == nil && l.segments.truncations == c.readView.truncations && l.partitionDir.Load() == c.partitionDir &&
		l.settings.Topic == c.state.Settings &&
		(len(sources) == 0 || slices.Contains(l.segments.all, sources[0]))
	l.mu.Unlock()
	if !unchanged {
		return ErrLogChanged
	}
	return change()
}

// replace puts one compacted segment in place of the sources.
func (c *compaction) replace(ctx context.Context, pass *cleaner.Pass, sources []*segment.Segment) error {
	l := c.log
	var out *segment.Segment
	err := c.ifUnchanged(sources, func() (err error) {
		// An earlier swap's intent must be durably gone before its file name is used again.
		err = l.syncWithDir(0)
		if err == nil {
			out, err = c.partitionDir.createSegment(sources[0].Base(), segment.CleanedSuffix)
		}
		return err
	})
	if err != nil {
		return err
	}
	out.SetVerified(nowMillis())
	changed, err := pass.Copy(ctx, sources, out, c.partitionDir.checkRoomToCompact)
	swapped := false
	if err == nil && (changed || len(sources) > 1) {
		out.Seal()
		err = errors.Join(c.verify(ctx, sources), out.Sync(), c.partitionDir.checkRoomToCommit())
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

// verify checks the base offsets and leader epochs of the sources, which no checksum covers. The compacted
// segment counts as verified, so damage that was copied into it would go unnoticed.
func (c *compaction) verify(ctx context.Context, sources []*segment.Segment) error {
	for _, s := range sources {
		want, epochAt := c.log.expectedContents(s)
		found, err := s.FindDamage(want, segment.Start{Offset: want.Base}, epochAt, func(int) error { return ctx.Err() })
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
	if l.Err() != nil || l.partitionDir.Load() != c.partitionDir {
		return nil
	}
	path := c.partitionDir.segmentFile(out.Base(), segment.CleanedSuffix)
	if err := c.partitionDir.logDir.FS.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// swap replaces the sources with out. It commits by writing a checkpoint that names out as its intent.
// After a crash before that, recovery deletes the cleaned file. After a crash later on, recovery completes
// the swap.
func (c *compaction) swap(sources []*segment.Segment, out *segment.Segment) error {
	l := c.log
	l.writing.Lock()
	l.mu.Lock()
	all := l.segments.all
	i := slices.Index(all, sources[0])
	l.segments.set(slices.Concat(all[:i], []*segment.Segment{out}, all[i+len(sources):]))
	l.syncs.dirChanges++
	l.segments.swaps++
	l.mu.Unlock()
	d := l.draftCheckpoint()
	l.writing.Unlock()
	sources[0].Retire() // not dropped, because out takes over its file names
	l.checkpoints.drop(sources[1:])
	intent := checkpoint.Intent{Kind: checkpoint.Swap, Base: out.Base()}
	return l.commit(d, fileChange{intent: intent, carryOut: out.RenameCleaned})
}
