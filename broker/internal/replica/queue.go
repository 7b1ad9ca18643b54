package replica

import (
	"sync"

	"github.com/ottla-dev/ottla/internal/wait"
)

// maxBatch is the most partitions that are taken from a queue at once, and so the most that one call
// to the controller names.
const maxBatch = 5000

// A queue holds partitions for one goroutine to process. A partition is in it at most once, which bounds
// it.
type queue struct {
	added wait.Signal // notified while there may be something to take

	mu      sync.Mutex
	waiting []*Partition
	queued  map[*Partition]bool
}

func newQueue(added wait.Signal) *queue {
	return &queue{added: added, queued: make(map[*Partition]bool)}
}

func (q *queue) add(p *Partition) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.queued[p] {
		q.queued[p] = true
		q.waiting = append(q.waiting, p)
	}
	q.added.Notify()
}

// take returns the partitions that have waited longest, up to maxBatch.
func (q *queue) take() []*Partition {
	q.mu.Lock()
	defer q.mu.Unlock()
	count := min(len(q.waiting), maxBatch)
	taken := q.waiting[:count:count]
	q.waiting = q.waiting[count:]
	if len(q.waiting) > 0 {
		q.added.Notify()
	} else {
		q.waiting = nil // the old array would keep removed partitions in memory
	}
	for _, p := range taken {
		delete(q.queued, p)
	}
	return taken
}
