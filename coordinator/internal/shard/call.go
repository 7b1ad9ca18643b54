package shard

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// maxWaitForLoad is how long a call waits for a shard that is loading, before it fails with
// COORDINATOR_LOAD_IN_PROGRESS. Most loads are faster, which spares the client an error and a backoff.
const maxWaitForLoad = 500 * time.Millisecond

// A call is one operation on its way to the shard's goroutine.
type call[M Machine] struct {
	run  func(l *loop[M], answered func())
	done chan outcome // buffered, so that the shard never waits for a caller
}

type outcome struct {
	end int64 // the reply may be sent once the high watermark reaches this offset
	err error
}

// Do runs op on the shard's machine. It returns op's result once every record that op could have seen
// or written is committed.
//
// s may be nil, which means that this broker does not lead the partition, and gives NOT_COORDINATOR.
// Use [Code] to turn an error into the code for the client. After an error, op may have run, or may
// still be running.
func Do[M Machine, T any](ctx context.Context, s *Shard[M], op func(M) T) (T, error) {
	return Park(ctx, s, func(machine M, reply func(T)) { reply(op(machine)) })
}

// Park is like [Do], for an operation that may reply later, such as a JoinGroup that waits for the
// other members. Such a request is called parked. The machine must call the reply function exactly once
// and within a bounded time, from op itself or from a later operation or timer.
func Park[M Machine, T any](ctx context.Context, s *Shard[M], op func(M, func(T))) (T, error) {
	var answer, none T
	err := s.await(ctx, func(l *loop[M], answered func()) {
		op(l.machine, func(value T) {
			answer = value
			answered()
		})
	})
	if err != nil {
		return none, err
	}
	return answer, nil
}

// await has the shard's goroutine call run, and waits until run has replied and the log is committed up
// to the end of that round.
func (s *Shard[M]) await(ctx context.Context, run func(l *loop[M], answered func())) error {
	if s == nil {
		return kerr.NotCoordinator
	}
	c := &call[M]{run: run, done: make(chan outcome, 1)}
	if err := s.submit(c); err != nil {
		return err
	}
	select {
	case out := <-c.done:
		if out.err != nil {
			return out.err
		}
		return s.awaitCommitted(ctx, out.end)
	case <-s.leadership.Done(): // the shard itself may be stuck in an append
		return kerr.NotCoordinator
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Post queues op and returns at once. op runs before any call that is made later, even if the shard is
// still loading. If the queue is full, Post drops op and reports false.
func (s *Shard[M]) Post(op func(M)) bool {
	select {
	case s.posts <- op:
		return true
	default:
		return false
	}
}

// submit hands c to the shard's goroutine. It takes no context, because an offset commit or a
// LeaveGroup must take effect even if its client has disconnected.
func (s *Shard[M]) submit(c *call[M]) error {
	select {
	case s.calls <- c:
		return nil
	default:
	}
	maxWait, refusal := s.options.CommitTimeout, kerr.RequestTimedOut
	if !s.serving.Load() {
		maxWait, refusal = maxWaitForLoad, kerr.CoordinatorLoadInProgress
	}
	timer := time.NewTimer(maxWait)
	defer timer.Stop()
	select {
	case s.calls <- c:
		return nil
	case <-timer.C:
		return refusal
	case <-s.leadership.Done():
		return kerr.NotCoordinator
	}
}

func (s *Shard[M]) awaitCommitted(ctx context.Context, end int64) error {
	ctx, cancel := context.WithTimeout(ctx, s.options.CommitTimeout)
	defer cancel()
	defer context.AfterFunc(s.leadership, cancel)()
	err := s.log.AwaitCommitted(ctx, end)
	if s.leadership.Err() != nil {
		// Another leader may have replaced our records with its own, so a high watermark at end proves
		// nothing.
		return kerr.NotCoordinator
	}
	return err
}
