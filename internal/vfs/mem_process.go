package vfs

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// A processFS is a [Mem] as one process sees it.
type processFS struct {
	mem     *Mem
	process int
}

// attempt asks for an injected fault, then calls act with it under the lock, if the process
// is still alive.
func (v *processFS) attempt(op Op, path string, act func(fault error) error) error {
	m := v.mem
	m.mu.Lock()
	var fault error
	if inject := m.inject; inject != nil && m.process == v.process {
		m.mu.Unlock()
		fault = inject(op, path)
		m.mu.Lock()
	}
	defer m.mu.Unlock()
	err := ErrKilled
	if m.process == v.process {
		err = act(fault)
	}
	if err != nil {
		return &fs.PathError{Op: string(op), Path: path, Err: err}
	}
	return nil
}

// do is attempt for an operation that has no effect when it fails.
func (v *processFS) do(op Op, path string, act func() error) error {
	return v.attempt(op, path, func(fault error) error {
		if fault != nil {
			return fault
		}
		return act()
	})
}

func components(path string) []string {
	return strings.FieldsFunc(filepath.Clean("/"+path), func(r rune) bool { return r == '/' })
}

// resolve finds a path's entry and its inode, which is nil if only the last name is missing.
func (v *processFS) resolve(path string) (entry, *inode, error) {
	at, node := entry{}, v.mem.root
	for _, name := range components(path) {
		switch {
		case node == nil:
			return entry{}, nil, syscall.ENOENT
		case !node.isDir():
			return entry{}, nil, syscall.ENOTDIR
		}
		at, node = entry{node, name}, node.entries[name]
	}
	return at, node, nil
}

// existing is do for an operation on a path that must exist.
func (v *processFS) existing(op Op, path string, act func(entry, *inode) error) error {
	return v.do(op, path, func() error {
		at, node, err := v.resolve(path)
		if err != nil {
			return err
		}
		if node == nil {
			return syscall.ENOENT
		}
		return act(at, node)
	})
}

func (v *processFS) open(name string, flag int) (*inode, error) {
	at, node, err := v.resolve(name)
	switch {
	case err != nil:
		return nil, err
	case node == nil && flag&os.O_CREATE == 0:
		return nil, syscall.ENOENT
	case node == nil:
		node = newFile()
		v.mem.link(binding{at, node})
	case flag&os.O_CREATE != 0 && flag&os.O_EXCL != 0:
		return nil, syscall.EEXIST
	case node.isDir():
		return nil, syscall.EISDIR
	case flag&os.O_TRUNC != 0:
		node.truncate(0)
	}
	return node, nil
}

func (v *processFS) OpenFile(name string, flag int) (file File, err error) {
	op := OpOpen
	if flag&os.O_CREATE != 0 {
		op = OpCreate
	}
	err = v.do(op, name, func() error {
		node, err := v.open(name, flag)
		if err == nil {
			v.mem.openFiles++
			file = &memFile{fsys: v, node: node, path: name, access: flag & syscall.O_ACCMODE}
		}
		return err
	})
	return file, err
}

func (v *processFS) MkdirAll(dir string) error {
	return v.do(OpMkdir, dir, func() error {
		node := v.mem.root
		for _, name := range components(dir) {
			if node.entries[name] == nil {
				v.mem.link(binding{entry{node, name}, newDir()})
			}
			node = node.entries[name]
			if !node.isDir() {
				return syscall.ENOTDIR
			}
		}
		return nil
	})
}

func (v *processFS) Remove(name string) error {
	return v.existing(OpRemove, name, func(at entry, node *inode) error {
		if len(node.entries) > 0 {
			return syscall.ENOTEMPTY
		}
		return v.unlink(at, node)
	})
}

func (v *processFS) RemoveAll(name string) error {
	if err := v.existing(OpRemove, name, v.unlink); !os.IsNotExist(err) {
		return err
	}
	return nil
}

// unlink removes a tree one name at a time, so that a power cut can leave any part of it.
func (v *processFS) unlink(at entry, node *inode) error {
	if node == v.mem.root {
		return syscall.EBUSY
	}
	for _, name := range node.names() {
		if err := v.unlink(entry{node, name}, node.entries[name]); err != nil {
			return err
		}
	}
	v.mem.link(binding{at, nil})
	return nil
}

func (v *processFS) Rename(from, to string) error {
	return v.existing(OpRename, from, func(source entry, node *inode) error {
		target, replaced, err := v.resolve(to)
		switch {
		case err != nil:
			return err
		case replaced != nil && replaced.isDir():
			return syscall.EEXIST
		case replaced != nil && node.isDir():
			return syscall.ENOTDIR
		case node == v.mem.root, strings.HasPrefix(filepath.Clean("/"+to), filepath.Clean("/"+from)+"/"):
			return syscall.EINVAL
		}
		v.mem.link(binding{source, nil}, binding{target, node})
		return nil
	})
}

func (v *processFS) ReadDir(dir string) (list []fs.DirEntry, err error) {
	err = v.existing(OpReadDir, dir, func(_ entry, node *inode) error {
		if !node.isDir() {
			return syscall.ENOTDIR
		}
		for _, name := range node.names() {
			list = append(list, fs.FileInfoToDirEntry(node.entries[name].info(name)))
		}
		return nil
	})
	return list, err
}

