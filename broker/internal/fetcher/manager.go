// Package fetcher copies records from the leaders of the partitions that this broker follows: one
// loop, one connection and one fetch session for each leader and log directory. A loop writes what it
// has fetched before it asks for more, so a directory that hangs stops only its own.
package fetcher

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/metacache"
	"github.com/ottla-dev/ottla/broker/internal/peer"
	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/controller/metadata"
)

// Options configure a Manager.
type Options struct {
	Logger      *slog.Logger
	Metadata    *metacache.Cache
	Dialer      peer.Dialer
	BrokerEpoch int64
}

// A Manager runs the fetchers of one broker.
type Manager struct {
	opts    Options
	routes  map[*replica.Partition]route // belongs to Assign
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu       sync.Mutex
	fetchers map[route]*fetcher
}

// A route is the way that records take: from a leader into one of this broker's log directories.
type route struct {
	leader int32
	dir    string
}

// New returns a Manager that follows nothing yet.
func New(opts Options) *Manager {
	m := &Manager{
		opts:     opts,
		routes:   make(map[*replica.Partition]route),
		fetchers: make(map[route]*fetcher),
	}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	return m
}

// Close stops all fetching. Assign must not run beside it, or after it.
func (m *Manager) Close() {
	m.cancel()
	m.running.Wait()
}

// Assign points each of the replicas, whose state has changed, at its leader.
func (m *Manager) Assign(changed []*replica.Partition) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range changed {
		// The old fetcher finds out by itself that the replica is no longer its own.
		if old, ok := m.routes[p]; ok {
			m.fetchers[old].review(p)
			delete(m.routes, p)
		}
		status := p.Status()
		if !status.Removed && !status.Leading && status.State.Leader != metadata.NoLeader {
			m.routes[p] = route{leader: status.State.Leader, dir: status.Dir}
			m.fetcherLocked(m.routes[p]).review(p)
		}
	}
	for _, f := range m.fetchers {
		f.interrupt()
	}
}

func (m *Manager) fetcherLocked(r route) *fetcher {
	f := m.fetchers[r]
	if f == nil {
		f = newFetcher(m.opts, r)
		m.fetchers[r] = f
		m.running.Go(func() { f.run(m.ctx) })
	}
	return f
}

// LastLoss is the latest moment at which the connection broke to a broker that image still shows
// as serving. Its partitions are probably about to get new leaders.
func (m *Manager) LastLoss(image *metadata.Image) (last time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for r, f := range m.fetchers {
		if lost := f.lostAt(); lost.After(last) && image.Broker(r.leader).Active() {
			last = lost
		}
	}
	return last
}
