package sim

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/protocol"
)

// A loss is how a node loses data.
type loss uint8

const (
	// unsyncedLost follows a power cut or a failed sync. The node cannot tell that anything is gone.
	unsyncedLost loss = iota
	// diskLost leaves a directory empty, which the node and the controller can see.
	diskLost
)

// A survival is what must outlast losses that go beyond min ISR: the committed records that some replica
// still has, whether or not it is running or in sync.
type survival struct {
	end         int64
	leaderEpoch int32 // of the partition at the last loss
}

// noteSurvivors follows a loss in a partition that is beyond the promise.
func (l *ledger) noteSurvivors(p partition, how loss) {
	var end int64
	for _, id := range p.Replicas {
		if how == diskLost && !l.lossy[id] && !l.isDamaged(id) && !slices.Contains(p.Adding, id) {
			end = max(end, l.held[id])
		}
	}
	if l.void {
		end = min(end, l.survival.end)
	}
	l.survival = survival{end: end, leaderEpoch: p.LeaderEpoch}
}

// resumeIfCommitting begins a new ledger once enough sound replicas are in sync for the high watermark to
// move. So what is committed from here on has to survive a further loss too.
func (m *monitor) resumeIfCommitting(p partition, l *ledger) {
	if p.Leader < 0 || len(p.ISR) < p.MinISR || slices.ContainsFunc(p.ISR, func(id int32) bool { return l.lossy[id] }) {
		return
	}
	// The leader must have been compared with the survivors.
	if l.survival.end > 0 && p.LeaderEpoch > l.survival.leaderEpoch {
		return
	}
	held := l.held
	l.forget()
	l.void, l.outdated = false, map[int32]bool{}
	for _, id := range p.Replicas {
		l.outdated[id] = !slices.Contains(p.ISR, id)
		if !l.lossy[id] {
			l.held[id] = min(held[id], l.survival.end)
		}
	}
}

// checkSurvivors demands that each leader which is elected after the loss have what survived it.
func (m *monitor) checkSurvivors(p partition, l *ledger) {
	if l.survival.end == 0 || p.Leader < 0 || p.LeaderEpoch <= l.survival.leaderEpoch {
		return
	}
	r := m.machine(p.Leader).replica(p)
	if r == nil || r.Log() == nil || r.Status().Offline {
		return
	}
	if end := r.Status().End; end < l.survival.end {
		m.failf("copy-discarded: a replica had %s up to %d, but node %d was elected with a log that ends at %d: %+v",
			p.key(), l.survival.end, p.Leader, end, *p.Partition)
		return
	}
	l.replicas[r] = &progress{log: r.Log()}
	m.verify(p, p.Leader, r, l, l.survival.end)
	l.survival.leaderEpoch = p.LeaderEpoch
	m.count(survivorsElected)
}

// acceptLosses is the operator of a partition of which no replica has a log, or, beyond the promise, a log
// with records that can lead, or whose longest log cannot be mended. The checks decide whether that could
// have happened.
func (w *workload) acceptLosses() {
	for p := range partitions(w.monitor.image()) {
		mayHaveLog := func(id int32) bool {
			n := w.machine(id).serving()
			if n == nil {
				return true
			}
			l := n.Replicas().LogEnd(p.topic.ID, p.index)
			useless := l.State != controller.LogUnreadable && l.End == 0 && w.mayNeedOperator(p)
			return l.State != controller.LogMissing && !useless
		}
		givenUp := func(id int32) bool {
			n := w.machine(id).serving()
			return n != nil && w.mendingIsOver() && w.history.Forgiven(p.key()) &&
				n.Replicas().LogEnd(p.topic.ID, p.index).State == controller.LogLost
		}
		if p.Leader >= 0 || slices.ContainsFunc(p.Replicas, mayHaveLog) &&
			!slices.ContainsFunc(p.Replicas, givenUp) && !w.monitor.cannotBeMended(p) {
			continue
		}
		c := w.newClient(w.ctx, "operator who accepts a loss")
		c.acceptLoss(p)
		c.close()
		w.count(lossesAccepted)
	}
}

// mayNeedOperator reports a partition that is beyond the promise, or has never committed a record. The
// second kind may have begun with one replica in sync, and no controller can tell what a lost log held.
func (w *workload) mayNeedOperator(p partition) bool {
	w.monitor.mu.Lock()
	defer w.monitor.mu.Unlock()
	return w.history.Forgiven(p.key()) || w.monitor.ledger(p).end == 0
}

// cannotBeMended reports that a damaged log has held a partition up for long after the faults, while the
// intact replica is out of sync, or has crashed beside a lost disk. No controller can tell that this one
// has every committed record, so an operator elects it, and nothing is excused for that.
func (m *monitor) cannotBeMended(p partition) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	l := m.ledger(p)
	return m.mendingIsOver() && (l.intactAreOutOfSync(p) || len(l.lossy) > 0 && len(l.damaged(p)) > 0)
}

// mendingIsOver reports that the replicas have had ample time to mend each other since the faults.
func (w *world) mendingIsOver() bool {
	const mendingTime = 40 * time.Second
	return time.Since(w.stormBegan) > w.plan.Storm+mendingTime
}

// acceptLoss purges a topic that was meant to be deleted, and first undeletes one that was not.
func (c *client) acceptLoss(p partition) {
	if p.topic.Deleted() {
		request := protocol.TopicsRequest{Action: protocol.Undelete, Topic: p.topic.Deletion.Name, ID: p.topic.ID.String()}
		if request.Topic == churnTopic {
			request.Action = protocol.Purge
		}
		c.askTopics(request)
		return
	}
	const unclean = 1
	c.administer(&kmsg.ElectLeadersRequest{
		Version: 2, ElectionType: unclean, TimeoutMillis: c.adminTimeout(),
		Topics: []kmsg.ElectLeadersRequestTopic{{Topic: p.topic.Name, Partitions: []int32{p.index}}},
	})
}
