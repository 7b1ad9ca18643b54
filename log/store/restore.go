package store

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ottla-dev/ottla/log"
)

// ErrNoWholeCopy means that the old copy is damaged or gone, and that the partial log which replaces it may
// lack some of its records.
var ErrNoWholeCopy = errors.New("neither the log that was set aside nor its copy is whole")

// An oldCopy is a "-damaged" directory, and what it holds.
type oldCopy struct {
	log.StoredState
	dir  *directory
	path string
}

// Restore is for a partial log whose partition has lost its leader. The old copy may then be the last log
// with all the records, and it may be intact, since read errors alone can make Repair give a log up.
//
// If the partial log has caught up with the old copy, Restore marks it complete. If not, the old copy takes
// its place again, unless that is damaged. Nobody may write to the partial log meanwhile, and it need not
// exist yet.
//
// Afterwards Get returns the log, which may be a new Log. If that is still Partial, the caller must call
// Restore again. After an error there may be no log, and the call may be repeated.
func (s *Store) Restore(id log.ID) error {
	h, _ := s.logs.get(id)
	switch {
	case h.Log == nil:
	case h.Err() != nil:
		return nil // it must be repaired first, since it may have more records than it shows
	case h.Completing():
		return s.MarkComplete(id)
	}
	olds, err := s.examineOldCopies(id)
	if err != nil {
		return err
	}
	// A partial log may have become an old copy in its turn. Catching up with that proves nothing, so there
	// must be an old copy that was complete.
	if !slices.ContainsFunc(olds, func(old oldCopy) bool { return !old.Partial }) {
		return ErrNoWholeCopy
	}
	best := slices.MaxFunc(olds, func(a, b oldCopy) int { return a.Compare(b.LogEnd) })
	switch {
	case h.Log != nil && (h.LogEnd().Compare(best.LogEnd) >= 0 || h.Offsets().Start >= best.Offset):
		return s.MarkComplete(id)
	case best.Damaged:
		return ErrNoWholeCopy
	}
	return s.putBack(id, best)
}

func (s *Store) examineOldCopies(id log.ID) (olds []oldCopy, err error) {
	for _, d := range s.dirs {
		for _, path := range d.leftovers.oldCopiesOf(id) {
			if err := d.Err(); err != nil {
				return nil, err
			}
			state, err := log.ReadStoredState(&d.Dir, path)
			if errors.Is(err, log.ErrUnknownEnd) {
				return nil, fmt.Errorf("%w: %w", ErrNoWholeCopy, err)
			} else if err != nil {
				return nil, err
			}
			olds = append(olds, oldCopy{state, d, path})
		}
	}
	return olds, nil
}

// putBack replaces the partial log with an old copy. It durably discards the partial log first, so a crash
// in between leaves the same state as one just after Repair.
func (s *Store) putBack(id log.ID, old oldCopy) error {
	h, err := s.logs.lockName(nameOf(id))
	if err != nil {
		return err
	}
	defer s.logs.unlockName(nameOf(id))
	if h.Log != nil && h.ID() != id {
		return log.ErrClosed
	}
	var start int64
	if h.Log != nil {
		start = h.Offsets().Start
		if err := s.discardPartial(h); err != nil {
			return err
		}
	}
	d := old.dir
	if err := s.logs.enter(d); err != nil {
		return err
	}
	defer d.work.Done()
	if err := errors.Join(d.clearPathFor(id), d.removeIfBlank(id)); err != nil {
		return err
	}
	if err := d.WithSpare(func() error { return d.FS.Rename(old.path, d.pathOf(id)) }); err != nil {
		return err
	}
	d.leftovers.forgetOldCopy(old.path)
	s.add(d.openRestored(id, start))
	s.logger.Warn("the partition has no leader, so the log that was put aside is back in place of its partial copy",
		"topic", id.Topic, "partition", id.Partition, "end", old.Offset)
	return nil
}

func (s *Store) discardPartial(h log.Handle) error {
	entered := s.dirOf(h)
	if err := s.logs.enter(entered); err != nil {
		return err
	}
	defer entered.work.Done()
	h.Close()
	d, id := s.dirOf(h), h.ID() // a move may have ended meanwhile
	if err := d.WithSpare(func() error { return d.discardCopy(d.pathOf(id), id) }); err != nil {
		// Only the next start can tell whether the renaming has taken effect.
		d.probe()
		s.add(log.Failed(&d.Dir, id, log.History{Partial: true}, err))
		return err
	}
	s.logs.remove(h)
	s.recatalog(id)
	return nil
}

// openRestored recovers an old copy that has just got its name back. It deletes the records below start,
// which the partial log had already deleted. After an I/O error it returns an offline log, which the next
// start recovers.
func (d *directory) openRestored(id log.ID, start int64) log.Handle {
	history := log.History{InCatalog: true, Partial: d.store.HasOldCopy(id)}
	recovery, err := log.Identify(&d.Dir, id.Topic, id.Partition)
	if err == nil && recovery.ID() != id {
		err = fmt.Errorf("%q holds another topic's log", d.pathOf(id))
	}
	if err == nil {
		err = d.FS.SyncDir(d.Path)
	}
	if err != nil {
		d.probe()
		return log.Failed(&d.Dir, id, history, err)
	}
	h, _ := recovery.Run(history)
	if offsets := h.Offsets(); h.Err() == nil && start > offsets.Start {
		h.SetHighWatermark(max(offsets.HighWatermark, start))
		_ = h.DeleteBefore(start) // an I/O error shows in the log's health
	}
	return h
}
