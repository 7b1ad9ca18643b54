package segment

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"github.com/ottla-dev/ottla/internal/iomutex"
	"github.com/ottla-dev/ottla/internal/vfs"
)

// ErrRetired means that the segment left its log while it was being looked at. The caller
// starts again from the log's current segments.
var ErrRetired = errors.New("segment was deleted or replaced")

// A span is the positions [from, to) of a file. The zero value is empty.
type span struct{ from, to int64 }

func (s span) empty() bool { return s.from >= s.to }

func (s span) join(other span) span {
	switch {
	case other.empty():
		return s
	case s.empty():
		return other
	}
	return span{min(s.from, other.from), max(s.to, other.to)}
}

// A file is one of a segment's files. It has a descriptor only while the [Cache] lets it, and opens itself
// again on demand.
//
// Every use of the descriptor lies between acquire and release, and the file is not closed in between. A
// [Range] counts in ranges and not in users, so the cache may close the file under it.
//
// The file keeps these rules about durability:
//
//   - A failed sync is remembered in failure, and every later sync returns it.
//   - An index file is closed only when it is synced or retired.
//   - A data file may be closed with unsynced writes, so that an append need not wait for the sync of
//     another file. If the kernel then fails to write those pages, it may forget the error before the file
//     is opened again. So the next sync first writes those batches again and verifies them: see
//     rewriteClosedUnsynced.
//
// Once a file is retired, its path may belong to another segment, and it is never opened again.
type file struct {
	cache   *Cache
	segment *Segment // the segment whose data file this is; nil for an index

	// syncing serializes syncs and truncations. The kernel reports a write error once, so of two
	// overlapping syncs one could succeed although the data is gone.
	syncing    iomutex.Mutex
	failedRead atomic.Pointer[int64] // the position at which a Range could not be read, or nil

	mu      sync.Mutex
	path    string
	fd      vfs.File // nil while closed
	users   int      // operations that need fd now
	ranges  int      // unreleased Ranges; they keep a retired file open until the cache closes it
	used    bool     // since the last Cache.CloseIdle
	retired bool
	changes uint64 // counts writes and truncations
	synced  uint64 // how many of those are on disk
	failure error  // the error of a failed sync

	// written covers the writes since the last sync. closedUnsynced covers those of them whose descriptor
	// has been closed since.
	written, closedUnsynced span
}

func (c *Cache) file(path string) *file {
	return &file{cache: c, path: path, syncing: iomutex.New()}
}

// acquire returns the descriptor, and opens the file with the extra flags if it is closed. The file stays
// open until release.
func (f *file) acquire(flags int) (vfs.File, error) {
	for {
		f.mu.Lock()
		fd, path, retired := f.fd, f.path, f.retired
		if fd != nil && !retired {
			f.users++
			f.used = true
		}
		f.mu.Unlock()
		if retired {
			return nil, ErrRetired
		}
		if fd != nil {
			return fd, nil
		}

		fd, err := f.cache.openFile(path, os.O_RDWR|flags)
		opened := err == nil
		installed := f.install(path, fd, opened)
		if installed {
			if err != nil {
				return nil, err
			}
			f.cache.shrink()
			return fd, nil
		}
		if opened {
			fd.Close()
		}
	}
}

// install records the result of opening path. It returns false if the file was retired, renamed or opened
// by someone else meanwhile. The result is then void, since path may belong to another segment.
func (f *file) install(path string, fd vfs.File, opened bool) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.retired || f.fd != nil || f.path != path {
		return false
	}
	if opened {
		f.fd, f.users, f.used = fd, 1, true
		f.cache.mu.Lock()
		f.cache.open[f] = struct{}{}
		f.cache.mu.Unlock()
	}
	return true
}

func (f *file) release() {
	f.mu.Lock()
	f.users--
	f.unlockAndCloseIfDone()
}

// releaseToRange is release for a user that hands out a range of the file.
func (f *file) releaseToRange() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.users--
	f.ranges++
}

// acquireForRange is acquire, but also succeeds for a retired file that is still open.
func (f *file) acquireForRange() (vfs.File, error) {
	f.mu.Lock()
	fd := f.fd
	if fd != nil {
		f.users++
		f.used = true
	}
	f.mu.Unlock()
	if fd != nil {
		return fd, nil
	}
	return f.acquire(0)
}

func (f *file) endRange() {
	f.mu.Lock()
	f.ranges--
	f.unlockAndCloseIfDone()
}

// unlockAndCloseIfDone releases mu, and closes the file if it is retired and has no users or ranges.
func (f *file) unlockAndCloseIfDone() {
	done := f.retired && f.ranges == 0
	f.mu.Unlock()
	if done {
		f.closeIfClean()
	}
}

// markChangedLocked must be called after the write or truncation, so that a sync which counts the change
// also covers it.
func (f *file) markChangedLocked(written span) {
	f.changes++
	f.written = f.written.join(written)
}

func (f *file) markChanged(written span) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.markChangedLocked(written)
}

