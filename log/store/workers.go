package store

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/internal/wait"
	"github.com/ottla-dev/ottla/log"
)

const (
	// jobWorkers is how many logs of a directory run their background jobs at once. Disks finish several
	// syncs sooner together than one after another.
	jobWorkers = 8

	sweepInterval = time.Second
	// shortestInterval keeps a setting such as log.cleaner.backoff.ms=0 from spinning.
	shortestInterval = 10 * time.Millisecond
	// idleFileAge is how long a file is kept open without use, at least.
	idleFileAge = 30 * time.Second
	// scrubLookInterval is how often, at least, the segments are checked for one that is due.
	scrubLookInterval = time.Minute
)

func (s *Store) startWorkers() {
	var working, watching context.Context
	working, s.stopWork = context.WithCancel(context.Background())
	watching, s.stopWatching = context.WithCancel(context.Background())
	for _, d := range s.dirs {
		d.maintainSpace()
		d.startWorkers(working)
		s.watchers.Go(func() { d.watchForStalls(watching) })
		s.watchers.Go(func() { d.callbacks.serve(func(call func()) { call() }) })
	}
}

// startWorkers gives each kind of background work its own goroutine, so that a long task delays no other
// kind.
func (d *directory) startWorkers(ctx context.Context) {
	cfg := d.Config
	every := func(interval time.Duration, early wait.Signal, work func()) {
		d.work.Go(func() { repeat(ctx, interval, early, work) })
	}
	for range jobWorkers {
		d.work.Go(func() { d.jobs.serve(d.runJobs) })
	}
	d.startJournal(ctx)
	every(sweepInterval, nil, d.sweeper())
	every(sweepInterval, nil, d.updateCatalog)
	every(sweepInterval, d.trashReady, func() {
		if err := d.emptyTrash(); err != nil {
			d.logLimits.trash.Do(func() {
				d.Logger.Warn("cannot remove deleted logs", "dir", d.Path, "err", err)
			})
		}
	})
	every(strayCheckInterval, nil, d.forgetRemovedStrays)
	every(strayCheckInterval, nil, (&unknownDirWatch{dir: d}).look)
	every(idleFileAge, nil, d.Files.CloseIdle)
	every(min(cfg.LogRetentionCheckInterval, cfg.ProducerIDExpiration), nil, func() {
		for _, h := range d.logs() {
			h.RequestRetention()
		}
	})
	if cfg.ScrubRate > 0 {
		every(min(cfg.ScrubInterval, scrubLookInterval), nil, func() { d.scrub(ctx) })
	}
	if cfg.LogCleanerEnable {
		every(cfg.LogCleanerBackoff, nil, func() { d.compact(ctx) })
	}
	d.work.Go(func() { d.serveMoves(ctx) })
}

// repeat calls work at an interval, and whenever early is notified, which may be nil.
func repeat(ctx context.Context, interval time.Duration, early wait.Signal, work func()) {
	ticker := time.NewTicker(max(interval, shortestInterval))
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-early:
		}
		work()
	}
}

func (d *directory) runJobs(h log.Handle) {
	err := h.RunJobs(&d.Dir)
	id := h.ID()
	if errors.Is(err, log.ErrDamageUnrecorded) {
		d.logLimits.damage.Do(func() {
			d.Logger.Error("do not restart the broker before there is room, or it may cut the log at the damage",
				"topic", id.Topic, "partition", id.Partition, "err", err)
		})
	} else if err != nil {
		d.logLimits.jobs.Do(func() {
			d.Logger.Warn("upkeep of the log is put off",
				"topic", id.Topic, "partition", id.Partition, "err", err)
		})
	}
}

// sweeper returns the function that runs every second. It sweeps the logs only if one has said that it is
// due, or if the format level has risen.
func (d *directory) sweeper() func() {
	level := d.Level()
	return func() {
		d.maintainSpace()
		if current := d.Level(); current > level {
			level = current
			d.catalog.rewrite()
			d.SweepAt(0)
		}
		if time.Now().UnixMilli() < d.nextSweep.Load() {
			return
		}
		d.nextSweep.Store(math.MaxInt64)
		for _, h := range d.logs() {
			h.Sweep()
		}
	}
}

// compact compacts the logs that are due, the dirtiest first, until none is.
func (d *directory) compact(ctx context.Context) {
	type candidate struct {
		log.Handle
		dirty float64
	}
	// As in Kafka, the cleaners divide the buffer among them.
	mapBytes := d.Config.LogCleanerDedupeBufferSize / int64(len(d.store.dirs))
	for progress := true; progress; {
		var due []candidate
		for _, h := range d.logs() {
			if dirty, ok := h.CompactionDue(); ok {
				due = append(due, candidate{h, dirty})
			}
		}
		slices.SortFunc(due, func(a, b candidate) int {
			return cmp.Or(cmp.Compare(b.dirty, a.dirty), a.ID().Compare(b.ID()))
		})
		progress = false
		for _, c := range due {
			if ctx.Err() != nil {
				return
			}
			compacted := c.Compact(ctx, &d.Dir, mapBytes)
			progress = progress || compacted
		}
	}
}

// Scrubbed counts the bytes that the background scrub has found valid.
func (s *Store) Scrubbed() int64 { return s.scrubbed.Load() }

// Verified counts the bytes that reads have verified before they were served.
func (s *Store) Verified() int64 { return s.verified.Load() }

// scrub verifies the segments that are due, first those that have waited longest.
func (d *directory) scrub(ctx context.Context) {
	var due []log.Scrub
	since := time.Now().Add(-d.Config.ScrubInterval)
	for _, h := range d.logs() {
		due = append(due, h.Scrubs(since)...)
	}
	slices.SortStableFunc(due, func(a, b log.Scrub) int {
		return cmp.Or(cmp.Compare(a.Verified, b.Verified), a.ID().Compare(b.ID()))
	})
	pacer := pacer{limiter: d.store.scrubRate}
	for _, scrub := range due {
		if err := pacer.wait(ctx, paceBytes); err != nil { // opening a segment counts as paceBytes
			return
		}
		scrub.Run(func(bytes int) error {
			d.store.scrubbed.Add(int64(bytes))
			return pacer.wait(ctx, bytes)
		})
	}
}
