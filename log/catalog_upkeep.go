package log

import (
	"errors"
	"maps"
	"slices"
	"sync"
)

// maxAmendments is how many logs may change before the catalog is written whole again. A broker with
// no more logs than that always writes it whole.
const maxAmendments = 1000

// uncatalogued is the logs that have come or gone since the catalog was last written whole.
type uncatalogued struct {
	mu  sync.Mutex  // taken after any other
	ids map[ID]bool // nil if the next write has to be whole
}

// recatalog follows a change to whether a log belongs in the catalog.
func (m *Manager) recatalog(id ID) {
	u := &m.uncatalogued
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.ids) == maxAmendments {
		u.ids = nil
	} else if u.ids != nil {
		u.ids[id] = true
	}
	m.catalogChanged.Store(true)
}

func (u *uncatalogued) set(ids map[ID]bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.ids = ids
}

func (u *uncatalogued) get() map[ID]bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return maps.Clone(u.ids)
}

func (m *Manager) updateCatalog() {
	if !m.catalogChanged.Load() {
		return
	}
	if err := m.saveCatalog(unclean); err != nil {
		m.logger.Warn("cannot update the catalog of logs", "err", err)
	}
}

// saveCatalog records the logs as they are now, and then removes the deleted ones' files.
// Calls must not overlap.
func (m *Manager) saveCatalog(cleanEpoch int64) error {
	m.catalogChanged.Store(false)
	m.mu.Lock()
	trash, whole := slices.Clone(m.trash), m.closed || len(m.logs) <= maxAmendments
	m.mu.Unlock()

	var write func(dir *logDir) error
	if changed := m.uncatalogued.get(); changed == nil || whole {
		m.uncatalogued.set(map[ID]bool{})
		c := m.catalog(cleanEpoch)
		write = func(dir *logDir) error { return writeCatalog(dir.fsys, dir.path, c) }
	} else {
		for id := range changed {
			changed[id] = m.Get(id).catalogued()
		}
		write = func(dir *logDir) error { return writeAmendments(dir.fsys, dir.path, changed) }
	}
	var errs []error
	for _, root := range m.workingRoots() {
		errs = append(errs, m.noteHealth(root, write(root)))
	}
	if err := errors.Join(errs...); err != nil {
		m.uncatalogued.set(nil)
		m.catalogChanged.Store(true)
		if isExhaustion(err) {
			m.hollowOut(trash)
		}
		return err
	}
	return m.emptyTrash(trash)
}

func (m *Manager) catalog(cleanEpoch int64) catalog {
	c := catalog{cleanEpoch: cleanEpoch}
	for _, l := range m.unorderedLogs() {
		if l.catalogued() {
			c.logs = append(c.logs, l.id)
		}
	}
	slices.SortFunc(c.logs, compareIDs)
	return c
}

// catalogued reports whether a log, which may be nil, belongs in the catalog.
func (l *Log) catalogued() bool {
	if l == nil {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.established
}

// emptyTrash removes the oldest of the manager's trash, which the catalog no longer lists.
func (m *Manager) emptyTrash(oldest []string) error {
	var errs []error
	for _, path := range oldest {
		errs = append(errs, m.fsys.RemoveAll(path))
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.trash = m.trash[len(oldest):]
	if len(m.trash) == 0 {
		clear(m.vacated)
	}
	return errors.Join(errs...)
}
