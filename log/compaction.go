package log

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/log/internal/cleaner"
	"github.com/ottla-dev/ottla/log/internal/segment"
)

// compactionRetry is how long a log whose compaction failed is left alone.
const compactionRetry = 5 * time.Minute

// errOvertaken ends a compaction whose log was truncated, shortened or reconfigured meanwhile.
var errOvertaken = errors.New("the log has changed")

type compactionState struct {
	marks        cleaner.Marks
	removalLimit int64
	failedAt     time.Time // zero unless the last attempt failed
}

// CleanedOffset is how far this replica has been compacted.
func (l *Log) CleanedOffset() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return max(l.compaction.marks.Cleaned, l.start)
}

// SetRemovalLimit keeps the tombstones and markers at and above offset, however old. The caller
// passes the lowest CleanedOffset of all replicas: one that has not compacted past a tombstone may
// still hold the value, and would never hear of its deletion. There is no limit until the first call.
func (l *Log) SetRemovalLimit(offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.compaction.removalLimit = offset
}

// Uncleanable reports that the last attempt to compact the log failed. It is tried again.
func (l *Log) Uncleanable() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.compaction.failedAt.IsZero()
}

// compactAll compacts the logs that are due, the dirtiest first, until none is.
func (m *Manager) compactAll(ctx context.Context) {
	type candidate struct {
		log   *Log
		dirty float64
	}
	for progress := true; progress; {
		var due []candidate
		for _, l := range m.unorderedLogs() {
			if c := l.planCompaction(); c.plan.Clean || c.plan.Roll {
				due = append(due, candidate{l, c.plan.Dirty})
			}
		}
		slices.SortFunc(due, func(a, b candidate) int { return cmp.Compare(b.dirty, a.dirty) })
		progress = false
		for _, c := range due {
			if ctx.Err() != nil {
				return
			}
			progress = c.log.compact(ctx) || progress
		}
	}
}

// A compaction is a plan and the state of the log that it was made for.
type compaction struct {
	log   *Log
	view  view
	state cleaner.Log
	plan  cleaner.Plan
}

func (l *Log) planCompaction() compaction {
	l.mu.Lock()
	defer l.mu.Unlock()
	failedAt := l.compaction.failedAt
	if l.err != nil || !l.configured || !l.settings.Compact ||
		(!failedAt.IsZero() && time.Since(failedAt) < compactionRetry) {
		return compaction{}
	}
	c := compaction{log: l, view: l.viewLocked(ToLastStable)}
	c.state = cleaner.Log{
		Start: l.start, LastStable: c.view.limit, RemovalLimit: l.compaction.removalLimit,
		Marks: l.compaction.marks, Settings: l.settings, Now: nowMillis(),
	}
	for _, s := range l.segments {
		c.state.Segments = append(c.state.Segments, s.Summary())
	}
	c.plan = c.state.Plan()
	return c
}

// compact does what is due, and reports whether it completed a pass.
func (l *Log) compact(ctx context.Context) bool {
	c := l.planCompaction()
	rolled := c.plan.Roll && l.rollIfAt(c.view.end) == nil
	if rolled {
		c = l.planCompaction()
	}
	if !c.plan.Clean {
		return false
	}
	err := c.run(ctx)
	if ctx.Err() != nil || errors.Is(err, errOvertaken) || l.overtaken(c.view, err) || l.Err() != nil {
		return false
	}
	if isDamage(err) {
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
func (c *compaction) run(ctx context.Context) error {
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
	pass := cleaner.NewPass(c.state, anchors, l.epochStarts(), aborts, l.manager.config.LogCleanerDedupeBufferSize)
	if err := pass.Map(ctx, segments); err != nil {
		return err
	}
	before := l.Size()
	mapped := segments[:min(len(segments), segmentAt(segments, pass.Marks().Cleaned-1)+1)]
	for i := 0; i < len(mapped); {
		n := cleaner.Group(c.state.Segments[i:len(mapped)], c.state.Settings.SegmentBytes)
		if err := c.replace(ctx, pass, mapped[i:i+n]); err != nil {
			return err
		}
		i += n
	}
	l.logger.Debug("compacted the log", "to", pass.Marks().Cleaned, "bytes_before", before, "bytes_after", l.Size())
	return c.ifUnchanged(nil, func() error {
		l.mu.Lock()
		l.compaction.marks = pass.Marks()
		l.manager.trims.Add(1)
		l.mu.Unlock()
		return l.checkpoint()
	})
}

// ifUnchanged runs change under the maintenance lock, if the plan still holds for the sources.
func (c *compaction) ifUnchanged(sources []*segment.Segment, change func() error) error {
	l := c.log
	l.maintenance.Lock()
	defer l.maintenance.Unlock()
	l.mu.Lock()
	// Retention takes from the front, so the first source stands for them all.
	unchanged := l.err == nil && l.cuts == c.view.cuts && l.settings == c.state.Settings &&
		(len(sources) == 0 || slices.Contains(l.segments, sources[0]))
	l.mu.Unlock()
	if !unchanged {
		return errOvertaken
	}
	return change()
}

// replace puts one compacted segment in place of the sources.
func (c *compaction) replace(ctx context.Context, pass *cleaner.Pass, sources []*segment.Segment) error {
	l := c.log
	var out *segment.Segment
	err := c.ifUnchanged(sources, func() (err error) {
		// An earlier swap's intent must be durably gone before its file name is used again.
		if err = l.sync(0, true); err == nil {
			out, err = segment.Create(l.home.Load().files, l.path, sources[0].Base(), segment.CleanedSuffix)
		}
		return err
	})
	if err != nil {
		return err
	}
	out.SetVerified(nowMillis())
	changed, err := pass.Copy(ctx, sources, out, l.roomToCompact)
	swapped := false
	if err == nil && (changed || len(sources) > 1) {
		out.Seal()
		if err = errors.Join(out.Sync(), l.roomToCommit()); err == nil {
			err = c.ifUnchanged(sources, func() error {
				swapped = true
				return l.fail(l.swap(sources, out))
			})
		}
	}
	if swapped {
		return err
	}
	return errors.Join(err, l.abandon(out))
}

// abandon deletes a cleaned file, unless the directory is no longer the log's.
func (l *Log) abandon(out *segment.Segment) error {
	out.Retire()
	l.maintenance.Lock()
	defer l.maintenance.Unlock()
	if l.Err() != nil {
		return nil
	}
	if err := l.home.Load().fsys.Remove(segment.Path(l.path, out.Base(), segment.CleanedSuffix)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// swap commits with the checkpoint that names out as its intent. Before that, recovery deletes
// the cleaned file; after it, recovery completes the swap.
func (l *Log) swap(sources []*segment.Segment, out *segment.Segment) error {
	l.writing.Lock()
	l.mu.Lock()
	i := slices.Index(l.segments, sources[0])
	l.setSegmentsLocked(slices.Concat(l.segments[:i], []*segment.Segment{out}, l.segments[i+len(sources):]))
	l.nameChanges++
	l.swaps++
	l.mu.Unlock()
	d := l.draft()
	l.writing.Unlock()
	sources[0].Retire() // its names pass to out
	l.drop(sources[1:])
	return l.commit(d, intent{intentSwap, out.Base()}, out.Promote)
}
