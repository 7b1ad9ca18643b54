package shard

import (
	"context"
	"fmt"

	"github.com/ottla-dev/ottla/protocol/record"
)

// load replays the whole log into machine and returns the log end, once that is committed.
//
// Stopping at the high watermark would not do: a new leader's may trail what the old leader
// acknowledged. Nor may the rest be served early, since another failover could erase it.
func load(ctx context.Context, log Log, readBytes int, machine Machine) (end int64, err error) {
	offset, end := log.Bounds()
	for offset < end {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		data, err := log.Read(offset, readBytes)
		if err != nil {
			return 0, fmt.Errorf("reading offset %d: %w", offset, err)
		}
		if len(data) == 0 {
			break // compaction left a gap at the end
		}
		if offset, err = replay(data, offset, machine); err != nil {
			return 0, fmt.Errorf("replaying offset %d: %w", offset, err)
		}
	}
	return end, log.AwaitCommitted(ctx, end)
}

// replay applies the whole batches in data, which was read at offset from. It returns the offset
// at which it stopped.
func replay(data []byte, from int64, machine Machine) (next int64, err error) {
	for next = from; len(data) > 0; {
		batch, rest, err := record.Next(data)
		if err != nil {
			if next > from {
				break // cut short by the read; if it is damage, the next read starts with it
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
