package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/ottla-dev/ottla/internal/wait"
	"github.com/ottla-dev/ottla/log"
)

// DirHealth is the state of one entry of log.dirs.
type DirHealth uint8

const (
	// DirHealthy works, though it may be full.
	DirHealthy DirHealth = iota
	// DirStalled has a file operation that has been under way for replica.lag.time.max.ms. It is
	// healthy again once that has returned.
	DirStalled
	// DirFailed is out of use until the broker restarts, with all its logs.
	DirFailed
)

func (h DirHealth) String() string { return [...]string{"healthy", "stalled", "failed"}[h] }

// ErrStalled means that a call gave up waiting for a directory that is [DirStalled].
var ErrStalled = errors.New("its disk does not answer")

// diskState is what is known about a directory's disk. Reading it never waits.
type diskState struct {
	failure atomic.Pointer[error] // set once
	full    atomic.Bool
	usage   atomic.Pointer[DirUsage]
	slow    atomic.Bool // see Store.DirSlow
	// stall is closed while the directory is stalled, and replaced when that ends.
	stall atomic.Pointer[chan struct{}]
}

func (c *diskState) init() {
	c.usage.Store(new(DirUsage))
	c.endStall()
}

func (c *diskState) beginStall() { close(*c.stall.Load()) }
func (c *diskState) endStall()   { c.stall.Store(new(make(chan struct{}))) }

func (c *diskState) stalled() bool {
	select {
	case <-*c.stall.Load():
		return true
	default:
		return false
	}
}

// Err implements [log.Host].
func (d *directory) Err() error {
	if failure := d.disk.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// Full implements [log.Host].
func (d *directory) Full() bool { return d.disk.full.Load() }

func (d *directory) health() DirHealth {
	switch {
	case d.Err() != nil:
		return DirFailed
	case d.disk.stalled():
		return DirStalled
	}
	return DirHealthy
}

// placementPenalty ranks directories for a new log. It is 0 for a healthy one with room, and rises for one
// that is full, stalled or failed, in that order.
func (d *directory) placementPenalty() int {
	if health := d.health(); health != DirHealthy {
		return 1 + int(health)
	}
	if d.Full() {
		return 1
	}
	return 0
}

// DirHealth returns the health of a directory, given the path that DirFor or Log.Dir returned. Any other
// path counts as failed.
func (s *Store) DirHealth(dir string) DirHealth {
	if d := dirAt(s.dirs, dir); d != nil {
		return d.health()
	}
	return DirFailed
}

// DirSlow reports whether an operation in a directory has been under way for a quarter of the time that
// makes it [DirStalled].
func (s *Store) DirSlow(dir string) bool {
	d := dirAt(s.dirs, dir)
	return d != nil && d.disk.slow.Load()
}

// Dirs lists the entries of log.dirs, as DirFor and Log.Dir spell them.
func (s *Store) Dirs() []string {
	var paths []string
	for _, d := range s.dirs {
		paths = append(paths, d.Path)
	}
	return paths
}

func (s *Store) workingDirs() []*directory {
	return slices.DeleteFunc(slices.Clone(s.dirs), func(d *directory) bool { return d.Err() != nil })
}

// isDiskFailure tells a disk that is broken or gone from a mistake in the settings.
func isDiskFailure(err error) bool {
	failures := []error{
		syscall.EIO, syscall.EROFS, syscall.ENODEV, syscall.ENXIO, syscall.ESTALE, fs.ErrPermission,
	}
	return slices.ContainsFunc(failures, func(failure error) bool { return errors.Is(err, failure) })
}

// fail takes the directory and all its logs out of use until the broker restarts. An idle log would
// otherwise meet no error, and go on leading. It does no I/O.
func (d *directory) fail(cause error) {
	failure := fmt.Errorf("%w: directory %q has failed: %w", log.ErrOffline, d.Path, cause)
	first := d.disk.failure.CompareAndSwap(nil, &failure)
	if !first {
		return
	}
	d.Logger.Error("log directory is offline: repair or replace its disk, or take it out of log.dirs, and restart",
		"dir", d.Path, "err", cause)
	d.notifyChanged()
	for _, h := range d.logs() {
		h.Fail(fmt.Errorf("its directory has failed: %w", cause))
	}
}

func (d *directory) notifyChanged() { d.callbacks.push(func() { d.store.opts.OnDirChanged(d.Path) }) }

func (d *directory) watchForStalls(ctx context.Context) {
	limit := d.Config.ReplicaLagTimeMax
	tick := max(shortestInterval, min(time.Second, limit/10))
	for wait.Sleep(ctx, tick) {
		age := d.watch.Tick()
		d.disk.slow.Store(age > 0 && time.Duration(age)*tick >= limit/4)
		stalled := age > 0 && time.Duration(age)*tick >= limit
		if stalled == d.disk.stalled() {
			continue
		}
		if stalled {
			d.disk.beginStall()
			d.Logger.Error("log directory is stalled: its disk does not answer", "dir", d.Path, "for", limit)
		} else {
			d.disk.endStall()
			d.Logger.Info("log directory answers again", "dir", d.Path)
		}
		d.notifyChanged()
	}
}

// await runs work that does I/O in the directory, for a caller that must not hang with it. It fails
// with [ErrStalled] once the directory is stalled, or with the cause of ctx. Work that has begun
// then ends by itself when the disk answers.
func (d *directory) await(ctx context.Context, work func() error) error {
	stall := *d.disk.stall.Load()
	done := make(chan error, 1)
	if !d.disk.stalled() {
		go func() { done <- work() }()
		select {
		case err := <-done:
			return err
		case <-ctx.Done():
			return fmt.Errorf("directory %q: %w", d.Path, context.Cause(ctx))
		case <-stall:
		}
	}
	return fmt.Errorf("directory %q: %w", d.Path, ErrStalled)
}

// A DirUsage describes the volume of one entry of log.dirs.
type DirUsage struct {
	Path          string
	Total, Usable int64
	Full          bool // appends are refused
	Stalled       bool // the sizes may be old
	Err           error
}

// Usage describes each log directory, with sizes that are up to a second old. It does no I/O.
func (s *Store) Usage() []DirUsage {
	var usage []DirUsage
	for _, d := range s.dirs {
		u := *d.disk.usage.Load()
		u.Path, u.Err = d.Path, cmp.Or(d.Err(), u.Err)
		u.Full, u.Stalled = d.Full(), d.health() == DirStalled
		usage = append(usage, u)
	}
	return usage
}
