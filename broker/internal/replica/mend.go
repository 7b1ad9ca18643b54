package replica

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/protocol"
)

// mendRetry is the pause after an attempt to mend a replica has failed.
const mendRetry = 5 * time.Second

// A FetchCommitted asks a broker, as a consumer would, for the batches of a partition that it leads.
// It is a [log.Source] for that partition.
type FetchCommitted func(ctx context.Context, leader *metadata.Broker, id log.ID, offset int64) ([]byte, error)

// mending tracks the offline replicas that are being brought back. One that is done is replaced by
// a new Partition in the next Apply.
type mending struct {
	fetch  FetchCommitted
	wanted atomic.Bool // some replica has been offline
	count  atomic.Int64

	mu    sync.Mutex
	begun map[*Partition]mend
}

type mend struct {
	resigned, done bool
	retryAt        time.Time
}

func (g *mending) get(p *Partition) mend {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.begun[p]
}

func (g *mending) set(p *Partition, state mend) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.begun == nil {
		g.begun = map[*Partition]mend{}
	}
	g.begun[p] = state
}

func (g *mending) active() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.begun) > 0
}

// takeDone returns the replicas that are mended, and forgets those that were removed.
func (g *mending) takeDone() (done []*Partition) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for p, state := range g.begun {
		removed := p.Status().Removed
		if state.done && !removed {
			done = append(done, p)
		}
		if state.done || removed {
			delete(g.begun, p)
		}
	}
	return done
}

// Mended counts the replicas that were offline and have been brought back.
func (m *Manager) Mended() int64 { return m.mending.count.Load() }

// mendAll brings back the offline replicas, one at a time.
func (m *Manager) mendAll() {
	ticker := time.NewTicker(RetryDelay)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-m.metadata.Next(): // which may show a replica back in the ISR
			m.discardOldCopies()
			continue
		case <-m.ctx.Done():
			return
		}
		m.discardOldCopies()
		if !m.mending.wanted.Load() {
			continue
		}
		for p := range m.All() {
			if state := m.mending.get(p); !state.done && !time.Now().Before(state.retryAt) && p.mendable() {
				m.mend(p, state)
			}
		}
	}
}

func (m *Manager) discardOldCopies() {
	for _, id := range m.logs.OldCopies() {
		if !m.needsNoOldCopy(id.TopicID, id.Partition) {
			continue
		}
		if l := m.logOf(id.TopicID, id.Partition); l != nil {
			_ = m.logs.MarkComplete(l.ID()) // tried again at the next tick
		} else {
			_ = m.logs.Delete(id)
		}
	}
}

// needsNoOldCopy reports whether a replica whose damaged log was put aside is whole again, or gone.
func (m *Manager) needsNoOldCopy(topicID protocol.TopicID, partition int32) bool {
	image := m.metadata.Image() // Image may not yet show the resignation on which the log was put aside
	state := image.TopicByID(topicID).Partition(partition)
	return image.Index() > 0 &&
		(state == nil || !slices.Contains(state.Replicas, m.self) || slices.Contains(state.ISR, m.self))
}

// mendable is true for damage once another replica leads, and for a log that ran out of space at a
// moment when it could not wait. After any other error the disk itself is in doubt, and the operator
// has to look.
func (p *Partition) mendable() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.offline || !p.resignedLocked() || time.Now().Before(p.mendFrom) {
		return false
	}
	return p.awaitsRoom ||
		p.log != nil && p.log.Health().Repairable() && (p.state.Leader != metadata.NoLeader || !p.log.Health().NeedsSource())
}

// resignedLocked is true from the controller's note of a failure until the replica is a candidate again.
func (p *Partition) resignedLocked() bool {
	return !p.removed && slices.Contains(p.state.Offline, p.manager.self)
}

// stranded is true for a mended replica that has no leader to catch up with, also while it is being
// renewed.
func (m *Manager) stranded(topicID protocol.TopicID, partition int32) bool {
	state := m.metadata.Image().TopicByID(topicID).Partition(partition)
	if state == nil || state.Leader != metadata.NoLeader || !slices.Contains(state.Offline, m.self) {
		return false
	}
	l := m.logOf(topicID, partition)
	return l != nil && l.Err() == nil
}

// awaitsReinstatement is false for a stranded replica that was being copied afresh: electing that
// would discard the damaged log, which holds more.
func (m *Manager) awaitsReinstatement(topicID protocol.TopicID, partition int32) bool {
	l := m.logOf(topicID, partition)
	return m.stranded(topicID, partition) && l != nil && !l.Partial()
}

func (m *Manager) mend(p *Partition, state mend) {
	// From here on Apply is called again and again. The resignation wakes it.
	m.mending.set(p, state)
	var err error
	if !state.resigned {
		// The metadata may show an earlier resignation, since which the leader may have asked to
		// take this replica back. Only a new one makes sure that nobody counts on its log.
		ctx, cancel := context.WithTimeout(m.ctx, controllerTimeout)
		_, err = m.controller.Resign(ctx, []controller.PartitionID{p.partitionID()})
		cancel()
		state.resigned = err == nil
	}
	if err == nil && !p.awaitsRoom {
		err = m.logs.Repair(p.log, func(offset int64) ([]byte, error) {
			leader := m.metadata.Image().Broker(p.Status().State.Leader)
			if leader == nil || leader.ID == m.self {
				return nil, errors.New("no other replica leads")
			}
			return m.mending.fetch(m.ctx, leader, p.id, offset)
		})
	}
	if state.done, state.retryAt = err == nil, time.Now().Add(mendRetry); err != nil && m.ctx.Err() == nil {
		m.logger.Warn("cannot mend a replica yet", "topic", p.id.Topic, "partition", p.id.Partition, "err", err)
	}
	m.mending.set(p, state)
}

// renewMended takes the mended replicas out of service, so that Apply opens them as new ones.
func (m *Manager) renewMended(assignments []assignment, removed []*Partition) (replaced []*Partition) {
	for _, p := range m.mending.takeDone() {
		if slices.Contains(removed, p) {
			continue
		}
		p.remove()
		m.forget(p)
		if i := slices.IndexFunc(assignments, func(a assignment) bool { return a.replica == p }); i >= 0 {
			assignments[i].replica, assignments[i].settings = nil, p.Settings()
		} else {
			m.postponed[p.id] = true
		}
		m.mending.count.Add(1)
		m.logger.Info("a replica is back", "topic", p.id.Topic, "partition", p.id.Partition)
		replaced = append(replaced, p)
	}
	return replaced
}
