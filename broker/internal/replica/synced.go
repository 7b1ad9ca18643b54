package replica

import (
	"context"
	"time"

	"github.com/ottla-dev/ottla/internal/wait"
)

// logSynced is the listener of the log's OnSynced, so it is called after each sync that has put more of the
// log on disk. On a leader that may commit records. On a follower it wakes the fetcher, which reports the
// sync to the leader.
func (p *Partition) logSynced() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.leading != nil {
		p.advanceHighWatermarkLocked(time.Now())
		p.continueHandoverLocked()
		p.notifyLocked(synced)
	}
	if p.syncWaiter != nil {
		p.syncWaiter.Notify()
		p.syncWaiter = nil
	}
}

// NotifyAfterSync notifies signal once the follower has synced beyond at.Synced, or at once if the leader
// epoch is no longer that of at. The partition remembers only one signal, so this replaces any earlier one.
func (p *Partition) NotifyAfterSync(at FetchState, signal wait.Signal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.state.LeaderEpoch != at.LeaderEpoch || p.log.Offsets().Synced > at.Synced {
		signal.Notify()
	} else {
		p.syncWaiter = signal
	}
}

// AwaitOwnSync is for a request that is about to read the high watermark. If the leader is the whole ISR,
// Kafka commits an acks=1 write before it acknowledges it, and clients rely on that. Here a durable topic
// commits the write only after a sync. So AwaitOwnSync waits, until deadline at most, for the acknowledged
// records to be committed. In every other case it returns at once.
func (p *Partition) AwaitOwnSync(deadline time.Time) {
	p.mu.Lock()
	leading, end := p.leading, int64(0)
	if leading != nil {
		end = max(leading.leaderAckedEnd, leading.epochStart)
	}
	p.mu.Unlock()
	done := func() (bool, error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		return leading == nil || p.leading != leading || len(p.state.ISR) > 1 || !p.Settings().Durable ||
			p.leading.underMinISR() || p.log.Offsets().HighWatermark >= end, nil
	}
	if already, _ := done(); !already {
		ctx, cancel := context.WithDeadline(p.manager.ctx, deadline)
		defer cancel()
		_ = p.await(ctx, Committed, done) // the request is answered either way
	}
}

// confirmSyncLocked tells the controller once the whole ISR has synced what is committed, so that it may
// lower min ISR or the replication factor.
func (p *Partition) confirmSyncLocked() {
	offsets := p.log.Offsets()
	synced := offsets.Synced
	if !p.Settings().Durable {
		synced = offsets.End // without durability, written counts as synced
	}
	// No proposal is made once StopAppends has begun.
	if p.manager.stopping.Load() {
		return
	}
	proposed := p.leading.proposeSynced(synced, offsets.HighWatermark)
	if proposed {
		p.manager.proposals.add(p)
	}
}
