package store

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/ottla-dev/ottla/log"
)

func (d *directory) pathOf(id log.ID) string { return filepath.Join(d.Path, id.String()) }

// markedPath is a new path for a directory that is no longer, or not yet, a log.
func (d *directory) markedPath(id log.ID, suffix string) string {
	return filepath.Join(d.Path, markedName(id, suffix))
}

// vacate renames the directory of a closed log, without a sync, and returns its new path. In a
// directory that has failed it stays, for a start that finds it working to judge.
func (d *directory) vacate(id log.ID, suffix string) (string, error) {
	to := d.markedPath(id, suffix)
	if d.Err() != nil {
		return to, nil
	}
	err := d.WithSpare(func() error { return d.FS.Rename(d.pathOf(id), to) }) // a new name may need a block
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	d.leftovers.addVacating(nameOf(id), to)
	return to, nil
}

// discardCopy durably takes the name from a copy that is not needed, and leaves it to the trash. It
// does not become a deleted log, because that would tell a start that the log may be missing.
func (d *directory) discardCopy(path string, id log.ID) error {
	to := d.markedPath(id, futureSuffix)
	err := d.FS.Rename(path, to)
	if err == nil {
		d.addTrash(to, 0)
	} else if !errors.Is(err, fs.ErrNotExist) { // an earlier call may have failed in the sync
		return err
	}
	return d.FS.SyncDir(d.Path)
}

// addTrash has a directory emptied within a second, and removed once the catalogs have a change.
func (d *directory) addTrash(path string, change uint64) {
	if d.Err() == nil {
		d.leftovers.addTrash(path, change)
	}
}

// emptyTrash frees the space of the trash, even if a catalog cannot be written because its disk is
// full or hangs. Only the names have to wait for that. Calls must not overlap.
func (d *directory) emptyTrash() error {
	trash, vacating := d.leftovers.pending()
	if d.Err() != nil || len(trash)+len(vacating) == 0 {
		return nil
	}
	// No file may go while a power cut could still give its directory the log's name back.
	if len(vacating) > 0 || slices.ContainsFunc(trash, func(t *trashed) bool { return !t.emptied }) {
		if err := d.FS.SyncDir(d.Path); err != nil {
			return err
		}
		d.leftovers.forgetVacating(vacating)
	}
	var errs []error
	removed := map[*trashed]bool{}
	for _, t := range trash {
		var err error
		if !t.emptied {
			err = d.removeContents(t.path)
			t.emptied = err == nil
			t.tried.Store(true)
		}
		if t.emptied && t.change <= d.store.catalogued() {
			err = d.FS.RemoveAll(t.path)
			removed[t] = err == nil
		}
		errs = append(errs, err)
	}
	d.leftovers.forgetTrash(removed)
	return errors.Join(errs...)
}

// removeContents takes one file at a time, so that a large log does not look like a stall.
func (d *directory) removeContents(path string) error {
	entries, err := d.FS.ReadDir(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if err := d.FS.RemoveAll(filepath.Join(path, entry.Name())); err != nil {
			return err
		}
	}
	return err
}
