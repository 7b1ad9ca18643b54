package store

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ottla-dev/ottla/log"
)

// Repair brings back a log whose Health is Repairable. It writes the source's batches over the
// damaged ones if they are the same bytes. If not, as after compaction, it sets the whole log aside,
// to be copied afresh. The caller must have made sure that nobody counts on this replica.
//
// Unless there is an error, l is closed, and Get returns its successor. If Get returns nil
// the log was set aside, and the next Create gives a Partial one.
func (s *Store) Repair(l *log.Log, source log.Source) error {
	h := log.Handle{Log: l}
	wasDamaged := h.Health().NeedsSource()
	err := h.Patch(source)
	if errors.Is(err, log.ErrUnlike) {
		if _, err := source(0); err != nil { // nothing is given up for a replica that does not answer
			return err
		}
		return s.setAside(h, err)
	} else if err != nil {
		return err
	}
	next, err := s.reopen(h)
	if err == nil && wasDamaged && next.Health().NeedsSource() {
		_ = s.setAside(next, next.Err()) // or else the successor is repaired in its turn
	}
	return err
}

// ErrNoSource means that there is no replica to mend a log from.
var ErrNoSource = errors.New("no other replica can be asked")

// Mend is Repair for a partition that has no leader. The sources may be damaged or behind, so it takes
// what they have of the damaged batches, and never sets the log aside.
func (s *Store) Mend(l *log.Log, sources []log.Source) error {
	h := log.Handle{Log: l}
	switch {
	case l.Condemned(): // it has every record, and may be the last to
	case len(sources) == 0:
		return ErrNoSource
	default:
		if err := h.Patch(sources...); err != nil {
			return err
		}
	}
	_, err := s.reopen(h)
	return err
}

// Lend is the [log.Source] that this broker is to another that mends its replica. A damaged log that
// was set aside comes before the partial copy that replaces it.
func (s *Store) Lend(id log.ID, offset int64) ([]byte, error) {
	for _, d := range s.dirs {
		for _, path := range d.leftovers.oldCopiesOf(id) {
			if d.health() == DirStalled {
				continue
			}
			stored, err := log.Inspect(d.FS, path)
			if err != nil {
				return nil, err
			}
			if data, err := stored.Lend(offset); len(data) > 0 || err != nil {
				return data, err
			}
		}
	}
	h, _ := s.logs.get(id)
	if h.Log == nil || s.dirOf(h).health() == DirStalled {
		return nil, nil
	}
	return h.Lend(offset)
}

// replace closes an offline log and runs change, with sole charge of the log's name.
func (s *Store) replace(h log.Handle, change func(*directory) error) error {
	current, err := s.logs.claim(nameOf(h.ID()))
	if err != nil {
		return err
	}
	defer s.logs.unclaim(nameOf(h.ID()))
	if current != h {
		return log.ErrClosed
	}
	d := s.dirOf(h)
	if err := s.logs.enter(d); err != nil {
		return err
	}
	defer d.work.Done()
	return h.CloseFor(func() error { return change(d) })
}

func (s *Store) reopen(h log.Handle) (next log.Handle, err error) {
	id := h.ID()
	err = s.replace(h, func(d *directory) error {
		recovery, err := log.Identify(&d.Dir, id.Topic, id.Partition)
		if err != nil {
			return err
		}
		if recovery.ID() != id {
			return fmt.Errorf("%q now holds another topic's log", d.pathOf(id))
		}
		next, _ = recovery.Run(log.Past{Listed: h.Established(), OldCopy: h.Partial()})
		s.add(next)
		return nil
	})
	return next, err
}

func (s *Store) setAside(h log.Handle, why error) error {
	id := h.ID()
	return s.replace(h, func(d *directory) error {
		if err := log.DrainJournal(d.FS, d.Journal, d.pathOf(id)); err != nil { // it may be put back
			return err
		}
		path, err := d.vacate(id, damagedSuffix)
		if err != nil {
			return err
		}
		d.leftovers.addOldCopy(path, id)
		s.logs.remove(h)
		s.logs.dirFor(id) // which reserves the same directory
		s.recatalog(id)
		s.logger.Warn("the damaged log is put aside until it has been copied afresh",
			"topic", id.Topic, "partition", id.Partition, "to", path, "why", why)
		return nil
	})
}

// OldCopies lists the partitions of which Repair has set a damaged log aside. The IDs have no topic
// name, and Delete takes them as they are.
func (s *Store) OldCopies() []log.ID {
	var ids []log.ID
	for _, d := range s.dirs {
		ids = append(ids, d.leftovers.oldCopyIDs()...)
	}
	slices.SortFunc(ids, log.ID.Compare)
	return slices.Compact(ids)
}

// HasOldCopy reports whether a repair has set a damaged log of this id aside.
func (s *Store) HasOldCopy(id log.ID) bool {
	return slices.ContainsFunc(s.dirs, func(d *directory) bool { return len(d.leftovers.oldCopiesOf(id)) > 0 })
}

// MarkComplete durably ends a log's being Partial, and discards the old copy. After an error the log
// is still Partial, and the call may be repeated.
func (s *Store) MarkComplete(id log.ID) error {
	h, err := s.logs.claim(nameOf(id))
	if err != nil {
		return err
	}
	defer s.logs.unclaim(nameOf(id))
	if h.Log == nil || h.ID() != id || !h.Partial() {
		return nil
	}
	d := s.dirOf(h)
	if err := s.logs.enter(d); err != nil {
		return err
	}
	defer d.work.Done()
	// The log is partial on disk until both the old copy and its own mark are gone, so it has its
	// records by then whichever step a crash falls in.
	if err := h.Sync(h.Offsets().End); err != nil {
		return err
	}
	return h.Complete(func() error { return s.discardOldCopies(id) })
}

func (s *Store) discardOldCopies(id log.ID) error {
	for _, d := range s.dirs {
		for _, path := range d.leftovers.oldCopiesOf(id) {
			if err := d.discardOldCopy(path, id); err != nil {
				return err
			}
		}
	}
	return nil
}

// discardOldCopy may be called for a log in another directory. In one that has failed, the old copy
// stays. If that ever works again, the log counts as partial once more, which is the safe mistake.
func (d *directory) discardOldCopy(path string, id log.ID) error {
	if d.Err() != nil {
		d.leftovers.forgetOldCopy(path)
		return nil
	}
	if err := d.store.logs.enter(d); err != nil {
		return err
	}
	defer d.work.Done()
	return d.await(context.Background(), func() error {
		err := d.discardCopy(path, id)
		if log.IsExhaustion(err) { // a full disk may have no room for a new name
			err = errors.Join(d.FS.RemoveAll(path), d.FS.SyncDir(d.Path))
		}
		if err != nil {
			d.probe()
			return err
		}
		d.leftovers.forgetOldCopy(path)
		return nil
	})
}
