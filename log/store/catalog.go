package store

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/internal/catalog"
)

const (
	// maxAmendments is how many logs may change before the catalog is written whole again. A broker
	// with no more logs than that always writes it whole.
	maxAmendments = 1000

	// maxFailedWrites is how many writes of the catalog must fail in a row for the directory to count as
	// failed. That write is also how a directory is tested after an error in it: see probe.
	maxFailedWrites = 3
)

// A catalogCopy is the state of one directory's copy of the catalog. Each directory writes its own,
// so one that hangs falls behind the others. Writes do not overlap.
type catalogCopy struct {
	saved        atomic.Uint64 // how many of the store's catalogChanges are on disk
	wanted       atomic.Bool   // a write is due although nothing has changed
	failedWrites int           // in a row

	mu      sync.Mutex
	amended map[log.ID]bool // logs added or removed since the last full write; nil forces a full write
}

func (c *catalogCopy) amend(id log.ID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.amended) == maxAmendments {
		c.amended = nil
	} else if c.amended != nil {
		c.amended[id] = true
	}
}

// rewrite requests a write of the whole catalog.
func (c *catalogCopy) rewrite() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.amended = nil
	c.wanted.Store(true)
}

// beginWrite returns the logs to write amendments for, or nil if the write has to be whole.
func (c *catalogCopy) beginWrite() catalog.Amendments {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.wanted.Store(false)
	amended := maps.Clone(c.amended)
	if amended == nil {
		c.amended = map[log.ID]bool{}
	}
	return amended
}

// recatalog records that a log may have entered or left the catalog, and returns the number of that change.
// Each directory writes it within about a second.
func (s *Store) recatalog(id log.ID) uint64 {
	for _, d := range s.dirs {
		d.catalog.amend(id)
	}
	return s.catalogChanges.Add(1)
}

// catalogued is the number of the last change that every working directory has on disk.
func (s *Store) catalogued() uint64 {
	change := s.catalogChanges.Load()
	for _, d := range s.workingDirs() {
		change = min(change, d.catalog.saved.Load())
	}
	return change
}

// probe requests a write of the catalog, which shows whether the directory still works.
func (d *directory) probe() { d.catalog.wanted.Store(true) }

// updateCatalog runs every second. It writes the catalog if that is due, and fails the directory after
// maxFailedWrites errors in a row.
func (d *directory) updateCatalog() {
	c := &d.catalog
	if d.Err() != nil || (!c.wanted.Load() && c.saved.Load() == d.store.catalogChanges.Load()) {
		return
	}
	if d.store.logs.count() <= maxAmendments {
		c.rewrite()
	}
	err := d.writeCatalog(catalog.Unclean)
	if err == nil {
		c.failedWrites = 0
		return
	}
	d.logLimits.catalog.Do(func() {
		d.Logger.Warn("cannot update the catalog of logs", "dir", d.Path, "err", err)
	})
	if !log.IsExhaustion(err) {
		c.failedWrites++
	}
	if c.failedWrites == maxFailedWrites {
		d.fail(err)
	}
}

// writeCatalog records the logs as they are now.
func (d *directory) writeCatalog(cleanEpoch int64) error {
	s := d.store
	changes := s.catalogChanges.Load()
	var err error
	if amendments := d.catalog.beginWrite(); amendments == nil {
		err = s.wholeCatalog(cleanEpoch).Write(d.FS, d.Path, s.level())
	} else {
		for id := range amendments {
			h, exists := s.logs.get(id)
			amendments[id] = exists && h.EverSynced() || s.missing.find(id) == id
		}
		err = amendments.Write(d.FS, d.Path, s.level())
	}
	if err != nil {
		d.catalog.rewrite()
		return err
	}
	d.catalog.saved.Store(changes)
	for _, each := range s.dirs {
		each.trashReady.Notify()
	}
	return nil
}

func (s *Store) wholeCatalog(cleanEpoch int64) catalog.Catalog {
	c := catalog.Catalog{CleanEpoch: cleanEpoch, Logs: s.Missing()}
	for _, h := range s.logs.all() {
		if h.EverSynced() {
			c.Logs = append(c.Logs, h.ID())
		}
	}
	slices.SortFunc(c.Logs, log.ID.Compare)
	c.Logs = slices.Compact(c.Logs)
	return c
}
