package sim

import (
	"context"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/ottla-dev/ottla/internal/vfs"
)

// A storm is the faults of one run. They overlap freely.
type storm struct {
	*world
	work    *workload
	random  *rand.Rand
	ctx     context.Context // ends with the storm, and with it every fault that lasts
	lasting sync.WaitGroup

	voterWiped bool
}

func newStorm(w *world, work *workload) *storm {
	return &storm{world: w, work: work, random: w.random()}
}

func (s *storm) rage(length time.Duration) {
	var cancel context.CancelFunc
	s.ctx, cancel = context.WithTimeout(s.world.ctx, length)
	defer cancel()

	// Each run leaves some kinds out: a bug that needs two of them to meet is found sooner in
	// a run that has little else.
	faults := []func(){s.kill, s.cutPower}
	for _, fault := range []func(){
		s.kill, s.cutPower, s.wipe, s.restart, s.pause, s.block, s.isolate, s.delay, s.reset,
		s.slowDisk, s.failDisk, s.fillDisk, s.rot, s.moveLog, s.reassign, s.reassign, s.electPreferred, s.recreate,
	} {
		if s.random.IntN(2) == 0 {
			faults = append(faults, fault)
		}
	}
	faults = faults[s.random.IntN(2)*min(2, len(faults)-1):]
	if s.plan.meddling {
		operator := s.work.newClient(s.ctx, "operator")
		s.lasting.Go(func() { s.meddle(operator) })
	}
	gap := pick(s.random, time.Second, 2*time.Second, 3*time.Second)
	for {
		pick(s.random, faults...)()
		s.faults++
		// Many bugs need a second blow while the first is being dealt with.
		if !sleep(s.ctx, upTo(s.random, pick(s.random, gap, gap, 300*time.Millisecond, 20*time.Millisecond))) {
			break
		}
	}
	s.lasting.Wait()
	for _, m := range s.machines {
		m.setTrap(0, nil)
	}
}

// victim favours the nodes whose loss matters most.
func (s *storm) victim() *machine {
	candidates := []*machine{pick(s.random, s.machines...), pick(s.random, s.machines...)}
	if p := s.anyPartition(); p.Leader >= 0 {
		candidates = append(candidates, s.machine(p.Leader))
	}
	for _, m := range s.machines {
		if n := m.node(); n != nil && n.IsActiveController() {
			candidates = append(candidates, m)
		}
	}
	return pick(s.random, candidates...)
}

// victims is mostly one node, and now and then two, or all.
func (s *storm) victims() []*machine {
	switch s.random.IntN(8) {
	case 0:
		return s.machines
	case 1:
		return slices.Compact([]*machine{s.victim(), s.victim()})
	}
	return []*machine{s.victim()}
}

// span is how long a fault lasts: less than any timeout, or more than most.
func (s *storm) span() time.Duration {
	return upTo(s.random, pick(s.random, 50*time.Millisecond, time.Second, 2*time.Second, 6*time.Second))
}

// during logs a fault that has just begun, and arranges for its end.
func (s *storm) during(end func(), kind string, details ...any) {
	span := s.span()
	s.logger.Warn("FAULT", append([]any{"kind", kind, "for", span}, details...)...)
	s.lasting.Go(func() {
		sleep(s.ctx, span)
		s.logger.Warn("FAULT ENDS", append([]any{"kind", kind}, details...)...)
		end()
	})
}

func (s *storm) kill()     { s.crash(kill) }
func (s *storm) cutPower() { s.crash(powerCut) }

// crash strikes now, or between two disk operations, where a strike by the clock seldom falls.
func (s *storm) crash(how crash) {
	victims := s.victims()
	for _, i := range s.random.Perm(len(victims)) {
		m, downFor := victims[i], s.span()
		if len(victims) > 1 || s.random.IntN(2) == 0 {
			m.crash(how, downFor)
			continue
		}
		m.setTrap(1+s.random.IntN(20), func() { m.crash(how, downFor) })
	}
}

// wipe takes at most one voter's disk, and never the only one's: a quorum that loses a majority
// needs an operator.
func (s *storm) wipe() {
	m := s.victim()
	if m.id <= s.plan.voters {
		if s.voterWiped || s.plan.voters == 1 {
			m.crash(powerCut, s.span())
			return
		}
		s.voterWiped = true
	}
	m.crash(wipe, s.span())
}

func (s *storm) restart() {
	for _, m := range s.victims() {
		downFor := s.span()
		m.logger.Warn("FAULT", "kind", "SIGTERM", "for", downFor)
		m.terminate(downFor)
	}
}

func (s *storm) pause() {
	m := s.victim()
	m.pause()
	s.during(m.resume, "pause", "node", m.id)
}

func (s *storm) slowDisk() {
	m, by := s.victim(), pick(s.random, 20*time.Millisecond, 200*time.Millisecond, 2*time.Second)
	m.ail(func(a *ailments) { a.slowBy = by })
	s.during(func() { m.ail(func(a *ailments) { a.slowBy = 0 }) }, "slow disk", "node", m.id, "by", by)
}

