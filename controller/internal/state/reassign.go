package state

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/refusal"
)

// A reassignment first adds the new replicas, waits until they are in sync, and only then removes the old
// ones. Throughout, Replicas without Adding is the original list, and Replicas without Removing is the
// target.
//
// A reassignment can replace one that is in progress. A replica that the earlier one added and the new
// one does not want is then in both Adding and Removing. It may hold the only complete copy, so it stays
// until the reassignment is completed or cancelled.

// reassign starts a reassignment to target, or replaces the one in progress.
func (r *revision) reassign(target []int32, reason metadata.MoveReason) {
	r.Move = reason
	origin := without(r.Replicas, r.Adding...)
	r.Removing = slices.Sorted(slices.Values(without(r.Replicas, target...)))
	r.Replicas = slices.Concat(target, r.Removing)
	r.Adding = slices.Sorted(slices.Values(without(r.Replicas, origin...)))
}

// completeReassignment removes the old replicas if that is safe. It waits for the added replicas to join
// the ISR, and for the final ISR to reach min ISR. If the replication factor falls, it waits for every
// replica of the target.
func (r *revision) completeReassignment() {
	target := r.Target()
	awaited := without(r.Adding, r.Removing...)
	lowersFactor := len(target) < len(r.Replicas)-len(r.Adding)
	if lowersFactor {
		awaited = target
	}
	isr := without(r.ISR, r.Removing...)
	if !containsAll(isr, awaited) || len(isr) < r.policy.minISRFor(len(target)) {
		return
	}
	if slices.Contains(r.Removing, r.Leader) && r.leaderSupportsHandover() {
		r.askForHandover(target)
		return
	}
	if lowersFactor && r.isrMayLackSync() {
		r.SyncRequested = true
		return
	}
	r.note("the reassignment is complete")
	r.drop(r.Removing)
	r.Adding, r.Removing = nil, nil
	if r.Leader == metadata.NoLeader {
		r.elect()
	}
}

// cancelReassignment drops the replicas that were added. If one of them leads, it stays until it has
// handed over: the cancellation becomes a reassignment to the original replicas.
func (r *revision) cancelReassignment() *refusal.Error {
	if !r.Reassigning() {
		return refusal.Of(kerr.NoReassignmentInProgress)
	}
	reverted := *r
	if refused := reverted.revert(); refused != nil {
		return refused
	}
	if !slices.Contains(r.Adding, r.Leader) || r.policy.unclean && len(reverted.ISR) < reverted.MinISR {
		*r = reverted
		return nil
	}
	r.drop(without(r.Adding, r.Leader))
	r.reassign(reverted.Replicas, r.Move)
	return nil
}

// revert drops the added replicas at once. Unless unclean elections are allowed, it refuses if that would
// need an unclean election, or would leave fewer than min ISR complete copies. After a refusal, r must be
// discarded.
func (r *revision) revert() *refusal.Error {
	complete := slices.Concat(r.ISR, r.ELR, r.LastKnownELR)
	kept := without(complete, r.Adding...)
	r.drop(r.Adding)
	r.Adding, r.Removing = nil, nil
	if len(kept) == len(complete) || r.policy.unclean {
		return nil
	}
	if _, ok := r.firstElectable(r.ISR, r.ELR); !ok && r.Leader == metadata.NoLeader {
		return refusal.New(kerr.InvalidReplicaAssignment, "Unable to revert partition assignment for %s:%d "+
			"because it would require an unclean leader election.", r.topic.Name, r.index)
	}
	if len(kept) < r.MinISR {
		return refusal.New(kerr.InvalidReplicaAssignment, "Unable to revert partition assignment for %s:%d "+
			"because fewer than min.insync.replicas (%d) complete copies would remain. "+
			"Reassign it to %v instead, which waits for them to catch up.",
			r.topic.Name, r.index, r.MinISR, r.Replicas)
	}
	return nil
}

// alterReassignments serves key 45, v0-1.
func (d *draft) alterReassignments(req *kmsg.AlterPartitionAssignmentsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.AlterPartitionAssignmentsResponse)
	resp.AllowReplicationFactorChange = req.AllowReplicationFactorChange || req.Version == 0
	for _, t := range req.Topics {
		topic := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			out := kmsg.AlterPartitionAssignmentsResponseTopicPartition{Partition: p.Partition}
			refused := d.alterReassignment(t.Topic, p.Partition, p.Replicas,
				resp.AllowReplicationFactorChange)
			out.ErrorCode, out.ErrorMessage = refused.Fields()
			topic.Partitions = append(topic.Partitions, out)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

// alterReassignment starts or replaces a move, or cancels it if target is nil.
func (d *draft) alterReassignment(topic string, index int32, target []int32, anyFactor bool) *refusal.Error {
	t := d.Image.Topic(topic)
	if t == nil {
		return refusal.New(kerr.UnknownTopicOrPartition, "Unable to find a topic named %s.", topic)
	}
	if t.Partition(index) == nil {
		return refusal.New(kerr.UnknownTopicOrPartition, "Unable to find partition %s:%d.", topic, index)
	}
	r := d.revise(t, index)
	// Keep the balancer from undoing this move, or from repeating one that the client has cancelled.
	r.Pinned = true
	r.Factor = 0
	factor := len(r.Target())
	if target == nil {
		if refused := r.cancelReassignment(); refused != nil {
			return refused
		}
		d.addRevision(r, "a client cancelled the reassignment")
	} else {
		if refused := d.checkAssignment(target, r.Replicas); refused != nil {
			return refused
		}
		if !anyFactor && len(target) != factor {
			return refusal.New(kerr.InvalidReplicationFactor,
				"The replication factor is changed from %d to %d", factor, len(target))
		}
		r.reassign(target, metadata.MoveManual)
		d.addRevision(r, "a client asked for a reassignment")
	}
	if t.Grows && len(r.Target()) < min(factor, defaultFactor) {
		// The client has chosen a lower replication factor. Clear Grows, or GrowInternalTopics would
		// raise it again.
		d.add(&metadata.UpdateTopic{ID: t.ID, Settings: t.Settings})
	}
	return nil
}

// listReassignments serves key 46, v0. Like Kafka, it skips topics and partitions that do not exist.
func (d *draft) listReassignments(req *kmsg.ListPartitionReassignmentsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.ListPartitionReassignmentsResponse)
	list := func(t *metadata.Topic, indexes []int32) {
		var moving []kmsg.ListPartitionReassignmentsResponseTopicPartition
		for _, i := range indexes {
			if p := t.Partition(i); p != nil && p.Reassigning() {
				moving = append(moving, kmsg.ListPartitionReassignmentsResponseTopicPartition{
					Partition: i, Replicas: p.Replicas,
					AddingReplicas: without(p.Adding, p.Removing...), RemovingReplicas: p.Removing,
				})
			}
		}
		if moving != nil {
			resp.Topics = append(resp.Topics,
				kmsg.ListPartitionReassignmentsResponseTopic{Topic: t.Name, Partitions: moving})
		}
	}
	if req.Topics == nil {
		for t := range d.Image.Topics() {
			list(t, allPartitions(t))
		}
	}
	for _, t := range req.Topics {
		list(d.Image.Topic(t.Topic), t.Partitions)
	}
	return resp
}
