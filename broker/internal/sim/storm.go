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

// A storm injects the faults of a plan, which may overlap freely. It draws no random values. It takes only
// two things from the state of the cluster: which node has a role, and whether a loss of data is allowed.
type storm struct {
	*world
	work    *workload
	ctx     context.Context // ends with the storm, and with it every fault that lasts
	ongoing sync.WaitGroup

	controllerWiped atomic.Bool
}

// A resolvedFault is a fault whose node and partition have been looked up.
type resolvedFault struct {
	Fault
	machine   *machine
	partition partition
}

// An action carries out one kind of fault.
type action struct {
	run                       func(*storm, resolvedFault)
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
		rotEverywhere: {run: func(s *storm, rf resolvedFault) { s.monitor.rotEverywhere(rf) }, needsPartition: true},

		logMove:           {run: operatorAction((*client).moveLog), needsNode: true, needsPartition: true},
		reassignment:      {run: operatorAction((*client).reassign), needsPartition: true},
		preferredElection: {run: operatorAction((*client).electPreferred)},
		recreation:        {run: operatorAction((*client).recreate)},
		mistakenDeletion:  {run: (*storm).deleteByMistake, needsPartition: true},
		undeletion:        {run: operatorAction((*client).undeleteOrPurgeChurn)},
		purge:             {run: operatorAction((*client).undeleteOrPurgeChurn)},
		drain:             {run: operatorAction((*client).requestBalancing), needsNode: true},
		undrain:           {run: operatorAction((*client).requestBalancing)},
		setFactor:         {run: operatorAction((*client).requestBalancing), needsPartition: true},
		unpin:             {run: operatorAction((*client).requestBalancing), needsPartition: true},
		balanceStep:       {run: operatorAction((*client).requestBalancing)},
		removeVoter:       {run: operatorAction((*client).removeVoter), needsNode: true},
		addVoter:          {run: operatorAction((*client).addVoter)},
		raiseLevel:        {run: operatorAction(func(c *client, _ resolvedFault) { c.raiseLevel() })},
	}
}

// run injects each fault at its time, and returns once all of them have ended.
func (s *storm) run() {
	var cancel context.CancelFunc
	s.ctx, cancel = context.WithTimeout(s.world.ctx, s.plan.Storm)
	defer cancel()
	began := time.Now()
	s.logger.Info("the storm begins")
	for _, f := range s.plan.Faults {
		// Faults with the same time are injected without a sleep between them.
		if wait := time.Until(began.Add(f.At)); wait > 0 && !sleep(s.ctx, wait) {
			break
		}
		switch {
		case f.AfterFound > 0:
			s.ongoing.Go(func() { s.injectAfterFound(f) })
		case f.OnceSetAside:
			s.ongoing.Go(func() { s.injectOnceSetAside(f) })
		default:
			s.inject(f)
		}
	}
	<-s.ctx.Done()
	s.ongoing.Wait()
	for _, m := range s.machines {
		m.setDiskHook(0, nil)
	}
}

// injectAfterFound waits until the fault's partition has an offline replica, then for AfterFound, and
// injects the fault. It does nothing if no replica of the partition is damaged.
func (s *storm) injectAfterFound(f Fault) {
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
		s.inject(f)
	}
}

// injectOnceSetAside injects the fault once a repair has set a log of its partition aside. It does nothing
// if the storm ends first.
func (s *storm) injectOnceSetAside(f Fault) {
	for sleep(s.ctx, 2*time.Millisecond) {
		p, ok := s.monitor.find(f.Partition)
		setAside := func(id int32) bool {
			n := s.machine(id).node()
			return n != nil && n.Replicas().Logs().HasOldCopy(log.ID{TopicID: p.topic.ID, Partition: p.index})
		}
		if ok && slices.ContainsFunc(p.Replicas, setAside) {
			s.inject(f)
			return
		}
	}
}

func (s *storm) inject(f Fault) {
	if rf, ok := s.resolveFault(f); ok {
		s.count(faultsInjected)
		actions()[f.Kind].run(s, rf)
	}
}

// resolveFault looks up a fault's node and partition, and logs the fault. It reports false if the
// partition does not exist at the moment.
func (s *storm) resolveFault(f Fault) (resolvedFault, bool) {
	rf := resolvedFault{Fault: f}
	if f.Partition != (topicPartition{}) {
		p, ok := s.monitor.find(f.Partition)
		if !ok {
			return rf, false
		}
		rf.partition = p
	}
	logger := s.logger
	if actions()[f.Kind].needsNode {
		rf.machine = s.machine(s.resolveNode(f.Node, rf.partition))
		logger = rf.machine.logger
	}
	logger.Warn("FAULT", "what", f)
	return rf, true
}

