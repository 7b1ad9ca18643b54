package server

import (
	"context"
	"crypto/x509"
	"net"
)

// freeBytes is what any request may take besides its frame without being charged.
const freeBytes = 64 << 10

// A Client describes a connection to its Session. Its methods are for use during Handle, and
// those about the reply also during a Wait.
type Client struct {
	Address net.Addr
	// Certificates are those that the client presented, its own first, if they were verified.
	Certificates []*x509.Certificate
	// Queued is signalled when a request has arrived behind one that waits.
	Queued <-chan struct{}

	conn *conn
}

// Hold charges the memory that the request is about to take, until it has been answered. It may
// wait, and must come before the reply is begun.
func (c Client) Hold(bytes int) error {
	if bytes <= freeBytes {
		return nil
	}
	return c.conn.hold(charge{share: c.conn.account.shareForRequest(bytes), bytes: int64(bytes)})
}

// Close ends the connection at once, and logs why. It may be called at any time, from any goroutine.
func (c Client) Close(cause error) { c.conn.fail(cause) }

// AfterClose has f run, on a goroutine of its own, once the connection has ended.
func (c Client) AfterClose(f func()) { context.AfterFunc(c.conn.ctx, f) }

// Build charges the memory that a reply is about to be made from, until [Output.End]. It may wait.
// The work that follows should only compute.
func (c Client) Build(bytes int) error { return c.conn.out.build(charge{buildShare, int64(bytes)}) }

// BuildSlowly is Build for work that waits for others, and must not hold up the work that does not.
func (c Client) BuildSlowly(bytes int) error {
	return c.conn.out.build(charge{slowBuildShare, int64(bytes)})
}

// MakeRoom gives the output room for a reply of up to that many bytes. It may wait, and must come
// before the reply is begun.
func (c Client) MakeRoom(bytes int) error { return c.conn.out.makeRoom(bytes) }

// LoggedIn lifts the limits of [Options.LoginFrameBytes].
func (c Client) LoggedIn() { c.conn.loggedIn() }

// Replicates notes that the client is another broker, which draws on the budget's reserve.
func (c Client) Replicates() { c.conn.account.reserve.CompareAndSwap(0, int32(replicationShare)) }
