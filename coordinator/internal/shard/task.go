package shard

import (
	"context"

	"github.com/ottla-dev/ottla/internal/wait"
)

// A Task is work outside the shard that a machine's records call for.
type Task struct {
	// Run has a goroutine of its own, and must not touch the machine. It returns when the work is
	// done, or else when ctx ends.
	Run func(ctx context.Context, leaderEpoch int32)
	// Done runs in a later round, unless the machine has been dropped.
	Done func()
}

// Launch starts t once everything written so far is committed, however long that takes. The tasks
// of a dropped machine end before the next one loads, so its Start can launch them again.
func (e *Env) Launch(t Task) { e.tasks = append(e.tasks, t) }

// DrainTasks returns the tasks of the round that has ended.
func (e *Env) DrainTasks() []Task {
	tasks := e.tasks
	e.tasks = nil
	return tasks
}

func (l *loop[M]) launch(ctx context.Context, end int64, t Task) {
	l.watchers.Go(func() {
		// Replicas may be missing, or this broker cut off, for a part of the leadership only.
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
