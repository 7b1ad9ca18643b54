package shard

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/internal/wait"
	"github.com/ottla-dev/ottla/protocol/record"
)

// A Log is one partition for one leader epoch. Once that epoch ends, every call fails. An error is
// either the *kerr.Error that a producer would get, or the context's error.
type Log interface {
	// Bounds waits until the replica is ready to serve, and returns the log start offset and the log
	// end offset. It must be called before any other method.
	Bounds(ctx context.Context) (start, end int64, err error)
	// Read returns at least one whole batch, or nothing at the log end offset. The last batch may be
	// cut short.
	Read(offset int64, maxBytes int) ([]byte, error)
	// Writable returns the error with which Append would refuse any batch now, or nil.
	Writable() error
	// Append writes b and returns the new log end offset.
	Append(b record.Batch) (end int64, err error)
	// AwaitCommitted waits until the high watermark reaches end within this leader epoch.
	AwaitCommitted(ctx context.Context, end int64) error
	// MaxBatchBytes is the size of the largest batch that Append accepts.
	MaxBatchBytes() int
}

// A Machine is the state of one shard.
type Machine interface {
	// Replay applies a batch during loading, or one that came through [Produce]. It must work on a log
	// that has been compacted in any valid way, and must not keep the batch's bytes.
	Replay(batch record.Batch) error
	// Start is the first operation after loading. The machine sets its timers here.
	Start()
}

const (
	// maxCallsPerRound bounds how many operations share an append, and so how long the first one waits.
	maxCallsPerRound = 256
	// maxPosts bounds the queue of [Shard.Post].
	maxPosts = 1024

	firstReloadDelay = 50 * time.Millisecond
	maxReloadDelay   = 10 * time.Second
)

// A Shard is a machine and its log, for one leader epoch.
type Shard[M Machine] struct {
	log         Log
	partition   int32
	leaderEpoch int32
	logger      *slog.Logger
	options     Options[M]

	// leadership is cancelled, by resign, when the leader epoch ends on this broker.
	leadership context.Context
	resign     context.CancelFunc

	calls   chan *call[M] // unbuffered: callers wait to send until the shard is ready for them
	posts   chan func(M)
	loading chan struct{} // the set's semaphore, which enforces maxLoads
	serving atomic.Bool
}

// Partition is the partition of the internal topic that the shard runs on.
func (s *Shard[M]) Partition() int32 { return s.partition }

// run is the shard's goroutine. It loads and serves the partition, again after each failure, until
// leadership ends.
func (s *Shard[M]) run() {
	backoff := wait.Backoff{First: firstReloadDelay, Max: maxReloadDelay}
	for {
		began := time.Now()
		err := s.loadAndServe()
		if s.leadership.Err() != nil {
			return
		}
		if time.Since(began) > maxReloadDelay {
			backoff.Reset()
		}
		delay := backoff.Next()
		// Losing leadership is not worth an error line: a call of Resign will follow.
		if !errors.Is(err, kerr.NotLeaderForPartition) {
			s.logger.Error("coordinator stopped serving a partition and will load it again",
				"err", err, "retry_in", delay)
		}
		stillLeading := s.refuseFor(delay)
		if !stillLeading {
			return
		}
	}
}

// refuseFor answers every call with NOT_COORDINATOR until delay has passed. It reports false if
// leadership ends first.
func (s *Shard[M]) refuseFor(delay time.Duration) bool {
	timer := time.NewTimer(delay)
	defer timer.Stop()
	for {
		select {
		case c := <-s.calls:
			c.done <- outcome{err: kerr.NotCoordinator}
		case <-timer.C:
			return true
		case <-s.leadership.Done():
			return false
		}
	}
}

// loadAndServe builds a new machine from the log, and serves from it until something fails or
// leadership ends. It always returns an error.
func (s *Shard[M]) loadAndServe() error {
	began := time.Now()
	l := &loop[M]{Shard: s, unanswered: map[*call[M]]struct{}{}, resumed: make(chan func())}
	l.machine = s.options.NewMachine(&l.env, s.logger)
	var err error
	l.end, err = s.load(l.machine)
	if err != nil {
		return err
	}
	if l.end > 0 {
		s.logger.Info("coordinator loaded a partition", "end", l.end, "took", time.Since(began))
	}

	ctx, cancel := context.WithCancel(s.leadership)
	s.serving.Store(true)
	err = l.serve(ctx)
	s.serving.Store(false)
	cancel()
	// Most of the unanswered calls did not cause the failure, so all get an error that clients retry.
	refusal := kerr.NotCoordinator
	if Code(err) == kerr.CoordinatorNotAvailable.Code {
		refusal = kerr.CoordinatorNotAvailable
	}
	for c := range l.unanswered {
		c.done <- outcome{err: refusal}
	}
	l.background.Wait()
	return err
}

