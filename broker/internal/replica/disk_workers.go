package replica

import (
	"sync"

	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/store"
)

// workersPerDir is how many logs of one directory are created or deleted at a time.
const workersPerDir = 16

// diskWorkers runs the tasks that wait for a disk. Each log directory has its own workers, so one that
// hangs does not hold up the others. There are workers only while there are tasks.
//
// The tasks of one [store.Family] run one at a time, in the order in which they were added. That holds even
// across different topics of the same name: the old topic's log must be gone before the new one can use its
// directory's name.
//
// A replica has at most one task and its deletion waiting, which bounds the queues.
type diskWorkers struct {
	dirFor func(log.ID) string
	start  func(work func()) bool

	mu    sync.Mutex
	tasks map[store.Family][]diskTask // the first of each is running, or waits in a pool
	pools map[poolKey]*pool
}

type diskTask struct {
	id log.ID
	// A repair may read a whole log and wait for the network. So each directory runs one at a time, on a
	// separate worker.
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
	family := store.FamilyOf(task.id)
	w.tasks[family] = append(w.tasks[family], task)
	if len(w.tasks[family]) == 1 {
		w.dispatchLocked(family)
	}
}

// dispatchLocked hands the first task of a family to the workers of its directory.
func (w *diskWorkers) dispatchLocked(family store.Family) {
	task := w.tasks[family][0]
	key, limit := poolKey{dir: w.dirFor(task.id), repair: task.repair}, workersPerDir
	if task.repair {
		limit = 1
	}
	workers := w.pools[key]
	if workers == nil {
		workers = new(pool)
		w.pools[key] = workers
	}
	workers.waiting = append(workers.waiting, family)
	if workers.workers >= limit {
		return
	}
	started := w.start(func() { w.work(workers) })
	if started {
		workers.workers++
	}
}

// redispatch chooses a directory again for each task that waits for dir. If dir has stalled, a log that has
// yet to be created then goes to another one.
func (w *diskWorkers) redispatch(dir string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if workers := w.pools[poolKey{dir: dir}]; workers != nil {
		waiting := workers.waiting
		workers.waiting = nil
		for _, family := range waiting {
			w.dispatchLocked(family)
		}
	}
}

func (w *diskWorkers) work(workers *pool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(workers.waiting) > 0 {
		family := workers.waiting[0]
		workers.waiting = workers.waiting[1:]
		task := w.tasks[family][0]

		w.mu.Unlock()
		task.run()
		w.mu.Lock()

		w.tasks[family] = w.tasks[family][1:]
		if len(w.tasks[family]) == 0 {
			delete(w.tasks, family)
		} else {
			w.dispatchLocked(family)
		}
	}
	workers.workers--
}
