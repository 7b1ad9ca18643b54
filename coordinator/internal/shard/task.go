package shard

import (
	"context"

	"github.com/ottla-dev/ottla/internal/wait"
)

// A Task is slow work that a machine needs done outside the shard, such as writing a transaction's
// markers.
type Task struct {
	// Run is called on a goroutine of its own, and must not touch the machine. It must return when the
	// work is done or ctx ends.
	Run func(ctx context.Context, leaderEpoch int32)
	// Done is called in a round after Run has returned, unless the machine has been dropped.
	Done func()
}

// Launch starts t once everything written so far is committed, however long that takes. If the machine
// is dropped, its tasks end before the next machine loads, so that one's Start can launch them again.
func (e *Env) Launch(t Task) { e.tasks = append(e.tasks, t) }

// DrainTasks returns the tasks of the round that has ended.
func (e *Env) DrainTasks() []Task {
	tasks := e.tasks
	e.tasks = nil
	return tasks
}

func (l *loop[M]) launch(ctx context.Context, end int64, t Task) {
	l.background.Go(func() {
		// The wait fails while the ISR is too small or this broker is cut off. Either can end within
		// the same leader epoch, so keep trying.
		for l.awaitCommitted(ctx, end) != nil {
			if !wait.Sleep(ctx, replicaPollInterval) {
				return
			}
		}
		t.Run(ctx, l.leaderEpoch)
		if ctx.Err() != nil {
			return
		}
		select {
		case l.resumed <- t.Done:
		case <-ctx.Done():
		}
	})
}
