package quota

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
)

// maxConnectionDelay is the debt at which a limit on the connection rate refuses connections, instead of
// delaying them.
const maxConnectionDelay = time.Second

// Connections limits how many connections each IP address has open, and how fast connections are created,
// for each address and in total. It is the counterpart of Kafka's ConnectionQuotas (KIP-612).
type Connections struct {
	refused, delayed atomic.Int64

	mu        sync.Mutex
	open      map[netip.Addr]int
	total     *Bucket                // for max.connection.creation.rate
	rates     map[netip.Addr]*Bucket // for the connection_creation_rate quota of each address
	lastSweep time.Time
}

// NewConnections returns a Connections with none open.
func NewConnections() *Connections {
	return &Connections{open: make(map[netip.Addr]int), rates: make(map[netip.Addr]*Bucket)}
}

// Refused counts the connections that a limit by address or a rate has turned away.
func (c *Connections) Refused() int64 { return c.refused.Load() }

// Delayed counts the connections that a rate has held back.
func (c *Connections) Delayed() int64 { return c.delayed.Load() }

// Admit decides on a new connection. If it admits it, the caller must wait for delay before serving it,
// and call release when it ends. A refused connection counts against no limit.
func (c *Connections) Admit(
	address netip.Addr, cfg *config.Config, quotas metadata.Quotas,
) (delay time.Duration, release func(), err error) {
	limit, overridden := cfg.MaxConnectionsOverrides[address]
	if !overridden {
		limit = cfg.MaxConnectionsPerIP
	}
	rate := quotas.Of(metadata.Entity{IP: metadata.Named(address.String())})[metadata.ConnectionCreationRate]
	if rate == 0 {
		rate = quotas.Of(metadata.Entity{IP: metadata.DefaultName()})[metadata.ConnectionCreationRate]
	}

	now := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	perAddress := bucketWithRate(c.rates[address], rate, cfg.QuotaBurst, now)
	c.total = bucketWithRate(c.total, float64(cfg.MaxConnectionCreationRate), cfg.QuotaBurst, now)
	switch {
	case c.open[address] >= limit:
		err = fmt.Errorf("its address has %d open, which max.connections.per.ip or its overrides allow", limit)
	case perAddress.Debt(now) >= maxConnectionDelay:
		err = fmt.Errorf("its address connects faster than its %s of %v", metadata.ConnectionCreationRate, rate)
	case c.total.Debt(now) >= maxConnectionDelay:
		err = errors.New("clients connect faster than max.connection.creation.rate")
	}
	if err != nil {
		c.refused.Add(1)
		return 0, nil, err
	}
	perAddress.Take(1, now)
	c.total.Take(1, now)
	c.keepBucketLocked(address, perAddress, now)
	delay = max(perAddress.Debt(now), c.total.Debt(now))
	if delay > 0 {
		c.delayed.Add(1)
	}
	c.open[address]++
	return delay, func() { c.release(address) }, nil
}

// bucketWithRate returns b if it has that rate, and a new bucket otherwise. For a rate of 0 it returns
// nil, which has no limit.
func bucketWithRate(b *Bucket, rate float64, burst time.Duration, now time.Time) *Bucket {
	switch {
	case rate <= 0:
		return nil
	case b == nil || b.rate != rate:
		return NewBucket(rate, burst, now)
	}
	return b
}

// keepBucketLocked stores an address's bucket, if there is room. Every 10 seconds it first drops the full
// ones.
func (c *Connections) keepBucketLocked(address netip.Addr, b *Bucket, now time.Time) {
	if now.Sub(c.lastSweep) >= crowdedSweepEvery {
		c.lastSweep = now
		maps.DeleteFunc(c.rates, func(_ netip.Addr, b *Bucket) bool { return b.full(now) })
	}
	if b != nil && (len(c.rates) < maxBuckets || c.rates[address] != nil) {
		c.rates[address] = b
	}
}

func (c *Connections) release(address netip.Addr) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open[address]--
	if c.open[address] == 0 {
		delete(c.open, address)
	}
}