func (v *processFS) Stat(name string) (info fs.FileInfo, err error) {
	err = v.existing(OpStat, name, func(_ entry, node *inode) error {
		info = node.info(filepath.Base(name))
		return nil
	})
	return info, err
}

func (v *processFS) SyncDir(dir string) error {
	return v.existing(OpSyncDir, dir, func(_ entry, node *inode) error {
		v.mem.syncDir(node)
		return nil
	})
}

func (v *processFS) Usage(dir string) (total, usable int64, err error) {
	err = v.existing(OpStat, dir, func(entry, *inode) error {
		total = v.mem.capacity
		usable = v.mem.room()
		return nil
	})
	return total, usable, err
}

// OpenVolume treats each directory as a volume of its own.
func (v *processFS) OpenVolume(dir string) (Volume, error) { return memVolume{v, dir}, nil }

type memVolume struct {
	fsys *processFS
	dir  string
}

func (memVolume) Close() error { return nil }

func (v memVolume) Holds(path string) bool { return strings.HasPrefix(path, v.dir+"/") }

func (v memVolume) Sync() error {
	return v.fsys.existing(OpSyncVolume, v.dir, func(_ entry, node *inode) error {
		v.fsys.mem.syncTree(node)
		return nil
	})
}

func (v *processFS) Lock(name string) (lock io.Closer, err error) {
	err = v.do(OpLock, name, func() error {
		node, err := v.open(name, os.O_CREATE)
		if err != nil {
			return err
		}
		if v.mem.locks[node] {
			return ErrLocked
		}
		v.mem.locks[node] = true
		v.mem.openFiles++
		lock = &memFile{fsys: v, node: node, path: name, holdsLock: true}
		return nil
	})
	return lock, err
}

type memFile struct {
	fsys      *processFS
	node      *inode
	path      string
	access    int // os.O_RDONLY, os.O_WRONLY or os.O_RDWR
	holdsLock bool
	closed    bool
}

// usable says why the file cannot be read or written at a position. forbidden is the access
// mode that rules the operation out.
func (f *memFile) usable(forbidden int, position int64) error {
	switch {
	case f.closed:
		return fs.ErrClosed
	case f.access == forbidden:
		return syscall.EBADF
	case position < 0:
		return syscall.EINVAL
	}
	return nil
}

func (f *memFile) ReadAt(p []byte, position int64) (n int, err error) {
	err = f.fsys.do(OpRead, f.path, func() error {
		err := f.usable(os.O_WRONLY, position)
		if err == nil && position < int64(len(f.node.data)) {
			n = copy(p, f.node.data[position:])
		}
		return err
	})
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

func (f *memFile) WriteAt(p []byte, position int64) (n int, err error) {
	err = f.fsys.attempt(OpWrite, f.path, func(fault error) error {
		if err := f.usable(os.O_RDONLY, position); err != nil {
			return err
		}
		n = len(p)
		if fault != nil && n > 0 {
			n = f.fsys.mem.random.IntN(n)
		}
		if m := f.fsys.mem; m.filled {
			if fits := max(0, f.node.usedBytes()+m.room()-position); fits < int64(n) {
				n, fault = int(fits), syscall.ENOSPC
			}
		}
		f.node.write(p[:n], int(position))
		return fault
	})
	return n, err
}

func (f *memFile) Truncate(size int64) error {
	return f.fsys.do(OpTruncate, f.path, func() error {
		err := f.usable(os.O_RDONLY, size)
		if err == nil {
			f.node.truncate(int(size))
		}
		return err
	})
}

func (f *memFile) Size() (size int64, err error) {
	err = f.fsys.do(OpStat, f.path, func() error {
		if f.closed {
			return fs.ErrClosed
		}
		size = int64(len(f.node.data))
		return nil
	})
	return size, err
}

func (*memFile) Reserve(int64, int64) {}

// WriteOut does nothing, since a power cut may take what it has sent.
func (*memFile) WriteOut(int64, int64) error { return nil }

func (f *memFile) Allocate(size int64) error {
	return f.fsys.do(OpAllocate, f.path, func() error {
		if err := f.usable(os.O_RDONLY, size); err != nil {
			return err
		}
		if size > f.node.usedBytes()+f.fsys.mem.room() {
			return syscall.ENOSPC
		}
		f.node.allocated = max(f.node.allocated, size)
		return nil
	})
}

func (f *memFile) Sync() error {
	return f.fsys.attempt(OpSync, f.path, func(fault error) error {
		switch {
		case f.closed:
			return fs.ErrClosed
		case fault != nil:
			clear(f.node.dirty)
		default:
			f.node.sync()
		}
		return fault
	})
}

func (f *memFile) Close() error {
	m := f.fsys.mem
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.process != f.fsys.process:
		return &fs.PathError{Op: "close", Path: f.path, Err: ErrKilled}
	case f.closed:
		return &fs.PathError{Op: "close", Path: f.path, Err: fs.ErrClosed}
	}
	f.closed = true
	m.openFiles--
	if f.holdsLock {
		delete(m.locks, f.node)
	}
	return nil
}
