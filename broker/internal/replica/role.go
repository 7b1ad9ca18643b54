package replica

import (
	"time"

	"github.com/ottla-dev/ottla/broker/internal/replica/lifecycle"
	"github.com/ottla-dev/ottla/controller/metadata"
)

// readyWait bounds how long requests wait for a replica that is about to serve, counted from when
// it began to get ready. After that they are refused, and their clients try again.
const readyWait = 2 * time.Second

// A pendingRole is what requests wait on while a replica opens its log, or while a new leader waits
// for a write of an earlier epoch. The metadata already sends clients here.
type pendingRole struct {
	taken    chan struct{}
	deadline time.Time
}

// assignLocked takes the state that the controller has committed. Whoever waits for an earlier leader
// epoch fails from here on, which is before the fetcher can truncate anything.
func (p *Partition) assignLocked(state *metadata.Partition) {
	p.compactedCopy.assigned(p.state, state)
	if p.state == nil || state.LeaderEpoch > p.state.LeaderEpoch+1 {
		p.predecessor = metadata.NoLeader
	} else if state.LeaderEpoch > p.state.LeaderEpoch {
		p.predecessor = p.state.Leader
	}
	p.state = state
	if !p.joiningLocked() {
		p.copySync = copySync{}
	}
	p.stepLocked(lifecycle.Assigned(assignmentOf(state, p.manager.self)), nil)
}

// takeRoleLocked brings the leader's tracker in line with the life cycle and the metadata, and tells
// all who depend on the role.
func (p *Partition) takeRoleLocked() {
	m, now := p.manager, time.Now()
	if p.leading != nil && (!p.life.Leads() || p.leading.state.LeaderEpoch != p.state.LeaderEpoch) {
		p.endPauseLocked()
		p.leading = nil
	}
	if p.leading != nil {
		m.countISRChange(p.leading.state.ISR, p.state.ISR)
		p.leading.update(p.state, now)
	} else if p.life.Leads() && !p.earlierWriteLocked() {
		p.beginEpochLocked(now)
	}
	if p.leading != nil {
		if p.state.Recovering && p.leading.proposal == nil {
			p.leading.proposeSame() // tells the controller that the uncleanly elected leader serves
			m.proposals.add(p)
		}
		p.advanceLocked(now)
		p.continueHandoverLocked()
	}
	if p.leading != nil && len(p.state.Replicas) > 1 {
		m.replicatedLeaders.Store(p, p)
	} else {
		m.replicatedLeaders.Delete(p)
	}
	p.shareCleanedLocked()

	p.setPendingLocked(now)
	p.turnChanged.Broadcast()
	p.notifyLocked(everything)
	m.changed.add(p)
}

func (p *Partition) beginEpochLocked(now time.Time) {
	start, err := p.log.BeginEpoch(p.state.LeaderEpoch)
	if err == nil {
		p.leading = newTracker(p.state, start, p.manager.metadata.Config().ReplicaLagTimeMax, now)
		return
	}
	fault := faultOf(p.log.Health())
	if fault == lifecycle.NoFault { // the log holds a later epoch than the metadata knows
		fault = lifecycle.LogUnusable
	}
	p.stepLocked(lifecycle.LogFailed{Fault: fault}, err)
}

// gettingReadyLocked reports whether the replica cannot serve yet, but should in a moment.
func (p *Partition) gettingReadyLocked() bool {
	return !p.life.Stalled() && (p.life.State() == lifecycle.Opening || p.life.Leads() && p.leading == nil)
}

func (p *Partition) setPendingLocked(now time.Time) {
	switch pending, gettingReady := p.pending.Load(), p.gettingReadyLocked(); {
	case gettingReady && pending == nil:
		p.pending.Store(&pendingRole{taken: make(chan struct{}), deadline: now.Add(readyWait)})
	case !gettingReady && pending != nil:
		p.pending.Store(nil)
		close(pending.taken)
	}
}

// AwaitReady waits for a replica that is about to serve, for at most two seconds from when it began
// to get ready. For any other replica it costs one atomic load.
func (p *Partition) AwaitReady() {
	pending := p.pending.Load()
	if pending == nil {
		return
	}
	timer := time.NewTimer(time.Until(pending.deadline))
	defer timer.Stop()
	select {
	case <-pending.taken:
	case <-timer.C:
	}
}
