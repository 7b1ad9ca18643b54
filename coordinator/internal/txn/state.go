// Package txn is the state machine of one partition of __transaction_state. It covers what Kafka's
// TransactionCoordinator and TransactionStateManager decide, with the same states and records:
//
//	Empty or Complete → Ongoing → PrepareCommit → CompleteCommit
//	                            → PrepareAbort  → CompleteAbort
//
// Start with requests.go, which has a method for each request. Every change then goes through
// State.store, which writes the record and calls scheduleNextStep to set the timeout, launch the
// markers or set the expiry.
//
// # Invariants
//
//   - The package is deterministic. The clock, timers, the log and background tasks come from a
//     [shard.Env].
//   - Everything that decides an answer is in the transactional id's latest record. A new coordinator
//     therefore answers a retried request as the old one would have.
//   - PrepareCommit and PrepareAbort are final. The markers are written only after that record is
//     replicated, and the Complete record only after the markers are.
//   - An error that is fatal to a producer is sent only after a write has been replicated
//     (fatal_errors.go).
//
// A request that arrives while markers are being written waits for them. Kafka answers
// CONCURRENT_TRANSACTIONS at once, and the client backs off.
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
	// retryDelay is the pause before a refused write is tried again, if a timer or a task caused it and
	// not a request.
	retryDelay = 250 * time.Millisecond
	// maxWaiting bounds the requests that wait for the markers of one transaction.
	maxWaiting = 64
	// minIdle is how long a transactional id must have been idle before a full shard removes it to make
	// room for a new one.
	minIdle = time.Hour
)

// A Topic names some of a topic's partitions.
type Topic = kmsg.TxnMetadataValueTopic

// A Decision describes the markers that end a transaction, and the partitions that get them.
type Decision struct {
	Producer         Producer
	Commit           bool
	BumpsEpoch       bool // the markers have a higher producer epoch than the records (KIP-890)
	CoordinatorEpoch int32
	Began            int64   // when the transaction started, in Unix milliseconds
	Topics           []Topic // shared: read only
}

// Options are the same for every shard.
type Options struct {
	// Expiration is how long an id without an open transaction is remembered.
	Expiration time.Duration
	// MaxIDs bounds the number of transactional ids in the shard.
	MaxIDs int
	// WriteMarkers returns once every partition has replicated its marker, or when ctx ends.
	WriteMarkers func(ctx context.Context, d Decision)
	Counters     *Counters
}

// Counters count transactions by outcome. Those in TimedOut are also counted in Aborted.
type Counters struct{ Committed, Aborted, TimedOut atomic.Int64 }

// State holds the transactional ids of one shard. It is a [shard.Machine], so only the shard's
// goroutine may call it.
type State struct {
	env     *shard.Env
	logger  *slog.Logger
	options Options
	entries map[string]*entry
	idle    list.List // the entries with no open transaction, the longest idle first

	fullWarning rate.Sometimes
}