// releaseChanged is markChanged and release.
func (f *file) releaseChanged(written span) {
	f.mu.Lock()
	f.markChangedLocked(written)
	f.users--
	f.unlockAndCloseIfDone()
}

func (f *file) writeAt(data []byte, position int64) error {
	fd, err := f.acquire(0)
	if err != nil {
		return err
	}
	_, err = fd.WriteAt(data, position)
	if err != nil {
		f.releaseChanged(span{})
		return err
	}
	f.releaseChanged(span{position, position + int64(len(data))})
	return nil
}

func (f *file) truncate(size int64) error {
	f.syncing.Lock()
	defer f.syncing.Unlock()
	f.mu.Lock()
	f.written.to, f.closedUnsynced.to = min(f.written.to, size), min(f.closedUnsynced.to, size)
	f.mu.Unlock()
	fd, err := f.acquire(0)
	if err != nil {
		return err
	}
	defer f.releaseChanged(span{})
	return fd.Truncate(size)
}

// sync makes all earlier changes durable. It does nothing if there are none.
func (f *file) sync() error {
	f.syncing.Lock()
	defer f.syncing.Unlock()
	f.mu.Lock()
	changes, synced, failure := f.changes, f.synced, f.failure
	f.mu.Unlock()
	if failure != nil || changes == synced {
		return failure
	}
	fd, err := f.acquire(0)
	if err != nil {
		return err
	}
	defer f.release()
	if err := f.rewriteClosedUnsynced(); err != nil {
		return err
	}
	f.mu.Lock()
	changes = f.changes
	f.written = span{}
	f.mu.Unlock()
	err = fd.Sync()
	f.mu.Lock()
	defer f.mu.Unlock()
	if err != nil {
		f.failure = &SyncError{Err: err}
	}
	f.synced = changes
	return f.failure
}

// rewriteClosedUnsynced writes the batches in closedUnsynced again, so that the next sync reports any
// failure to store them. If they no longer pass their checksums, the kernel has already dropped them, and
// that counts as a failed sync. The caller holds syncing, and keeps the file open.
func (f *file) rewriteClosedUnsynced() error {
	f.mu.Lock()
	unsynced := f.closedUnsynced
	f.mu.Unlock()
	if unsynced.empty() {
		return nil
	}
	err := f.segment.rewriteAndVerify(unsynced)
	f.mu.Lock()
	defer f.mu.Unlock()
	if _, lost := errors.AsType[*CorruptError](err); lost {
		f.failure = &SyncError{Err: fmt.Errorf("a write never reached the disk: %s", err.Error())}
		return f.failure
	} else if err == nil {
		f.closedUnsynced = span{}
	}
	return err
}

// evict syncs and closes the file, unless it is in use.
func (f *file) evict() bool {
	// Count as a user, so that the sync finds the file open. Opening it could start another eviction.
	f.mu.Lock()
	idle := f.fd != nil && f.users == 0
	if idle {
		f.users++
	}
	f.mu.Unlock()
	if !idle {
		return false
	}
	_ = f.sync() // a failure is kept for the owner's next sync
	f.release()
	return f.closeIfClean()
}

// A closeRule says whether closeIfIdle may close a file that has unsynced writes.
type closeRule uint8

const (
	onlyIfClean closeRule = iota
	evenUnsyncedData
)

// closeIfClean closes an idle file that is synced or retired.
func (f *file) closeIfClean() bool { return f.closeIfIdle(onlyIfClean) }

// closeWithoutSync closes an idle data file even if it has unsynced writes. It does not do that for an
// index, which has no batch checksums to show later whether the writes arrived.
func (f *file) closeWithoutSync() bool { return f.closeIfIdle(evenUnsyncedData) }

func (f *file) closeIfIdle(rule closeRule) bool {
	evenUnsynced := rule == evenUnsyncedData && f.segment != nil
	f.mu.Lock()
	fd := f.fd
	if fd == nil || f.users > 0 || (f.changes != f.synced && !f.retired && !evenUnsynced) {
		f.mu.Unlock()
		return false
	}
	f.fd = nil
	f.closedUnsynced = f.written
	f.cache.mu.Lock()
	delete(f.cache.open, f)
	f.cache.mu.Unlock()
	f.mu.Unlock()
	fd.Close()
	return true
}

// retire ends the file's use of its path. Current users and ranges keep the descriptor.
func (f *file) retire() {
	f.mu.Lock()
	f.retired = true
	f.unlockAndCloseIfDone()
}

func (f *file) name() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.path
}

func (f *file) rename(to string) error {
	if _, err := f.acquire(0); err != nil {
		return err
	}
	defer f.release()
	if err := f.cache.fsys.Rename(f.name(), to); err != nil {
		return err
	}
	f.mu.Lock()
	f.path = to
	f.mu.Unlock()
	return nil
}

// A SyncError is a failed sync. What was written before it may be lost although it can still be
// read, so it must not be retried.
type SyncError struct{ Err error }

func (e *SyncError) Error() string { return e.Err.Error() }
func (e *SyncError) Unwrap() error { return e.Err }
