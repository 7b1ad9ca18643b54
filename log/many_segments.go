package log

// In a log with thousands of segments, DeleteRecords must not wait for one disk operation after another on
// each of them. This file has the three measures against that. Many segments are synced in parallel. A
// background checkpoint yields to a deletion of the segments that it is working on. And a long run of
// expired files is deleted in the background.

import (
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/ottla-dev/ottla/log/internal/checkpoint"
	"github.com/ottla-dev/ottla/log/internal/segment"
)

const (
	// parallelSegments is how many segments are synced at once. Disks finish several syncs sooner together
	// than one after another.
	parallelSegments = 16
	// removalBatch is how many expired segments are removed in one hold of the maintenance lock.
	removalBatch = 32
)

// forEach calls work for 0 to n-1, and returns the first error. It uses goroutines only if n is above
// parallelSegments.
func forEach(n int, work func(i int) error) error {
	if n <= parallelSegments {
		for i := range n {
			if err := work(i); err != nil {
				return err
			}
		}
		return nil
	}
	var workers errgroup.Group
	for first := range parallelSegments {
		workers.Go(func() error {
			for i := first; i < n; i += parallelSegments {
				if err := work(i); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return workers.Wait()
}

// errYielded ends a checkpoint in favour of a DeleteBefore, which writes one of its own.
var errYielded = errors.New("the checkpoint gave way to a deletion")

// shouldYield reports whether a DeleteBefore is waiting for the checkpoint of d, and would delete many of
// the segments that the checkpoint is working on.
func (c *checkpointer) shouldYield(d *checkpointDraft) bool {
	return d.priority == yieldsToDeletion && segmentAt(d.sources, c.wantedStart.Load()) > removalBatch
}

// deferExpired is called after a checkpoint that no longer lists the dropped segments. It leaves those
// below the log start offset to a background job if they are many. It does the same if older ones still
// wait for that job, so that the remaining files never have a hole.
func (c *checkpointer) deferExpired(saved *checkpoint.Checkpoint) {
	if saved.Intent.Kind == checkpoint.Reset { // a reset deletes every file, and may reuse their names
		c.expired = nil
		return
	}
	isExpired := func(base int64) bool { return base < saved.Segments[0].Base }
	if len(c.dropped) > removalBatch || len(c.expired) > 0 {
		for _, base := range c.dropped {
			if isExpired(base) {
				c.expired = append(c.expired, base)
			}
		}
		c.dropped = slices.DeleteFunc(c.dropped, isExpired)
		slices.Sort(c.expired)
	}
}

// removeExpiredSoon requests the background job if there are expired segments. The caller holds the
// maintenance lock.
func (l *Log) removeExpiredSoon() {
	if len(l.checkpoints.expired) > 0 {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.requestLocked(jobRemoveExpired)
	}
}

// removeExpired deletes the files of the oldest expired segments, up to removalBatch of them. A start
// deletes any that are left.
func (h Handle) removeExpired() error {
	h.maintenance.Lock()
	defer h.maintenance.Unlock()
	if err := h.Err(); err != nil {
		return err
	}
	c, p := &h.checkpoints, h.partitionDir.Load()
	for range min(removalBatch, len(c.expired)) {
		if err := segment.Remove(p.logDir.FS, p.path, c.expired[0]); err != nil {
			return h.failUnlessExhausted(err) // the next checkpoint asks again
		}
		c.expired = c.expired[1:]
	}
	h.removeExpiredSoon()
	return nil
}
