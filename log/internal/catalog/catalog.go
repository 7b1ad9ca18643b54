// Package catalog reads and writes ottla.catalog and ottla.amendments, which list a broker's logs.
//
// The catalog lets a start notice that a log has vanished. It also holds the broker epoch of a clean stop,
// as Kafka's .kafka_cleanshutdown file does (KIP-966).
//
// A file's version is the format level at which it was written. docs/internals/formats.md has the bytes.
package catalog

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log"
)

// The names of the files, in each entry of log.dirs.
const (
	File           = "ottla.catalog"
	AmendmentsFile = "ottla.amendments"
)

// Unclean is the CleanEpoch of a broker that is running, or that did not stop cleanly.
const Unclean = -1

const (
	version1 = 1
	version2 = 2
)

// A Catalog lists the logs that have synced data, so that the loss of one is noticed. Every log
// directory has a copy that covers all of them, so the loss of a whole directory is noticed too.
type Catalog struct {
	CleanEpoch int64 // the broker epoch of a clean stop, or Unclean
	Logs       []log.ID
}

// Amendments say which logs a catalog has gained (true) and lost (false) since it was written. With them, a
// change to a large catalog does not rewrite all of it.
//
// A crash can leave old amendments beside a newer catalog. That is harmless: they only put their entries
// back to what they were before that catalog was written.
type Amendments map[log.ID]bool

// Read returns a directory's catalog with its amendments, and the level that it was written at.
func Read(fsys vfs.FS, dir string) (Catalog, format.Level, error) {
	c, level, err := read(fsys, filepath.Join(dir, File), decodeCatalogV1, decodeCatalogV2)
	if err != nil {
		return Catalog{}, 0, err
	}
	a, _, err := read(fsys, filepath.Join(dir, AmendmentsFile), decodeAmendmentsV1, decodeAmendmentsV2)
	if errors.Is(err, fs.ErrNotExist) {
		return c, level, nil
	} else if err != nil {
		return Catalog{}, 0, err
	}
	c.Logs = slices.DeleteFunc(c.Logs, func(id log.ID) bool {
		_, amended := a[id]
		return amended
	})
	for id, listed := range a {
		if listed {
			c.Logs = append(c.Logs, id)
		}
	}
	slices.SortFunc(c.Logs, log.ID.Compare)
	return c, level, nil
}

func read[T any](fsys vfs.FS, path string, v1, v2 func([]byte) (T, bool)) (T, format.Level, error) {
	var none T
	version, payload, err := vfs.ReadVersioned(fsys, path, version2)
	if err != nil {
		return none, 0, err
	}
	decode, level := v1, format.Level1
	if version == version2 {
		decode, level = v2, format.Level2
	}
	value, ok := decode(payload)
	if !ok {
		return none, 0, fmt.Errorf("%q: %w", path, vfs.ErrDamaged)
	}
	return value, level, nil
}

// Write durably replaces a directory's catalog, and removes its amendments.
func (c Catalog) Write(fsys vfs.FS, dir string, level format.Level) error {
	err := write(fsys, filepath.Join(dir, File), level, c, encodeCatalogV1, encodeCatalogV2)
	if err != nil {
		return err
	}
	err = fsys.Remove(filepath.Join(dir, AmendmentsFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return fsys.SyncDir(dir)
}

// Write durably replaces a directory's amendments.
func (a Amendments) Write(fsys vfs.FS, dir string, level format.Level) error {
	path := filepath.Join(dir, AmendmentsFile)
	return write(fsys, path, level, a, encodeAmendmentsV1, encodeAmendmentsV2)
}

func write[T any](
	fsys vfs.FS, path string, level format.Level, value T, v1 func(T) []byte, v2 func(T) ([]byte, error),
) error {
	if level < format.Level2 {
		return vfs.WriteVersioned(fsys, path, version1, v1(value))
	}
	payload, err := v2(value)
	if err != nil {
		return err
	}
	return vfs.WriteVersioned(fsys, path, version2, payload)
}

// WriteUnclean writes the catalog as that of an unclean stop. It also works on a full disk, which must not
// keep the broker from starting and freeing space. There it empties the file, which then reads as damaged
// and therefore as unclean.
func (c Catalog) WriteUnclean(fsys vfs.FS, dir string, level format.Level) error {
	c.CleanEpoch = Unclean
	if err := c.Write(fsys, dir, level); !log.IsExhaustion(err) {
		return err
	}
	file, err := fsys.OpenFile(filepath.Join(dir, File), os.O_WRONLY|os.O_TRUNC)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close(), fsys.SyncDir(dir))
}
