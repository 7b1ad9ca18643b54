// Package fetcher copies records from the leaders of the partitions that this broker follows: one
// loop, one connection and one fetch session for each leader.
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
	leaders map[*replica.Partition]int32 // belongs to Assign
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu       sync.Mutex
	fetchers map[int32]*fetcher
}

// New returns a Manager that follows nothing yet.
func New(opts Options) *Manager {
	m := &Manager{
		opts:     opts,
		leaders:  make(map[*replica.Partition]int32),
		fetchers: make(map[int32]*fetcher),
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
		// The old leader's fetcher finds out by itself that the replica is no longer its own.
		if old, ok := m.leaders[p]; ok {
			m.fetchers[old].review(p)
			delete(m.leaders, p)
		}
		status := p.Status()
		if leader := status.State.Leader; !status.Removed && leader != metadata.NoLeader &&
			leader != m.opts.Metadata.Config().NodeID {
			m.leaders[p] = leader
			m.fetcherLocked(leader).review(p)
		}
	}
	for _, f := range m.fetchers {
		f.interrupt()
	}
}

func (m *Manager) fetcherLocked(leader int32) *fetcher {
	f := m.fetchers[leader]
	if f == nil {
		f = newFetcher(m.opts, leader)
		m.fetchers[leader] = f
		m.running.Go(func() { f.run(m.ctx) })
	}
	return f
}

// LastLoss is the latest moment at which the connection broke to a broker that image still shows
// as serving. Its partitions are probably about to get new leaders.
func (m *Manager) LastLoss(image *metadata.Image) (last time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for id, f := range m.fetchers {
		if lost := f.lostAt(); lost.After(last) && image.Broker(id).Active() {
			last = lost
		}
	}
	return last
}
