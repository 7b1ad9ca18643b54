package log

// A log with thousands of segments must not make DeleteRecords wait for one disk operation after
// another on each of them. So many segments are synced side by side, a checkpoint gives way to a
// deletion of the segments that it is busy with, and a long run of expired files goes in the background.

import (
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/ottla-dev/ottla/log/internal/checkpoint"
	"github.com/ottla-dev/ottla/log/internal/segment"
)

const (
	// parallelSegments is how many are synced at once. Disks finish them sooner together than in turn.
	parallelSegments = 16
	// removalBatch is how many expired segments are removed in one hold of the maintenance lock.
	removalBatch = 32
)

// forEach calls work for 0 to n-1, until one fails. A few are not worth goroutines.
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

// errGaveWay ends a checkpoint in favour of a deletion, which writes one of its own.
var errGaveWay = errors.New("the checkpoint gave way to a deletion")

// givesWay reports whether a deletion waits for the checkpoint of d, and would make much of that needless.
func (c *checkpointer) givesWay(d *draft) bool {
	return d.urgency == optional && segmentAt(d.sources, c.wantedStart.Load()) > removalBatch
}

// putOffExpired follows the checkpoint that first lacks the dropped segments. It leaves those before
// the log's start to the background if they are many, or if older ones are still there: the files that
// are left never have a hole.
func (c *checkpointer) putOffExpired(saved *checkpoint.Checkpoint) {
	if saved.Intent.Kind == checkpoint.Reset { // which removes every file, and may use their names again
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

// removeExpiredSoon needs the maintenance lock.
func (l *Log) removeExpiredSoon() {
	if len(l.checkpoints.expired) > 0 {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.requestLocked(jobRemoveExpired)
	}
}

// removeExpired removes the oldest of the expired segments' files. A start removes any that are left.
func (h Handle) removeExpired() error {
	h.maintenance.Lock()
	defer h.maintenance.Unlock()
	if err := h.Err(); err != nil {
		return err
	}
	c, p := &h.checkpoints, h.place.Load()
	for range min(removalBatch, len(c.expired)) {
		if err := segment.Remove(p.dir.FS, p.path, c.expired[0]); err != nil {
			return h.check(err) // the next checkpoint asks again
		}
		c.expired = c.expired[1:]
	}
	h.removeExpiredSoon()
	return nil
}
