package store

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ottla-dev/ottla/log"
)

// ErrNoWholeCopy means that the log which Repair set aside is damaged or gone, and that its partial
// copy may lack some of its records.
var ErrNoWholeCopy = errors.New("neither the log that was set aside nor its copy is whole")

// An oldCopy is a log that Repair has set aside.
type oldCopy struct {
	log.Appraisal
	dir  *directory
	path string
}

// Restore is for a partial copy that has lost its leader, since the log that it replaces may be the
// last whole one. If the copy has overtaken that log, it is marked complete. If not, that log takes its
// place again, unless it is damaged. Nobody may write to the copy meanwhile, and it need not exist yet.
//
// Afterwards Get returns the log, which may be another, and is still Partial if a further call is due.
// After an error there may be none, and the call may be repeated.
func (s *Store) Restore(id log.ID) error {
	h, _ := s.logs.get(id)
	switch {
	case h.Log == nil:
	case h.Err() != nil:
		return nil // it is repaired first, since it may reach further than it can tell
	case h.Completing():
		return s.MarkComplete(id)
	}
	olds, err := s.appraiseOldCopies(id)
	if err != nil {
		return err
	}
	// A copy may have been set aside in its turn, and proves nothing without the log that it replaced.
	if !slices.ContainsFunc(olds, func(old oldCopy) bool { return !old.Partial }) {
		return ErrNoWholeCopy
	}
	best := slices.MaxFunc(olds, func(a, b oldCopy) int { return a.Compare(b.Reach) })
	switch {
	case h.Log != nil && (h.Reach().Compare(best.Reach) >= 0 || h.Offsets().Start >= best.End):
		return s.MarkComplete(id)
	case best.Damaged:
		return ErrNoWholeCopy
	}
	return s.putBack(id, best)
}

func (s *Store) appraiseOldCopies(id log.ID) (olds []oldCopy, err error) {
	for _, d := range s.dirs {
		for _, path := range d.leftovers.oldCopiesOf(id) {
			if err := d.Err(); err != nil {
				return nil, err
			}
			appraisal, err := log.Appraise(&d.Dir, path)
			if errors.Is(err, log.ErrUnknownReach) {
				return nil, fmt.Errorf("%w: %w", ErrNoWholeCopy, err)
			} else if err != nil {
				return nil, err
			}
			olds = append(olds, oldCopy{appraisal, d, path})
		}
	}
	return olds, nil
}

// putBack discards the copy durably before the old log gets its name. A crash in between leaves what
// one just after the repair would.
func (s *Store) putBack(id log.ID, old oldCopy) error {
	h, err := s.logs.claim(nameOf(id))
	if err != nil {
		return err
	}
	defer s.logs.unclaim(nameOf(id))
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
	if err := errors.Join(d.makeWayFor(id), d.removeIfBlank(id)); err != nil {
		return err
	}
	if err := d.WithSpare(func() error { return d.FS.Rename(old.path, d.pathOf(id)) }); err != nil {
		return err
	}
	d.leftovers.forgetOldCopy(old.path)
	s.add(d.openRestored(id, start))
	s.logger.Warn("the partition has no leader, so the log that was put aside is back in place of its partial copy",
		"topic", id.Topic, "partition", id.Partition, "end", old.End)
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
		// Nobody knows which name it has on the disk, until the next start.
		d.probe()
		s.add(log.Failed(&d.Dir, id, log.Past{OldCopy: true}, err))
		return err
	}
	s.logs.remove(h)
	s.recatalog(id)
	return nil
}

// openRestored recovers a log that has just got its name back, and deletes what lies below start, as
// its copy had. If the directory fails at that, so does the log, which the next start finds.
func (d *directory) openRestored(id log.ID, start int64) log.Handle {
	past := log.Past{Listed: true, OldCopy: d.store.HasOldCopy(id)}
	recovery, err := log.Identify(&d.Dir, id.Topic, id.Partition)
	if err == nil && recovery.ID() != id {
		err = fmt.Errorf("%q holds another topic's log", d.pathOf(id))
	}
	if err == nil {
		err = d.FS.SyncDir(d.Path)
	}
	if err != nil {
		d.probe()
		return log.Failed(&d.Dir, id, past, err)
	}
	h, _ := recovery.Run(past)
	if offsets := h.Offsets(); h.Err() == nil && start > offsets.Start {
		h.SetHighWatermark(max(offsets.HighWatermark, start))
		_ = h.DeleteBefore(start) // the log's health tells of a failure
	}
	return h
}
