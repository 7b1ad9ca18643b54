package store

import (
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/ottla-dev/ottla/internal/iomutex"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log"
)

const (
	// syncWorkers is how many logs of a directory sync their own files at once for an acknowledgement.
	syncWorkers = 16
	// volumeSyncLogs is the number of logs at which one sync of their volume becomes cheaper than a sync of
	// each.
	volumeSyncLogs = 32
)

// A volume syncs all the logs of a directory in one call (syncfs).
//
// That call does not say which file a failure belongs to, and reports it only once. So after the first
// failure each log goes back to syncing its own files, whose syncs do report their errors.
type volume struct {
	mu     iomutex.Mutex // protects the rest
	open   vfs.Volume    // nil where the system has no such call
	failed bool
}

func (d *directory) openVolume() {
	var err error
	d.volume.open, err = d.FS.OpenVolume(d.Path)
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		d.Logger.Warn("cannot open the volume, so each log is synced by itself", "dir", d.Path, "err", err)
	}
}

func (d *directory) closeVolume() {
	if d.volume.open != nil {
		d.volume.open.Close()
	}
}

// ScheduleSync implements [log.Host].
func (d *directory) ScheduleSync(h log.Handle) { d.syncs.push(h) }

// serveSyncs is a sync worker. It takes one log at a time, or all that are waiting if they are enough for a
// sync of the volume.
func (d *directory) serveSyncs() {
	for logs := d.syncs.popAllFrom(volumeSyncLogs, nil); len(logs) > 0; logs = d.syncs.popAllFrom(volumeSyncLogs, logs) {
		synced, rest := d.syncVolume(logs)
		for _, h := range synced {
			h.EndRequestedSync()
		}
		err := inParallel(rest, func(h log.Handle) error { return h.RunSync(&d.Dir) })
		if errors.Is(err, log.ErrExhausted) {
			d.logLimits.jobs.Do(func() { d.Logger.Warn("cannot sync a log yet", "dir", d.Path, "err", err) })
		}
	}
}

// syncVolume syncs the logs in one call if they are many. It returns those that it has synced, and the
// rest, which must sync their own files.
func (d *directory) syncVolume(logs []log.Handle) (synced, rest []log.Handle) {
	if len(logs) < volumeSyncLogs || d.volume.open == nil {
		return nil, logs
	}
	d.volume.mu.Lock()
	defer d.volume.mu.Unlock()
	if d.volume.failed {
		return nil, logs
	}
	var begun []log.VolumeSync
	for _, h := range logs {
		if part, ok := h.BeginVolumeSync(&d.Dir, d.volume.open); ok {
			begun, synced = append(begun, part), append(synced, h)
		} else {
			rest = append(rest, h)
		}
	}
	if err := d.volume.open.Sync(); err != nil {
		d.volume.failed = true
		d.Logger.Error("cannot sync the volume, so each log is synced by itself until a restart", "dir", d.Path, "err", err)
		return nil, logs
	}
	for _, part := range begun {
		part.Done()
	}
	return synced, rest
}

// inParallel runs work for every log, and returns the first error.
func inParallel(logs []log.Handle, work func(log.Handle) error) error {
	if len(logs) == 1 {
		return work(logs[0])
	}
	var group errgroup.Group
	group.SetLimit(parallelLogs)
	for _, h := range logs {
		group.Go(func() error { return work(h) })
	}
	return group.Wait()
}
