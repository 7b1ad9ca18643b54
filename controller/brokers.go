package controller

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ottla-dev/ottla/controller/internal/liveness"
	"github.com/ottla-dev/ottla/controller/internal/quorum"
	"github.com/ottla-dev/ottla/controller/internal/state"
	"github.com/ottla-dev/ottla/controller/internal/wire"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/wait"
)

// A brokerWatch is what the active controller knows of the brokers beyond the metadata. It never
// waits for the log or the disk, so heartbeats cannot queue behind either.
type brokerWatch struct {
	a    *active
	look chan struct{} // wakes run

	// news numbers the changes for which a parked heartbeat should return.
	news watched[uint64]
	// progress changes whenever a wait for the brokers may be over.
	progress watched[struct{}]

	mu       sync.Mutex // guards the fields below
	tracker  *liveness.Tracker
	image    *metadata.Image // as of the last change to the brokers
	applied  map[state.Member]uint64
	fencedAt map[int32]uint64
	stalled  map[int32]state.Member // as their last heartbeats said

	recoveries []state.Recovery
	askedAt    uint64
	logEnds    map[logEndKey]state.LogEnd
	newLogEnds bool
	// A log that is unreadable may only be still opening, so its broker is asked again and again.
	// Its last answer stands meanwhile.
	askAgain   map[logEndKey]bool
	askAgainAt *time.Timer
	askPause   wait.Backoff
}

type logEndKey struct {
	question
	from state.Member
}

func memberOf(b *metadata.Broker) state.Member { return state.Member{ID: b.ID, BrokerEpoch: b.Epoch} }

// newBrokerWatch gives every broker a fresh session, but for the leader that this one replaces.
func newBrokerWatch(a *active, lost quorum.Peer) *brokerWatch {
	w := &brokerWatch{
		a: a, look: make(chan struct{}, 1), image: metadata.Empty(),
		tracker: liveness.New(a.term, a.cfg.BrokerHeartbeatInterval, a.cfg.BrokerSessionTimeout),
		applied: map[state.Member]uint64{}, fencedAt: map[int32]uint64{}, stalled: map[int32]state.Member{},
	}
	w.askAgain, w.askAgainAt = map[logEndKey]bool{}, time.NewTimer(time.Hour)
	w.askAgainAt.Stop()
	w.askPause = wait.Backoff{First: 20 * time.Millisecond, Max: time.Second}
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
	for {
		w.mu.Lock()
		probes, ticks := w.tracker.StartProbes(), ticker.C
		if !w.tracker.Watching() {
			ticks = nil
		}
		if len(w.tracker.Sentences()) > 0 {
			nudge(a.chores)
		}
		w.mu.Unlock()
		for _, p := range probes {
			a.workers.Go(func() { w.probe(p) })
		}
		select {
		case <-a.ctx.Done():
			return
		case <-w.look:
		case <-w.askAgainAt.C:
			w.repeatQuestions()
		case <-ticks:
			w.mu.Lock()
			newSuspect := w.tracker.Advance()
			w.mu.Unlock()
			if newSuspect {
				w.announce()
				w.progress.set(struct{}{})
			}
		}
	}
}

func (w *brokerWatch) probe(p liveness.Probe) {
	verdict := w.a.pool.Probe(w.a.ctx, p.Address, liveness.ProbePatience)
	w.mu.Lock()
	w.tracker.Probed(p, verdict)
	w.mu.Unlock()
	if verdict != wire.Alive {
		nudge(w.a.chores)
	}
}

func (w *brokerWatch) sync(image *metadata.Image) {
	w.mu.Lock()
	w.tracker.Sync(image.Brokers())
	for _, b := range image.Brokers() {
		if old := w.image.Broker(b.ID); b.Fenced && old != nil && !old.Fenced {
			w.fencedAt[b.ID] = image.Index()
		}
	}
	maps.DeleteFunc(w.applied, func(m state.Member, _ uint64) bool {
		b := image.Broker(m.ID)
		return b == nil || b.Epoch != m.BrokerEpoch
	})
	w.image = image
	w.mu.Unlock()
	w.announce()
	w.progress.set(struct{}{})
	nudge(w.look)
}

func (w *brokerWatch) heard(h heartbeatCall) {
	w.mu.Lock()
	w.tracker.Heard(h.From.ID, h.From.BrokerEpoch, h.Interval, h.local)
	if delete(w.stalled, h.From.ID); h.Stalled {
		w.stalled[h.From.ID] = h.From
	}
	advanced := h.Applied > w.applied[h.From]
	if advanced {
		w.applied[h.From] = h.Applied
	}
	for _, t := range h.Testimony {
		w.tracker.Testified(h.From.ID, t.Probe, t.Verdict)
	}
	w.answeredLocked(h.From, h.LogEnds)
	b := w.image.Broker(h.From.ID)
	w.mu.Unlock()
	if advanced {
		w.progress.set(struct{}{})
	}
	if b != nil && b.Fenced || h.Stalled || len(h.Testimony) > 0 || len(h.LogEnds) > 0 {
		nudge(w.a.chores)
	}
}

func (w *brokerWatch) disconnected(id int32) {
	w.mu.Lock()
	w.tracker.Disconnected(id)
	w.mu.Unlock()
	nudge(w.look)
}

func (w *brokerWatch) resigned(id int32) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tracker.Resigned(id)
}

