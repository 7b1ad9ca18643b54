package store

import (
	"path/filepath"
	"slices"
	"strings"
)

// IgnoresCase reports whether file names in any of the directories do, as by default on macOS. Topics
// whose names differ only in case would have the same directories there.
func (d *Dirs) IgnoresCase() bool {
	return slices.ContainsFunc(d.dirs, func(dir *dataDir) bool {
		if dir.failure != nil {
			return false
		}
		_, err := d.fsys.Stat(filepath.Join(dir.path, strings.ToUpper(lockFile)))
		return err == nil
	})
}
