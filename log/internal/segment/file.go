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

// A span is the positions from one up to another. The zero value is empty.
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

// A file is a name that is open while it is needed.
type file struct {
	cache   *Cache
	batches *Segment // whose data it is; nil for an index

	// syncing serializes syncs. The kernel reports a failure once, so of two overlapping syncs
	// one could succeed although the data is gone. A truncation takes it too.
	syncing    iomutex.Mutex
	failedRead atomic.Pointer[int64] // where a Range could not be read

	mu      sync.Mutex
	path    string
	fd      vfs.File // nil while closed
	users   int      // operations that need fd now
	ranges  int      // that will want it later; they keep a retired file open, until the cache closes it
	used    bool
	retired bool
	changes uint64 // counts writes and truncations
	synced  uint64 // how many of those are on disk
	failure error  // of a sync, which is never tried again

	// written covers the writes since the last sync, and doubted those of them whose descriptor was
	// closed. A write error that the kernel meets after that may never be reported.
	written, doubted span
}

func (c *Cache) file(path string) *file {
	return &file{cache: c, path: path, syncing: iomutex.New()}
}

// acquire opens the file, with any extra flags, if need be. It stays open until release.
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
		if f.install(path, fd, err == nil) {
			if err != nil {
				return nil, err
			}
			f.cache.shrink()
			return fd, nil
		}
		if err == nil {
			fd.Close()
		}
	}
}

// install adopts the outcome of opening path, unless that was overtaken: the name may by now
// belong to another segment.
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

// acquireForRange is acquire, and also takes a retired file that is still open.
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

// unlockAndCloseIfDone closes a retired file that nobody wants any more.
func (f *file) unlockAndCloseIfDone() {
	done := f.retired && f.ranges == 0
	f.mu.Unlock()
	if done {
		f.closeIfClean()
	}
}

// markChangedLocked must follow the change, so that a sync that counts it also covers it.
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
	f.written.to, f.doubted.to = min(f.written.to, size), min(f.doubted.to, size)
	f.mu.Unlock()
	fd, err := f.acquire(0)
	if err != nil {
		return err
	}
	defer f.releaseChanged(span{})
	return fd.Truncate(size)
}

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
	if err := f.dispelDoubt(); err != nil {
		return err
	}
	f.mu.Lock()
	changes, f.written = f.changes, span{}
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

// dispelDoubt makes the next sync answer for the doubted batches too. The caller holds syncing, and
// keeps the file open.
func (f *file) dispelDoubt() error {
	f.mu.Lock()
	doubted := f.doubted
	f.mu.Unlock()
	if doubted.empty() {
		return nil
	}
	err := f.batches.rewriteSound(doubted)
	f.mu.Lock()
	defer f.mu.Unlock()
	if _, lost := errors.AsType[*CorruptError](err); lost {
		f.failure = &SyncError{Err: fmt.Errorf("a write never reached the disk: %s", err.Error())}
		return f.failure
	} else if err == nil {
		f.doubted = span{}
	}
	return err
}

// evict syncs and closes the file, unless it is in use.
func (f *file) evict() bool {
	// While we hold a use, the sync need not open the file, which could evict in its turn.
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

func (f *file) closeIfClean() bool { return f.closeIfIdle(false) }

// closeUnsynced works only for batches, whose checksums will show whether they were written.
func (f *file) closeUnsynced() bool { return f.closeIfIdle(f.batches != nil) }

func (f *file) closeIfIdle(evenUnsynced bool) bool {
	f.mu.Lock()
	fd := f.fd
	if fd == nil || f.users > 0 || (f.changes != f.synced && !f.retired && !evenUnsynced) {
		f.mu.Unlock()
		return false
	}
	f.fd, f.doubted = nil, f.written
	f.cache.mu.Lock()
	delete(f.cache.open, f)
	f.cache.mu.Unlock()
	f.mu.Unlock()
	fd.Close()
	return true
}

// retire gives up the name. Current users and ranges keep the descriptor.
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
