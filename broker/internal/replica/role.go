package replica

import (
	"time"

	"github.com/ottla-dev/ottla/broker/internal/replica/lifecycle"
	"github.com/ottla-dev/ottla/controller/metadata"
)

// readyWait is how long requests wait for a replica that is about to serve, counted from when it began to
// get ready. After that they are refused, and their clients try again.
const readyWait = 2 * time.Second

// A pendingRole is what requests wait on while a replica opens its log, or while a new leader waits for a
// write of an earlier epoch. The metadata already sends clients to this broker, and a short wait spares
// them an error and a retry.
type pendingRole struct {
	taken    chan struct{} // closed when the wait is over
	deadline time.Time
}

// assignLocked installs the state that the controller has committed. If the leader epoch is new, every
// write that still waits for its acks fails from here on. So none can be acknowledged after the fetcher has
// truncated the log.
func (p *Partition) assignLocked(state *metadata.Partition) {
	p.compactedCopy.noteAssignment(p.state, state)
	if p.state == nil || state.LeaderEpoch > p.state.LeaderEpoch+1 {
		p.previousLeader = metadata.NoLeader
	} else if state.LeaderEpoch > p.state.LeaderEpoch {
		p.previousLeader = p.state.Leader
	}
	p.state = state
	if !p.joiningForReassignmentLocked() {
		p.copySync = copySync{}
	}
	p.stepLocked(lifecycle.Assigned(assignmentOf(state, p.manager.self)), nil)
}

// takeRoleLocked creates, updates or drops the leader's tracker to match the life cycle and the metadata.
// It then wakes everyone who depends on the role. It corresponds to Kafka's makeLeader and makeFollower,
// and is safe to call when nothing has changed.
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
			// After an unclean election, the leader tells the controller that it has recovered (KIP-704).
			p.leading.proposeCurrentISR()
			m.proposals.add(p)
		}
		p.advanceHighWatermarkLocked(now)
		p.continueHandoverLocked()
	}
	if p.leading != nil && len(p.state.Replicas) > 1 {
		m.replicatedLeaders.Store(p, p)
	} else {
		m.replicatedLeaders.Delete(p)
	}
	p.updateRemovalLimitLocked()

	p.setPendingRoleLocked(now)
	p.turnChanged.Broadcast()
	p.notifyLocked(allEvents)
	m.changed.add(p)
}

// beginEpochLocked starts the current leader epoch at the log end offset. If the log refuses, the replica
// goes offline.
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

func (p *Partition) setPendingRoleLocked(now time.Time) {
	switch pending, gettingReady := p.pendingRole.Load(), p.gettingReadyLocked(); {
	case gettingReady && pending == nil:
		p.pendingRole.Store(&pendingRole{taken: make(chan struct{}), deadline: now.Add(readyWait)})
	case !gettingReady && pending != nil:
		p.pendingRole.Store(nil)
		close(pending.taken)
	}
}

// AwaitReady waits for a replica that is about to serve, for at most two seconds from when it began
// to get ready. For any other replica it costs one atomic load.
func (p *Partition) AwaitReady() {
	pending := p.pendingRole.Load()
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
