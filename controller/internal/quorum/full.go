package quorum

import (
	"context"
	"errors"
	"time"

	"github.com/ottla-dev/ottla/controller/internal/store"
	"github.com/ottla-dev/ottla/internal/wait"
)

// fullRetry is how often a sync is tried again on a full disk.
const fullRetry = 250 * time.Millisecond

// A patientStore waits for room when its disk is full. To the rest of the node that is a disk
// which does not answer: see stall.go.
type patientStore struct {
	store.Store
	quorum *Quorum
}

func (s patientStore) Sync() error {
	err := s.Store.Sync()
	if errors.Is(err, store.ErrFull) {
		err = s.Store.Sync() // at once, now without what is optional
	}
	if !errors.Is(err, store.ErrFull) {
		return err
	}
	q := s.quorum
	q.log.Error("the disk of the metadata directory is full; this node waits until some space is freed",
		"dir", q.opts.Dir, "err", err)
	for errors.Is(err, store.ErrFull) && wait.Sleep(q.running, fullRetry) {
		err = s.Store.Sync()
	}
	return err
}

// Reserve makes room on the leader's disk for an entry of that many bytes, without touching what
// the store keeps for a full disk. It fails with [store.ErrFull] if there is none.
func (q *Quorum) Reserve(ctx context.Context, entryBytes int) error {
	return q.ask(ctx, func(r *raftNode, done chan error) {
		done <- r.opts.Store.Reserve(2 * entryBytes) // in the log, and in the next snapshot
	})
}
