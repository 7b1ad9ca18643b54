package log

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/ottla-dev/ottla/internal/wait"
)

// DirHealth is the state of one entry of log.dirs.
type DirHealth uint8

const (
	// DirHealthy works, though it may be full.
	DirHealthy DirHealth = iota
	// DirStalled has a file operation that has been under way for replica.lag.time.max.ms. It is
	// healthy again once that has returned.
	DirStalled
	// DirFailed is out of use until the broker restarts, with all its logs.
	DirFailed
)

func (h DirHealth) String() string { return [...]string{"healthy", "stalled", "failed"}[h] }

func (d *logDir) health() DirHealth {
	switch {
	case d.err() != nil:
		return DirFailed
	case d.stalled.Load():
		return DirStalled
	}
	return DirHealthy
}

// DirHealth takes what DirFor or Log.Dir returned. Any other path counts as failed.
func (m *Manager) DirHealth(dir string) DirHealth {
	for _, root := range m.roots {
		if root.path == dir {
			return root.health()
		}
	}
	return DirFailed
}

// Dirs lists the entries of log.dirs, as DirFor and Log.Dir spell them.
func (m *Manager) Dirs() []string {
	var paths []string
	for _, root := range m.roots {
		paths = append(paths, root.path)
	}
	return paths
}

func (m *Manager) watchForStalls(ctx context.Context, root *logDir) {
	limit := m.config.ReplicaLagTimeMax
	tick := max(shortestInterval, min(time.Second, limit/10))
	for wait.Sleep(ctx, tick) {
		age := root.fsys.Tick()
		stalled := age > 0 && time.Duration(age)*tick >= limit
		if root.stalled.Swap(stalled) == stalled {
			continue
		}
		if stalled {
			m.logger.Error("log directory is stalled: its disk does not answer", "dir", root.path, "for", limit)
		} else {
			m.logger.Info("log directory answers again", "dir", root.path)
		}
		root.notices.add(func() { m.opts.OnDirChanged(root.path) })
	}
}

// notices are the callbacks that a directory owes.
type notices struct {
	mu    sync.Mutex
	calls []func()
	ready wait.Signal
}

func (n *notices) add(call func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.calls = append(n.calls, call)
	n.ready.Notify()
}

func (n *notices) deliver(ctx context.Context) {
	for {
		select {
		case <-n.ready:
		case <-ctx.Done():
			return
		}
		n.mu.Lock()
		calls := n.calls
		n.calls = nil
		n.mu.Unlock()
		for _, call := range calls {
			call()
		}
	}
}

// DirFor returns the entry of log.dirs that holds a log, or else reserves the one where Create will
// make it. It does no I/O. The answer changes only if the log is moved, or if the reserved directory
// stalls or fails before Create has begun. Delete gives a reservation up.
func (m *Manager) DirFor(id ID) string {
	if l := m.named(id.name()); l != nil { // an earlier topic's log has to be deleted there first
		return l.Dir()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if l := m.logs[id.name()]; l != nil {
		return l.home.Load().path
	}
	return m.reserveLocked(id).path
}

func (m *Manager) named(name partitionName) *Log {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.logs[name]
}

type reservation struct {
	id       ID
	root     *logDir
	creating bool
}

// reserveLocked picks the directory with the fewest logs, among those that work and have room.
func (m *Manager) reserveLocked(id ID) *logDir {
	r, reserved := m.reserved[id.name()]
	if reserved && (r.creating || r.root.health() == DirHealthy) {
		r.id = id
		m.reserved[id.name()] = r
		return r.root
	}
	best := slices.MinFunc(m.roots, func(a, b *logDir) int {
		return cmp.Or(cmp.Compare(a.trouble(), b.trouble()), cmp.Compare(a.logs, b.logs))
	})
	if root := m.preferred[id.name()]; root != nil && root.health() == DirHealthy {
		best = root
	}
	if reserved && r.root.health() <= best.health() {
		best = r.root
	}
	// While the deletion of a namesake is not durable, a power cut could leave the two in
	// different directories.
	if root := m.vacated[id.name()]; root != nil && root.err() == nil {
		best = root
	}
	m.releaseLocked(id.name())
	m.reserved[id.name()] = reservation{id: id, root: best}
	best.logs++
	return best
}

func (m *Manager) releaseLocked(name partitionName) {
	if r, ok := m.reserved[name]; ok {
		r.root.logs--
		delete(m.reserved, name)
	}
}

// OldCopies lists the partitions of which Repair has set a damaged log aside. The IDs have no topic
// name, and Delete takes them as they are.
func (m *Manager) OldCopies() []ID {
	m.mu.Lock()
	defer m.mu.Unlock()
	var ids []ID
	for _, path := range m.damaged {
		id, _ := parseMarkedName(filepath.Base(path), damagedSuffix)
		ids = append(ids, id)
	}
	slices.SortFunc(ids, compareIDs)
	return slices.Compact(ids)
}

func (m *Manager) oldCopiesOf(id ID) []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(m.damaged), func(path string) bool {
		owner, _ := parseMarkedName(filepath.Base(path), damagedSuffix)
		return owner.TopicID != id.TopicID || owner.Partition != id.Partition
	})
}

// MarkComplete durably ends a log's being Partial, and discards the old copy. After an error the log
// is still Partial, and the call may be repeated.
func (m *Manager) MarkComplete(id ID) error {
	l, err := m.claim(id.name())
	if err != nil {
		return err
	}
	defer m.unclaim(id.name())
	if l == nil || l.id != id || !l.Partial() {
		return nil
	}
	if err := l.Sync(l.Offsets().End); err != nil {
		return err
	}
	if err := m.discardOldCopies(id); err != nil {
		return err
	}
	l.partial.Store(false)
	return nil
}

func (m *Manager) discardOldCopies(id ID) error {
	for _, path := range m.oldCopiesOf(id) {
		err := m.discardCopy(path, id)
		if isExhaustion(err) { // a full disk may have no room for a new name
			err = errors.Join(m.fsys.RemoveAll(path), m.fsys.SyncDir(filepath.Dir(path)))
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		m.mu.Lock()
		m.damaged = slices.DeleteFunc(m.damaged, func(other string) bool { return other == path })
		m.mu.Unlock()
	}
	return nil
}
