package api

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// replyTime is ample for a short reply to be written.
const replyTime = time.Second

// storedUsers returns the metadata to check a login against, or nil while this node knows that a
// password in it may be out of date.
func (h *Handler) storedUsers() *metadata.Image {
	if !h.role.caughtUp() || h.Controller.Stale() != nil {
		return nil
	}
	return h.image()
}

// revoked returns an error once the client's certificate, stored password or token is no longer
// good. It may be called from any goroutine.
func (c *connection) revoked() error {
	if c.certificate != nil {
		if err := c.certificate.Check(time.Now()); err != nil {
			return err
		}
	}
	switch {
	case c.login == nil:
		return nil
	case c.login.IsStored():
		return c.login.CheckStored(c.image())
	}
	return c.login.CheckSigner()
}

// watch ends the connection soon after it is revoked, even if it is idle or waits for a reply.
func (c *connection) watch() {
	if !c.watched {
		c.watched = true
		c.socket.AfterClose(c.Security[c.listener].Watch(c.closeIfRevoked))
	}
}

func (c *connection) closeIfRevoked() {
	err := cmp.Or(c.revoked(), c.mayBeRevoked())
	if spared := c.sparedUntil.Load(); err != nil && (spared == nil || time.Now().After(*spared)) {
		c.socket.Close(err)
	}
}

// mayBeRevoked returns an error for a stored login once this node has been behind for so long that
// the cluster confirms changes without it.
func (c *connection) mayBeRevoked() error {
	if c.login == nil || !c.login.IsStored() || c.Controller.StaleFor() < c.Config.BrokerSessionTimeout {
		return nil
	}
	return fmt.Errorf("its user may have been deleted: this node has been behind the metadata for over %v",
		c.Config.BrokerSessionTimeout)
}

// spareForReply keeps the watch off a client that may be changing its own credential, until it has
// had time to read the outcome. It is served no further request either way.
func (c *connection) spareForReply() (answered func()) {
	c.sparedUntil.Store(new(time.Now().Add(applyWait)))
	return func() { c.sparedUntil.Store(new(time.Now().Add(replyTime))) }
}

// whileLoggedIn returns a context that ends when the login expires, so that no long poll outlasts it.
func (c *connection) whileLoggedIn(ctx context.Context) (context.Context, context.CancelFunc) {
	if c.login == nil || c.login.Lifetime() == 0 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, c.login.Lifetime())
}
