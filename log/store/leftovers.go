package store

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ottla-dev/ottla/log"
)

// leftovers tracks the directories in a log directory that are not logs: see the package comment. It does
// no I/O.
type leftovers struct {
	mu        sync.Mutex
	trash     []*trashed
	oldCopies map[string]log.ID // by path; the IDs have no topic name
	// leftBehind has the copies that a move has left under their log's name, and that are not in use.
	leftBehind map[partitionName]log.ID
	// vacating has the names of logs whose directory was renamed, until that renaming is durable. The value
	// is the new path, which tells one renaming from the next.
	vacating map[partitionName]string
	strays   map[string]bool // by path
}

// A trashed directory is to be removed.
type trashed struct {
	path    string
	change  uint64      // the empty directory stays until every catalog has this change
	emptied bool        // only emptyTrash uses it
	tried   atomic.Bool // there has been an attempt to empty it
}

func (l *leftovers) init() {
	l.oldCopies, l.strays = map[string]log.ID{}, map[string]bool{}
	l.leftBehind, l.vacating = map[partitionName]log.ID{}, map[partitionName]string{}
}

func (l *leftovers) addTrash(path string, change uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.trash = append(l.trash, &trashed{path: path, change: change})
}

// pending returns the trash, and the renamings that are not durable yet.
func (l *leftovers) pending() ([]*trashed, map[partitionName]string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.trash), maps.Clone(l.vacating)
}

func (l *leftovers) forgetTrash(removed map[*trashed]bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.trash = slices.DeleteFunc(l.trash, func(t *trashed) bool { return removed[t] })
}

func (l *leftovers) addVacating(name partitionName, to string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.vacating[name] = to
}

func (l *leftovers) isVacating(name partitionName) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.vacating[name] != ""
}

func (l *leftovers) forgetVacating(durable map[partitionName]string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.vacating, func(name partitionName, to string) bool { return durable[name] == to })
}

func (l *leftovers) addOldCopy(path string, id log.ID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.oldCopies[path] = withoutName(id)
}

func (l *leftovers) oldCopyIDs() []log.ID {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Values(l.oldCopies))
}

func (l *leftovers) oldCopiesOf(id log.ID) (paths []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for path, owner := range l.oldCopies {
		if owner == withoutName(id) {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}

func (l *leftovers) forgetOldCopy(path string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.oldCopies, path)
}

func (l *leftovers) addLeftBehind(id log.ID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.leftBehind[nameOf(id)] = id
}

func (l *leftovers) leftBehindAs(name partitionName) (log.ID, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	id, ok := l.leftBehind[name]
	return id, ok
}

func (l *leftovers) keepsLeftBehind(name partitionName) bool {
	_, ok := l.leftBehindAs(name)
	return ok
}

func (l *leftovers) forgetLeftBehind(name partitionName) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.leftBehind, name)
}
