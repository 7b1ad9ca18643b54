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

// maxConnectionDelay is how long a connection is held back for a rate before it is refused instead.
const maxConnectionDelay = time.Second

// Connections admits the connections of a broker's clients, by number and by rate.
type Connections struct {
	refused, delayed atomic.Int64

	mu        sync.Mutex
	open      map[netip.Addr]int
	total     *Bucket // for max.connection.creation.rate
	rates     map[netip.Addr]*Bucket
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

// Admit decides on a new connection. One that is admitted must wait for delay before it is served,
// and call release when it ends. One that is refused counts against no limit.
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
	own := atRate(c.rates[address], rate, cfg.QuotaBurst, now)
	c.total = atRate(c.total, float64(cfg.MaxConnectionCreationRate), cfg.QuotaBurst, now)
	switch {
	case c.open[address] >= limit:
		err = fmt.Errorf("its address has %d open, which max.connections.per.ip or its overrides allow", limit)
	case own.Debt(now) >= maxConnectionDelay:
		err = fmt.Errorf("its address connects faster than its %s of %v", metadata.ConnectionCreationRate, rate)
	case c.total.Debt(now) >= maxConnectionDelay:
		err = errors.New("clients connect faster than max.connection.creation.rate")
	}
	if err != nil {
		c.refused.Add(1)
		return 0, nil, err
	}
	own.Take(1, now)
	c.total.Take(1, now)
	c.keepLocked(address, own, now)
	delay = max(own.Debt(now), c.total.Debt(now))
	if delay > 0 {
		c.delayed.Add(1)
	}
	c.open[address]++
	return delay, func() { c.release(address) }, nil
}

// atRate returns b if it has that rate, or else a bucket that has. A rate of 0 is no limit.
func atRate(b *Bucket, rate float64, burst time.Duration, now time.Time) *Bucket {
	switch {
	case rate <= 0:
		return nil
	case b == nil || b.rate != rate:
		return NewBucket(rate, burst, now)
	}
	return b
}

// keepLocked remembers an address's bucket while it is not full.
func (c *Connections) keepLocked(address netip.Addr, b *Bucket, now time.Time) {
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
