package api

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// replyTime is more than a short reply needs to reach the client.
const replyTime = time.Second

// storedUsers returns the metadata image to check SCRAM logins against. It returns nil while this node
// knows that the image, and so a password in it, may be out of date.
func (h *Handler) storedUsers() *metadata.Image {
	if !h.role.caughtUp() || h.Controller.Stale() != nil {
		return nil
	}
	return h.image()
}

// checkRevoked returns an error if the certificate, stored password or token with which the client
// authenticated is no longer valid. It may be called from any goroutine.
func (c *connection) checkRevoked() error {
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

// watchForRevocation has the listener call closeIfRevoked every second until the connection ends. That
// covers a connection that is idle or waits for a reply, which Handle would not check.
func (c *connection) watchForRevocation() {
	if !c.watched {
		c.watched = true
		c.socket.AfterClose(c.Security[c.listener].Watch(c.closeIfRevoked))
	}
}

func (c *connection) closeIfRevoked() {
	err := cmp.Or(c.checkRevoked(), c.checkStaleTooLong())
	if until := c.keepOpenUntil.Load(); err != nil && (until == nil || time.Now().After(*until)) {
		c.socket.Close(err)
	}
}

// checkStaleTooLong returns an error for a login with a stored password once this node's metadata has
// been stale for broker.session.timeout.ms. By then the cluster confirms changes without this node, so
// the user may have been deleted without its knowledge.
func (c *connection) checkStaleTooLong() error {
	if c.login == nil || !c.login.IsStored() || c.Controller.StaleFor() < c.Config.BrokerSessionTimeout {
		return nil
	}
	return fmt.Errorf("its user may have been deleted: this node has been behind the metadata for over %v",
		c.Config.BrokerSessionTimeout)
}

// postponeRevocation keeps closeIfRevoked from closing the connection of a client that may be changing
// its own password, so that it can read the result. The caller calls answered when the response is ready.
// Handle still refuses any further request of a revoked client.
func (c *connection) postponeRevocation() (answered func()) {
	c.keepOpenUntil.Store(new(time.Now().Add(applyWait)))
	return func() { c.keepOpenUntil.Store(new(time.Now().Add(replyTime))) }
}

// whileLoggedIn returns a context that ends when the login expires, so that no long poll outlasts it.
func (c *connection) whileLoggedIn(ctx context.Context) (context.Context, context.CancelFunc) {
	if c.login == nil || c.login.Lifetime() == 0 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, c.login.Lifetime())
}
