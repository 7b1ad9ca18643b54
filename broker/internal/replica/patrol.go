package replica

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/controller"
)

const patrolInterval = time.Second

// patrol does what no request prompts: it finds followers that lag, replicas that should give
// up their place, and that this broker has been cut off.
func (m *Manager) patrol() {
	cfg := m.metadata.Config()
	interval := min(patrolInterval, max(cfg.ReplicaLagTimeMax/4, 10*time.Millisecond))
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	lastTick := time.Now()
	awakeSince, lastScan := lastTick, lastTick
	var lastTrims uint64
	for {
		urgent := false
		select {
		case <-ticker.C:
		case <-m.checkNow:
			urgent = true
		case <-m.ctx.Done():
			return
		}
		now := time.Now()
		if now.Sub(lastTick) > interval+stallAfter {
			awakeSince = now // this process was paused: the others' silence means nothing
		}
		m.checkIsolation(now, cfg.BrokerSessionTimeout)
		if urgent || now.Sub(lastScan) >= min(cfg.ReplicaLagTimeMax/4, 5*time.Second) {
			replicas, trims := values[*Partition](&m.scanned), m.logs.Trims()
			if trims != lastTrims {
				replicas = m.All() // any of them may have drifted
			}
			lastScan, lastTrims = now, trims
			m.scan(replicas, now, now.Sub(awakeSince) > cfg.ReplicaFetchWaitMax+stallAfter)
		}
		lastTick = time.Now()
	}
}

func (m *Manager) checkIsolation(now time.Time, lease time.Duration) {
	lease = max(lease, 2*m.metadata.Config().ReplicaFetchWaitMax) // an idle follower is heard that rarely
	isolated := now.Sub(m.controller.LastContact()) > lease && now.Sub(m.contacts.lastHeard()) > lease
	// A stalled broker hears the controller, but would not act on the news that it has been replaced.
	outOfTouch := isolated || m.stalls.any() && now.Sub(m.contacts.lastHeard()) > lease
	if m.isolated.Swap(outOfTouch) || !outOfTouch || m.metadata.Image().Index() == 0 {
		return
	}
	if isolated {
		m.logger.Warn("neither the controller nor any follower has been heard: "+
			"replicated partitions are not served from here until one is", "for", lease)
	}
	m.reconsiderAll()
}

// enlistLocked follows a change of role. Time alone does nothing to a sound follower, or to a leader
// without followers, so scans pass them by.
func (p *Partition) enlistLocked() {
	if p.offline && !p.removed || p.resignedLocked() || p.leading != nil && len(p.state.Replicas) > 1 {
		p.manager.scanned.Store(p, p)
	} else {
		p.manager.scanned.Delete(p)
		p.disk = diskProgress{}
	}
}

func (m *Manager) scan(replicas iter.Seq[*Partition], now time.Time, judgeLag bool) {
	since := now.Add(-m.metadata.Config().ReplicaLagTimeMax)
	excused := func(id int32) bool { return !judgeLag || m.contacts.keptWaiting(id, since, now) }
	var failed, stuck, stranded []controller.PartitionID
	for p := range replicas {
		if lagging := p.check(now, excused); lagging != nil {
			m.logger.Warn("removing followers from the ISR: they have lagged for replica.lag.time.max.ms",
				"topic", p.id.Topic, "partition", p.id.Partition, "followers", lagging)
		}
		if damaged, ok := p.shouldResign(since, now); ok && damaged {
			failed = append(failed, p.partitionID())
		} else if ok {
			stuck = append(stuck, p.partitionID())
		} else if !damaged && m.awaitsReinstatement(p.id.TopicID, p.id.Partition) {
			stranded = append(stranded, p.partitionID())
		} else if !damaged && m.stranded(p.id.TopicID, p.id.Partition) && now.Sub(m.partialCopyWarned) > time.Minute {
			m.logger.Warn("a partition has no leader, and this replica is a partial copy that will not be elected; "+
				"its older log is in a directory that ends in -damaged: see docs/storage.md",
				"topic", p.id.Topic, "partition", p.id.Partition)
			m.partialCopyWarned = now
		}
	}
	m.report(failed, m.controller.Resign)
	m.report(stuck, m.controller.Withdraw)
	m.report(stranded, m.controller.Reinstate)
}

