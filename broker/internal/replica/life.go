package replica

import (
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/replica/lifecycle"
	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/store"
)

const (
	// RetryDelay is the pause before work that ran out of space or descriptors is tried again.
	RetryDelay = 500 * time.Millisecond
	// repairRetryDelay is the pause after a repair has failed.
	repairRetryDelay = 5 * time.Second
)

// stepLocked passes an event to the life cycle, begins the actions that it asks for, and updates the role.
// cause is the error behind the event, if there is one, and is only logged.
func (p *Partition) stepLocked(event lifecycle.Event, cause error) {
	before := p.life
	var actions []lifecycle.Action
	p.life, actions = lifecycle.Step(before, event)
	for _, action := range actions {
		p.beginAction(action)
	}
	p.logChangeLocked(before, cause)

	_, assigned := event.(lifecycle.Assigned)
	if assigned || p.life.State() != before.State() || p.life.Stalled() != before.Stalled() {
		p.takeRoleLocked()
	} else {
		p.notifyLocked(lifecycleStepped)
	}
}

func (p *Partition) step(event lifecycle.Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stepLocked(event, nil)
}

// beginAction queues an action for the goroutine that carries it out. It does not wait.
func (p *Partition) beginAction(action lifecycle.Action) {
	m := p.manager
	switch action {
	case lifecycle.Open:
		p.runOnDisk(action, p.open)
	case lifecycle.Create:
		p.runOnDisk(action, p.create)
	case lifecycle.Repair:
		p.runOnDisk(action, p.repair)
	case lifecycle.Restore:
		p.runOnDisk(action, p.restore)
	case lifecycle.Complete:
		p.runOnDisk(action, p.complete)
	case lifecycle.Delete:
		m.deleteLog(p.id)
	case lifecycle.Resign:
		m.lifecycleCalls.resign.waiting.add(p)
	case lifecycle.Withdraw:
		m.lifecycleCalls.withdraw.waiting.add(p)
	case lifecycle.Reinstate:
		m.lifecycleCalls.reinstate.waiting.add(p)
	case lifecycle.RetrySoon:
		time.AfterFunc(RetryDelay, func() { p.step(lifecycle.RetryDue{}) })
	case lifecycle.RetryLater:
		time.AfterFunc(repairRetryDelay, func() { p.step(lifecycle.RetryDue{}) })
	}
}

// finishAction tells the life cycle that an action has ended.
func (p *Partition) finishAction(action lifecycle.Action, err error) {
	if err != nil {
		p.step(lifecycle.Failed{Action: action})
	} else {
		p.step(lifecycle.Done{Action: action})
	}
}

func (p *Partition) logChangeLocked(before lifecycle.Replica, cause error) {
	switch state := p.life.State(); {
	case state.Failed() && !before.State().Failed():
		p.logger().Error("a replica is offline until it is mended or the broker restarts",
			"state", state, "err", cause)
	case state == lifecycle.NoRoom && before.State() != state:
		p.logger().Error("cannot create a log yet, and will keep trying", "err", cause)
	case p.life.LacksTrustedLog() && !before.LacksTrustedLog():
		p.logger().Error("a log is missing, and its replica is offline until another one leads; if there is no other " +
			"copy, stop this broker and bring its volume back, or run ottla cluster accept-loss")
	case p.life.HasOnlyPartialCopy() && !before.HasOnlyPartialCopy():
		p.logger().Warn("a partition has no leader, and this replica is a partial copy that will not be elected; " +
			"if its older log was damaged, that is in a directory that ends in -damaged: see docs/guides/troubleshooting.md")
	}
}

func (p *Partition) logger() *slog.Logger {
	return p.manager.logger.With("topic", p.id.Topic, "partition", p.id.Partition)
}

