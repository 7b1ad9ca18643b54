package store

import (
	"path/filepath"
	"slices"
	"strings"
)

// IgnoresCase reports whether any of the directories ignores case in file names, as macOS does by default.
// Topics whose names differ only in case would share their directories there.
func (d *Dirs) IgnoresCase() bool {
	return slices.ContainsFunc(d.dirs, func(dir *dataDir) bool {
		if dir.failure != nil {
			return false
		}
		_, err := d.fsys.Stat(filepath.Join(dir.path, strings.ToUpper(lockFile)))
		return err == nil
	})
}
