package store

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/ottla-dev/ottla/log"
)

func (d *directory) pathOf(id log.ID) string { return filepath.Join(d.Path, id.String()) }

// taggedPath returns a new path for a directory that is no longer, or not yet, a log.
func (d *directory) taggedPath(id log.ID, suffix string) string {
	return filepath.Join(d.Path, taggedName(id, suffix))
}

// vacate renames the directory of a closed log, without a sync, and returns its new path. In a failed log
// directory it renames nothing, and leaves the log to a later start.
func (d *directory) vacate(id log.ID, suffix string) (string, error) {
	to := d.taggedPath(id, suffix)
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

// discardCopy durably renames a copy that is not needed, and adds it to the trash. It uses "-future" and
// not "-delete", which would tell a start that the log itself was deleted and hide its loss.
func (d *directory) discardCopy(path string, id log.ID) error {
	to := d.taggedPath(id, futureSuffix)
	err := d.FS.Rename(path, to)
	if err == nil {
		d.addTrash(to, 0)
	} else if !errors.Is(err, fs.ErrNotExist) { // an earlier call may have failed in the sync
		return err
	}
	return d.FS.SyncDir(d.Path)
}

// addTrash schedules a directory to be emptied within a second, and to be removed once every catalog has
// the change with that number.
func (d *directory) addTrash(path string, change uint64) {
	if d.Err() == nil {
		d.leftovers.addTrash(path, change)
	}
}

// emptyTrash removes the files in the trash, even if a catalog cannot be written because its disk is full
// or hangs. Only the empty directories wait for the catalogs. Calls must not overlap.
func (d *directory) emptyTrash() error {
	trash, vacating := d.leftovers.pending()
	if d.Err() != nil || len(trash)+len(vacating) == 0 {
		return nil
	}
	// Make the renamings durable first. Otherwise a power cut could give a half-emptied directory the log's
	// name back.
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

// removeContents removes one file at a time, so that removing a large log does not look like a stall.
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
