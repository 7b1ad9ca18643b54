package server

import (
	"context"
	"crypto/x509"
	"net"
)

// unchargedBytes is how much a request may use for decoding, or for building its response, without a
// charge. Short requests such as heartbeats therefore never wait for memory.
const unchargedBytes = 64 << 10

// A Client is a [ConnHandler]'s access to its connection.
//
// Before it allocates much memory, a handler charges it to the [Budget]. It calls those of these methods
// that it needs, in this order: ChargeRequest before it decodes the request, ChargeBuild or
// ChargeSlowBuild before it builds the response, and ReserveReply before [Output.Begin]. Each may wait,
// and fails only if the connection can no longer be used. ChargeRequest may be called only during Handle,
// and the others also during a [DelayedReply].
type Client struct {
	Address net.Addr
	// Certificates is the chain that the client presented, with its own certificate first. It is nil
	// unless the TLS handshake verified it.
	Certificates []*x509.Certificate
	// Queued is signalled when the next request has arrived and waits for a DelayedReply to finish. A
	// follower ends its own long poll that way.
	Queued <-chan struct{}

	conn *conn
}

// ChargeRequest charges the memory that decoding the current request will take. The charge lasts until
// the request has been answered.
func (c Client) ChargeRequest(bytes int) error {
	if bytes <= unchargedBytes {
		return nil
	}
	return c.conn.chargeRequest(charge{share: c.conn.account.shareForRequest(bytes), bytes: int64(bytes)})
}

// Close ends the connection at once, and logs why. It may be called at any time, from any goroutine.
func (c Client) Close(cause error) { c.conn.fail(cause) }

// AfterClose has f run, on a goroutine of its own, once the connection has ended.
func (c Client) AfterClose(f func()) { context.AfterFunc(c.conn.ctx, f) }

// ChargeBuild charges the memory that the response will take before it is encoded. The charge lasts until
// [Output.End]. The handler should only compute in between, and not wait.
func (c Client) ChargeBuild(bytes int) error {
	return c.conn.out.chargeBuild(charge{buildShare, int64(bytes)})
}

// ChargeSlowBuild is ChargeBuild for a handler that waits while it builds, as for a coordinator. It uses
// a separate share, so that such handlers do not delay those that only compute.
func (c Client) ChargeSlowBuild(bytes int) error {
	return c.conn.out.chargeBuild(charge{slowBuildShare, int64(bytes)})
}

// ReserveReply charges and allocates the output buffer for an encoded reply of up to that many bytes.
func (c Client) ReserveReply(bytes int) error { return c.conn.out.reserveReply(bytes) }

// LoggedIn reports that the SASL login has succeeded. It stops the login timeout, and raises the limit on
// frames from [Options.LoginFrameBytes] to [Options.MaxFrameBytes].
func (c Client) LoggedIn() { c.conn.loggedIn() }

// UseReplicationShare charges the connection's later requests to the share that is reserved for other
// brokers, so that clients cannot starve replication. It does nothing on a controller listener.
func (c Client) UseReplicationShare() {
	c.conn.account.reservedShare.CompareAndSwap(0, int32(replicationShare))
}
