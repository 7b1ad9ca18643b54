package replica

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/controller"
)

// maxCheckInterval is the longest time between two looks at whether the broker is cut off.
const maxCheckInterval = time.Second

// checkISRs does what no request prompts: it finds followers that lag, leaders that have lost their
// followers, and that this broker has been cut off.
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
		if now.Sub(lastTick) > interval+stallAfter {
			awakeSince = now // this process was paused: the others' silence means nothing
		}
		m.checkIsolation(now, cfg.BrokerSessionTimeout)
		if now.Sub(lastScan) >= min(cfg.ReplicaLagTimeMax/4, 5*time.Second) {
			leaders, trims := values[*Partition](&m.replicatedLeaders), m.logs.Trims()
			if trims != lastTrims {
				leaders = m.All() // retention or compaction may have moved any of them
			}
			lastScan, lastTrims = now, trims
			m.scan(leaders, now, awakeSince)
		}
		lastTick = time.Now()
	}
}

func (m *Manager) isolated() bool { return m.unheard.Load() || m.deposed.Load() }

func (m *Manager) checkIsolation(now time.Time, lease time.Duration) {
	lease = max(lease, 2*m.metadata.Config().ReplicaFetchWaitMax) // an idle follower is heard that rarely
	unheard := now.Sub(m.controller.LastContact()) > lease && now.Sub(m.contacts.lastHeard()) > lease
	wasIsolated := m.isolated()
	m.unheard.Store(unheard)
	m.deposed.Store(m.controller.Deposed())
	if wasIsolated || !m.isolated() || m.metadata.Image().Index() == 0 {
		return
	}
	if unheard {
		m.logger.Warn("neither the controller nor any follower has been heard: "+
			"replicated partitions are not served from here until one is", "for", lease)
	} else {
		m.logger.Warn("this broker was fenced while its metadata is out of date: " +
			"replicated partitions are not served from here until it has caught up")
	}
	m.reconsiderAll()
}

func (m *Manager) scan(leaders iter.Seq[*Partition], now, awakeSince time.Time) {
	cfg := m.metadata.Config()
	since := now.Add(-cfg.ReplicaLagTimeMax)
	justWoke := now.Sub(awakeSince) <= cfg.ReplicaFetchWaitMax+stallAfter
	excused := func(id int32) bool { return justWoke || m.contacts.keptWaiting(id, since, now) }
	heard := func(id int32) bool { return excused(id) || m.contacts.heardSince(id, since) }
	var abandoned []controller.PartitionID
	for p := range leaders {
		if lagging := p.check(now, excused); lagging != nil {
			p.logger().Warn("removing followers from the ISR: they have lagged for replica.lag.time.max.ms",
				"followers", lagging)
		}
		if p.abandoned(now, heard) {
			abandoned = append(abandoned, p.partitionID())
		}
	}
	// The cause outlasts a call that fails, so the next scan tries again.
	ctx, cancel := context.WithTimeout(m.ctx, stallAfter)
	defer cancel()
	for some := range slices.Chunk(abandoned, maxBatch) {
		_, _ = m.controller.Withdraw(ctx, some)
	}
}

// trimMarks are the offsets that the log moves by itself, through retention and compaction.
type trimMarks struct{ start, cleaned int64 }

// check is the periodic look at a leader. It returns the followers that it asked to remove.
func (p *Partition) check(now time.Time, excused func(id int32) bool) []int32 {
	p.mu.Lock()
	defer p.mu.Unlock()
	// A leader whose disk hangs holds its followers up, so their lag says nothing about them. They must
	// still be in the ISR when the directory counts as stalled, for one of them to take over.
	if p.leading == nil || p.life.Stalled() || p.manager.logs.DirSlow(p.log.Dir()) {
		return nil
	}
	offsets := p.log.Offsets()
	if current := (trimMarks{start: offsets.Start, cleaned: p.log.CleanedOffset()}); current != p.trimMarks {
		p.trimMarks = current
		p.shareCleanedLocked()
		p.notifyLocked(everything)
	}
	lagging := p.leading.proposeShrink(excused, now)
	if lagging != nil {
		p.manager.proposals.add(p)
	}
	p.advanceLocked(now)
	return lagging
}

// reconsiderAll has every leader, and all who wait for it, look again after brokers came or went.
func (m *Manager) reconsiderAll() {
	now := time.Now()
	for p := range m.All() {
		p.mu.Lock()
		p.reconsiderLocked(now)
		p.mu.Unlock()
	}
}

func (p *Partition) reconsiderLocked(now time.Time) {
	if p.leading != nil {
		p.advanceLocked(now)
		p.notifyLocked(synced | trimmed)
	}
}
