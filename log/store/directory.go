package store

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/iomutex"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/internal/wait"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/internal/segment"
)

// repeatedErrorInterval is how often, at most, a directory logs an error that recurs at every attempt.
const repeatedErrorInterval = time.Minute

// A directory is one entry of log.dirs, and the [log.Host] of the logs in it.
//
// All I/O in it goes through its own [vfs.Watch], which notices when the disk hangs. Its goroutines do I/O
// in another directory only through that directory's await.
type directory struct {
	log.Dir
	store *Store
	watch *vfs.Watch

	disk      diskState
	claims    claims
	spare     spare
	volume    volume
	catalog   catalogCopy
	leftovers leftovers
	// renaming is held to rename a move's copy to the log's name, or away from it.
	renaming iomutex.Mutex

	jobs          queue[log.Handle]
	syncs         queue[log.Handle]
	journalFilled wait.Signal
	callbacks     queue[func()] // pending calls of the callbacks in Options
	nextSweep     atomic.Int64  // no log has to be swept before this time
	moveWanted    wait.Signal
	trashReady    wait.Signal
	work          sync.WaitGroup // its goroutines that do I/O, and the calls that are under way in it

	logLimits struct{ jobs, damage, catalog, trash, unknownDir, journal rate.Sometimes }
}

func newDirectory(s *Store, fsys vfs.FS, path string, openFiles int) *directory {
	d := &directory{
		store: s, watch: vfs.NewWatch(fsys), renaming: iomutex.New(),
		moveWanted: wait.NewSignal(), trashReady: wait.NewSignal(), journalFilled: wait.NewSignal(),
	}
	d.Dir = log.Dir{
		Path: path, FS: d.watch, Files: segment.NewCache(d.watch, openFiles), Host: d,
		Config: s.config, Defaults: s.config.Topic(nil), Logger: s.logger, Random: s.opts.Random,
		Verified: &s.verified,
	}
	d.disk.init()
	d.spare.mu, d.volume.mu = iomutex.New(), iomutex.New()
	d.leftovers.init()
	d.jobs.init()
	d.syncs.init()
	d.callbacks.init()
	c := &d.logLimits
	for _, limit := range []*rate.Sometimes{&c.jobs, &c.damage, &c.catalog, &c.trash, &c.unknownDir, &c.journal} {
		limit.Interval = repeatedErrorInterval
	}
	return d
}

// dirAt returns the directory whose path is spelled so, or nil.
func dirAt(dirs []*directory, path string) *directory {
	for _, d := range dirs {
		if d.Path == path {
			return d
		}
	}
	return nil
}

// logs returns the logs that are in the directory now, in no order.
func (d *directory) logs() []log.Handle {
	return slices.DeleteFunc(d.store.logs.all(), func(h log.Handle) bool { return !d.holds(h) })
}

func (d *directory) holds(h log.Handle) bool { return h.Dir() == d.Path }

// receive is called for a log that has just entered the directory. The log may have missed the directory's
// failure or its last sweep, so both are repeated for it.
func (d *directory) receive(h log.Handle) {
	if err := d.Err(); err != nil {
		h.Fail(err)
	}
	h.Sweep()
}

// Level implements [log.Host].
func (d *directory) Level() format.Level { return d.store.level() }

// Schedule implements [log.Host].
func (d *directory) Schedule(h log.Handle) { d.jobs.push(h) }

// SweepAt implements [log.Host].
func (d *directory) SweepAt(due int64) {
	for {
		next := d.nextSweep.Load()
		if due >= next {
			return
		}
		swapped := d.nextSweep.CompareAndSwap(next, due)
		if swapped {
			return
		}
	}
}

// Notify implements [log.Host].
func (d *directory) Notify(l *log.Log, event log.Event) {
	switch event {
	case log.FirstSynced:
		d.store.recatalog(l.ID())
	case log.Trimmed:
		d.store.trims.Add(1)
	case log.WentOffline:
		d.probe()
		d.callbacks.push(func() { d.store.opts.OnOffline(l) })
	}
}
