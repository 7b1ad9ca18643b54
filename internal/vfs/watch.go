package vfs

import (
	"errors"
	"io"
	"io/fs"
	"sync/atomic"
	"syscall"
)

// ErrDetached is the error of a [Watch] and of its files after [Watch.Detach].
var ErrDetached = errors.New("the directory was given up while its disk hung")

// generations is how many ages of operations a Watch tells apart.
const generations = 16

// A Watch is a file system that knows for how long its oldest operation has been under way.
//
// An operation costs two atomic additions, and no timer, clock read or allocation: it is counted in
// the current generation, and each [Watch.Tick] starts a new one. Age is measured in ticks, so a
// process that was paused does not find its operations old when it wakes.
type Watch struct {
	fsys     FS
	detached atomic.Bool
	current  atomic.Int32
	_        [64]byte // keeps the counters, which every core writes, out of the cache line above
	inFlight [generations]atomic.Int32
	ages     [generations]int // in ticks; only Tick uses it
}

// NewWatch watches the operations that go through it to fsys.
func NewWatch(fsys FS) *Watch { return &Watch{fsys: fsys} }

// Tick returns how many whole intervals between ticks the oldest operation has lasted. Calls must
// not overlap.
func (w *Watch) Tick() (oldest int) {
	current := w.current.Load()
	// If every generation has an operation under way, new operations join the current one. Their age is
	// then underestimated, and never overestimated.
	next := current
	for i := range int32(generations) {
		if w.inFlight[i].Load() == 0 {
			w.ages[i], next = 0, i
		} else if i != current {
			w.ages[i]++
			oldest = max(oldest, w.ages[i])
		}
	}
	w.current.Store(next)
	return oldest
}

// Detach makes every operation that begins from now on fail, except closing a file. It keeps the
// goroutines that are stuck on a disk from changing more of it when they wake.
func (w *Watch) Detach() { w.detached.Store(true) }

// An Operation is a system call that a [Watch] counts as under way until End. The zero value is not
// counted.
type Operation struct{ generation *atomic.Int32 }

// End must be called once.
func (o Operation) End() {
	if o.generation != nil {
		o.generation.Add(-1)
	}
}

func (w *Watch) begin() Operation {
	generation := &w.inFlight[w.current.Load()]
	generation.Add(1)
	return Operation{generation}
}

// Begin counts a system call on the descriptor of file, if a [Watch] opened that. The call must
// wait for nothing but the disk, as sendfile to a non-blocking socket does.
func Begin(file File) Operation {
	if f, ok := file.(*watchedOSFile); ok {
		return f.watch.begin()
	}
	return Operation{}
}

func (w *Watch) do(operation func() error) error {
	if w.detached.Load() {
		return ErrDetached
	}
	defer w.begin().End()
	return operation()
}

func watched[T any](w *Watch, operation func() (T, error)) (result T, err error) {
	if w.detached.Load() {
		return result, ErrDetached
	}
	defer w.begin().End()
	return operation()
}

// OpenFile returns a file whose operations are watched too.
func (w *Watch) OpenFile(name string, flag int) (File, error) {
	file, err := watched(w, func() (File, error) { return w.fsys.OpenFile(name, flag) })
	if err != nil {
		return nil, err
	}
	if conn, ok := file.(syscall.Conn); ok {
		return &watchedOSFile{watchedFile{w, file}, conn}, nil
	}
	return &watchedFile{w, file}, nil
}

// MkdirAll implements [FS].
func (w *Watch) MkdirAll(dir string) error {
	return w.do(func() error { return w.fsys.MkdirAll(dir) })
}

// Remove implements [FS].
func (w *Watch) Remove(name string) error {
	return w.do(func() error { return w.fsys.Remove(name) })
}

// RemoveAll counts as one operation, so a large tree should be removed in parts.
func (w *Watch) RemoveAll(name string) error {
	return w.do(func() error { return w.fsys.RemoveAll(name) })
}

// Rename implements [FS].
func (w *Watch) Rename(from, to string) error {
	return w.do(func() error { return w.fsys.Rename(from, to) })
}

// ReadDir implements [FS].
func (w *Watch) ReadDir(dir string) ([]fs.DirEntry, error) {
	return watched(w, func() ([]fs.DirEntry, error) { return w.fsys.ReadDir(dir) })
}

// Stat implements [FS].
func (w *Watch) Stat(name string) (fs.FileInfo, error) {
	return watched(w, func() (fs.FileInfo, error) { return w.fsys.Stat(name) })
}

// SyncDir implements [FS].
func (w *Watch) SyncDir(dir string) error {
	return w.do(func() error { return w.fsys.SyncDir(dir) })
}

// Lock implements [FS].
func (w *Watch) Lock(name string) (io.Closer, error) {
	return watched(w, func() (io.Closer, error) { return w.fsys.Lock(name) })
}

// Usage implements [FS].
func (w *Watch) Usage(dir string) (total, usable int64, err error) {
	err = w.do(func() (err error) {
		total, usable, err = w.fsys.Usage(dir)
		return err
	})
	return total, usable, err
}

// OpenVolume returns a volume whose operations are watched too.
func (w *Watch) OpenVolume(dir string) (Volume, error) {
	volume, err := watched(w, func() (Volume, error) { return w.fsys.OpenVolume(dir) })
	if err != nil {
		return nil, err
	}
	return watchedVolume{volume, w}, nil
}

type watchedVolume struct {
	Volume
	watch *Watch
}

func (v watchedVolume) Sync() error { return v.watch.do(v.Volume.Sync) }

func (v watchedVolume) Holds(path string) bool {
	defer v.watch.begin().End()
	return v.Volume.Holds(path)
}

type watchedFile struct {
	watch *Watch
	file  File
}

// A watchedOSFile also hands out its descriptor. See [Begin].
type watchedOSFile struct {
	watchedFile
	syscall.Conn
}

func (f *watchedFile) ReadAt(p []byte, position int64) (int, error) {
	return watched(f.watch, func() (int, error) { return f.file.ReadAt(p, position) })
}

func (f *watchedFile) WriteAt(p []byte, position int64) (int, error) {
	return watched(f.watch, func() (int, error) { return f.file.WriteAt(p, position) })
}

func (f *watchedFile) Size() (int64, error) { return watched(f.watch, f.file.Size) }
func (f *watchedFile) Sync() error          { return f.watch.do(f.file.Sync) }

func (f *watchedFile) Truncate(size int64) error {
	return f.watch.do(func() error { return f.file.Truncate(size) })
}

func (f *watchedFile) Allocate(size int64) error {
	return f.watch.do(func() error { return f.file.Allocate(size) })
}

func (f *watchedFile) WriteOut(position, length int64) error {
	return f.watch.do(func() error { return f.file.WriteOut(position, length) })
}

func (f *watchedFile) Reserve(position, length int64) {
	if !f.watch.detached.Load() {
		defer f.watch.begin().End()
		f.file.Reserve(position, length)
	}
}

func (f *watchedFile) Close() error {
	defer f.watch.begin().End()
	return f.file.Close()
}
