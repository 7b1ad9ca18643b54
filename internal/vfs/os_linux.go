package vfs

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// lockFile takes an open file description lock. It conflicts with the process-wide fcntl lock that Kafka
// takes. Unlike that lock, it also conflicts with a second lock in the same process.
func lockFile(file *os.File) error {
	return unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
}

// blockUnit is the size of the blocks that statfs counts.
func blockUnit(volume *unix.Statfs_t) int64 {
	return int64(volume.Frsize) //nolint:unconvert // 32 bits on some architectures
}

// Reserve preallocates only on ext4, where that saves the accounting for each block, a third of a write's
// cost. XFS preallocates by itself, and Btrfs would stop compressing. It does nothing on a volume that is
// three quarters full.
func (f osFile) Reserve(position, length int64) {
	raw, err := f.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) { // a write reports whatever is wrong
		var volume unix.Statfs_t
		if unix.Fstatfs(int(fd), &volume) == nil && volume.Type == unix.EXT4_SUPER_MAGIC &&
			volume.Bavail > volume.Blocks/4 {
			_ = unix.Fallocate(int(fd), unix.FALLOC_FL_KEEP_SIZE, position, length)
		}
	})
}

func (f osFile) Allocate(size int64) error {
	for {
		err := unix.Fallocate(int(f.Fd()), 0, 0, size)
		switch {
		case err == nil:
			return nil
		case errors.Is(err, unix.EOPNOTSUPP):
			return f.appendZeros(size)
		case !errors.Is(err, unix.EINTR):
			return &fs.PathError{Op: "allocate", Path: f.Name(), Err: err}
		}
	}
}

const directFlag = unix.O_DIRECT

// Sync uses fdatasync, since syncing the file's times would cost another write.
func (f osFile) Sync() error { return f.sync(unix.Fdatasync) }

func (f osFile) WriteOut(position, length int64) error {
	const flags = unix.SYNC_FILE_RANGE_WAIT_BEFORE | unix.SYNC_FILE_RANGE_WRITE | unix.SYNC_FILE_RANGE_WAIT_AFTER
	err := f.sync(func(fd int) error { return unix.SyncFileRange(fd, position, length, flags) })
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, unix.EPERM) { // a sandbox may lack or forbid the call
		return nil
	}
	return err
}

// sync repeats a system call for as long as signals interrupt it.
func (f osFile) sync(call func(fd int) error) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	var failure error
	err = raw.Control(func(fd uintptr) {
		for failure = unix.EINTR; errors.Is(failure, unix.EINTR); {
			failure = call(int(fd))
		}
	})
	if failure != nil {
		return &fs.PathError{Op: "sync", Path: f.Name(), Err: failure}
	}
	return err
}
