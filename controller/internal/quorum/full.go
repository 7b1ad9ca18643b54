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

// A retryingStore retries a sync until there is room on the disk. To the rest of the node, a full disk
// then looks like a stalled one: see stall.go.
type retryingStore struct {
	store.Store
	quorum *Quorum
}

func (s retryingStore) Sync() error {
	err := s.Store.Sync()
	if errors.Is(err, store.ErrFull) {
		err = s.Store.Sync() // the first failure dropped the optional updates, so this may fit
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

// Reserve allocates space on the leader's disk for an entry of that size, on top of the store's headroom.
// It fails with [store.ErrFull] if there is no room.
func (q *Quorum) Reserve(ctx context.Context, entryBytes int) error {
	return q.onLeader(ctx, func(r *raftNode, done chan error) {
		done <- r.opts.Store.Reserve(2 * entryBytes) // in the log, and in the next snapshot
	})
}
