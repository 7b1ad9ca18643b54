package store

import (
	"slices"
	"sync"
)

// A queue hands items to workers in order. It has no limit of its own, and push never waits. Its users
// bound it: a log is at most once in the queue of jobs and once in that of syncs, and adds one callback for
// going offline and one for each move.
type queue[T any] struct {
	mu     sync.Mutex
	ready  sync.Cond
	items  []T
	closed bool
}

func (q *queue[T]) init() { q.ready.L = &q.mu }

func (q *queue[T]) push(item T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.closed {
		q.items = append(q.items, item)
		q.ready.Signal()
	}
}

// serve passes items to work until the queue is closed.
func (q *queue[T]) serve(work func(T)) {
	for item, ok := q.pop(); ok; item, ok = q.pop() {
		work(item)
	}
}

func (q *queue[T]) pop() (item T, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.items) == 0 && !q.closed {
		q.ready.Wait()
	}
	if q.closed {
		return item, false
	}
	item = q.items[0]
	clear(q.items[:1])
	q.items = q.items[1:]
	return item, true
}

// popAllFrom waits for an item. It takes all items if there are at least many, and otherwise only the
// first. It returns them in the memory of spare, and returns none once the queue is closed.
func (q *queue[T]) popAllFrom(many int, spare []T) []T {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.items) == 0 && !q.closed {
		q.ready.Wait()
	}
	n := len(q.items)
	if n < many {
		n = min(n, 1)
	}
	clear(spare)
	taken := append(spare[:0], q.items[:n]...)
	q.items = slices.Delete(q.items, 0, n) // fewer than many are left to move
	return taken
}

// close drops the items that are left.
func (q *queue[T]) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed, q.items = true, nil
	q.ready.Broadcast()
}
