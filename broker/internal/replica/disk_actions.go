package replica

import (
	"errors"

	"github.com/ottla-dev/ottla/broker/internal/replica/lifecycle"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/store"
)

// runOnDisk queues an action for the workers of the replica's log directory. They skip it if the replica
// has been removed or the Manager closed by then.
func (p *Partition) runOnDisk(action lifecycle.Action, run func()) {
	p.manager.disks.add(diskTask{id: p.id, repair: action == lifecycle.Repair, run: func() {
		if p.manager.ctx.Err() == nil && !p.Status().Removed {
			run()
		}
	}})
}

// open carries out [lifecycle.Open].
func (p *Partition) open() {
	ok := p.takeOverLog()
	if !ok {
		return
	}
	logs := p.manager.logs
	l := logs.Get(p.id)
	if l == nil {
		p.step(lifecycle.NotFound{Existed: logs.IsMissing(p.id), HasOldCopy: logs.HasOldCopy(p.id)})
		if p.Status().Missing {
			logs.NoteMissing(p.id)
		}
		return
	}
	// After an unclean stop, recovery may have taken a damaged leader epoch in the last batch for a real
	// one. Cutting that batch is safe, because the controller does not trust the log's end after such a
	// stop.
	if logs.PreviousEpoch() < 0 {
		// If this fails, the log's health says so, or the replica fails when it takes its role.
		_ = l.TruncateImpossibleEpoch(p.Status().State.LeaderEpoch)
	}
	p.useLog(l)
}

// create carries out [lifecycle.Create].
func (p *Partition) create() {
	create := p.manager.logs.Create
	// An election still counts on the log that was lost. The new log is marked as a partial copy, so that
	// it is not taken for that one.
	if a := assignmentOf(p.Status().State, p.manager.self); a.Trusted && a.Resigned {
		create = p.manager.logs.CreatePartial
	}
	l, err := create(p.id, p.Settings().Topic)
	if err == nil {
		p.useLog(l)
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stepLocked(lifecycle.NotCreated{ForLackOfRoom: errors.Is(err, log.ErrExhausted)}, err)
}

// useLog makes l the replica's log, and tells the life cycle that it is open.
func (p *Partition) useLog(l *log.Log) {
	m := p.manager
	p.mu.Lock()
	defer p.mu.Unlock()
	repaired := p.log != nil && p.log != l
	p.log = l
	l.OnSynced(p.logSynced)
	l.SetRemovalLimit(0) // must come before Configure, which may enable compaction
	l.Configure(p.Settings().Topic)
	p.stepLocked(lifecycle.Opened{Fault: faultOf(l.Health()), Partial: l.Partial()}, l.Err())
	p.locateLocked()
	if repaired && p.life.State().HasLog() {
		m.repaired.Add(1)
		p.logger().Info("a replica is back")
	}
}

// repair carries out [lifecycle.Repair].
func (p *Partition) repair() {
	m := p.manager
	l := p.Log()
	var err error
	if p.Status().State.Leader == metadata.NoLeader && l.Health().NeedsSource() {
		err = p.patchWithoutLeader(l)
	} else {
		err = m.logs.Repair(l, p.fromLeader)
	}
	if err != nil && !errors.Is(err, store.ErrNoSource) && m.ctx.Err() == nil {
		p.logger().Warn("cannot mend a replica yet", "err", err)
	}
	p.finishAction(lifecycle.Repair, err)
	if err != nil {
		p.logFailed(l) // its directory may have failed while it was closed for the repair
	}
}

// restore carries out [lifecycle.Restore].
func (p *Partition) restore() {
	err := p.manager.logs.Restore(p.id)
	if errors.Is(err, store.ErrNoWholeCopy) {
		p.step(lifecycle.NotRestored{})
		return
	}
	if err != nil && p.manager.ctx.Err() == nil {
		p.logger().Warn("cannot tell yet whether the log that was put aside is whole, or cannot put it back; elections "+
			"wait for it until its disk works, or its -damaged directory is moved out of log.dirs", "err", err)
	}
	p.finishAction(lifecycle.Restore, err)
}

// complete carries out [lifecycle.Complete].
func (p *Partition) complete() {
	p.finishAction(lifecycle.Complete, p.manager.logs.MarkComplete(p.id))
}

// deleteLog queues the deletion of a log, and of any that a repair has set aside for it. It runs after the
// tasks that are already queued for that log.
func (m *Manager) deleteLog(id log.ID) {
	m.disks.add(diskTask{id: id, run: func() {
		if err := m.logs.Delete(id); err != nil {
			m.logger.Error("cannot delete a log; the next start tries again",
				"topic", id.Topic, "partition", id.Partition, "err", err)
		}
	}})
}

// faultOf translates a log's health for the life cycle.
func faultOf(health log.Health) lifecycle.Fault {
	switch health {
	case log.Healthy:
		return lifecycle.NoFault
	case log.Interrupted:
		return lifecycle.LogInterrupted
	case log.Damaged:
		return lifecycle.LogDamaged
	case log.Unreadable:
		return lifecycle.LogUnreadable
	case log.DiskFailed:
		return lifecycle.LogDiskFailed
	case log.Closed:
	}
	return lifecycle.LogUnusable
}
