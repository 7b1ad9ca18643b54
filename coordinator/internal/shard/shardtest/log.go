// Package shardtest has an in-memory log for testing shards and what runs on them.
package shardtest

import (
	"context"
	"slices"
	"sync"

	"github.com/ottla-dev/ottla/protocol/record"
)

// Faults are the ways in which a [Log] can misbehave.
type Faults struct {
	Writable, Append, Read error
	// Await fails any wait for a commit that would otherwise block.
	Await error
	// Lagging stops the high watermark, as a slow follower does.
	Lagging bool
	// Gate, if set, makes each append wait until it receives from this channel.
	Gate chan struct{}
}

// A Log is an in-memory shard.Log. Its high watermark follows the log end offset, unless Faults.Lagging
// is set.
type Log struct {
	mu            sync.Mutex
	faults        Faults
	batches       []record.Batch
	end           int64
	highWatermark int64
	advanced      chan struct{} // closed and replaced whenever the high watermark may have moved
}

// NewLog returns an empty log.
func NewLog() *Log { return &Log{advanced: make(chan struct{})} }

// Set replaces the faults.
func (l *Log) Set(faults Faults) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.faults = faults
	l.replicate()
}

func (l *Log) replicate() {
	if !l.faults.Lagging {
		l.highWatermark = l.end
		close(l.advanced)
		l.advanced = make(chan struct{})
	}
}

// Batches returns the batches in the log. They are not copies, so a test can damage them.
func (l *Log) Batches() []record.Batch {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.batches)
}

// Drop removes the i-th batch and leaves a gap, as compaction does.
func (l *Log) Drop(i int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.batches = slices.Delete(l.batches, i, i+1)
}

func (l *Log) MaxBatchBytes() int { return 64 << 10 }

func (l *Log) Bounds(context.Context) (start, end int64, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return 0, l.end, nil
}

func (l *Log) Read(offset int64, maxBytes int) ([]byte, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var data []byte
	for _, batch := range l.batches {
		if batch.LastOffset() >= offset && len(data) < maxBytes {
			if data == nil {
				maxBytes = max(maxBytes, len(batch))
			}
			data = append(data, batch...)
		}
	}
	return data[:min(len(data), maxBytes)], l.faults.Read
}

func (l *Log) Writable() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.faults.Writable
}

func (l *Log) Append(batch record.Batch) (int64, error) {
	l.mu.Lock()
	faults := l.faults
	l.mu.Unlock()
	if faults.Gate != nil {
		<-faults.Gate
	}
	if faults.Append != nil {
		return 0, faults.Append
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	batch.SetBaseOffset(l.end)
	l.batches, l.end = append(l.batches, batch), batch.LastOffset()+1
	l.replicate()
	return l.end, nil
}

func (l *Log) AwaitCommitted(ctx context.Context, end int64) error {
	for {
		l.mu.Lock()
		committed, advanced, failure := l.highWatermark >= end, l.advanced, l.faults.Await
		l.mu.Unlock()
		if committed {
			return nil
		}
		if failure != nil {
			return failure
		}
		select {
		case <-advanced:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