// A loop holds the state that only the shard's goroutine touches. Each reload creates a new one.
type loop[M Machine] struct {
	*Shard[M]
	machine M
	env     Env
	end     int64 // the log end offset; between rounds, machine reflects exactly the records below it
	failure error // set if memory and the log may differ; the loop then ends with this round

	unanswered map[*call[M]]struct{} // calls that were accepted and have not been sent their outcome
	answered   []*call[M]            // calls that have replied in this round

	background sync.WaitGroup
	resumed    chan func() // work that the background goroutines hand back to the loop
}

// serve runs one round for each call, post, finished background wait or timer, until a round fails or
// ctx ends.
func (l *loop[M]) serve(ctx context.Context) error {
	alarm := time.NewTimer(0)
	defer alarm.Stop()
	for work := l.machine.Start; ctx.Err() == nil; {
		if err := l.round(ctx, work); err != nil {
			return err
		}
		if at, ok := l.env.NextDeadline(); ok {
			alarm.Reset(time.Until(at))
		} else {
			alarm.Stop()
		}
		select {
		case c := <-l.calls:
			work = func() { l.accept(c) }
		case post := <-l.posts:
			work = func() { post(l.machine) }
		case work = <-l.resumed:
		case <-alarm.C:
			work = func() {}
		case <-ctx.Done():
		}
	}
	return kerr.NotCoordinator
}

// round runs first, then the calls that are waiting, and then appends what all of them wrote. It takes
// no more calls once their records fill more than one batch.
func (l *loop[M]) round(ctx context.Context, first func()) error {
	l.env.Begin(Round{
		Now: time.Now(), Level: l.options.Level(), MaxBatchBytes: l.log.MaxBatchBytes(),
		Refusal: l.log.Writable(),
	})
	first()
	l.env.FireTimers()
	if len(l.env.batches) > 0 {
		// Go's scheduler favours the goroutine that was just woken. On a busy broker the shard and a
		// single caller would alternate, and each append would carry one write. Yield, so that other
		// callers reach the channel and share this append.
		runtime.Gosched()
	}
	for range maxCallsPerRound - 1 {
		if l.failure != nil || len(l.env.batches) > 1 {
			break
		}
		accepted := l.acceptWaiting()
		if !accepted {
			break
		}
		l.env.FireTimers()
	}

	l.flush()
	if l.failure != nil {
		return l.failure
	}
	_, afterCommit := l.env.Drain()
	for _, c := range l.answered {
		delete(l.unanswered, c)
		c.done <- outcome{end: l.end}
	}
	clear(l.answered)
	l.answered = l.answered[:0]
	if len(afterCommit) > 0 {
		l.resumeAfterCommit(ctx, l.end, afterCommit)
	}
	for _, task := range l.env.DrainTasks() {
		l.launch(ctx, l.end, task)
	}
	return nil
}

// flush appends what the machine has written so far.
func (l *loop[M]) flush() {
	for _, batch := range l.env.takeBatches() {
		if l.failure == nil {
			l.end, l.failure = l.log.Append(batch)
		}
	}
}

// acceptWaiting runs one call if one is waiting, and reports whether there was one.
func (l *loop[M]) acceptWaiting() bool {
	select {
	case c := <-l.calls:
		l.accept(c)
		return true
	default:
		return false
	}
}

func (l *loop[M]) accept(c *call[M]) {
	// The round may have begun long ago. A session timeout that counted from then would expire earlier
	// than the member expects.
	l.env.round.Now = time.Now()
	// Whatever was posted before this call was made must be visible to it.
	for range len(l.posts) {
		(<-l.posts)(l.machine)
	}
	l.unanswered[c] = struct{}{}
	c.run(l, func() { l.answered = append(l.answered, c) })
}

// resumeAfterCommit waits on another goroutine until the high watermark reaches end, and then has the
// loop call the waiters.
func (l *loop[M]) resumeAfterCommit(ctx context.Context, end int64, waiters []func(error)) {
	l.background.Go(func() {
		err := l.awaitCommitted(ctx, end)
		resume := func() {
			for _, next := range waiters {
				next(err)
			}
		}
		select {
		case l.resumed <- resume:
		case <-ctx.Done():
		}
	})
}
