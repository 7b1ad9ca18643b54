package sim

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ottla-dev/ottla/log"
)

// A storm carries out the faults of a plan. They overlap freely. It draws nothing: all that it
// takes from the state of the cluster is who has a role, and whether a loss of data is allowed.
type storm struct {
	*world
	work    *workload
	ctx     context.Context // ends with the storm, and with it every fault that lasts
	lasting sync.WaitGroup

	controllerWiped atomic.Bool
}

// A strike is a fault whose node and partition have been looked up.
type strike struct {
	Fault
	machine   *machine
	partition partition
}

// An action carries out one kind of fault.
type action struct {
	run                       func(*storm, strike)
	needsNode, needsPartition bool
}

func actions() map[kind]action {
	return map[kind]action{
		kill:     {run: (*storm).crash, needsNode: true},
		powerCut: {run: (*storm).crash, needsNode: true},
		wipe:     {run: (*storm).wipe, needsNode: true},
		sigterm:  {run: (*storm).terminate, needsNode: true},
		pause:    {run: (*storm).pause, needsNode: true},

		block:     {run: (*storm).block, needsNode: true},
		isolation: {run: (*storm).isolate, needsNode: true},
		delay:     {run: (*storm).delay, needsNode: true},
		reset:     {run: (*storm).reset, needsNode: true},

		slowDisk:      {run: (*storm).degradeDisk, needsNode: true},
		hungDisk:      {run: (*storm).degradeDisk, needsNode: true},
		failingDisk:   {run: (*storm).degradeDisk, needsNode: true},
		fullDisk:      {run: (*storm).fillDisk, needsNode: true},
		bitRot:        {run: (*storm).rot, needsNode: true, needsPartition: true},
		journalRot:    {run: (*storm).rotJournal, needsNode: true},
		rotEverywhere: {run: func(s *storm, st strike) { s.monitor.rotEverywhere(st) }, needsPartition: true},

		logMove:           {run: command((*client).moveLog), needsNode: true, needsPartition: true},
		reassignment:      {run: command((*client).reassign), needsPartition: true},
		preferredElection: {run: command((*client).electPreferred)},
		recreation:        {run: command((*client).recreate)},
		mistakenDeletion:  {run: (*storm).deleteByMistake, needsPartition: true},
		undeletion:        {run: command((*client).reviseChurn)},
		purge:             {run: command((*client).reviseChurn)},
		drain:             {run: command((*client).rebalance), needsNode: true},
		undrain:           {run: command((*client).rebalance)},
		setFactor:         {run: command((*client).rebalance), needsPartition: true},
		unpin:             {run: command((*client).rebalance), needsPartition: true},
		balanceStep:       {run: command((*client).rebalance)},
		removeVoter:       {run: command((*client).removeVoter), needsNode: true},
		addVoter:          {run: command((*client).addVoter)},
		raiseLevel:        {run: command(func(c *client, _ strike) { c.raiseLevel() })},
	}
}

// run returns once every fault has ended.
func (s *storm) run() {
	var cancel context.CancelFunc
	s.ctx, cancel = context.WithTimeout(s.world.ctx, s.plan.Storm)
	defer cancel()
	began := time.Now()
	s.logger.Info("the storm begins")
	for _, f := range s.plan.Faults {
		// Faults of one instant strike with nothing in between.
		if wait := time.Until(began.Add(f.At)); wait > 0 && !sleep(s.ctx, wait) {
			break
		}
		switch {
		case f.AfterFound > 0:
			s.lasting.Go(func() { s.strikeOnceFound(f) })
		case f.OnceSetAside:
			s.lasting.Go(func() { s.strikeOnceSetAside(f) })
		default:
			s.strike(f)
		}
	}
	<-s.ctx.Done()
	s.lasting.Wait()
	for _, m := range s.machines {
		m.setTrap(0, nil)
	}
}

// strikeOnceFound does nothing if no replica of the fault's partition is damaged.
func (s *storm) strikeOnceFound(f Fault) {
	for {
		p, ok := s.monitor.find(f.Partition)
		if !ok || !s.monitor.stillDamaged(p) {
			return
		}
		if len(p.Offline) > 0 || !sleep(s.ctx, 2*time.Millisecond) {
			break
		}
	}
	if sleep(s.ctx, f.AfterFound) {
		s.strike(f)
	}
}

// strikeOnceSetAside does nothing if the storm ends first.
func (s *storm) strikeOnceSetAside(f Fault) {
	for sleep(s.ctx, 2*time.Millisecond) {
		p, ok := s.monitor.find(f.Partition)
		setAside := func(id int32) bool {
			n := s.machine(id).node()
			return n != nil && n.Replicas().Logs().HasOldCopy(log.ID{TopicID: p.topic.ID, Partition: p.index})
		}
		if ok && slices.ContainsFunc(p.Replicas, setAside) {
			s.strike(f)
			return
		}
	}
}

func (s *storm) strike(f Fault) {
	if st, ok := s.aim(f); ok {
		s.count(faultsStruck)
		actions()[f.Kind].run(s, st)
	}
}

