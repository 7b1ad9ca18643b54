package store

import (
	"maps"
	"slices"
	"sync"

	"github.com/ottla-dev/ottla/log"
)

// missingLogs are those that a catalog listed and the start did not find. They stay in the catalog
// until they are created or deleted, so that no restart takes them for logs that never existed.
type missingLogs struct {
	mu  sync.Mutex
	ids map[log.ID]log.ID // without the topic's name, which changes when it is deleted, to with it
}

func (m *missingLogs) add(id log.ID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ids == nil {
		m.ids = map[log.ID]log.ID{}
	}
	m.ids[withoutName(id)] = id
}

// find returns a missing log's id as the catalog has it, or the zero ID.
func (m *missingLogs) find(id log.ID) log.ID {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.ids[withoutName(id)]
}

func (m *missingLogs) remove(id log.ID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.ids, withoutName(id))
}

// IsMissing reports whether a log had data on this broker's disks, and was gone at the start.
func (s *Store) IsMissing(id log.ID) bool { return s.missing.find(id) != log.ID{} }

// Missing returns the logs for which IsMissing holds, by name.
func (s *Store) Missing() []log.ID {
	s.missing.mu.Lock()
	defer s.missing.mu.Unlock()
	return slices.SortedFunc(maps.Values(s.missing.ids), log.ID.Compare)
}

// ForgetMissing says that a missing log is no longer expected back. It does no I/O.
func (s *Store) ForgetMissing(id log.ID) {
	if s.IsMissing(id) {
		listed := s.missing.find(id)
		s.missing.remove(id)
		s.recatalog(listed)
	}
}

// HasOldCopy reports whether a repair has set a damaged log of this id aside.
func (s *Store) HasOldCopy(id log.ID) bool { return s.keepsOldCopy(id) }

// mayReturn reports whether an earlier log of this id could turn up in another directory, when a
// volume that is not mounted now comes back.
func (s *Store) mayReturn(id log.ID) bool {
	return len(s.dirs) > 1 && (s.start.replacedDir || s.IsMissing(id))
}