// failDisk ends with a restart, which is what brings a replica back after an I/O error.
func (s *storm) failDisk() {
	m, rate := s.victim(), pick(s.random, 0.01, 0.1, 1)
	failing := pick(s.random, nil, nil, []vfs.Op{vfs.OpWrite}, []vfs.Op{vfs.OpSync, vfs.OpSyncDir},
		[]vfs.Op{vfs.OpRead, vfs.OpOpen}, []vfs.Op{vfs.OpCreate, vfs.OpRename, vfs.OpRemove, vfs.OpTruncate})
	gently, downFor := s.random.IntN(2) == 0, s.span()
	m.ail(func(a *ailments) { a.errorRate, a.failing = rate, failing })
	s.during(func() {
		m.ail(func(a *ailments) { a.errorRate = 0 })
		switch {
		case !m.damaged():
		case gently:
			m.terminate(downFor)
		default:
			m.crash(kill, downFor)
		}
	}, "failing disk", "node", m.id, "rate", rate, "operations", failing)
}

// fillDisk leaves too little for producers, or nothing at all. The node must resume by itself.
func (s *storm) fillDisk() {
	m, leave := s.victim(), pick[int64](s.random, 0, 2000, 1<<20)
	m.fill(leave)
	s.during(func() { m.fill(-1) }, "full disk", "node", m.id, "leaving", leave)
}

// rot flips a bit in one replica. Damage to every copy would need an operator, so it keeps
// within the promise.
func (s *storm) rot() {
	p := s.anyPartition()
	m := s.machine(pick(s.random, p.Replicas...))
	if r := m.replica(p); r != nil && r.Log() != nil && !s.plan.reckless && s.monitor.admitRot(p, m.id) {
		m.rot(r)
	}
}

// link picks one direction between a node and another, or the clients.
func (s *storm) link() (from, to int32) {
	from, to = s.victim().id, pick(s.random, s.machines...).id
	if to == from {
		to = clientsID
	}
	if s.random.IntN(2) == 0 {
		return to, from
	}
	return from, to
}

func (s *storm) block() {
	from, to := s.link()
	s.network.Block(ip(from), ip(to))
	s.during(func() { s.network.Unblock(ip(from), ip(to)) }, "block", "from", from, "to", to)
}

func (s *storm) delay() {
	from, to := s.link()
	by := upTo(s.random, pick(s.random, 50*time.Millisecond, time.Second))
	s.network.Delay(ip(from), ip(to), by)
	s.during(func() { s.network.Delay(ip(from), ip(to), 0) }, "delay", "from", from, "to", to, "by", by)
}

// isolate cuts a node off from the others, in one direction or both. Clients still reach it.
func (s *storm) isolate() {
	m, direction := s.victim(), pick(s.random, "in", "out", "both", "both")
	each := func(change func(from, to netip.Addr)) {
		for _, other := range s.machines {
			if other != m && direction != "out" {
				change(ip(other.id), ip(m.id))
			}
			if other != m && direction != "in" {
				change(ip(m.id), ip(other.id))
			}
		}
	}
	each(s.network.Block)
	s.during(func() { each(s.network.Unblock) }, "isolation", "node", m.id, "direction", direction)
}

func (s *storm) reset() {
	m := s.victim()
	m.logger.Warn("FAULT", "kind", "connections reset")
	s.network.Reset(ip(m.id))
}

// administer runs an operator's command, which may well fail, beside the other faults.
func (s *storm) administer(command func(*client), kind string, details ...any) {
	s.logger.Warn("FAULT", append([]any{"kind", kind}, details...)...)
	c := s.work.newClient(s.world.ctx, "operator")
	s.lasting.Go(func() {
		defer c.close()
		command(c)
	})
}

// reassign moves a partition to other brokers, or cancels its move. It may change the
// replication factor, but not to below two, so that the promise stays what it was.
func (s *storm) reassign() {
	p := s.anyPartition()
	var replicas []int32
	if !p.Reassigning() || s.random.IntN(2) == 0 {
		replicas = s.plan.brokerIDs()
		s.random.Shuffle(len(replicas), func(i, j int) { replicas[i], replicas[j] = replicas[j], replicas[i] })
		replicas = replicas[:min(len(replicas), pick(s.random, 2, 3, 3, 3))]
	}
	s.administer(func(c *client) { c.reassign(p, replicas) }, "reassignment", "partition", p.key(), "to", replicas)
}

func (s *storm) moveLog() {
	p := s.anyPartition()
	broker, dir := pick(s.random, p.Replicas...), pick(s.random, s.plan.logDirs...)
	s.administer(func(c *client) { c.moveLog(p, broker, dir) }, "log move", "partition", p.key(), "node", broker, "to", dir)
}

func (s *storm) anyPartition() partition {
	return pick(s.random, slices.Collect(partitions(s.monitor.image()))...)
}

func (s *storm) electPreferred() { s.administer((*client).electPreferred, "preferred election") }

func (s *storm) recreate() {
	s.administer(func(c *client) {
		c.deleteTopic(churnTopic)
		s.work.createChurn(c)
	}, "topic re-creation")
}
