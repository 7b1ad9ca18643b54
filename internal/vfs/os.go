package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// Other users of the machine get no access, since reading the files would bypass authentication and ACLs.
// The umask narrows these modes further.
const (
	fileMode = 0o660
	dirMode  = 0o770
)

// OS returns the real file system.
func OS() FS { return osFS{} }

type osFS struct{}

// OpenFile avoids os.OpenFile, which spends five system calls on offering each file to the poller.
func (osFS) OpenFile(name string, flag int) (File, error) {
	if flag&Direct != 0 {
		flag = flag&^Direct | directFlag
	}
	for {
		fd, err := unix.Open(name, flag|unix.O_CLOEXEC, fileMode)
		switch {
		case err == nil:
			return osFile{os.NewFile(uintptr(fd), name)}, nil
		case errors.Is(err, unix.EINVAL) && flag&directFlag != 0: // the file system has no direct writes
			flag &^= directFlag
		case !errors.Is(err, unix.EINTR):
			return nil, &fs.PathError{Op: "open", Path: name, Err: err}
		}
	}
}

func (osFS) MkdirAll(dir string) error                 { return os.MkdirAll(dir, dirMode) }
func (osFS) Remove(name string) error                  { return os.Remove(name) }
func (osFS) RemoveAll(name string) error               { return os.RemoveAll(name) }
func (osFS) Rename(from, to string) error              { return os.Rename(from, to) }
func (osFS) ReadDir(dir string) ([]fs.DirEntry, error) { return os.ReadDir(dir) }
func (osFS) Stat(name string) (fs.FileInfo, error)     { return os.Stat(name) }

func (osFS) SyncDir(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

func (osFS) Lock(name string) (io.Closer, error) {
	file, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE, fileMode)
	if err != nil {
		return nil, err
	}
	if err := lockFile(file); err != nil {
		file.Close()
		if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
			err = ErrLocked
		}
		return nil, &fs.PathError{Op: "lock", Path: name, Err: err}
	}
	return file, nil
}

func (osFS) Usage(dir string) (total, usable int64, err error) {
	var volume unix.Statfs_t
	if err := unix.Statfs(dir, &volume); err != nil {
		return 0, 0, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	unit := blockUnit(&volume)
	return int64(volume.Blocks) * unit, int64(volume.Bavail) * unit, nil
}

type osFile struct{ *os.File }

func (f osFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// appendZeros is Allocate where the file system has no call for it.
func (f osFile) appendZeros(size int64) error {
	end, err := f.Size()
	zeros := make([]byte, 256<<10)
	for ; err == nil && end < size; end += int64(len(zeros)) {
		_, err = f.WriteAt(zeros[:min(int64(len(zeros)), size-end)], end)
	}
	return err
}
