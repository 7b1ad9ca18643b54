package vfs

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
)

var (
	// ErrDamaged means that a versioned file is cut short or fails its checksum.
	ErrDamaged = errors.New("file is damaged")
	// ErrNewer means that a versioned file is intact, but in a format that we do not know.
	ErrNewer = errors.New("file was written by a newer release of Ottla")
)

// IsLost tells a file that is missing or damaged from one that merely could not be read.
func IsLost(err error) bool { return errors.Is(err, os.ErrNotExist) || errors.Is(err, ErrDamaged) }

// TempSuffix ends the name of the file that [Replace] writes first. A crash can leave one
// behind; the next Replace reuses it.
const TempSuffix = ".tmp"

// A versioned file is: magic, version (uint16), payload, CRC-32C of all before it (uint32).
// Numbers are big-endian.
const (
	versionedMagic = "OTLA"
	payloadAt      = len(versionedMagic) + 2
)

// ReadFile reads a whole file.
func ReadFile(fsys FS, name string) ([]byte, error) {
	file, err := fsys.OpenFile(name, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	size, err := file.Size()
	if err != nil {
		return nil, err
	}
	data := make([]byte, size)
	n, err := file.ReadAt(data, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return data[:n], nil
}

// Replace durably sets a file's contents. A crash leaves either the old or the new.
// Calls for one name must not overlap.
func Replace(fsys FS, name string, data []byte) error {
	temp := name + TempSuffix
	file, err := fsys.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(data, 0)
	if err == nil {
		err = file.Sync()
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	if err := fsys.Rename(temp, name); err != nil {
		return err
	}
	return fsys.SyncDir(filepath.Dir(name))
}

// WriteVersioned is [Replace] for a file that carries a format version and a checksum.
func WriteVersioned(fsys FS, name string, version uint16, payload []byte) error {
	data := make([]byte, 0, payloadAt+len(payload)+crc32.Size)
	data = append(data, versionedMagic...)
	data = binary.BigEndian.AppendUint16(data, version)
	data = append(data, payload...)
	return Replace(fsys, name, binary.BigEndian.AppendUint32(data, checksum(data)))
}

// ReadVersioned reads what [WriteVersioned] wrote. It fails with [ErrDamaged], or with
// [ErrNewer] if the version is above newest.
func ReadVersioned(fsys FS, name string, newest uint16) (version uint16, payload []byte, err error) {
	data, err := ReadFile(fsys, name)
	if err != nil {
		return 0, nil, err
	}
	end := len(data) - crc32.Size
	if end < payloadAt || string(data[:len(versionedMagic)]) != versionedMagic ||
		binary.BigEndian.Uint32(data[end:]) != checksum(data[:end]) {
		return 0, nil, fmt.Errorf("%q: %w", name, ErrDamaged)
	}
	version = binary.BigEndian.Uint16(data[len(versionedMagic):])
	if version > newest {
		return 0, nil, fmt.Errorf("%q: %w (format %d, this release reads up to %d): upgrade",
			name, ErrNewer, version, newest)
	}
	return version, data[payloadAt:end], nil
}

func checksum(data []byte) uint32 {
	return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli))
}