// aim reports false if the fault's partition does not exist at the moment.
func (s *storm) aim(f Fault) (strike, bool) {
	st := strike{Fault: f}
	if f.Partition != (place{}) {
		p, ok := s.monitor.find(f.Partition)
		if !ok {
			return st, false
		}
		st.partition = p
	}
	logger := s.logger
	if actions()[f.Kind].needsNode {
		st.machine = s.machine(s.resolve(f.Node, st.partition))
		logger = st.machine.logger
	}
	logger.Warn("FAULT", "what", f)
	return st, true
}

// resolve finds who has a role. If nobody has, it settles for a node that could.
func (s *storm) resolve(t target, p partition) int32 {
	replicasBut := func(id int32) []int32 {
		others := slices.DeleteFunc(slices.Clone(p.Replicas), func(other int32) bool { return other == id })
		if len(others) == 0 {
			return p.Replicas
		}
		return others
	}
	switch t {
	case clients:
		return clientsID
	case activeController:
		return 1 + int32(max(0, slices.IndexFunc(s.machines, (*machine).isActiveController)))
	case leader:
		return cmp.Or(max(p.Leader, 0), p.Replicas[0])
	case firstFollower:
		return replicasBut(p.Leader)[0]
	case lastFollower:
		return last(replicasBut(p.Leader))
	case firstUndamaged:
		return replicasBut(s.monitor.lastDamaged(p))[0]
	case lastUndamaged:
		return last(replicasBut(s.monitor.lastDamaged(p)))
	}
	return t.id()
}

func last[T any](list []T) T { return list[len(list)-1] }

// endAfter arranges for the end of a fault that has just begun.
func (s *storm) endAfter(st strike, end func()) {
	if st.impairs(s.plan.lagTime()) {
		s.impair(st.For)
	}
	s.lasting.Go(func() {
		sleep(s.ctx, st.For)
		st.machine.logger.Warn("FAULT ENDS", "what", st.Fault)
		end()
	})
}

func (s *storm) crash(st strike) {
	if st.InOperation == 0 {
		st.machine.crash(st.Kind, st.For)
		return
	}
	st.machine.setTrap(st.InOperation, func() {
		s.count(crashesInOperation)
		st.machine.crash(st.Kind, st.For)
	})
}

// wipe takes the metadata of at most one controller, and only if three voters remain whatever the
// plan removes: a quorum that loses a majority needs an operator.
func (s *storm) wipe(st strike) {
	m := st.machine
	if st.Dir != "" && st.Dir != s.plan.MetadataDir {
		m.replaceDir(st.Dir, st.For)
		return
	}
	if m.id <= s.plan.Controllers {
		if s.plan.Voters-s.plan.count(removeVoter) < 3 || s.controllerWiped.Swap(true) {
			m.crash(powerCut, st.For)
			return
		}
	}
	m.crash(wipe, st.For)
}

func (s *storm) terminate(st strike) { st.machine.terminate(st.For) }

func (s *storm) pause(st strike) {
	st.machine.pause()
	s.endAfter(st, st.machine.resume)
}

func (s *storm) degradeDisk(st strike) { s.endAfter(st, st.machine.degrade(st.Fault)) }

// fillDisk leaves too little for producers, or nothing at all. The node must resume by itself.
func (s *storm) fillDisk(st strike) {
	st.machine.fill(st.Leave)
	s.endAfter(st, func() { st.machine.fill(-1) })
}

func (s *storm) rot(st strike) { s.monitor.rot(st) }

// eachLink calls change for the directions that a fault names between its node and some others.
func (st strike) eachLink(others []int32, change func(from, to netip.Addr)) {
	own := ip(st.machine.id)
	for _, id := range others {
		if id != st.machine.id && st.Direction != "out" {
			change(ip(id), own)
		}
		if id != st.machine.id && st.Direction != "in" {
			change(own, ip(id))
		}
	}
}

// peer returns the other end of a link. A node's link to itself stands for the one to the clients.
func (s *storm) peer(st strike) []int32 {
	if id := s.resolve(st.Peer, st.partition); id != st.machine.id {
		return []int32{id}
	}
	return []int32{clientsID}
}

func (s *storm) block(st strike) { s.blockLinks(st, s.peer(st)) }

// isolate cuts a node off from the others. Clients still reach it.
func (s *storm) isolate(st strike) {
	var nodes []int32
	for _, m := range s.machines {
		nodes = append(nodes, m.id)
	}
	s.blockLinks(st, nodes)
}

func (s *storm) blockLinks(st strike, others []int32) {
	st.eachLink(others, s.network.Block)
	s.endAfter(st, func() { st.eachLink(others, s.network.Unblock) })
}

func (s *storm) delay(st strike) {
	peer := s.peer(st)
	set := func(by time.Duration) {
		st.eachLink(peer, func(from, to netip.Addr) { s.network.Delay(from, to, by) })
	}
	set(st.By)
	s.endAfter(st, func() { set(0) })
}

func (s *storm) reset(st strike) { s.network.Reset(ip(st.machine.id)) }

// command makes an action of an operator's request, which runs beside the other faults and may well
// fail.
func command(send func(*client, strike)) func(*storm, strike) {
	return func(s *storm, st strike) {
		c := s.work.newClient(s.world.ctx, fmt.Sprint("operator at ", st.At))
		s.lasting.Go(func() {
			defer c.close()
			send(c, st)
		})
	}
}
