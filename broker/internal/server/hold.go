package server

import (
	"context"
	"time"
)

// take makes a charge for the reader, which may have to wait for it.
func (c *conn) take(ch charge) error {
	if c.account.try(ch) || c.flushIfOurs() == nil && c.account.wait(c.ctx, ch) {
		return nil
	}
	return errGone
}

// hold makes a charge that lasts until the request being handled is answered.
func (c *conn) hold(ch charge) error {
	err := c.take(ch)
	if err == nil {
		c.holds = append(c.holds, ch)
	}
	return err
}

// releaseAfter ends the holds of a request that has been handled, or ties them to its wait.
// They last until a large reply has left, since those to Produce and Fetch never wait for memory.
func (c *conn) releaseAfter(wait Wait) Wait {
	if wait == nil || len(c.holds) == 0 {
		c.release(c.holds)
		c.holds = c.holds[:0]
		return wait
	}
	holds := c.holds
	c.holds = nil
	return func(ctx context.Context, out *Output) error {
		c.account.start(&c.account.parked, time.Now(), parkedPatience)
		defer c.account.parked.stop()
		defer c.release(holds)
		if err := wait(ctx, out); err != nil {
			return err
		}
		c.account.parked.stop()
		return out.flushIfLarge()
	}
}

func (c *conn) release(holds []charge) {
	for i := range holds {
		c.account.give(&holds[i])
	}
}

// mayOverlap keeps a connection to one request at a time while memory for requests is short.
func (c *conn) mayOverlap() bool {
	return !c.account.budget.exhausted(requestShare) && !c.account.budget.exhausted(largeShare)
}
