package api

import (
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/broker/internal/quota"
	"github.com/ottla-dev/ottla/broker/internal/server"
)

// A quotaUsage is the part of a call that tracks its quotas.
//
// Request time is charged only while a request computes, not while it waits. The part on the reader
// goroutine is charged by stopRequestTimer. A delayed reply calls resumeRequestTimer after its wait, and
// charges from then on.
type quotaUsage struct {
	meters  *quota.Meters // nil if no quota applies
	charged quota.Kind    // the quota that it uses besides request time; quota.RequestTime if none
	resumed time.Time     // set by resumeRequestTimer
}

// lookUpQuotas finds the quotas that apply to the request, and starts its timer if there are any.
func (c *call) lookUpQuotas(clientID []byte) {
	c.lastMeters = c.Quotas.Meters(c.lastMeters, c.image().Quotas(), c.client.Principal, clientID)
	if c.lastMeters != nil && !c.isQuotaExempt() {
		c.meters = c.lastMeters
		c.timerStarted = c.received
	}
}

// stopRequestTimer charges the time that the request has spent on the reader goroutine. A second call
// charges nothing.
func (c *call) stopRequestTimer() {
	if c.meters != nil {
		c.meters.ChargeRequestTime(c.timerStarted)
		c.timerStarted = time.Time{}
	}
}

// resumeRequestTimer notes that the request has finished waiting. Only the first call has an effect.
func (c *call) resumeRequestTimer() {
	if c.meters != nil && c.resumed.IsZero() {
		c.resumed = time.Now()
	}
}

// isQuotaExempt reports whether the request is part of a login, or is one that nodes send each other and
// its sender has ClusterAction. A default quota must not slow down logins, liveness probes or transaction
// markers.
func (c *call) isQuotaExempt() bool {
	switch key := c.route.key; {
	case key == kmsg.SASLHandshake, key == kmsg.SASLAuthenticate:
		return true
	case key == kmsg.ApiVersions, key == kmsg.WriteTxnMarkers, key == kmsg.AddPartitionsToTxn && c.header.Version >= 4:
		return c.mayWithoutAudit(acl.ClusterAction, acl.Cluster())
	}
	return false
}

// throttle mutes the connection for as long as the client is over its quota, and returns that time for
// the response. The response itself is never delayed, whatever its version. A client that implements
// KIP-219 pauses by itself, and an older client's next request waits until the connection is unmuted.
func (c *call) throttle(out *server.Output) (millis int32) {
	pause := c.meters.Throttle(c.charged)
	if pause > 0 {
		out.Mute(pause)
	}
	return int32(pause.Milliseconds())
}

// charge takes units from the client's quota of that kind. A request uses at most one kind besides
// request time.
func (c *call) charge(kind quota.Kind, units int) {
	if b := c.meters.Bucket(kind); b != nil {
		c.charged = kind
		b.Take(float64(units), time.Now())
	}
}

// applyQuota exempts a follower from all client quotas. For a consumer it limits the response to one
// burst of its quota, which keeps its pauses short. A consumer that is far over its quota gets no records
// at all, so it gains nothing by opening a new connection to escape the mute.
func (f *fetchCall) applyQuota() {
	switch b := f.meters.Bucket(quota.Fetch); {
	case f.fetch.FromFollower():
		f.meters = nil
		f.timerStarted = time.Time{}
	case b.Overdrawn(f.received):
		f.fetch.Limit(0)
	case b != nil:
		f.fetch.Limit(int(min(b.Burst(), math.MaxInt32)))
	}
}

// chargeRecords charges the record bytes of the response to the client's fetch quota.
func (f *fetchCall) chargeRecords() {
	if f.meters == nil {
		return
	}
	bytes := 0
	for i := range f.records {
		bytes += f.records[i].Length
	}
	f.charge(quota.Fetch, bytes)
}