// report names many replicas in one call, since a disk takes thousands with it. The cause outlasts
// a call that fails, so the next scan tries again.
func (m *Manager) report(partitions []controller.PartitionID, call func(context.Context, []controller.PartitionID) (uint64, error)) {
	for some := range slices.Chunk(partitions, maxProposals) {
		ctx, cancel := context.WithTimeout(m.ctx, stallAfter)
		_, err := call(ctx, some)
		cancel()
		if errors.Is(err, context.DeadlineExceeded) {
			return
		}
	}
}

func (p *Partition) partitionID() controller.PartitionID {
	return controller.PartitionID{TopicID: p.id.TopicID, Partition: p.id.Partition}
}

// drift is what the log changes by itself, through retention and compaction.
type drift struct{ start, cleaned int64 }

// check is the periodic look at a leader. It returns the followers that it asked to remove.
func (p *Partition) check(now time.Time, excused func(id int32) bool) []int32 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.leading == nil {
		return nil
	}
	offsets := p.log.Offsets()
	if current := (drift{start: offsets.Start, cleaned: p.log.CleanedOffset()}); current != p.drift {
		p.drift = current
		p.shareCleanedLocked()
		p.notifyLocked(everything)
	}
	lagging := p.leading.proposeShrink(offsets.End, excused, now)
	if lagging != nil {
		p.manager.proposals.add(p)
	}
	p.advanceLocked(now)
	return lagging
}

// shouldResign reports whether the controller should be asked to replace this replica: because its
// log has failed, or because it leads but since before the given time has been stuck on its disk,
// or has lacked followers while the controller can reach one that holds every committed record.
func (p *Partition) shouldResign(since, now time.Time) (damaged, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.offline {
		return true, !p.removed && !slices.Contains(p.state.Offline, p.manager.self)
	}
	if p.leading == nil {
		return false, false
	}
	p.disk.observe(p.appendMu.Held() || p.syncing, p.log.Offsets().Durable, now)
	if p.disk.stuckBefore(since) && len(p.state.ISR) > 1 {
		p.manager.logger.Warn("giving up a leadership: a write has waited for the disk for "+
			"replica.lag.time.max.ms", "topic", p.id.Topic, "partition", p.id.Partition)
		return false, true
	}
	return false, p.leading.underMinISR() && p.leading.underMinSince.Before(since) &&
		slices.ContainsFunc(p.state.ELR, p.manager.alive)
}

// diskProgress finds a stalled disk from periodic looks, so that an append pays nothing for it. No
// follower lags behind a leader that writes nothing, and its heartbeats go on, so nobody else would.
type diskProgress struct {
	durable int64
	since   time.Time // the first look at which it was writing and stood at durable; zero if idle
}

func (d *diskProgress) observe(writing bool, durable int64, now time.Time) {
	switch {
	case !writing:
		*d = diskProgress{}
	case d.since.IsZero() || durable != d.durable:
		*d = diskProgress{durable: durable, since: now}
	}
}

func (d *diskProgress) stuckBefore(t time.Time) bool { return !d.since.IsZero() && d.since.Before(t) }

// reconsiderAll has every leader, and all who wait for it, look again after brokers came or went.
func (m *Manager) reconsiderAll() {
	now := time.Now()
	for p := range m.All() {
		p.reconsider(now)
	}
}

func (p *Partition) reconsider(now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.leading != nil {
		p.advanceLocked(now)
		p.notifyLocked(synced | trimmed)
	}
}
