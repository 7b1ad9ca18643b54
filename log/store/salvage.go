package store

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/internal/catalog"
	"github.com/ottla-dev/ottla/log/internal/journal"
)

// Salvage implements "ottla log repair". It removes the damage from a partition of a stopped broker for
// good, and returns what it has removed. Every valid batch keeps its offsets. The broker's last stop no
// longer counts as clean.
func Salvage(fsys vfs.FS, path string) ([]log.Damage, error) {
	dir := filepath.Join(path, "..")
	c, level, err := catalog.Read(fsys, dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%q is not in one of Ottla's data directories", path)
	} else if err != nil && !vfs.IsLost(err) {
		return nil, err
	}
	lock, err := fsys.Lock(filepath.Join(dir, lockFile))
	if errors.Is(err, vfs.ErrLocked) {
		return nil, fmt.Errorf("%w: stop it first", err)
	} else if err != nil {
		return nil, err
	}
	defer lock.Close()

	// Salvage moves batches within their files, after which the journal's positions would be wrong. So the
	// journal is drained first.
	j, _, err := journal.Open(journal.Options{FS: fsys, Dir: dir})
	if err == nil {
		err = log.DrainJournal(fsys, j, path)
	}
	if err != nil {
		return nil, err
	}
	stored, err := log.Inspect(fsys, path)
	if err != nil {
		return nil, err
	}
	dropped, err := stored.Verify()
	if err != nil || len(dropped) == 0 {
		return nil, err
	}
	if err := c.WriteUnclean(fsys, dir, level); err != nil {
		return nil, err
	}
	if err := stored.Salvage(dropped); err != nil {
		return nil, err
	}
	return dropped, nil
}

// PartitionDirs lists the partition directories in a data directory. If dir is not a data directory, it
// returns dir itself.
func PartitionDirs(fsys vfs.FS, dir string) ([]string, error) {
	entries, err := fsys.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == catalog.File }) {
		return []string{dir}, nil
	}
	var paths []string
	for _, entry := range entries {
		if _, ok := new(Dirs).partitionIn(dir, entry); ok {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths, nil
}
