package shard

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// loadPatience is how long a call waits for a shard that is loading. Most loads take less, and
// then the client is spared an error and its own backoff.
const loadPatience = 500 * time.Millisecond

type call[M Machine] struct {
	run  func(l *loop[M], answered func())
	done chan outcome // has room for the one outcome, so the shard never waits for a caller
}

type outcome struct {
	end int64 // the answer may leave once the log is committed up to here
	err error
}

// Do runs op on the shard's machine and returns its result once all that op could have seen or
// written is committed. A nil shard is one that this broker does not lead. Pass an error to
// [Code] for the client. After an error op may have run, or may still be running.
func Do[M Machine, T any](ctx context.Context, s *Shard[M], op func(M) T) (T, error) {
	return Park(ctx, s, func(machine M, reply func(T)) { reply(op(machine)) })
}

// Park is like [Do] for an operation whose answer may come later. The machine must call reply
// exactly once, from this or any later operation or timer, within a bounded time.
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

// await has the shard run a call, and waits until its answer may leave.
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

// Post queues op without waiting. It runs before any call made later, even if the shard is still
// loading. Post reports false, and drops op, if too many are queued already.
func (s *Shard[M]) Post(op func(M)) bool {
	select {
	case s.posts <- op:
		return true
	default:
		return false
	}
}

// submit takes no context: a commit or a leave must take effect even if its client is gone.
func (s *Shard[M]) submit(c *call[M]) error {
	select {
	case s.calls <- c:
		return nil
	default:
	}
	patience, refusal := s.options.CommitTimeout, kerr.RequestTimedOut
	if !s.serving.Load() {
		patience, refusal = loadPatience, kerr.CoordinatorLoadInProgress
	}
	timer := time.NewTimer(patience)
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
		// The high watermark may have risen over another leader's records in place of ours.
		return kerr.NotCoordinator
	}
	return err
}