func (w *brokerWatch) tasks(m state.Member) tasks {
	news, _ := w.news.get() // first, so that a change in between is sent again
	w.mu.Lock()
	defer w.mu.Unlock()
	t := tasks{News: news, Probes: w.tracker.ProbesFor(m.ID), Index: w.askedAt}
	for _, r := range w.recoveries {
		q := question{r.TopicID, r.Partition, r.LeaderEpoch}
		_, answered := w.logEnds[logEndKey{q, m}]
		if (!answered || w.askAgain[logEndKey{q, m}]) && slices.Contains(r.Ask, m.ID) {
			t.Questions = append(t.Questions, q)
		}
	}
	return t
}

func (w *brokerWatch) sentences() []liveness.Sentence {
	w.mu.Lock()
	defer w.mu.Unlock()
	sentences := w.tracker.Sentences()
	serves := func(b *metadata.Broker) bool { return b.Active() && w.stalled[b.ID] != memberOf(b) }
	for id, m := range w.stalled {
		if b := w.image.Broker(id); b != nil && memberOf(b) == m && !b.Fenced && slices.ContainsFunc(w.image.Brokers(), serves) {
			sentences = append(sentences, liveness.Sentence{Broker: id, Certain: true, Reason: "a disk holds up its metadata"})
		}
	}
	return sentences
}

// ready lists the fenced brokers that have acted on their registration and on their fencing. A
// heartbeat that was already on its way from a broker that has since died shows neither.
func (w *brokerWatch) ready() []state.Member {
	w.mu.Lock()
	defer w.mu.Unlock()
	var ready []state.Member
	for _, b := range w.image.Brokers() {
		caughtUp := w.applied[memberOf(b)] >= max(uint64(b.Epoch), w.fencedAt[b.ID])
		if b.Fenced && !b.ShuttingDown && caughtUp && w.stalled[b.ID] != memberOf(b) && w.tracker.Present(b.ID) {
			ready = append(ready, memberOf(b))
		}
	}
	return ready
}

func (w *brokerWatch) responsive(id int32) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.tracker.Responsive(id)
}

func (w *brokerWatch) settled() map[int32]bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	settled := map[int32]bool{}
	for _, b := range w.image.Brokers() {
		settled[b.ID] = w.tracker.Settled(b.ID, w.a.cfg.LeaderImbalanceCheckInterval)
	}
	return settled
}

// awaitApplied returns when every active broker that is not overdue has acted on index, or when
// the limit is reached.
func (w *brokerWatch) awaitApplied(ctx context.Context, index uint64, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	_, _ = w.progress.await(ctx, func(struct{}) bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		return !slices.ContainsFunc(w.image.Brokers(), func(b *metadata.Broker) bool {
			return b.Active() && w.tracker.Responsive(b.ID) && w.applied[memberOf(b)] < index
		})
	})
}

// ask finds the partitions whose replicas' logs are to be compared.
func (w *brokerWatch) ask(v state.View) {
	recoveries, index := v.Recoveries(), v.Image.Index()
	w.mu.Lock()
	var kept map[logEndKey]state.LogEnd
	if len(recoveries) > 0 {
		kept = map[logEndKey]state.LogEnd{}
	}
	for _, r := range recoveries {
		for _, id := range r.Ask {
			key := logEndKey{question{r.TopicID, r.Partition, r.LeaderEpoch}, memberOf(v.Image.Broker(id))}
			if end, ok := w.logEnds[key]; ok {
				kept[key] = end
			}
		}
	}
	w.recoveries, w.askedAt, w.logEnds, w.newLogEnds = recoveries, index, kept, len(kept) > 0
	w.mu.Unlock()
	if len(recoveries) > 0 {
		w.announce()
		nudge(w.a.chores)
	}
}

func (w *brokerWatch) asking() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.recoveries) > 0
}

// takeLogEnds returns all the answers, if they may now settle more than when they were last taken.
func (w *brokerWatch) takeLogEnds() []state.LogEnd {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.newLogEnds {
		return nil
	}
	w.newLogEnds = false
	return slices.Collect(maps.Values(w.logEnds))
}

func (w *brokerWatch) allLogEnds() []state.LogEnd {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Values(w.logEnds))
}

// reviewLogEnds has the answers looked at again, in case an election from them failed to commit.
func (w *brokerWatch) reviewLogEnds() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.newLogEnds = len(w.logEnds) > 0
}

func (w *brokerWatch) answeredLocked(from state.Member, ends []state.LogEnd) {
	if w.logEnds == nil {
		return
	}
	unreadable := false
	for _, end := range ends {
		end.From = from
		key := logEndKey{question{end.TopicID, end.Partition, end.LeaderEpoch}, from}
		if end.State == state.LogUnreadable {
			unreadable = true
			if w.logEnds[key].State != state.LogUnreadable {
				w.askPause.Reset()
			}
		}
		w.logEnds[key], w.newLogEnds = end, true
		delete(w.askAgain, key)
	}
	if unreadable {
		w.askAgainAt.Reset(w.askPause.Next())
	}
}

func (w *brokerWatch) repeatQuestions() {
	w.mu.Lock()
	clear(w.askAgain)
	for key, end := range w.logEnds {
		if end.State == state.LogUnreadable {
			w.askAgain[key] = true
		}
	}
	w.mu.Unlock()
	w.announce()
}
