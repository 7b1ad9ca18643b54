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

// A brokerWatch drives the [liveness.Tracker] for the active controller: it feeds it heartbeats and
// time, and makes its probes. It never waits for the log or the disk, so heartbeats cannot queue
// behind either.
type brokerWatch struct {
	a    *active
	look wait.Signal // wakes run

	// news numbers the changes for which a parked heartbeat should return.
	news watched[uint64]
	// progress changes whenever a wait for the brokers may be over.
	progress  watched[struct{}]
	logEnds   *logEnds
	handovers handoverMail

	mu      sync.Mutex // guards the fields below
	tracker *liveness.Tracker
	// unwatch stops watching the connection of each broker's newest heartbeat.
	unwatch map[int32]func() bool
}

func memberOf(b *metadata.Broker) state.Member { return state.Member{ID: b.ID, BrokerEpoch: b.Epoch} }

// newBrokerWatch gives every broker a fresh session, but for the leader that this one replaces.
func newBrokerWatch(a *active, lost quorum.Peer) *brokerWatch {
	w := &brokerWatch{
		a: a, look: wait.NewSignal(), logEnds: newLogEnds(), unwatch: map[int32]func() bool{},
		tracker: liveness.New(a.term, a.cfg.BrokerHeartbeatInterval, a.cfg.BrokerSessionTimeout),
	}
	w.news.set(a.term << 32) // unlike any number that a broker has from an earlier term
	w.sync(a.image())
	if lost.RaftID != 0 {
		w.tracker.Missed(lost.NodeID)
	}
	return w
}

func (w *brokerWatch) announce() { w.news.update(func(n *uint64) { *n++ }) }

// run keeps the tracker's time and makes its probes.
func (w *brokerWatch) run() {
	a := w.a
	ticker := time.NewTicker(liveness.Tick)
	defer ticker.Stop()
	defer w.unwatchAll()
	for {
		w.mu.Lock()
		probes, ticks := w.tracker.StartProbes(), ticker.C
		if !w.tracker.Watching() {
			ticks = nil
		}
		if len(w.tracker.Failures()) > 0 {
			a.chores.Notify()
		}
		w.mu.Unlock()
		for _, p := range probes {
			a.workers.Go(func() { w.probe(p) })
		}
		select {
		case <-a.ctx.Done():
			return
		case <-w.look:
		case <-w.logEnds.retry.C:
			w.logEnds.repeatQuestions()
			w.announce()
		case <-ticks:
			w.advance()
		}
	}
}

func (w *brokerWatch) advance() {
	committed := w.a.image().Index()
	w.mu.Lock()
	newSuspect := w.tracker.Advance(committed)
	w.mu.Unlock()
	if newSuspect {
		w.announce()
		w.progress.set(struct{}{})
	}
}

func (w *brokerWatch) probe(p liveness.Probe) {
	verdict := w.a.pool.Probe(w.a.ctx, p.Address, liveness.ProbePatience)
	w.mu.Lock()
	w.tracker.Probed(p, verdict)
	w.mu.Unlock()
	if verdict != wire.Alive {
		w.a.chores.Notify()
	}
}

func (w *brokerWatch) sync(image *metadata.Image) {
	w.mu.Lock()
	w.tracker.Sync(image.Brokers(), image.Index())
	for id, unwatch := range w.unwatch {
		if image.Broker(id) == nil {
			unwatch()
			delete(w.unwatch, id)
		}
	}
	w.mu.Unlock()
	w.announce()
	w.progress.set(struct{}{})
	w.look.Notify()
}

// heard records a heartbeat, which came over connection.
func (w *brokerWatch) heard(h heartbeatCall, connection context.Context) {
	id := h.From.ID
	w.logEnds.record(h.From, h.LogEnds)
	w.mu.Lock()
	advanced := w.tracker.Heard(liveness.Heartbeat{
		Broker: id, Epoch: h.From.BrokerEpoch, Interval: h.Interval, Applied: h.Applied, Local: h.local,
	})
	for _, result := range h.Probed {
		w.tracker.Witnessed(id, result.Probe, result.Verdict)
	}
	w.watchLocked(id, connection)
	fenced := w.tracker.Fenced(id)
	w.mu.Unlock()
	if advanced {
		w.progress.set(struct{}{})
	}
	if fenced || len(h.Probed) > 0 || len(h.LogEnds) > 0 {
		w.a.chores.Notify()
	}
}

// watchLocked has a broker probed as soon as the connection of its newest heartbeat closes. It is
// not enough to watch the heartbeats that are parked: a process may die between two of them, or
// just after it has sent one that voids the verdict of the first probe.
func (w *brokerWatch) watchLocked(id int32, connection context.Context) {
	if unwatch := w.unwatch[id]; unwatch != nil {
		unwatch()
	}
	if w.a.ctx.Err() != nil {
		return
	}
	w.unwatch[id] = context.AfterFunc(connection, func() {
		w.mu.Lock()
		w.tracker.Disconnected(id)
		w.mu.Unlock()
		w.look.Notify()
	})
}

func (w *brokerWatch) unwatchAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, unwatch := range w.unwatch {
		unwatch()
	}
}

func (w *brokerWatch) withdrew(id int32) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tracker.Withdrew(id)
}

func (w *brokerWatch) tasks(m state.Member) (t tasks) {
	t.News, _ = w.news.get() // first, so that a change in between is sent again
	t.Questions, t.Index = w.logEnds.questionsFor(m)
	w.mu.Lock()
	defer w.mu.Unlock()
	t.Probes, t.Fenced = w.tracker.ProbesFor(m.ID), w.tracker.Fenced(m.ID)
	return t
}

// ask finds the partitions whose replicas' logs are to be compared, and tells their brokers.
func (w *brokerWatch) ask(v state.View) {
	w.logEnds.reset(v)
	if w.logEnds.asking() {
		w.announce()
		w.a.chores.Notify()
	}
}

func (w *brokerWatch) failures() []liveness.Failure {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.tracker.Failures()
}

func (w *brokerWatch) ready() []*metadata.Broker {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.tracker.Ready()
}

func (w *brokerWatch) responsive(id int32) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.tracker.Responsive(id)
}

// Settled implements [state.Vitals].
func (w *brokerWatch) Settled(id int32, d time.Duration) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.tracker.Settled(id, d)
}

// Absent implements [state.Vitals].
func (w *brokerWatch) Absent(id int32, d time.Duration) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.tracker.Absent(id, d)
}

// awaitApplied returns when every active broker that is not overdue has acted on index, or when
// the limit is reached.
func (w *brokerWatch) awaitApplied(ctx context.Context, index uint64, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	_, _ = w.progress.await(ctx, func(struct{}) bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		return w.tracker.AllApplied(index)
	})
}