// resolveNode returns the node that has a role. If none has it, it returns one that could.
func (s *storm) resolveNode(t target, p partition) int32 {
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
func (s *storm) endAfter(rf resolvedFault, end func()) {
	if rf.disrupts(s.plan.lagTime()) {
		s.noteDisruption(rf.For)
	}
	s.ongoing.Go(func() {
		sleep(s.ctx, rf.For)
		rf.machine.logger.Warn("FAULT ENDS", "what", rf.Fault)
		end()
	})
}

func (s *storm) crash(rf resolvedFault) {
	if rf.InOperation == 0 {
		rf.machine.crash(rf.Kind, rf.For)
		return
	}
	rf.machine.setDiskHook(rf.InOperation, func() {
		s.count(crashesInOperation)
		rf.machine.crash(rf.Kind, rf.For)
	})
}

// wipe empties one log directory of a node, or its whole disk.
//
// A quorum that loses a majority needs an operator. So a run wipes the metadata of at most one controller,
// and only if three voters remain after all the plan's removals. Otherwise the wipe becomes a power cut.
func (s *storm) wipe(rf resolvedFault) {
	m := rf.machine
	if rf.Dir != "" && rf.Dir != s.plan.MetadataDir {
		m.replaceDir(rf.Dir, rf.For)
		return
	}
	if m.id <= s.plan.Controllers {
		allowed := s.plan.Voters-s.plan.count(removeVoter) >= 3
		if allowed {
			allowed = !s.controllerWiped.Swap(true)
		}
		if !allowed {
			m.crash(powerCut, rf.For)
			return
		}
	}
	m.crash(wipe, rf.For)
}

func (s *storm) terminate(rf resolvedFault) { rf.machine.terminate(rf.For) }

func (s *storm) pause(rf resolvedFault) {
	rf.machine.pause()
	s.endAfter(rf, rf.machine.resume)
}

func (s *storm) degradeDisk(rf resolvedFault) { s.endAfter(rf, rf.machine.startDiskFault(rf.Fault)) }

// fillDisk leaves too little space for producers, or none at all. The node must resume without a restart.
func (s *storm) fillDisk(rf resolvedFault) {
	rf.machine.fill(rf.Leave)
	s.endAfter(rf, func() { rf.machine.fill(-1) })
}

func (s *storm) rot(rf resolvedFault) { s.monitor.rot(rf) }

// eachLink calls change for the directions that a fault names between its node and some others.
func (rf resolvedFault) eachLink(others []int32, change func(from, to netip.Addr)) {
	own := ip(rf.machine.id)
	for _, id := range others {
		if id != rf.machine.id && rf.Direction != "out" {
			change(ip(id), own)
		}
		if id != rf.machine.id && rf.Direction != "in" {
			change(own, ip(id))
		}
	}
}

// peer returns the other end of a fault's link. If that is the fault's own node, it returns the clients.
func (s *storm) peer(rf resolvedFault) []int32 {
	if id := s.resolveNode(rf.Peer, rf.partition); id != rf.machine.id {
		return []int32{id}
	}
	return []int32{clientsID}
}

func (s *storm) block(rf resolvedFault) { s.blockLinks(rf, s.peer(rf)) }

// isolate cuts a node off from the others. Clients still reach it.
func (s *storm) isolate(rf resolvedFault) {
	var nodes []int32
	for _, m := range s.machines {
		nodes = append(nodes, m.id)
	}
	s.blockLinks(rf, nodes)
}

func (s *storm) blockLinks(rf resolvedFault, others []int32) {
	rf.eachLink(others, s.network.Block)
	s.endAfter(rf, func() { rf.eachLink(others, s.network.Unblock) })
}

func (s *storm) delay(rf resolvedFault) {
	peer := s.peer(rf)
	set := func(by time.Duration) {
		rf.eachLink(peer, func(from, to netip.Addr) { s.network.Delay(from, to, by) })
	}
	set(rf.By)
	s.endAfter(rf, func() { set(0) })
}

func (s *storm) reset(rf resolvedFault) { s.network.Reset(ip(rf.machine.id)) }

// operatorAction makes an action that sends an operator's request from a new client. The request runs
// concurrently with the other faults, and is allowed to fail.
func operatorAction(send func(*client, resolvedFault)) func(*storm, resolvedFault) {
	return func(s *storm, rf resolvedFault) {
		c := s.work.newClient(s.world.ctx, fmt.Sprint("operator at ", rf.At))
		s.ongoing.Go(func() {
			defer c.close()
			send(c, rf)
		})
	}
}
