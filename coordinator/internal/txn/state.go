// Package txn decides the transactions of one partition of __transaction_state.
//
// It is pure: time, timers, the log and the writing of markers come from a [shard.Env]. All that it
// knows of a transactional id is that id's last record, so a new coordinator answers every retry as
// the old one would have.
//
//	Empty or Complete → Ongoing → PrepareCommit → CompleteCommit
//	                            → PrepareAbort  → CompleteAbort
//
// A prepared decision is final. Its markers are written once it is replicated, and it completes
// when they are. Requests that arrive meanwhile wait for that, where Kafka makes them back off.
package txn

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/time/rate"

	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

const (
	empty          = kmsg.TransactionStateEmpty
	ongoing        = kmsg.TransactionStateOngoing
	prepareCommit  = kmsg.TransactionStatePrepareCommit
	prepareAbort   = kmsg.TransactionStatePrepareAbort
	completeCommit = kmsg.TransactionStateCompleteCommit
	completeAbort  = kmsg.TransactionStateCompleteAbort
)

const (
	// retryDelay is the pause before a write that no client asked for is tried again.
	retryDelay = 250 * time.Millisecond
	// maxWaiting bounds the requests that wait for the markers of one transaction.
	maxWaiting = 64
	// minIdle is how long an id must have been idle before it gives way to a new one.
	minIdle = time.Hour
)

// A Topic names some of a topic's partitions.
type Topic = kmsg.TxnMetadataValueTopic

// A Decision is what the markers of a transaction say, and where they go.
type Decision struct {
	Producer         Producer
	Commit           bool
	BumpsEpoch       bool // the markers' epoch is above that of the records (KIP-890)
	CoordinatorEpoch int32
	Began            int64   // in Unix milliseconds
	Topics           []Topic // shared: read only
}

// Options are the same for every shard.
type Options struct {
	// Expiration is how long an id without an open transaction is remembered.
	Expiration time.Duration
	// MaxIDs bounds the ids of the shard.
	MaxIDs int
	// WriteMarkers returns once every partition has replicated its marker, or when ctx ends.
	WriteMarkers func(ctx context.Context, d Decision)
	Counters     *Counters
}

// Counters count decisions. TimedOut is part of Aborted.
type Counters struct{ Committed, Aborted, TimedOut atomic.Int64 }

// State is the machine of one shard.
type State struct {
	env     *shard.Env
	logger  *slog.Logger
	options Options
	entries map[string]*entry
	idle    list.List // of the entries without a transaction, the longest idle first

	fullWarning rate.Sometimes
}

// An entry is one transactional id.
type entry struct {
	id      string
	stored  stored
	timer   shard.Timer // for the timeout, the expiry, or a write to try again
	waiting []*waiter
	idle    *list.Element
}

// A waiter is a request that waits for a prepared transaction to complete.
type waiter struct {
	timer  shard.Timer
	resume func()
}

// New returns a machine that knows no ids.
func New(env *shard.Env, logger *slog.Logger, options Options) *State {
	return &State{
		env: env, logger: logger, options: options, entries: map[string]*entry{},
		fullWarning: rate.Sometimes{Interval: time.Minute},
	}
}

// Start finishes what an earlier coordinator prepared, and resumes the timers where they stood.
func (s *State) Start() {
	for _, e := range slices.SortedFunc(maps.Values(s.entries), func(a, b *entry) int {
		return cmp.Or(cmp.Compare(a.stored.LastUpdateTimestamp, b.stored.LastUpdateTimestamp),
			cmp.Compare(a.id, b.id))
	}) {
		s.pursue(e)
	}
}

// pursue arranges what happens to e if no request comes.
func (s *State) pursue(e *entry) {
	s.release(e)
	switch v := e.stored; {
	case v.prepared():
		s.env.Launch(shard.Task{
			Run: func(ctx context.Context, leaderEpoch int32) {
				s.options.WriteMarkers(ctx, v.decision(leaderEpoch))
			},
			Done: func() { s.insist(e, s.complete) },
		})
	case v.State == ongoing:
		timeout := time.Duration(v.TimeoutMillis) * time.Millisecond
		s.env.Schedule(&e.timer, s.remaining(v.StartTimestamp, timeout),
			func() { s.insist(e, s.timeOut) })
	default:
		e.idle = s.idle.PushBack(e)
		delay := s.remaining(v.LastUpdateTimestamp, s.options.Expiration)
		s.env.Schedule(&e.timer, delay, func() { s.insist(e, s.forget) })
	}
}

