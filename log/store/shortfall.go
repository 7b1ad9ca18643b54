package store

import (
	"context"
	"slices"

	"github.com/ottla-dev/ottla/log"
)

// wantedFreeReserves is how many times its reserve a volume must have free for deleted topics to be kept on
// it. Producers can use the space above the reserve while those topics are being purged.
const wantedFreeReserves = 2

// Shortfall returns how many bytes must be freed in a log directory for it to have twice its reserve free.
// It is 0 while the files of deleted logs are still being removed, and for a disk that does not work.
func (s *Store) Shortfall(dir string) int64 {
	lacking := func(u DirUsage) int64 { return max(0, wantedFreeReserves*log.ReserveOf(u.Total)-u.Usable) }
	d := dirAt(s.dirs, dir)
	if d == nil || lacking(*d.disk.usage.Load()) == 0 || d.leftovers.isFreeing() {
		return 0
	}
	if err := s.logs.enter(d); err != nil {
		return 0
	}
	defer d.work.Done()
	// Measure again. The last measurement may be from before a deletion, and would ask for the same space
	// twice.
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

// isFreeing reports whether there are deleted logs whose files emptyTrash has not tried to remove yet.
func (l *leftovers) isFreeing() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.vacating) > 0 || slices.ContainsFunc(l.trash, func(t *trashed) bool { return !t.tried.Load() })
}

// SyncDeletions makes the renaming of all deleted logs durable. It fails if a directory has failed, since
// that may hold any of them, or if one that needs the sync is stalled.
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
