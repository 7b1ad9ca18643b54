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

// Close stops the background work, and syncs and closes every log. If all of that succeeds and
// brokerEpoch is not negative, the next Open reports it as the PreviousEpoch.
//
// The directories close side by side. One that stalls is given up, and Close then fails with
// [ErrStalled]: its goroutines end when its disk answers, and change nothing more.
func (s *Store) Close(brokerEpoch int64) error {
	if !s.logs.close() {
		return nil
	}
	s.stopWork()
	for _, d := range s.dirs {
		d.jobs.close()
		d.syncs.close()
		d.notices.close()
	}
	c := &closing{store: s, open: slices.Clone(s.dirs)}
	c.everywhere(func(d *directory) error {
		d.work.Wait()
		return shutDown(d.logs())
	})
	// A move may have ended in a directory that had already closed its logs.
	c.everywhere(func(d *directory) error { return shutDown(stillOpen(d.logs())) })
	c.everywhere((*directory).closeJournal)

	if c.err != nil || brokerEpoch < 0 || len(s.workingDirs()) < len(s.dirs) {
		brokerEpoch = catalog.Unclean
	}
	c.everywhere(func(d *directory) error {
		if d.Err() != nil {
			return nil
		}
		d.catalog.rewrite()
		return d.WithSpare(func() error { return d.writeCatalog(brokerEpoch) })
	})
	c.everywhere((*directory).emptyTrash)

	for _, d := range s.dirs {
		d.watch.Detach() // for work that an earlier await has left behind
	}
	s.stopWatching()
	s.watchers.Wait()
	return c.err
}

// A closing runs the steps of Close.
type closing struct {
	store *Store
	open  []*directory // those that have not been given up
	err   error
}

// everywhere runs a step in all directories that have not been given up, and waits for them.
//
// A log that has just moved can hold up a goroutine of its last directory, which is not stalled
// itself. So once one directory is given up, the others get one more replica.lag.time.max.ms.
func (c *closing) everywhere(step func(*directory) error) {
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
			outcome := make(chan error, 1) // apart from that of await, since a log's error can be a stall too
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
			d.giveUp()
			c.open = slices.DeleteFunc(c.open, func(other *directory) bool { return other == d })
			c.err = errors.Join(c.err, err)
		})
	}
	group.Wait()
}

// giveUp leaves a directory as a crash would.
func (d *directory) giveUp() {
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
