package store

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ottla-dev/ottla/log"
)

// Repair brings back a log whose Health is Repairable, with the leader as the source. The caller must have
// made sure that this replica is out of the ISR and cannot be elected.
//
// It first tries to patch the log, which overwrites only the damaged batches. If the source's batches
// differ, as they may after compaction, it keeps the whole log as an old copy, and the replica must fetch
// everything again.
//
// Unless there is an error, l is closed, and Get returns the Log that replaces it. If Get returns nil, the
// log has become an old copy, and the next Create returns a Partial one. The caller ends that with
// MarkComplete or Restore.
func (s *Store) Repair(l *log.Log, source log.Source) error {
	h := log.Handle{Log: l}
	wasDamaged := h.Health().NeedsSource()
	err := h.Patch(source)
	if errors.Is(err, log.ErrBatchesDiffer) {
		// Give the log up only if the source answers, since the new log must be fetched from it.
		if _, err := source(0); err != nil {
			return err
		}
		return s.makeOldCopy(h, err)
	} else if err != nil {
		return err
	}
	next, err := s.reopen(h)
	if err == nil && wasDamaged && next.Health().NeedsSource() {
		// The patched log is still damaged. If this fails, the caller repairs next in its turn.
		_ = s.makeOldCopy(next, next.Err())
	}
	return err
}

// ErrNoSource means that there is no replica to patch a log from.
var ErrNoSource = errors.New("no other replica can be asked")

// Patch is Repair for a partition that has no leader. The sources may be damaged or behind. So it takes
// what they have of the damaged batches, and never gives the log up for a fresh copy.
func (s *Store) Patch(l *log.Log, sources []log.Source) error {
	h := log.Handle{Log: l}
	switch {
	case l.Diverged(): // its batches are valid and may be the last copy, so just reopen it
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

// ReadForPatch is the [log.Source] from which another broker patches its replica. It tries the partition's
// old copies before its current log, which may be partial. It skips stalled directories.
func (s *Store) ReadForPatch(id log.ID, offset int64) ([]byte, error) {
	for _, d := range s.dirs {
		for _, path := range d.leftovers.oldCopiesOf(id) {
			if d.health() == DirStalled {
				continue
			}
			stored, err := log.Inspect(d.FS, path)
			if err != nil {
				return nil, err
			}
			if data, err := stored.ReadForPatch(offset); len(data) > 0 || err != nil {
				return data, err
			}
		}
	}
	h, _ := s.logs.get(id)
	if h.Log == nil || s.dirOf(h).health() == DirStalled {
		return nil, nil
	}
	return h.ReadForPatch(offset)
}

// replace closes an offline log and runs change, while it holds the lock on the log's name.
func (s *Store) replace(h log.Handle, change func(*directory) error) error {
	current, err := s.logs.lockName(nameOf(h.ID()))
	if err != nil {
		return err
	}
	defer s.logs.unlockName(nameOf(h.ID()))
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

// reopen closes an offline log, and replaces it with the result of a new recovery of its directory.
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
		next, _ = recovery.Run(log.History{InCatalog: h.EverSynced(), Partial: h.Partial()})
		s.add(next)
		return nil
	})
	return next, err
}

// makeOldCopy closes a damaged log, and renames its directory to "-damaged".
func (s *Store) makeOldCopy(h log.Handle, why error) error {
	id := h.ID()
	return s.replace(h, func(d *directory) error {
		// Restore may put the log back, so its own files must have all its records.
		if err := log.DrainJournal(d.FS, d.Journal, d.pathOf(id)); err != nil {
			return err
		}
		path, err := d.vacate(id, damagedSuffix)
		if err != nil {
			return err
		}
		d.leftovers.addOldCopy(path, id)
		s.logs.remove(h)
		s.logs.dirFor(id) // reserves the same directory for the new log
		s.recatalog(id)
		s.logger.Warn("the damaged log is put aside until it has been copied afresh",
			"topic", id.Topic, "partition", id.Partition, "to", path, "why", why)
		return nil
	})
}

// OldCopies lists the partitions that have an old copy, which is a damaged log that Repair has kept. The
// IDs have no topic name, and Delete accepts them so.
func (s *Store) OldCopies() []log.ID {
	var ids []log.ID
	for _, d := range s.dirs {
		ids = append(ids, d.leftovers.oldCopyIDs()...)
	}
	slices.SortFunc(ids, log.ID.Compare)
	return slices.Compact(ids)
}

// HasOldCopy reports whether Repair has kept a damaged log of this id as an old copy.
func (s *Store) HasOldCopy(id log.ID) bool {
	return slices.ContainsFunc(s.dirs, func(d *directory) bool { return len(d.leftovers.oldCopiesOf(id)) > 0 })
}

// MarkComplete durably makes a Partial log an ordinary one, and discards the old copy. After an error the
// log is still Partial, and the call may be repeated.
func (s *Store) MarkComplete(id log.ID) error {
	h, err := s.logs.lockName(nameOf(id))
	if err != nil {
		return err
	}
	defer s.logs.unlockName(nameOf(id))
	if h.Log == nil || h.ID() != id || !h.Partial() {
		return nil
	}
	d := s.dirOf(h)
	if err := s.logs.enter(d); err != nil {
		return err
	}
	defer d.work.Done()
	// Sync first. Once the old copy and ottla.partial are gone, a start takes the log for complete.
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

// discardOldCopy may be called from outside the directory. If the directory has failed, the old copy stays
// on disk. Should it ever work again, the log counts as partial once more, which is safe.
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
