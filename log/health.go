package log

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"syscall"
)

// maxStrikes is how often in a row a directory may fail to take its catalog. Writing that is the
// test of a directory, after any of its logs has met an error.
const maxStrikes = 3

// isDiskFailure tells a disk that is broken or gone from a mistake in the settings.
func isDiskFailure(err error) bool {
	return slices.ContainsFunc([]error{syscall.EIO, syscall.EROFS, syscall.ENODEV, syscall.ENXIO, syscall.ESTALE, fs.ErrPermission},
		func(failure error) bool { return errors.Is(err, failure) })
}

// err is an [ErrOffline] once the directory has failed.
func (d *logDir) err() error {
	if failure := d.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// trouble ranks directories for a new log: the lower the better.
func (d *logDir) trouble() int {
	switch {
	case d.err() != nil:
		return 3
	case d.stalled.Load():
		return 2
	case d.full.Load():
		return 1
	}
	return 0
}

func (m *Manager) workingRoots() []*logDir {
	return slices.DeleteFunc(slices.Clone(m.roots), func(root *logDir) bool { return root.err() != nil })
}

// noteHealth takes the outcome of writing a directory's catalog, and returns it.
func (m *Manager) noteHealth(root *logDir, err error) error {
	if err == nil {
		root.strikes = 0
	} else if !isExhaustion(err) {
		if root.strikes++; root.strikes == maxStrikes {
			m.failDir(root, err)
		}
	}
	return err
}

// failDir takes a directory out of use until the broker restarts, with all its logs: idle ones
// would otherwise go on leading.
func (m *Manager) failDir(root *logDir, cause error) {
	root.failure.Store(new(fmt.Errorf("%w: directory %q has failed: %w", ErrOffline, root.path, cause)))
	m.logger.Error("log directory is offline: repair or replace its disk, or take it out of log.dirs, and restart",
		"dir", root.path, "err", cause)
	root.notices.add(func() { m.opts.OnDirChanged(root.path) })
	for _, l := range m.Logs() {
		if l.Dir() == root.path {
			_ = l.fail(fmt.Errorf("its directory has failed: %w", cause)) // which reports it
		}
	}
}

// hollowOut frees the space of deleted logs on a disk too full for the catalog. Their names have to
// stay until that is written.
func (m *Manager) hollowOut(trash []string) {
	for _, path := range trash {
		if m.fsys.SyncDir(filepath.Dir(path)) != nil {
			continue
		}
		entries, _ := m.fsys.ReadDir(path) // all of this is tried again
		for _, entry := range entries {
			_ = m.fsys.RemoveAll(filepath.Join(path, entry.Name()))
		}
	}
}

func reserveOf(total int64) int64 { return min(diskReserve, total/20) }

// checkRoom fails unless a fraction of the disk's reserve is left.
func (l *Log) checkRoom(divisor int64) error {
	dir := l.Dir()
	if total, usable, err := l.home.Load().fsys.Usage(dir); err == nil && usable < reserveOf(total)/divisor {
		return fmt.Errorf("%w: the disk of %q is nearly full", ErrExhausted, dir)
	}
	return nil
}

// roomToCompact leaves half of the reserve to the metadata and the internal topics.
func (l *Log) roomToCompact() error { return l.checkRoom(2) }

// roomToCommit comes before a change that cannot be put off once it has begun.
func (l *Log) roomToCommit() error { return l.checkRoom(32) }
