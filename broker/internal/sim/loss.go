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

// A survivingPrefix is what must outlast losses beyond the guarantee: the committed records that some
// replica still has, whether or not that replica is running or in sync.
type survivingPrefix struct {
	end         int64 // the offset after those records
	leaderEpoch int32 // of the partition at the last loss, or of the last leader that was checked
}

// noteSurvivors records what must survive a loss that takes p beyond the guarantee. After unsyncedLost
// that is nothing: the node cannot tell that it has lost data, so an election does not wait for a better
// replica.
func (l *ledger) noteSurvivors(p partition, how loss) {
	var end int64
	for _, id := range p.Replicas {
		if how == diskLost && !l.lossy[id] && !l.isDamaged(id) && !slices.Contains(p.Adding, id) {
			end = max(end, l.heldEnd[id])
		}
	}
	if l.beyondGuarantee {
		end = min(end, l.surviving.end)
	}
	l.surviving = survivingPrefix{end: end, leaderEpoch: p.LeaderEpoch}
}

// resumeIfCommitting starts the ledger afresh once the ISR has at least min ISR members and none of them
// has lost data. The high watermark can then advance again, and the guarantee holds for what is committed
// from here on.
func (m *monitor) resumeIfCommitting(p partition, l *ledger) {
	if p.Leader < 0 || len(p.ISR) < p.MinISR || slices.ContainsFunc(p.ISR, func(id int32) bool { return l.lossy[id] }) {
		return
	}
	// Wait until checkSurvivors has checked the current leader.
	if l.surviving.end > 0 && p.LeaderEpoch > l.surviving.leaderEpoch {
		return
	}
	held := l.heldEnd
	l.forget()
	l.beyondGuarantee = false
	l.outdated = map[int32]bool{}
	for _, id := range p.Replicas {
		l.outdated[id] = !slices.Contains(p.ISR, id)
		if !l.lossy[id] {
			l.heldEnd[id] = min(held[id], l.surviving.end)
		}
	}
}

// checkSurvivors checks that each leader which is elected after the loss has the surviving prefix.
func (m *monitor) checkSurvivors(p partition, l *ledger) {
	if l.surviving.end == 0 || p.Leader < 0 || p.LeaderEpoch <= l.surviving.leaderEpoch {
		return
	}
	r := m.machine(p.Leader).replica(p)
	if r == nil || r.Log() == nil || r.Status().Offline {
		return
	}
	if end := r.Status().End; end < l.surviving.end {
		m.failf("copy-discarded: a replica had %s up to %d, but node %d was elected with a log that ends at %d: %+v",
			p.key(), l.surviving.end, p.Leader, end, *p.Partition)
		return
	}
	l.replicas[r] = &replicaProgress{log: r.Log()}
	m.verify(p, p.Leader, r, l, l.surviving.end)
	l.surviving.leaderEpoch = p.LeaderEpoch
	m.count(survivorsElected)
}

// acceptLosses plays the operator of the partitions that cannot get a leader by themselves. It calls
// acceptLoss for a partition without a leader in any of these cases:
//
//   - No replica has a log. An empty log counts as none if mayNeedOperator holds.
//   - The partition is beyond the guarantee, and a replica's log is still lost after the time for
//     patching.
//   - cannotBePatched holds.
//
// The other checks then decide whether any records that are missing were allowed to be lost.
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
			return n != nil && w.patchingTimeIsOver() && w.history.LossAllowed(p.key()) &&
				n.Replicas().LogEnd(p.topic.ID, p.index).State == controller.LogLost
		}
		if p.Leader >= 0 || slices.ContainsFunc(p.Replicas, mayHaveLog) &&
			!slices.ContainsFunc(p.Replicas, givenUp) && !w.monitor.cannotBePatched(p) {
			continue
		}
		c := w.newClient(w.ctx, "operator who accepts a loss")
		c.acceptLoss(p)
		c.close()
		w.count(lossesAccepted)
	}
}

// mayNeedOperator reports whether p is beyond the guarantee, or has never committed a record. The second
// kind may have begun with only one replica in sync, and the controller cannot tell that a lost log was
// empty.
func (w *workload) mayNeedOperator(p partition) bool {
	w.monitor.mu.Lock()
	defer w.monitor.mu.Unlock()
	return w.history.LossAllowed(p.key()) || w.monitor.ledger(p).end == 0
}

// cannotBePatched reports whether a replica is still damaged after the time for patching, while the intact
// replica is out of sync or another replica has lost data. The controller cannot tell that the intact
// replica has every committed record, so an operator has to elect it. No record may be lost by that.
func (m *monitor) cannotBePatched(p partition) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	l := m.ledger(p)
	return m.patchingTimeIsOver() && (l.intactAreOutOfSync(p) || len(l.lossy) > 0 && len(l.damaged(p)) > 0)
}

// patchingTimeIsOver reports whether the replicas have had ample time to patch each other since the storm.
func (w *world) patchingTimeIsOver() bool {
	const patchingTime = 40 * time.Second
	return time.Since(w.stormBegan) > w.plan.Storm+patchingTime
}

// acceptLoss asks for an unclean election of p. If p's topic is deleted, it instead purges a churn topic,
// or undeletes any other, so that a later call can hold the election.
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
