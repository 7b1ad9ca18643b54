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

// A Log is one partition for one leader epoch. Once that ends, every call fails.
// Errors are the *kerr.Error that a producer would get, or the context's.
type Log interface {
	// Bounds waits until the partition serves, and returns the log start and the log end. It comes
	// before any other call.
	Bounds(ctx context.Context) (start, end int64, err error)
	// Read returns at least one whole batch, or nothing at the log end. The last may be partial.
	Read(offset int64, maxBytes int) ([]byte, error)
	// Writable returns the error with which Append would refuse any batch now, or nil.
	Writable() error
	// Append writes b and returns the new log end.
	Append(b record.Batch) (end int64, err error)
	// AwaitCommitted waits until the high watermark reaches end within this leader epoch.
	AwaitCommitted(ctx context.Context, end int64) error
	// MaxBatchBytes is the size of the largest batch that Append accepts.
	MaxBatchBytes() int
}

// A Machine is the state of one shard.
type Machine interface {
	// Replay applies a batch during loading, or one that came through [Produce]. It must tolerate
	// any legal compaction of the log, and must not keep the batch's bytes.
	Replay(batch record.Batch) error
	// Start is the first operation after loading. It is the place to restart timers.
	Start()
}

const (
	// maxRound bounds how many operations share an append, and so how long the first one waits.
	maxRound = 256
	// maxPosts bounds the operations that wait with no caller behind them.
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

	leadership context.Context
	resign     context.CancelFunc

	calls   chan *call[M] // unbuffered: the queue is the callers themselves
	posts   chan func(M)
	loading chan struct{} // the set's semaphore
	serving atomic.Bool
}

// Partition is the partition of the internal topic that the shard runs on.
func (s *Shard[M]) Partition() int32 { return s.partition }

// run owns the shard until its leadership ends.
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
		// A lost leadership is routine, and the resignation is on its way.
		if !errors.Is(err, kerr.NotLeaderForPartition) {
			s.logger.Error("coordinator stopped serving a partition and will load it again",
				"err", err, "retry_in", delay)
		}
		if !s.refuseFor(delay) {
			return
		}
	}
}

// refuseFor turns callers away for a while, and reports whether the leadership goes on.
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

// loadAndServe lives as long as one copy of the machine does. It always returns an error.
func (s *Shard[M]) loadAndServe() error {
	began := time.Now()
	l := &loop[M]{Shard: s, open: map[*call[M]]struct{}{}, resumed: make(chan func())}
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
	// Most open calls had no part in the failure, so each gets an error that its client retries.
	refusal := kerr.NotCoordinator
	if Code(err) == kerr.CoordinatorNotAvailable.Code {
		refusal = kerr.CoordinatorNotAvailable
	}
	for c := range l.open {
		c.done <- outcome{err: refusal}
	}
	l.watchers.Wait()
	return err
}

// A loop is the part of a shard that only its goroutine touches, and that a reload replaces.
type loop[M Machine] struct {
	*Shard[M]
	machine M
	env     Env
	end     int64 // the log end: everything in machine is below it, between rounds
	failure error // memory and the log may differ, so the loop ends with this round

	open     map[*call[M]]struct{} // accepted, and not yet handed back
	answered []*call[M]            // in this round

	watchers sync.WaitGroup
	resumed  chan func() // AfterCommit work whose wait is over
}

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

// round runs first and whichever calls are waiting, and then appends what they wrote.
func (l *loop[M]) round(ctx context.Context, first func()) error {
	l.env.Begin(Round{
		Now: time.Now(), Level: l.options.Level(), MaxBatchBytes: l.log.MaxBatchBytes(),
		Refusal: l.log.Writable(),
	})
	first()
	l.env.FireTimers()
	if len(l.env.batches) > 0 {
		// The scheduler favours the goroutine just woken, so on a busy broker the shard and one
		// caller would take turns. Let the others that are ready reach the channel first.
		runtime.Gosched()
	}
	for range maxRound - 1 {
		if l.failure != nil || len(l.env.batches) > 1 || !l.acceptWaiting() {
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
		delete(l.open, c)
		c.done <- outcome{end: l.end}
	}
	clear(l.answered)
	l.answered = l.answered[:0]
	if len(afterCommit) > 0 {
		l.watch(ctx, l.end, afterCommit)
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
	// The round may have stalled since it began. A session that was timed from then would end
	// before its member expects.
	l.env.round.Now = time.Now()
	// Whatever was posted before this call was made must be visible to it.
	for range len(l.posts) {
		(<-l.posts)(l.machine)
	}
	l.open[c] = struct{}{}
	c.run(l, func() { l.answered = append(l.answered, c) })
}

// watch waits for end to commit without holding up the loop, and then resumes the waiters on it.
func (l *loop[M]) watch(ctx context.Context, end int64, waiters []func(error)) {
	l.watchers.Go(func() {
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