// assignmentOf reads what the life cycle needs from a partition's metadata.
func assignmentOf(state *metadata.Partition, self int32) lifecycle.Assignment {
	inISR := slices.Contains(state.ISR, self)
	a := lifecycle.Assignment{
		Leader:      lifecycle.Another,
		InISR:       inISR,
		Trusted:     inISR || slices.Contains(state.ELR, self) || slices.Contains(state.LastKnownELR, self),
		Resigned:    slices.Contains(state.Offline, self),
		OthersInISR: slices.ContainsFunc(state.ISR, func(id int32) bool { return id != self }),
	}
	switch state.Leader {
	case self:
		a.Leader = lifecycle.Self
	case metadata.NoLeader:
		a.Leader = lifecycle.Nobody
	}
	return a
}

// noteFailure takes the replica offline if err says that its log l has gone offline. It returns err.
func (p *Partition) noteFailure(l *log.Log, err error) error {
	if errors.Is(err, log.ErrOffline) {
		p.logFailed(l)
	}
	return err
}

func (p *Partition) logFailed(l *log.Log) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.log == l {
		p.checkLogLocked()
	}
}

// checkLogLocked tells the life cycle if the log has a fault. A closed log is not a fault: a repair or a
// deletion has closed it, and reports its own result.
func (p *Partition) checkLogLocked() {
	if health := p.log.Health(); health != log.Healthy && health != log.Closed {
		p.stepLocked(lifecycle.LogFailed{Fault: faultOf(health)}, p.log.Err())
	}
}

// locateLocked updates which log directory the replica uses, and whether that directory is stalled.
func (p *Partition) locateLocked() {
	logs, dir := p.manager.logs, p.dir
	switch state := p.life.State(); {
	case state == lifecycle.Removed:
		return
	case state == lifecycle.Opening, state == lifecycle.NoRoom, state == lifecycle.Missing, state == lifecycle.Restoring:
		dir = logs.DirFor(p.id)
	case p.log != nil:
		dir = p.log.Dir()
	}
	if dir != p.dir {
		p.dir = dir
		p.manager.changed.add(p)
	}
	if stalled := logs.DirHealth(dir) == store.DirStalled; stalled != p.life.Stalled() {
		p.stepLocked(lifecycle.DirChanged{Stalled: stalled}, nil)
	}
}

// LogChanged must be called after a log has gone offline or has moved to another directory.
func (m *Manager) LogChanged(l *log.Log) {
	if p := m.Find(l.ID().TopicID, l.ID().Partition); p != nil {
		p.checkStorage()
	}
}

// DirChanged must be called after the health of a log directory has changed.
func (m *Manager) DirChanged(dir string) {
	m.disks.redispatch(dir)
	for p := range m.All() {
		p.checkStorage()
	}
}

func (p *Partition) checkStorage() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.locateLocked()
	if p.log != nil {
		p.checkLogLocked()
	}
}

// logSummary is the replica's answer to an election that compares logs.
func (p *Partition) logSummary() controller.LogSummary {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.log != nil {
		p.checkLogLocked() // the log may have failed, and LogChanged not been called yet
	}
	switch candidacy := p.life.Candidacy(); {
	case candidacy == lifecycle.Empty:
		return controller.LogSummary{State: controller.LogMissing}
	case candidacy == lifecycle.Awaited:
		return controller.LogSummary{State: controller.LogUnreadable, Stalled: p.life.Stalled()}
	case p.life.State() == lifecycle.Damaged && p.log.EndUnknown():
		return controller.LogSummary{State: controller.LogLost, Damaged: true}
	case p.life.State() == lifecycle.Damaged:
		// The end of the damaged log is known, so the controller can elect a replica that reaches as far.
		summary := summarize(p.log, controller.LogLost)
		summary.Damaged = true
		return summary
	case candidacy == lifecycle.Lost:
		return controller.LogSummary{State: controller.LogLost}
	case p.earlierWriteLocked():
		return controller.LogSummary{State: controller.LogUnreadable, Stalled: p.life.Stalled()}
	}
	return summarize(p.log, controller.LogReadable)
}

func summarize(l *log.Log, state controller.LogState) controller.LogSummary {
	summary := controller.LogSummary{State: state, LastEpoch: l.LastEpoch(), End: l.Offsets().End}
	for epoch, offset := range l.LastEpochs(controller.MaxEpochs) {
		summary.Epochs = append(summary.Epochs, controller.EpochStart{Epoch: epoch, Offset: offset})
	}
	return summary
}
