package replica

import (
	"context"
	"time"

	"github.com/ottla-dev/ottla/internal/wait"
)

// logSynced follows each sync that has put more of the replica's log on disk.
func (p *Partition) logSynced() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.leading != nil {
		p.advanceLocked(time.Now())
		p.continueHandoverLocked()
		p.notifyLocked(synced)
	}
	if p.syncWaiter != nil {
		p.syncWaiter.Notify()
		p.syncWaiter = nil
	}
}

// NotifyAfterSync has signal notified once the follower has synced more than it had at a position.
// It replaces an earlier signal. After a change of leader epoch it notifies at once.
func (p *Partition) NotifyAfterSync(at Position, signal wait.Signal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.state.LeaderEpoch != at.LeaderEpoch || p.log.Offsets().Synced > at.Synced {
		signal.Notify()
	} else {
		p.syncWaiter = signal
	}
}

// AwaitOwnSync is for a request that looks at the high watermark. Where the leader is the whole ISR, a
// client that was answered for acks=1 expects to find its records below that, as it would in Kafka. So
// this waits until they are synced, but not beyond a deadline.
func (p *Partition) AwaitOwnSync(deadline time.Time) {
	p.mu.Lock()
	leading, end := p.leading, int64(0)
	if leading != nil {
		end = max(leading.ackedAlone, leading.epochStart)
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
		synced = offsets.End // nothing waits for the disk
	}
	stopping := p.manager.stopping.Load() // the ISR must stay as StopAppends finds it
	if !stopping && p.leading.proposeSynced(synced, offsets.HighWatermark) {
		p.manager.proposals.add(p)
	}
}