// An entry is one transactional id.
type entry struct {
	id       string
	metadata txnMetadata
	timer    shard.Timer // for the transaction timeout, the id's expiry, or the retry of a write
	waiting  []*waiter
	idle     *list.Element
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

// Start resumes work after loading. It writes the markers of prepared transactions, and gives every
// timeout and expiry the time that it had left.
func (s *State) Start() {
	for _, e := range slices.SortedFunc(maps.Values(s.entries), func(a, b *entry) int {
		return cmp.Or(cmp.Compare(a.metadata.LastUpdateTimestamp, b.metadata.LastUpdateTimestamp),
			cmp.Compare(a.id, b.id))
	}) {
		s.scheduleNextStep(e)
	}
}

// scheduleNextStep arranges what happens to e if no request comes. A prepared transaction gets its
// markers and then completes, an ongoing one times out, and an idle id expires.
func (s *State) scheduleNextStep(e *entry) {
	s.cancelNextStep(e)
	switch v := e.metadata; {
	case v.isPrepared():
		s.env.Launch(shard.Task{
			Run: func(ctx context.Context, leaderEpoch int32) {
				s.options.WriteMarkers(ctx, v.decision(leaderEpoch))
			},
			Done: func() { s.retryUntilWritten(e, s.complete) },
		})
	case v.State == ongoing:
		timeout := time.Duration(v.TimeoutMillis) * time.Millisecond
		s.env.Schedule(&e.timer, s.remaining(v.StartTimestamp, timeout),
			func() { s.retryUntilWritten(e, s.timeOut) })
	default:
		e.idle = s.idle.PushBack(e)
		delay := s.remaining(v.LastUpdateTimestamp, s.options.Expiration)
		s.env.Schedule(&e.timer, delay, func() { s.retryUntilWritten(e, s.remove) })
	}
}

// cancelNextStep stops e's timer and takes e off the idle list.
func (s *State) cancelNextStep(e *entry) {
	s.env.Cancel(&e.timer)
	if e.idle != nil {
		s.idle.Remove(e.idle)
		e.idle = nil
	}
}

// remaining returns what is left of a period that began at startMillis. It is never more than period,
// even if an earlier coordinator's clock was ahead of ours.
func (s *State) remaining(startMillis int64, period time.Duration) time.Duration {
	return period - max(s.env.Now().Sub(time.UnixMilli(startMillis)), 0)
}

// retryUntilWritten calls step, and again every retryDelay until it succeeds. Any other write to e
// resets the timer, and so ends the retries.
func (s *State) retryUntilWritten(e *entry, step func(*entry) error) {
	if err := step(e); err != nil {
		s.env.Schedule(&e.timer, retryDelay, func() { s.retryUntilWritten(e, step) })
	}
}

// timeOut aborts a transaction that has passed its timeout, and bumps the producer epoch.
func (s *State) timeOut(e *entry) error {
	v := e.metadata
	if err := s.prepare(e, v.bumped().preparedToAbort()); err != nil {
		return err
	}
	s.options.Counters.TimedOut.Add(1)
	s.logger.Info("aborted a transaction that outlasted its producer's transaction.timeout.ms",
		"transactional_id", e.id, "producer_id", v.ProducerID, "timeout_ms", v.TimeoutMillis)
	return nil
}

// prepare stores v, which is in PrepareCommit or PrepareAbort. A transaction without partitions needs
// no markers, and is stored as complete at once.
func (s *State) prepare(e *entry, v txnMetadata) error {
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

// complete stores CompleteCommit or CompleteAbort once the markers are written, and resumes the
// requests that were waiting for that.
func (s *State) complete(e *entry) error {
	if err := s.store(e, e.metadata.completed()); err != nil {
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

// awaitCompletion calls resume when e's prepared transaction completes. It calls refuse instead if the
// deadline passes first, or if maxWaiting requests are waiting already.
func (s *State) awaitCompletion(e *entry, deadline time.Time, resume func(), refuse func(error)) {
	if len(e.waiting) == maxWaiting {
		refuse(kerr.ConcurrentTransactions)
		return
	}
	w := &waiter{resume: resume}
	e.waiting = append(e.waiting, w)
	s.env.Schedule(&w.timer, deadline.Sub(s.env.Now()), func() {
		e.waiting = slices.DeleteFunc(e.waiting, func(other *waiter) bool { return other == w })
		refuse(kerr.ConcurrentTransactions)
	})
}

// store writes v as the new state of e, and applies it.
func (s *State) store(e *entry, v txnMetadata) error {
	v.LastUpdateTimestamp = s.env.Now().UnixMilli()
	r := v.record(e.id)
	var err error = kerr.MessageTooLarge
	if v.State != ongoing || r.Size()+roomToPrepare <= s.env.Capacity() {
		err = s.env.Write(r)
	}
	if errors.Is(err, kerr.MessageTooLarge) {
		// The client sees only UNKNOWN_SERVER_ERROR, so only this line tells the operator why.
		s.logger.Warn("a transaction's partitions do not fit in one batch; raise the lower of "+
			"max.message.bytes and segment.bytes of __transaction_state",
			"transactional_id", e.id, "limit", s.env.Capacity())
	}
	if err != nil {
		return err
	}
	e.metadata = v
	s.entries[e.id] = e
	s.scheduleNextStep(e)
	return nil
}

// remove writes a tombstone for e and drops it from memory.
func (s *State) remove(e *entry) error {
	err := s.env.Write(shard.Record{Key: key(e.id)})
	if err == nil {
		s.cancelNextStep(e)
		delete(s.entries, e.id)
	}
	return err
}

// makeRoom returns nil if the shard can take one more transactional id. A full shard removes the id
// that has been idle the longest, if that is at least minIdle. Some frameworks use each id only once,
// and would soon be locked out if old ids stayed until they expire.
func (s *State) makeRoom() error {
	if len(s.entries) < s.options.MaxIDs {
		return nil
	}
	if oldest := s.idle.Front(); oldest != nil {
		if e := oldest.Value.(*entry); s.remaining(e.metadata.LastUpdateTimestamp, minIdle) <= 0 {
			return s.remove(e)
		}
	}
	s.fullWarning.Do(func() {
		s.logger.Warn("refusing new transactional ids: reuse ids, or raise "+
			"ottla.max.transactional.ids.per.partition", "ids", len(s.entries))
	})
	return kerr.PolicyViolation
}
