package controller

import (
	"context"
	"sync"
	"time"

	"github.com/ottla-dev/ottla/controller/internal/liveness"
	"github.com/ottla-dev/ottla/controller/internal/quorum"
	"github.com/ottla-dev/ottla/controller/internal/state"
	"github.com/ottla-dev/ottla/controller/internal/wire"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/wait"
)

// A brokerMonitor watches the brokers for one active controller, as Kafka's BrokerHeartbeatManager does.
// It gives heartbeats, probe results and the passing of time to a [liveness.Tracker], which decides who
// has failed. It then wakes the deciding goroutine, which calls [activeController.fenceFailedBrokers].
//
// It also holds the tasks that go to brokers in heartbeat replies: probes, log end queries and handovers.
//
// It never waits for the metadata log or for a disk, so a slow commit cannot delay a heartbeat. It is
// safe for concurrent use.
type brokerMonitor struct {
	a    *activeController
	wake wait.Signal // wakes run

	// taskVersion rises whenever some broker may have new tasks. That makes every parked heartbeat
	// return.
	taskVersion watched[uint64]
	// progress changes whenever a wait in awaitApplied may be over.
	progress  watched[struct{}]
	logEnds   *logEndCollector
	handovers pendingHandovers

	mu      sync.Mutex // guards the fields below
	tracker *liveness.Tracker
	// unwatch has, for each broker, the function that ends the watch on the connection of its newest
	// heartbeat.
	unwatch map[int32]func() bool
}

func processOf(b *metadata.Broker) state.BrokerProcess {
	return state.BrokerProcess{ID: b.ID, BrokerEpoch: b.Epoch}
}

// newBrokerMonitor starts a full session timeout for every broker. lost is the quorum's previous leader,
// if the voters gave up on it. The broker on that node counts as overdue at once.
func newBrokerMonitor(a *activeController, lost quorum.Peer) *brokerMonitor {
	m := &brokerMonitor{
		a: a, wake: wait.NewSignal(), logEnds: newLogEndCollector(), unwatch: map[int32]func() bool{},
		tracker: liveness.New(a.term, a.cfg.BrokerHeartbeatInterval, a.cfg.BrokerSessionTimeout),
	}
	m.taskVersion.set(a.term << 32) // differs from any version that a broker got in an earlier term
	m.setBrokers(a.image())
	if lost.RaftID != 0 {
		m.tracker.MarkOverdue(lost.NodeID)
	}
	return m
}

// wakeHeartbeats makes every parked heartbeat return with its broker's current tasks.
func (m *brokerMonitor) wakeHeartbeats() { m.taskVersion.update(func(n *uint64) { *n++ }) }

// run advances the tracker's clock, starts the probes that the tracker asks for, and wakes the deciding
// goroutine when a broker has failed.
func (m *brokerMonitor) run() {
	a := m.a
	ticker := time.NewTicker(liveness.Tick)
	defer ticker.Stop()
	defer m.unwatchAll()
	for {
		m.mu.Lock()
		probes := m.tracker.StartProbes()
		ticks := ticker.C
		if !m.tracker.NeedsTicks() {
			ticks = nil
		}
		if len(m.tracker.Failures()) > 0 {
			a.brokerEvents.Notify()
		}
		m.mu.Unlock()
		for _, p := range probes {
			a.workers.Go(func() { m.probe(p) })
		}
		select {
		case <-a.ctx.Done():
			return
		case <-m.wake:
		case <-m.logEnds.retry.C:
			m.logEnds.repeatUnreadable()
			m.wakeHeartbeats()
		case <-ticks:
			m.advance()
		}
	}
}

func (m *brokerMonitor) advance() {
	committed := m.a.image().Index()
	m.mu.Lock()
	newSuspect := m.tracker.Advance(committed)
	m.mu.Unlock()
	if newSuspect { // its peers must probe it, and nobody should wait for it any longer
		m.wakeHeartbeats()
		m.progress.set(struct{}{})
	}
}

func (m *brokerMonitor) probe(p liveness.Probe) {
	result := m.a.pool.Probe(m.a.ctx, p.Address, liveness.ProbeTimeout)
	m.mu.Lock()
	m.tracker.RecordProbe(p, result)
	m.mu.Unlock()
	if result != wire.Alive {
		m.a.brokerEvents.Notify()
	}
}

