package replica

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/controller"
)

// maxCheckInterval is the longest time between two checks of whether the broker is cut off.
const maxCheckInterval = time.Second

// checkISRs is the periodic task that corresponds to Kafka's isr-expiration. It finds followers that lag,
// and leaders that are cut off from their followers. It also notices when the whole broker is cut off.
func (m *Manager) checkISRs() {
	cfg := m.metadata.Config()
	interval := min(maxCheckInterval, max(cfg.ReplicaLagTimeMax/4, 10*time.Millisecond))
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	lastTick := time.Now()
	awakeSince, lastScan := lastTick, lastTick
	var lastTrims uint64
	for {
		select {
		case <-ticker.C:
		case <-m.ctx.Done():
			return
		}
		now := time.Now()
		if now.Sub(lastTick) > interval+slowAfter {
			// This process was suspended, so it could not have heard from its followers.
			awakeSince = now
		}
		m.checkIsolation(now, cfg.BrokerSessionTimeout)
		if now.Sub(lastScan) >= min(cfg.ReplicaLagTimeMax/4, 5*time.Second) {
			leaders, trims := values[*Partition](&m.replicatedLeaders), m.logs.Trims()
			if trims != lastTrims {
				leaders = m.All() // retention or compaction may have moved any of them
			}
			lastScan, lastTrims = now, trims
			m.scanLeaders(leaders, now, awakeSince)
		}
		lastTick = time.Now()
	}
}

// isolated reports whether other brokers have probably taken over this broker's leaderships.
func (m *Manager) isolated() bool { return m.outOfContact.Load() || m.deposed.Load() }

// checkIsolation updates the two reasons for being isolated. The broker is out of contact if it has heard
// from neither the controller nor any follower for timeout. It is deposed if the controller has fenced it
// while its metadata is stale.
func (m *Manager) checkIsolation(now time.Time, timeout time.Duration) {
	// An idle follower is heard from only once in each replica.fetch.wait.max.ms.
	timeout = max(timeout, 2*m.metadata.Config().ReplicaFetchWaitMax)
	outOfContact := now.Sub(m.controller.LastContact()) > timeout && now.Sub(m.contacts.lastHeard()) > timeout
	wasIsolated := m.isolated()
	m.outOfContact.Store(outOfContact)
	m.deposed.Store(m.controller.Deposed())
	if wasIsolated || !m.isolated() || m.metadata.Image().Index() == 0 {
		return
	}
	if outOfContact {
		m.logger.Warn("neither the controller nor any follower has been heard: "+
			"replicated partitions are not served from here until one is", "for", timeout)
	} else {
		m.logger.Warn("this broker was fenced while its metadata is out of date: " +
			"replicated partitions are not served from here until it has caught up")
	}
	m.recheckLeaders()
}

// scanLeaders proposes to remove lagging followers from the ISRs of the given replicas, and withdraws the
// leaders that are cut off from their followers.
func (m *Manager) scanLeaders(leaders iter.Seq[*Partition], now, awakeSince time.Time) {
	cfg := m.metadata.Config()
	since := now.Add(-cfg.ReplicaLagTimeMax)
	justWoke := now.Sub(awakeSince) <= cfg.ReplicaFetchWaitMax+slowAfter
	delayedByLeader := func(id int32) bool { return justWoke || m.contacts.delayedByLeader(id, since, now) }
	heard := func(id int32) bool { return delayedByLeader(id) || m.contacts.heardSince(id, since) }
	var cutOff []controller.PartitionID
	for p := range leaders {
		lagging := p.checkFollowers(now, delayedByLeader)
		if lagging != nil {
			p.logger().Warn("removing followers from the ISR: they have lagged for replica.lag.time.max.ms",
				"followers", lagging)
		}
		withdraw := p.shouldWithdraw(now, heard)
		if withdraw {
			cutOff = append(cutOff, p.partitionID())
		}
	}
	// Errors are ignored: the next scan finds the same leaders, and tries again.
	ctx, cancel := context.WithTimeout(m.ctx, slowAfter)
	defer cancel()
	for some := range slices.Chunk(cutOff, maxBatch) {
		_, _ = m.controller.Withdraw(ctx, some)
	}
}

// trimOffsets are the offsets that a log moves by itself, through retention and compaction.
type trimOffsets struct{ start, cleaned int64 }

// checkFollowers is the periodic check of one leader. It returns the followers that it proposed to remove
// from the ISR.
func (p *Partition) checkFollowers(now time.Time, delayedByLeader func(id int32) bool) []int32 {
	p.mu.Lock()
	defer p.mu.Unlock()
	// A leader whose disk hangs delays its followers, so their lag is not their fault. They must still be
	// in the ISR when the directory is declared stalled, so that one of them can take over.
	if p.leading == nil || p.life.Stalled() || p.manager.logs.DirSlow(p.log.Dir()) {
		return nil
	}
	offsets := p.log.Offsets()
	if current := (trimOffsets{start: offsets.Start, cleaned: p.log.CleanedOffset()}); current != p.trimOffsets {
		p.trimOffsets = current
		p.updateRemovalLimitLocked()
		p.notifyLocked(allEvents)
	}
	lagging := p.leading.proposeShrink(delayedByLeader, now)
	if lagging != nil {
		p.manager.proposals.add(p)
	}
	p.advanceHighWatermarkLocked(now)
	return lagging
}

// recheckLeaders has every leader recompute its high watermark, and wakes the writes that wait for it. It
// is called when brokers come or go, and when this broker becomes isolated.
func (m *Manager) recheckLeaders() {
	now := time.Now()
	for p := range m.All() {
		p.mu.Lock()
		p.recheckLocked(now)
		p.mu.Unlock()
	}
}

func (p *Partition) recheckLocked(now time.Time) {
	if p.leading != nil {
		p.advanceHighWatermarkLocked(now)
		p.notifyLocked(synced | logStartMoved)
	}
}
