package api

import (
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/broker/internal/quota"
	"github.com/ottla-dev/ottla/broker/internal/server"
)

// A usage is what a request counts against.
type usage struct {
	meters  *quota.Meters // nil if no quota applies
	charged quota.Kind    // what it uses besides time, or else time
	resumed time.Time     // when it last stopped waiting, if it has meters
}

// meter finds the quotas that the request counts against.
func (c *call) meter(clientID []byte) {
	c.lastMeters = c.Quotas.Meters(c.lastMeters, c.image().Quotas(), c.client.Principal, clientID)
	if c.lastMeters != nil && !c.exempt() {
		c.meters, c.workingSince = c.lastMeters, c.received
	}
}

// stopWorking charges the time that the request has taken on the connection's own goroutine.
func (c *call) stopWorking() {
	if c.meters != nil {
		c.meters.Worked(c.workingSince)
		c.workingSince = time.Time{}
	}
}

// resumeWorking marks the end of a request's waits, from which its time is charged again.
func (c *call) resumeWorking() {
	if c.meters != nil && c.resumed.IsZero() {
		c.resumed = time.Now()
	}
}

// exempt reports whether the request is one that nodes send each other, and its sender could be
// one. A default quota must not slow down liveness probes, logins or transaction markers.
func (c *call) exempt() bool {
	switch key := c.route.key; {
	case key == kmsg.SASLHandshake, key == kmsg.SASLAuthenticate:
		return true
	case key == kmsg.ApiVersions, key == kmsg.WriteTxnMarkers, key == kmsg.AddPartitionsToTxn && c.header.Version >= 4:
		return c.holds(acl.ClusterAction, acl.Cluster())
	}
	return false
}

// throttle stops reading the connection for as long as the client is over its quota, and returns
// that time for the reply. The reply itself is not held back, at any version, so a client that
// knows KIP-219 pauses by itself and any other finds its next request waiting.
func (c *call) throttle(out *server.Output) (millis int32) {
	pause := c.meters.Throttle(c.charged)
	if pause > 0 {
		out.Mute(pause)
	}
	return int32(pause.Milliseconds())
}

// charge counts units of the one kind that a request can use besides its time.
func (c *call) charge(kind quota.Kind, units int) {
	if b := c.meters.Bucket(kind); b != nil {
		c.charged = kind
		b.Take(float64(units), time.Now())
	}
}

// applyQuota frees a follower from every quota, and keeps a consumer's reply within its own, so
// that its pauses are short and a new connection gains it nothing.
func (f *fetchState) applyQuota() {
	switch b := f.meters.Bucket(quota.Fetch); {
	case f.fetch.FromFollower():
		f.meters, f.workingSince = nil, time.Time{}
	case b.Overdrawn(f.received):
		f.fetch.Limit(0)
	case b != nil:
		f.fetch.Limit(int(min(b.Burst(), math.MaxInt32)))
	}
}

func (f *fetchState) chargeRecords() {
	if f.meters == nil {
		return
	}
	bytes := 0
	for i := range f.records {
		bytes += f.records[i].Length
	}
	f.charge(quota.Fetch, bytes)
}
