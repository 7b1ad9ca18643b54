package shard

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/internal/wait"
	"github.com/ottla-dev/ottla/protocol/record"
)

// maxLoads bounds how many shards of a set read their logs at once. Each needs a read buffer, and with
// fewer at a time the first ones can serve sooner.
const maxLoads = 4

const replicaPollInterval = 100 * time.Millisecond

// load replays the whole log into machine, waits until all of it is committed, and returns the log end
// offset.
//
// It cannot stop at the high watermark, because a new leader's high watermark may be below records that
// the old leader acknowledged. It cannot serve before the rest is committed either, because another
// failover could truncate it.
func (s *Shard[M]) load(machine M) (end int64, err error) {
	start, end, err := s.log.Bounds(s.leadership)
	if err != nil {
		return 0, err
	}
	if start < end {
		select {
		case s.loading <- struct{}{}:
		case <-s.leadership.Done():
			return 0, s.leadership.Err()
		}
		// Also release the semaphore when leadership ends, so that a read from a stalled disk does not
		// block the loads of other partitions.
		release := sync.OnceFunc(func() { <-s.loading })
		stop := context.AfterFunc(s.leadership, release)
		err := s.replayRange(start, end, machine)
		stop()
		release()
		if err != nil {
			return 0, err
		}
	}
	return end, s.awaitLoaded(end)
}

// awaitLoaded waits until the high watermark reaches end. While the ISR is below min.insync.replicas
// the log fails such a wait at once, so awaitLoaded polls. That is normal while a cluster starts, and
// is no reason to read the partition again.
func (s *Shard[M]) awaitLoaded(end int64) error {
	for first := true; ; first = false {
		err := s.log.AwaitCommitted(s.leadership, end)
		if !errors.Is(err, kerr.NotEnoughReplicasAfterAppend) {
			return err
		}
		if first {
			s.logger.Warn("coordinator waits for in-sync replicas before it serves a partition")
		}
		if !wait.Sleep(s.leadership, replicaPollInterval) {
			return s.leadership.Err()
		}
	}
}

func (s *Shard[M]) replayRange(offset, end int64, machine M) error {
	for offset < end && s.leadership.Err() == nil {
		data, err := s.log.Read(offset, s.options.ReadBytes)
		if err != nil {
			return fmt.Errorf("reading offset %d: %w", offset, err)
		}
		if len(data) == 0 {
			break // compaction left a gap at the end
		}
		offset, err = replay(data, offset, machine)
		if err != nil {
			return fmt.Errorf("replaying offset %d: %w", offset, err)
		}
	}
	return s.leadership.Err()
}

// replay applies the whole batches in data, which was read at the offset from. It returns the next
// offset to read.
func replay(data []byte, from int64, machine Machine) (next int64, err error) {
	for next = from; len(data) > 0; {
		batch, rest, err := record.Next(data)
		if err != nil {
			if next > from {
				// The read probably ended in the middle of this batch. If the batch is damaged instead,
				// the next read starts with it and fails.
				break
			}
			return next, err
		}
		if batch.LastOffset() < next {
			return next, fmt.Errorf("the log returned a batch that ends at %d", batch.LastOffset())
		}
		if err := batch.Verify(); err != nil {
			return next, err
		}
		if err := machine.Replay(batch); err != nil {
			return next, err
		}
		data, next = rest, batch.LastOffset()+1
	}
	return next, nil
}