// release undoes pursue.
func (s *State) release(e *entry) {
	s.env.Cancel(&e.timer)
	if e.idle != nil {
		s.idle.Remove(e.idle)
		e.idle = nil
	}
}

// remaining is what is left of a period. Its start may come from a clock that is ahead of ours.
func (s *State) remaining(startMillis int64, period time.Duration) time.Duration {
	return period - max(s.env.Now().Sub(time.UnixMilli(startMillis)), 0)
}

// insist repeats a step until its write is taken, or until another write to e resets the timer.
func (s *State) insist(e *entry, step func(*entry) error) {
	if step(e) != nil {
		s.env.Schedule(&e.timer, retryDelay, func() { s.insist(e, step) })
	}
}

func (s *State) timeOut(e *entry) error {
	v := e.stored
	if err := s.decide(e, v.bumped().ending(false)); err != nil {
		return err
	}
	s.options.Counters.TimedOut.Add(1)
	s.logger.Info("aborted a transaction that outlasted its producer's transaction.timeout.ms",
		"transactional_id", e.id, "producer_id", v.ProducerID, "timeout_ms", v.TimeoutMillis)
	return nil
}

// decide stores a prepared transaction. One without partitions is complete at once.
func (s *State) decide(e *entry, v stored) error {
	counter := &s.options.Counters.Aborted
	if v.State == prepareCommit {
		counter = &s.options.Counters.Committed
	}
	if len(v.Topics) == 0 {
		v = v.completed()
	}
	err := s.store(e, v)
	if err == nil {
		counter.Add(1)
	}
	return err
}

func (s *State) complete(e *entry) error {
	if err := s.store(e, e.stored.completed()); err != nil {
		return err
	}
	waiting := e.waiting
	e.waiting = nil
	for _, w := range waiting {
		s.env.Cancel(&w.timer)
		w.resume()
	}
	return nil
}

// await reports whether the id has a prepared transaction. If so it calls resume when that is
// complete, or else refuse at the deadline.
func (s *State) await(id string, deadline time.Time, resume func(), refuse func(error)) bool {
	e := s.entries[id]
	if e == nil || !e.stored.prepared() {
		return false
	}
	if len(e.waiting) == maxWaiting {
		refuse(kerr.ConcurrentTransactions)
		return true
	}
	w := &waiter{resume: resume}
	e.waiting = append(e.waiting, w)
	s.env.Schedule(&w.timer, deadline.Sub(s.env.Now()), func() {
		e.waiting = slices.DeleteFunc(e.waiting, func(other *waiter) bool { return other == w })
		refuse(kerr.ConcurrentTransactions)
	})
	return true
}

// store writes v as the new state of e, and applies it.
func (s *State) store(e *entry, v stored) error {
	v.LastUpdateTimestamp = s.env.Now().UnixMilli()
	r := v.record(e.id)
	var err error = kerr.MessageTooLarge
	if v.State != ongoing || r.Size()+roomToPrepare <= s.env.Capacity() {
		err = s.env.Write(r)
	}
	if errors.Is(err, kerr.MessageTooLarge) {
		// The client sees only UNKNOWN_SERVER_ERROR, so this line is the one clue.
		s.logger.Warn("a transaction's partitions do not fit in one batch; raise the lower of "+
			"max.message.bytes and segment.bytes of __transaction_state",
			"transactional_id", e.id, "limit", s.env.Capacity())
	}
	if err != nil {
		return err
	}
	e.stored, s.entries[e.id] = v, e
	s.pursue(e)
	return nil
}

func (s *State) forget(e *entry) error {
	err := s.env.Write(shard.Record{Key: key(e.id)})
	if err == nil {
		s.release(e)
		delete(s.entries, e.id)
	}
	return err
}

// makeRoom lets a new id in. Some frameworks use each id once, and would soon be locked out if the
// old ones stayed until they expire.
func (s *State) makeRoom() error {
	if len(s.entries) < s.options.MaxIDs {
		return nil
	}
	if oldest := s.idle.Front(); oldest != nil {
		if e := oldest.Value.(*entry); s.remaining(e.stored.LastUpdateTimestamp, minIdle) <= 0 {
			return s.forget(e)
		}
	}
	s.fullWarning.Do(func() {
		s.logger.Warn("refusing new transactional ids: reuse ids, or raise "+
			"ottla.max.transactional.ids.per.partition", "ids", len(s.entries))
	})
	return kerr.PolicyViolation
}
