// Package vfs is the file system as the broker sees it. [OS] is the real one. [Mem] is one in memory that
// can crash and fail, for tests and the simulation. A [Watch] wraps either, to notice a disk that hangs.
//
// Both guarantee only what POSIX does. A write is durable after [File.Sync], and a name that was created,
// renamed or removed is durable after [FS.SyncDir] on its directory. [Replace] and [WriteVersioned] combine
// these steps to replace a small file atomically.
//
// This package is not for use outside Ottla and may change in any release.
package vfs

import (
	"errors"
	"io"
	"io/fs"
	"unsafe"
)

// ErrLocked means that another broker, in this process or another, holds the lock.
var ErrLocked = errors.New("locked by another broker")

// FS is a file system. Its methods behave like the functions of the same name in package os, so errors can
// be tested against [fs.ErrNotExist] and [fs.ErrExist].
type FS interface {
	// OpenFile takes [Direct] and the flags of [os.OpenFile], except os.O_APPEND.
	OpenFile(name string, flag int) (File, error)
	MkdirAll(dir string) error
	Remove(name string) error
	RemoveAll(name string) error
	Rename(from, to string) error
	// ReadDir lists a directory, sorted by name.
	ReadDir(dir string) ([]fs.DirEntry, error)
	Stat(name string) (fs.FileInfo, error)
	// SyncDir makes the directory's entries durable, but not its own name.
	SyncDir(dir string) error
	// Lock creates the file if need be and locks it until Close or the end of the process.
	// It fails with [ErrLocked] rather than wait, and also excludes Apache Kafka's lock.
	Lock(name string) (io.Closer, error)
	// Usage gives the size of the volume that holds dir and the bytes that we may still use.
	Usage(dir string) (total, usable int64, err error)
	// OpenVolume fails with [errors.ErrUnsupported] where the volume of dir cannot be synced as a whole.
	OpenVolume(dir string) (Volume, error)
}

// A Volume is a mounted file system. One sync of it costs far less than one of each of many files.
type Volume interface {
	io.Closer
	// Holds reports whether a path lies on the volume. A symbolic link or a mount may lead off it.
	Holds(path string) bool
	// Sync makes all writes and names on the volume durable, also those of other programs. It fails if
	// any write has failed since the last call, or since the volume was opened. Calls must not overlap.
	Sync() error
}

// Direct is a flag of OpenFile that makes reads and writes bypass the page cache, where the file system
// supports that. Each must then be whole blocks of an [AlignedBuffer], at a block boundary. A write still
// needs a sync.
const Direct = 1 << 30

// BlockSize is a multiple of the sector size of any disk.
const BlockSize = 4096

// AlignedBuffer returns a zeroed buffer that is aligned for writes with [Direct].
func AlignedBuffer(size int) []byte {
	buffer := make([]byte, size+BlockSize)
	skip := -int(uintptr(unsafe.Pointer(unsafe.SliceData(buffer)))) & (BlockSize - 1)
	return buffer[skip : skip+size : skip+size]
}

// File is an open file, safe for concurrent use. It stays usable after its name is renamed
// or removed. Real files also implement [syscall.Conn], for sendfile.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Size() (int64, error)
	Truncate(size int64) error
	// Reserve hints that length bytes will be written from position on. It may set disk space aside,
	// which Truncate gives back, but changes neither the file's size nor its contents.
	Reserve(position, length int64)
	// Allocate makes the file own disk space for its first size bytes, which Truncate gives back. It may
	// lengthen the file with zeros. On a copy-on-write file system it does not guarantee that space.
	Allocate(size int64) error
	// WriteOut sends a part of the file to the disk and waits for that, where the system can. It makes
	// nothing durable, and only leaves less for Sync to do. Its failure is a failed sync: the kernel will
	// not report the same error again.
	WriteOut(position, length int64) error
	Sync() error
}
