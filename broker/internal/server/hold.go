package server

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// replyDeposit stands in for a reply of unknown size while memory for replies is short.
const replyDeposit = 1 << 20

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
		return wait(ctx, out)
	}
}

func (c *conn) release(holds []charge) {
	for i := range holds {
		c.account.give(&holds[i])
	}
}

// awaitRoomForReply holds back a request whose reply could be of any size, while replies that
// have not been read fill their share. The data path and heartbeats go on, and so do logins: another
// node can draw on the reserve only after its own.
func (c *conn) awaitRoomForReply(key kmsg.Key) error {
	switch key {
	case kmsg.Produce, kmsg.Fetch, kmsg.Heartbeat, kmsg.ConsumerGroupHeartbeat, kmsg.ApiVersions,
		kmsg.SASLHandshake, kmsg.SASLAuthenticate:
		return nil
	}
	if c.account.shareFor(replyShare) != replyShare || !c.account.budget.exhausted(replyShare) {
		return nil
	}
	return c.hold(charge{share: replyShare, bytes: replyDeposit})
}

// mayOverlap keeps a connection to one request at a time while memory for requests is short.
func (c *conn) mayOverlap() bool {
	return !c.account.budget.exhausted(requestShare) && !c.account.budget.exhausted(largeShare)
}