// setBrokers tells the tracker of the brokers in a new image.
func (m *brokerMonitor) setBrokers(image *metadata.Image) {
	m.mu.Lock()
	m.tracker.SetBrokers(image.Brokers(), image.Index())
	for id, unwatch := range m.unwatch {
		if image.Broker(id) == nil {
			unwatch()
			delete(m.unwatch, id)
		}
	}
	m.mu.Unlock()
	m.wakeHeartbeats()
	m.progress.set(struct{}{})
	m.wake.Notify()
}

// recordHeartbeat records a heartbeat. The context connection ends when the heartbeat's connection
// closes.
func (m *brokerMonitor) recordHeartbeat(h heartbeatCall, connection context.Context) {
	id := h.From.ID
	m.logEnds.record(h.From, h.LogEnds)
	m.mu.Lock()
	advanced := m.tracker.RecordHeartbeat(liveness.Heartbeat{
		Broker: id, Epoch: h.From.BrokerEpoch, Interval: h.Interval, Applied: h.Applied, Local: h.local,
	})
	for _, peer := range h.Probed {
		m.tracker.RecordPeerProbe(id, peer.Probe, peer.Verdict)
	}
	m.watchConnectionLocked(id, connection)
	fenced := m.tracker.Fenced(id)
	m.mu.Unlock()
	if advanced {
		m.progress.set(struct{}{})
	}
	if fenced || len(h.Probed) > 0 || len(h.LogEnds) > 0 {
		m.a.brokerEvents.Notify()
	}
}

// watchConnectionLocked arranges for a broker to be probed as soon as the connection of its newest
// heartbeat closes.
//
// Watching only parked heartbeats would not be enough. A process may die between two of them, or just
// after it has sent a heartbeat that makes the tracker discard the result of an earlier probe.
func (m *brokerMonitor) watchConnectionLocked(id int32, connection context.Context) {
	if unwatch := m.unwatch[id]; unwatch != nil {
		unwatch()
	}
	if m.a.ctx.Err() != nil {
		return
	}
	m.unwatch[id] = context.AfterFunc(connection, func() {
		m.mu.Lock()
		m.tracker.RecordDisconnect(id)
		m.mu.Unlock()
		m.wake.Notify()
	})
}

func (m *brokerMonitor) unwatchAll() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, unwatch := range m.unwatch {
		unwatch()
	}
}

func (m *brokerMonitor) recordWithdrawal(id int32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.tracker.RecordWithdrawal(id)
}

func (m *brokerMonitor) tasksFor(process state.BrokerProcess) (reply heartbeatReply) {
	// Read the version first. If a task is added in between, the broker's next heartbeat then returns at
	// once.
	reply.News, _ = m.taskVersion.get()
	reply.Questions, reply.Index = m.logEnds.queriesFor(process)
	m.mu.Lock()
	defer m.mu.Unlock()
	reply.Probes = m.tracker.PeerProbesFor(process.ID)
	reply.Fenced = m.tracker.Fenced(process.ID)
	return reply
}

// requestLogEnds finds the partitions whose election must compare logs, and asks their brokers for the
// log ends.
func (m *brokerMonitor) requestLogEnds(v state.View) {
	m.logEnds.reset(v)
	if m.logEnds.hasComparisons() {
		m.wakeHeartbeats()
		m.a.brokerEvents.Notify()
	}
}

func (m *brokerMonitor) failures() []liveness.Failure {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.tracker.Failures()
}

func (m *brokerMonitor) readyToUnfence() []*metadata.Broker {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.tracker.ReadyToUnfence()
}

func (m *brokerMonitor) responsive(id int32) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.tracker.Responsive(id)
}

// HealthyFor implements [state.BrokerHealth].
func (m *brokerMonitor) HealthyFor(id int32, d time.Duration) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.tracker.HealthyFor(id, d)
}

// AbsentFor implements [state.BrokerHealth].
func (m *brokerMonitor) AbsentFor(id int32, d time.Duration) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.tracker.AbsentFor(id, d)
}

// awaitApplied waits, for at most limit, until the active brokers have applied the image at index. It
// does not wait for a broker whose heartbeat is overdue.
func (m *brokerMonitor) awaitApplied(ctx context.Context, index uint64, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	_, _ = m.progress.await(ctx, func(struct{}) bool {
		m.mu.Lock()
		defer m.mu.Unlock()
		return m.tracker.AllApplied(index)
	})
}
