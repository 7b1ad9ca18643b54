package server

import (
	"context"
	"time"
)

// acquire makes a charge on the reader goroutine. If it has to wait, it first flushes the earlier
// replies.
func (c *conn) acquire(ch charge) error {
	if c.account.tryAcquire(ch) {
		return nil
	}
	if c.flushBeforeBlocking() != nil {
		return errClientGone
	}
	if !c.account.acquire(c.ctx, ch) {
		return errClientGone
	}
	return nil
}

// chargeRequest makes a charge that lasts until the request being handled has been answered.
func (c *conn) chargeRequest(ch charge) error {
	err := c.acquire(ch)
	if err == nil {
		c.requestCharges = append(c.requestCharges, ch)
	}
	return err
}

// releaseWhenAnswered is called after each Handle. If the request has been answered, delayed is nil, and
// its charges are released now. Otherwise the result wraps delayed, and releases them when that has run.
//
// A large reply is flushed before the release. Replies to Produce and Fetch never wait for reply memory,
// so their requests' charges are what limits how many of them exist at a time.
func (c *conn) releaseWhenAnswered(delayed DelayedReply) DelayedReply {
	if delayed == nil || len(c.requestCharges) == 0 {
		c.releaseAll(c.requestCharges)
		c.requestCharges = c.requestCharges[:0]
		return delayed
	}
	charges := c.requestCharges
	c.requestCharges = nil
	return func(ctx context.Context, out *Output) error {
		c.account.setDeadline(&c.account.delayed, time.Now(), blockedTimeout)
		defer c.account.delayed.clear()
		defer c.releaseAll(charges)
		if err := delayed(ctx, out); err != nil {
			return err
		}
		c.account.delayed.clear()
		return out.flushIfLarge()
	}
}

func (c *conn) releaseAll(charges []charge) {
	for i := range charges {
		c.account.release(&charges[i])
	}
}

// memoryAllowsPipelining reports false while a share for requests is exhausted. Each connection then has
// only one request in progress at a time.
func (c *conn) memoryAllowsPipelining() bool {
	return !c.account.budget.exhausted(requestShare) && !c.account.budget.exhausted(largeRequestShare)
}
