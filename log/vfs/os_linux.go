package vfs

import (
	"os"

	"golang.org/x/sys/unix"
)

// lockFile takes an open file description lock. It conflicts with the process-wide fcntl
// lock that Kafka takes, and unlike that one also with a second lock in the same process.
func lockFile(file *os.File) error {
	return unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
}

// blockUnit is the size of the blocks that statfs counts.
func blockUnit(volume *unix.Statfs_t) int64 {
	return int64(volume.Frsize) //nolint:unconvert // 32 bits on some architectures
}
