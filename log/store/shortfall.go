package store

import (
	"context"
	"slices"

	"github.com/ottla-dev/ottla/log"
)

// comfortableReserves is how many times its reserve a volume should have free before it keeps deleted
// topics. The difference is what producers may write while those are being purged.
const comfortableReserves = 2

// Shortfall is how many bytes a log directory lacks to be out of danger of refusing produces. It is 0
// while deleted logs are still giving their space back, and for a disk that does not work.
func (s *Store) Shortfall(dir string) int64 {
	lacking := func(u DirUsage) int64 { return max(0, comfortableReserves*log.ReserveOf(u.Total)-u.Usable) }
	d := dirAt(s.dirs, dir)
	if d == nil || lacking(*d.condition.usage.Load()) == 0 || d.leftovers.isFreeing() || s.logs.enter(d) != nil {
		return 0
	}
	defer d.work.Done()
	// The last figure may be from before a deletion, and would ask for the same space twice.
	fresh := make(chan DirUsage, 1)
	err := d.await(context.Background(), func() error {
		u, _ := d.checkSpace()
		fresh <- u
		return u.Err
	})
	if err != nil {
		return 0
	}
	return lacking(<-fresh)
}

func (l *leftovers) isFreeing() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.vacating) > 0 || slices.ContainsFunc(l.trash, func(t *trashed) bool { return !t.tried.Load() })
}

// SyncDeletions makes it durable that the deleted logs have left their names. It fails while a
// directory has failed or hangs, since that may hold any of them.
func (s *Store) SyncDeletions() error {
	for _, d := range s.dirs {
		if err := d.syncDeletions(); err != nil {
			return err
		}
	}
	return nil
}

func (d *directory) syncDeletions() error {
	_, vacating := d.leftovers.pending()
	if d.Err() != nil || len(vacating) == 0 {
		return d.Err()
	}
	if err := d.store.logs.enter(d); err != nil {
		return err
	}
	defer d.work.Done()
	return d.await(context.Background(), func() error { return d.FS.SyncDir(d.Path) })
}
