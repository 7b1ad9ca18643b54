package store

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/internal/catalog"
)

// Close stops the background work, and syncs and closes every log. If all of that succeeds and brokerEpoch
// is not negative, the next Open reports it as the PreviousEpoch.
//
// The directories close in parallel. One that stalls is abandoned, and Close then fails with [ErrStalled].
// That directory's goroutines end when its disk answers, and change nothing more.
func (s *Store) Close(brokerEpoch int64) error {
	wasOpen := s.logs.close()
	if !wasOpen {
		return nil
	}
	s.stopWork()
	for _, d := range s.dirs {
		d.jobs.close()
		d.syncs.close()
		d.callbacks.close()
	}
	c := &closing{store: s, open: slices.Clone(s.dirs)}
	c.inEachDir(func(d *directory) error {
		d.work.Wait()
		return shutDown(d.logs())
	})
	// A move may have ended in a directory that had already closed its logs.
	c.inEachDir(func(d *directory) error { return shutDown(stillOpen(d.logs())) })
	c.inEachDir((*directory).closeJournal)

	if c.err != nil || brokerEpoch < 0 || len(s.workingDirs()) < len(s.dirs) {
		brokerEpoch = catalog.Unclean
	}
	c.inEachDir(func(d *directory) error {
		if d.Err() != nil {
			return nil
		}
		d.catalog.rewrite()
		return d.WithSpare(func() error { return d.writeCatalog(brokerEpoch) })
	})
	c.inEachDir((*directory).emptyTrash)

	for _, d := range s.dirs {
		d.watch.Detach() // stops any work that an await has left running
	}
	s.stopWatching()
	s.watchers.Wait()
	return c.err
}

// A closing runs the steps of Close.
type closing struct {
	store *Store
	open  []*directory // those that have not been abandoned
	err   error
}

// inEachDir runs a step in parallel in all directories that have not been abandoned, and waits for them.
//
// A log that has just moved to a stalled directory can block a goroutine of its previous directory, which
// does not count as stalled itself. So once one directory has been abandoned, the others get a further
// replica.lag.time.max.ms for the step.
func (c *closing) inEachDir(step func(*directory) error) {
	s := c.store
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	deadline := time.AfterFunc(s.config.ReplicaLagTimeMax, func() { cancel(ErrStalled) })
	defer deadline.Stop()
	startDeadline := sync.OnceFunc(func() { deadline.Reset(s.config.ReplicaLagTimeMax) })
	if len(c.open) == len(s.dirs) {
		deadline.Stop()
	}

	var mu sync.Mutex
	var group sync.WaitGroup
	for _, d := range slices.Clone(c.open) {
		group.Go(func() {
			// The step's error is kept apart from that of await, because a log's own error can be an
			// ErrStalled too.
			outcome := make(chan error, 1)
			err := d.await(ctx, func() error {
				outcome <- step(d)
				return nil
			})
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				c.err = errors.Join(c.err, <-outcome)
				return
			}
			startDeadline()
			d.abandon()
			c.open = slices.DeleteFunc(c.open, func(other *directory) bool { return other == d })
			c.err = errors.Join(c.err, err)
		})
	}
	group.Wait()
}

// abandon stops all I/O in a directory, and leaves its files as a crash would.
func (d *directory) abandon() {
	d.watch.Detach()
	for _, h := range d.logs() {
		h.Fail(ErrStalled)
	}
}

func shutDown(logs []log.Handle) error {
	return inParallel(logs, log.Handle.ShutDown)
}

func stillOpen(logs []log.Handle) (open []log.Handle) {
	for _, h := range logs {
		if h.Health() != log.Closed {
			open = append(open, h)
		}
	}
	return open
}
