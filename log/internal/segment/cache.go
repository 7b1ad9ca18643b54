package segment

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"syscall"

	"github.com/ottla-dev/ottla/internal/vfs"
)

// evictionSample is how many open files are considered when one must be closed.
const evictionSample = 16

// A Cache bounds the descriptors that the segments of one log directory hold. A file is opened when it is
// used, and closed when it has been idle or the limit is reached. A file cannot be closed while it is being
// read or written. A [Range] that is waiting for its client does not keep it open.
type Cache struct {
	fsys  vfs.FS
	limit int

	mu   sync.Mutex // taken after a file's lock, and only to open or close
	open map[*file]struct{}
}

// NewCache returns a cache that keeps at most limit files of fsys open.
func NewCache(fsys vfs.FS, limit int) *Cache {
	return &Cache{fsys: fsys, limit: limit, open: map[*file]struct{}{}}
}

// CloseIdle closes the files that nobody has used since the previous call.
func (c *Cache) CloseIdle() {
	c.mu.Lock()
	files := slices.Collect(maps.Keys(c.open))
	c.mu.Unlock()
	for _, f := range files {
		f.mu.Lock()
		used := f.used
		f.used = false
		f.mu.Unlock()
		if !used {
			f.evict()
		}
	}
}

// openFile opens a file. If the process has no descriptor left, it closes cached files until it succeeds or
// finds none to close.
func (c *Cache) openFile(path string, flags int) (vfs.File, error) {
	for {
		fd, err := c.fsys.OpenFile(path, flags)
		noDescriptor := errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
		if !noDescriptor {
			return fd, err
		}
		closed := closeOneAtOnce(c.sampleAbove(0))
		if !closed {
			return fd, err
		}
	}
}

// shrink closes files until the limit holds, preferring those that need no sync. It runs in the
// middle of appends and reads, so it waits for the disk only if it finds nothing else.
func (c *Cache) shrink() {
	for {
		sample := c.sampleAbove(c.limit)
		closed := closeOneAtOnce(sample)
		if !closed {
			closed = slices.ContainsFunc(sample, (*file).evict)
		}
		if !closed {
			return
		}
	}
}

// closeOneAtOnce closes one of the files without waiting for a sync, and reports whether it could.
func closeOneAtOnce(files []*file) bool {
	return slices.ContainsFunc(files, (*file).closeIfClean) || slices.ContainsFunc(files, (*file).closeWithoutSync)
}

// sampleAbove returns some open files, or none if no more than limit are open.
func (c *Cache) sampleAbove(limit int) []*file {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.open) <= limit {
		return nil
	}
	sample := make([]*file, 0, evictionSample)
	for f := range c.open {
		sample = append(sample, f)
		if len(sample) == evictionSample {
			break
		}
	}
	return sample
}
