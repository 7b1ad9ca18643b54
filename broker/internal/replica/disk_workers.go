package replica

import (
	"sync"

	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/store"
)

// workersPerDir is how many logs of one directory are created or deleted at a time.
const workersPerDir = 16

// diskWorkers runs the actions that wait for a disk, apart for each log directory.
//
// The tasks of one [store.Family] run one after another in the order in which they were added, even
// if they belong to different topics of that name: the old topic's log must leave before the
// new one's can have its directory. A replica has at most one task and its deletion waiting, which
// bounds the queues. There are workers only while there are tasks.
type diskWorkers struct {
	dirFor func(log.ID) string
	start  func(work func()) bool

	mu    sync.Mutex
	tasks map[store.Family][]diskTask // the first of each is running, or waits in a pool
	pools map[poolKey]*pool
}

type diskTask struct {
	id log.ID
	// A repair may read a whole log and wait for the network. Each directory does one at a time,
	// on a worker of its own.
	repair bool
	run    func()
}

type poolKey struct {
	dir    string
	repair bool
}

type pool struct {
	waiting []store.Family
	workers int
}

func newDiskWorkers(dirFor func(log.ID) string, start func(work func()) bool) *diskWorkers {
	return &diskWorkers{
		dirFor: dirFor,
		start:  start,
		tasks:  make(map[store.Family][]diskTask),
		pools:  make(map[poolKey]*pool),
	}
}

func (w *diskWorkers) add(task diskTask) {
	w.mu.Lock()
	defer w.mu.Unlock()
	name := store.FamilyOf(task.id)
	w.tasks[name] = append(w.tasks[name], task)
	if len(w.tasks[name]) == 1 {
		w.dispatchLocked(name)
	}
}

// dispatchLocked hands the first task of a name to the workers of its directory.
func (w *diskWorkers) dispatchLocked(name store.Family) {
	task := w.tasks[name][0]
	key, limit := poolKey{dir: w.dirFor(task.id), repair: task.repair}, workersPerDir
	if task.repair {
		limit = 1
	}
	workers := w.pools[key]
	if workers == nil {
		workers = new(pool)
		w.pools[key] = workers
	}
	workers.waiting = append(workers.waiting, name)
	if workers.workers < limit && w.start(func() { w.work(workers) }) {
		workers.workers++
	}
}

// redispatch asks again where the tasks that wait for a directory belong. A log that has yet to be
// created goes to another directory if this one has stalled.
func (w *diskWorkers) redispatch(dir string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if workers := w.pools[poolKey{dir: dir}]; workers != nil {
		waiting := workers.waiting
		workers.waiting = nil
		for _, name := range waiting {
			w.dispatchLocked(name)
		}
	}
}

func (w *diskWorkers) work(workers *pool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(workers.waiting) > 0 {
		name := workers.waiting[0]
		workers.waiting = workers.waiting[1:]
		task := w.tasks[name][0]

		w.mu.Unlock()
		task.run()
		w.mu.Lock()

		w.tasks[name] = w.tasks[name][1:]
		if len(w.tasks[name]) == 0 {
			delete(w.tasks, name)
		} else {
			w.dispatchLocked(name)
		}
	}
	workers.workers--
}
