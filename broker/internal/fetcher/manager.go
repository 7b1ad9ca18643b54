// Package fetcher copies records from the leaders of the partitions that this broker follows. It
// corresponds to Kafka's ReplicaFetcherManager and ReplicaFetcherThread.
//
// There is one fetcher for each pair of a leader and a local log directory, with its own goroutine,
// connection and fetch session (KIP-227). A fetcher writes what it has fetched before it asks for more, so
// a directory that hangs stops only its own fetchers.
//
// Start at [Manager.Assign], which gives each replica to its fetcher after a change of leader. The loop is
// fetcher.follow in fetcher.go, and each round has three steps:
//
//  1. fetchSession.request, in session.go, builds a Fetch that names the partitions whose state has
//     changed.
//  2. leaderConn.fetch, in leader_conn.go, sends it and waits for the reply.
//  3. fetchSession.apply passes each partition's part of the reply to [replica.Partition.Replicate], which
//     appends or truncates.
//
// Unlike in Kafka, a fetch also says how far the follower has synced its log to disk, because the leader
// needs that to commit a record. The next request waits up to 2 ms for the sync (syncs.go). If the sync ends
// later, the fetcher interrupts its waiting fetch and sends another (leader_conn.go).
//
// [BatchesFromLeader] and [BatchesFromReplica] are separate from all that. They fetch the batches that
// patch a damaged log, each time on a new connection.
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
	routes  map[*replica.Partition]fetcherKey // used only by Assign
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu       sync.Mutex
	fetchers map[fetcherKey]*fetcher
}

// A fetcherKey identifies a fetcher: the leader that it fetches from, and the log directory that it writes to.
type fetcherKey struct {
	leader int32
	dir    string
}

// New returns a Manager that follows nothing yet.
func New(opts Options) *Manager {
	m := &Manager{
		opts:     opts,
		routes:   make(map[*replica.Partition]fetcherKey),
		fetchers: make(map[fetcherKey]*fetcher),
	}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	return m
}

// Close stops all fetching. Assign must not be called during or after it.
func (m *Manager) Close() {
	m.cancel()
	m.running.Wait()
}

// Assign gives each of the replicas to the fetcher for its current leader and log directory. Call it for
// every replica whose state has changed. It does not wait.
func (m *Manager) Assign(changed []*replica.Partition) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range changed {
		// The old fetcher only needs to look at the replica again. It drops any that is no longer its own.
		if old, ok := m.routes[p]; ok {
			m.fetchers[old].markChanged(p)
			delete(m.routes, p)
		}
		status := p.Status()
		if !status.Removed && !status.Leading && status.State.Leader != metadata.NoLeader {
			m.routes[p] = fetcherKey{leader: status.State.Leader, dir: status.Dir}
			m.fetcherLocked(m.routes[p]).markChanged(p)
		}
	}
	for _, f := range m.fetchers {
		f.wakeIfChanged()
	}
}

func (m *Manager) fetcherLocked(r fetcherKey) *fetcher {
	f := m.fetchers[r]
	if f == nil {
		f = newFetcher(m.opts, r)
		m.fetchers[r] = f
		m.running.Go(func() { f.run(m.ctx) })
	}
	return f
}

// LastLoss returns the latest time at which a fetcher lost its connection to a leader that it still cannot
// reach, and that image still shows as active. That broker's partitions are probably about to get new
// leaders. It returns the zero time if there is no such broker.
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
