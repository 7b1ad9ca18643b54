//go:build !linux

package vfs

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// lockFile uses flock, which on macOS and the BSDs conflicts with Kafka's fcntl lock too.
func lockFile(file *os.File) error {
	return unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
}

// blockUnit is the size of the blocks that statfs counts.
func blockUnit(volume *unix.Statfs_t) int64 { return int64(volume.Bsize) }

const directFlag = 0

func (osFS) OpenVolume(string) (Volume, error) { return nil, errors.ErrUnsupported }

func (osFile) Reserve(int64, int64) {}

func (f osFile) Allocate(size int64) error { return f.appendZeros(size) }

func (osFile) WriteOut(int64, int64) error { return nil }
