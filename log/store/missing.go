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
	ids map[log.ID]log.ID // the key has no topic name, since that changes when the topic is deleted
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

// Missing returns the logs for which IsMissing is true, sorted by name.
func (s *Store) Missing() []log.ID {
	s.missing.mu.Lock()
	defer s.missing.mu.Unlock()
	return slices.SortedFunc(maps.Values(s.missing.ids), log.ID.Compare)
}

// NoteMissing records a log as missing that no catalog lists, because the catalog was lost with it. It does
// no I/O.
func (s *Store) NoteMissing(id log.ID) {
	if !s.IsMissing(id) && s.Find(id) == nil {
		s.missing.add(id)
		s.recatalog(id)
	}
}

// ForgetMissing says that a missing log is no longer expected back. It does no I/O.
func (s *Store) ForgetMissing(id log.ID) {
	if s.IsMissing(id) {
		listed := s.missing.find(id)
		s.missing.remove(id)
		s.recatalog(listed)
	}
}

// mayReturn reports whether an earlier log of this id could turn up in another directory, when a
// volume that is not mounted now comes back.
func (s *Store) mayReturn(id log.ID) bool {
	return len(s.dirs) > 1 && (s.start.replacedDir || s.IsMissing(id))
}

// A ReturnedLog is in a log directory that the broker has used before, but did not have in its last run.
type ReturnedLog struct {
	ID        log.ID
	Directory [16]byte
}

// DirectoryIDs lists the ids of the broker's working directories. Unlike [Dirs.IDs], it also leaves out
// those that have failed since OpenDirs. Such a directory then counts as returned once it can be read
// again.
func (s *Store) DirectoryIDs() [][16]byte {
	return s.start.dirs.idsExcept(func(path string) bool {
		d := dirAt(s.dirs, path)
		return d != nil && d.Err() != nil
	})
}

// Returned lists the logs in directories that have come back, sorted by name. last is the DirectoryIDs of
// the broker's last run.
//
// It includes an old copy whose partition has no log, since Restore could put that back. The ID of an old
// copy has no topic name.
func (s *Store) Returned(last [][16]byte) (logs []ReturnedLog) {
	hasLog := map[log.ID]bool{}
	for _, h := range s.logs.all() {
		hasLog[withoutName(h.ID())] = true
	}
	for _, dir := range s.start.dirs.dirs {
		d := dirAt(s.workingDirs(), dir.path)
		if d != nil && !dir.isNew && !slices.Contains(last, dir.id) {
			for _, h := range d.logs() {
				logs = append(logs, ReturnedLog{h.ID(), dir.id})
			}
			for _, id := range d.leftovers.oldCopyIDs() {
				if !hasLog[id] {
					logs = append(logs, ReturnedLog{id, dir.id})
				}
			}
		}
	}
	slices.SortFunc(logs, func(a, b ReturnedLog) int { return a.ID.Compare(b.ID) })
	return logs
}

// SetAsideOutdated is MakeStray for a log that a newer one had replaced. The newer one then counts as
// missing.
func (s *Store) SetAsideOutdated(id log.ID, why string) error {
	s.missing.add(id)
	return s.MakeStray(id, why)
}
