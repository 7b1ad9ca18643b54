package shard

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/protocol/record"
)

// A Record is one entry of the log. A nil Value is a tombstone.
type Record struct{ Key, Value []byte }

// Size is an upper bound on what r adds to a batch.
func (r Record) Size() int {
	const framing = 32 // the attributes and every varint at its longest
	return framing + len(r.Key) + len(r.Value)
}

// A Round is what a machine is told at the start of each round.
type Round struct {
	Now           time.Time
	Level         format.Level
	MaxBatchBytes int
	Refusal       error // unless it is nil, every Write of the round fails with it
}

// An Env is all that a machine sees of the world. It does no I/O and reads no clock: its driver
// supplies both through Begin and Drain. The zero value is ready for Begin.
type Env struct {
	round Round

	batches     [][]Record
	lastSize    int // of the records in the last batch
	afterCommit []func(error)
	tasks       []Task

	timers    timerHeap
	scheduled uint64
}

// Now is when the current round began, or took its latest call.
func (e *Env) Now() time.Time { return e.round.Now }

// Level is the cluster's format level. The machine must write only what every release that runs at
// that level can read, because any of them may have to load the partition.
func (e *Env) Level() format.Level { return max(e.round.Level, format.MinLevel) }

// Capacity is the largest total Size that one Write accepts.
func (e *Env) Capacity() int { return e.round.MaxBatchBytes - record.HeaderSize }

// Write queues records for the log, all in one batch, so that they survive or vanish together.
// The machine applies them only if it returns nil.
func (e *Env) Write(records ...Record) error {
	if len(records) == 0 {
		return nil
	}
	if e.round.Refusal != nil {
		return e.round.Refusal
	}
	size := 0
	for _, r := range records {
		size += r.Size()
	}
	if size > e.Capacity() {
		return kerr.MessageTooLarge
	}
	if len(e.batches) == 0 || e.lastSize+size > e.Capacity() {
		e.batches, e.lastSize = append(e.batches, nil), 0
	}
	last := &e.batches[len(e.batches)-1]
	*last = append(*last, records...)
	e.lastSize += size
	return nil
}

// AfterCommit runs next in a later round, once everything written so far is committed (with nil)
// or the wait has failed. It never runs if the machine is dropped first.
func (e *Env) AfterCommit(next func(error)) { e.afterCommit = append(e.afterCommit, next) }

// Begin starts a round.
func (e *Env) Begin(round Round) { e.round = round }

// Drain ends a round. It returns the batches to append, and what waits for their commit.
func (e *Env) Drain() (batches []record.Batch, afterCommit []func(error)) {
	afterCommit, e.afterCommit = e.afterCommit, nil
	return e.takeBatches(), afterCommit
}

func (e *Env) takeBatches() (batches []record.Batch) {
	for _, records := range e.batches {
		var builder record.Builder
		for _, r := range records {
			builder.Add(e.round.Now.UnixMilli(), r.Key, r.Value)
		}
		batches = append(batches, builder.Build())
	}
	e.batches = nil
	return batches
}
