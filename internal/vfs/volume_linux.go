package vfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// OpenVolume supports only ext4, XFS and Btrfs, since syncfs may do nothing on other file systems.
func (osFS) OpenVolume(dir string) (Volume, error) {
	var kind unix.Statfs_t
	var stat unix.Stat_t
	if err := errors.Join(unix.Statfs(dir, &kind), unix.Stat(dir, &stat)); err != nil {
		return nil, &fs.PathError{Op: "stat", Path: dir, Err: err}
	}
	switch uint32(kind.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC:
	default:
		return nil, errors.ErrUnsupported
	}
	if !syncfsReportsErrors() {
		return nil, errors.ErrUnsupported
	}
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	return osVolume{dir: file, stat: stat}, nil
}

// syncfsReportsErrors reports whether the kernel is Linux 5.17 or later. Before 5.8 syncfs ignored failed
// writes of data, and until 5.17 those of the file system's own journal.
func syncfsReportsErrors() bool {
	var system unix.Utsname
	if unix.Uname(&system) != nil {
		return false
	}
	var major, minor int
	_, err := fmt.Sscanf(unix.ByteSliceToString(system.Release[:]), "%d.%d", &major, &minor)
	return err == nil && (major > 5 || major == 5 && minor >= 17)
}

type osVolume struct {
	dir  *os.File
	stat unix.Stat_t
}

func (v osVolume) Close() error { return v.dir.Close() }

func (v osVolume) Holds(path string) bool {
	var stat unix.Stat_t
	return unix.Stat(path, &stat) == nil && stat.Dev == v.stat.Dev
}

func (v osVolume) Sync() error {
	if err := unix.Syncfs(int(v.dir.Fd())); err != nil {
		return &fs.PathError{Op: "syncfs", Path: v.dir.Name(), Err: err}
	}
	// On ext4 without a journal, syncfs writes the last metadata after it has flushed the disk's cache.
	return v.dir.Sync()
}
