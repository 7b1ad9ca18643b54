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

// Holdings lists all logs and old copies, in no order. The IDs of old copies have no topic name.
func (s *Store) Holdings() []log.ID {
	ids := s.OldCopies()
	for _, h := range s.logs.all() {
		ids = append(ids, h.ID())
	}
	return ids
}

// Appeared reports that the start found a log with records which the broker did not have when it
// stopped. Somebody has put it there, so no deletion that is still due can have meant it.
func (s *Store) Appeared(id log.ID) bool { return s.start.appeared[id] }

// SetAside closes a log, if it exists, and makes strays of its directory and of any old copy.
func (s *Store) SetAside(id log.ID, why string) error {
	h, err := s.logs.claim(nameOf(id))
	if err != nil {
		return err
	}
	defer s.logs.unclaim(nameOf(id))
	s.logs.release(id)
	if h.Log != nil && h.ID() == id {
		h.Close()
		if err := s.dirOf(h).setAsideAsWork(s.dirOf(h).pathOf(id), why); err != nil {
			return err
		}
		s.logs.remove(h)
		s.recatalog(id)
	}
	// Last, because a partial copy must not outlive what marks it as one.
	for _, d := range s.dirs {
		for _, path := range d.leftovers.oldCopiesOf(id) {
			if err := d.setAsideAsWork(path, why); err != nil {
				return err
			}
			d.leftovers.forgetOldCopy(path)
		}
	}
	return nil
}

// setAsideAsWork is setAside for a caller from outside the directory. In one that has failed, what
// is at path stays for the next start.
func (d *directory) setAsideAsWork(path, why string) error {
	if d.Err() != nil {
		return nil
	}
	if err := d.store.logs.enter(d); err != nil {
		return err
	}
	defer d.work.Done()
	return d.await(context.Background(), func() error { return d.setAside(path, why) })
}

// setAside durably makes a stray of a directory that no open log uses.
func (d *directory) setAside(path, why string) error {
	_ = log.DrainJournal(d.FS, d.Journal, path) // whatever is wrong with it, it has to make way
	aside := filepath.Join(d.Path, asideName(filepath.Base(path), straySuffix))
	if err := d.WithSpare(func() error { return d.FS.Rename(path, aside) }); err != nil {
		return err
	}
	d.leftovers.addStray(aside)
	d.Logger.Warn("a directory is set aside, and stays until you move or delete it",
		"from", path, "to", aside, "why", why)
	return d.FS.SyncDir(d.Path)
}

// makeWayFor sees to it that no records lie where a log is about to be put.
func (d *directory) makeWayFor(id log.ID) error {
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
	if blank, err := d.isBlank(id); err != nil || blank { // as an attempt that failed leaves it
		return err
	}
	return d.setAside(d.pathOf(id), "it is not one of this broker's logs, and one of those needs its name")
}

// sharesDirectory finds the open log to which the name of id leads, if there is one.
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

// isBlank reports that a partition's directory holds nothing that anybody could miss.
func (d *directory) isBlank(id log.ID) (bool, error) {
	entries, err := d.FS.ReadDir(d.pathOf(id))
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil || !log.HoldsNothing(info) {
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

// forgetRemovedStrays ends the report of those that are gone.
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
