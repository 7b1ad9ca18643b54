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
	Refusal       error // if not nil, every Write in the round fails with this error
}

// An Env is a machine's only access to the clock, timers and the log. It does no I/O and reads no clock
// itself. Its driver, which is a [Shard] or a test, does this in each round:
//
//  1. It calls Begin with the current time.
//  2. It runs operations on the machine, and calls FireTimers.
//  3. It calls Drain and DrainTasks, appends the batches, and runs the rest once those are committed.
//
// An Env is not safe for concurrent use. The zero value is ready for Begin.
type Env struct {
	round Round

	batches     [][]Record
	lastSize    int // the total Size of the records in the last batch
	afterCommit []func(error)
	tasks       []Task

	timers    timerHeap
	scheduled uint64
}

// Now returns the time at which the current round began, or at which it accepted its latest call.
func (e *Env) Now() time.Time { return e.round.Now }

// Level returns the cluster's format level. The machine must write only records that every release at
// that level can read, because any broker may have to load the partition.
func (e *Env) Level() format.Level { return max(e.round.Level, format.MinLevel) }

// Capacity returns the largest total [Record.Size] that one Write accepts.
func (e *Env) Capacity() int { return e.round.MaxBatchBytes - record.HeaderSize }

// Write queues records for the log. They go into one batch, so a failover keeps all of them or none.
// The machine must apply them to its memory only if Write returns nil.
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

// AfterCommit calls next in a later round: with nil once everything written so far is committed, or
// with an error if the wait for that fails. If the machine is dropped first, next is never called.
func (e *Env) AfterCommit(next func(error)) { e.afterCommit = append(e.afterCommit, next) }

// Begin starts a round.
func (e *Env) Begin(round Round) { e.round = round }

// Drain ends a round. It returns the batches to append, and the functions to call once they are
// committed.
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
