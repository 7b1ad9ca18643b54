package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/ottla-dev/ottla/log"
)

// strayCheckInterval is how soon the store notices that the operator has taken a stray away.
const strayCheckInterval = 2 * time.Second

// Strays lists the directories that were set aside for the operator, by this process or an earlier
// one. The store never deletes one.
func (s *Store) Strays() (paths []string) {
	for _, d := range s.dirs {
		paths = append(paths, d.leftovers.strayPaths()...)
	}
	return paths
}

// LogsAndOldCopies lists all logs and old copies, in no order. The IDs of old copies have no topic name.
func (s *Store) LogsAndOldCopies() []log.ID {
	ids := s.OldCopies()
	for _, h := range s.logs.all() {
		ids = append(ids, h.ID())
	}
	return ids
}

// Appeared reports that the start found a log with records which the broker did not have when it stopped.
// Somebody has put it there, so a deletion that is still pending cannot have been meant for it.
func (s *Store) Appeared(id log.ID) bool { return s.start.appeared[id] }

// MakeStray closes a log, if it exists, and makes strays of its directory and of any old copy.
func (s *Store) MakeStray(id log.ID, why string) error {
	h, err := s.logs.lockName(nameOf(id))
	if err != nil {
		return err
	}
	defer s.logs.unlockName(nameOf(id))
	s.logs.release(id)
	if h.Log != nil && h.ID() == id {
		h.Close()
		if err := s.dirOf(h).awaitMakeStray(s.dirOf(h).pathOf(id), why); err != nil {
			return err
		}
		s.logs.remove(h)
		s.recatalog(id)
	}
	// The old copies go last. If the log outlived them in a crash, it might no longer count as partial.
	for _, d := range s.dirs {
		for _, path := range d.leftovers.oldCopiesOf(id) {
			if err := d.awaitMakeStray(path, why); err != nil {
				return err
			}
			d.leftovers.forgetOldCopy(path)
		}
	}
	return nil
}

// awaitMakeStray is makeStray for a caller from outside the directory. If the directory has failed, it
// leaves path for the next start.
func (d *directory) awaitMakeStray(path, why string) error {
	if d.Err() != nil {
		return nil
	}
	if err := d.store.logs.enter(d); err != nil {
		return err
	}
	defer d.work.Done()
	return d.await(context.Background(), func() error { return d.makeStray(path, why) })
}

// makeStray durably renames a directory that no open log uses to "-stray".
func (d *directory) makeStray(path, why string) error {
	_ = log.DrainJournal(d.FS, d.Journal, path) // the directory must be renamed even if this fails
	aside := filepath.Join(d.Path, asideName(filepath.Base(path), straySuffix))
	if err := d.WithSpare(func() error { return d.FS.Rename(path, aside) }); err != nil {
		return err
	}
	d.leftovers.addStray(aside)
	d.Logger.Warn("a directory is set aside, and stays until you move or delete it",
		"from", path, "to", aside, "why", why)
	return d.FS.SyncDir(d.Path)
}

// clearPathFor makes sure that no records lie at the path of a log that is about to be put there. A
// directory with records becomes a stray, and one without may stay.
func (d *directory) clearPathFor(id log.ID) error {
	if err := d.discardLeftBehind(nameOf(id)); err != nil {
		return err
	}
	if _, err := d.FS.Stat(d.pathOf(id)); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if other, shared := d.sharesDirectory(id); shared {
		return fmt.Errorf("its directory is that of %q, since file names ignore case here: "+
			"delete the topic %q, and give it another name", other, id.Topic)
	}
	if blank, err := d.isBlank(id); err != nil || blank { // a failed Create leaves a blank one
		return err
	}
	return d.makeStray(d.pathOf(id), "it is not one of this broker's logs, and one of those needs its name")
}

// sharesDirectory finds an open log whose directory the path of id leads to, as it can where file names
// ignore case.
func (d *directory) sharesDirectory(id log.ID) (other log.ID, shared bool) {
	for _, h := range d.logs() {
		other = h.ID()
		if other.Partition == id.Partition && strings.EqualFold(other.Topic, id.Topic) {
			found, err := log.Identify(&d.Dir, id.Topic, id.Partition)
			if err != nil || found.ID().TopicID == other.TopicID {
				return other, true
			}
		}
	}
	return log.ID{}, false
}

// isBlank reports whether all files in a partition's directory are disposable.
func (d *directory) isBlank(id log.ID) (bool, error) {
	entries, err := d.FS.ReadDir(d.pathOf(id))
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil || !log.IsDisposable(info) {
			return false, err
		}
	}
	return err == nil, err
}

func (d *directory) removeIfBlank(id log.ID) error {
	blank, err := d.isBlank(id)
	if blank {
		return d.FS.RemoveAll(d.pathOf(id))
	} else if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// forgetRemovedStrays stops listing the strays that the operator has moved or deleted.
func (d *directory) forgetRemovedStrays() {
	for _, path := range d.leftovers.strayPaths() {
		if _, err := d.FS.Stat(path); errors.Is(err, fs.ErrNotExist) {
			d.leftovers.forgetStray(path)
		}
	}
}

func (l *leftovers) addStray(path string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.strays[path] = true
}

func (l *leftovers) forgetStray(path string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.strays, path)
}

func (l *leftovers) strayPaths() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Sorted(maps.Keys(l.strays))
}
