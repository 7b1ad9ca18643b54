package state

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/refusal"
)

// canLead reports whether a replica's broker is active and the replica is not offline. It says nothing
// about which records the replica has.
func canLead(image *metadata.Image, p *metadata.Partition, id int32) bool {
	return image.Broker(id).Active() && !slices.Contains(p.Offline, id)
}

// firstElectable returns a replica, other than the current leader, that can lead. It tries each of the
// lists in turn. Among the members of one list, it takes the one that comes first in Replicas.
func (r *revision) firstElectable(lists ...[]int32) (id int32, ok bool) {
	for _, list := range lists {
		for _, id := range r.Replicas {
			if id != r.Leader && slices.Contains(list, id) && canLead(r.image, &r.Partition, id) {
				return id, true
			}
		}
	}
	return metadata.NoLeader, false
}

// setLeader makes a replica the leader, and adds it to the ISR.
func (r *revision) setLeader(id int32) {
	if slices.Contains(r.ELR, id) {
		r.note("elected an eligible leader replica")
	}
	r.joinISR(id)
	r.Leader = id
}

// elect looks for a leader for a partition that has none. It tries, in this order:
//
//  1. A member of the ISR, and then of the ELR. These have every committed record.
//  2. The partition's only replica, because there is no other log to compare it with.
//  3. Any replica, if unclean.leader.election.enable is set.
//
// Otherwise the partition stays without a leader. It waits for a member of the ELR to return or, if the
// ELR is empty, for a [LogComparison].
func (r *revision) elect() {
	if id, ok := r.firstElectable(r.ISR, r.ELR); ok {
		r.setLeader(id)
	} else if id, ok := r.firstElectable(r.LastKnownELR); ok && len(r.Replicas) == 1 {
		r.note("the only replica leads again")
		r.setLeader(id)
	} else if r.policy.unclean {
		r.electUnclean()
	}
}

// electUnclean elects any replica that can lead, and prefers the last known ELR.
func (r *revision) electUnclean() {
	if id, ok := r.firstElectable(r.LastKnownELR, r.Replicas); ok {
		r.setUncleanLeader(id)
	}
}

// setUncleanLeader elects a replica that may lack committed records. Its log becomes the partition's
// history. The ELR and the last known ELR are cleared, because their members hold the old history and
// must not be elected for that later.
func (r *revision) setUncleanLeader(id int32) {
	r.note("unclean election")
	r.ELR, r.LastKnownELR = nil, nil
	r.setLeader(id)
	r.Recovering = true
	r.unclean = true
}

// replaceLeader takes the leader out of the ISR and elects a member of the ISR or the ELR that is not in
// except. If there is none, it changes nothing and reports false.
//
// It does not consult the leader, so acks=1 records may be lost. For a leader that still works, see
// [Handover].
func (r *revision) replaceLeader(except ...int32) bool {
	successor, ok := r.firstElectable(without(r.ISR, except...), without(r.ELR, except...))
	if ok {
		r.leaveISR(r.Leader)
		r.setLeader(successor)
	}
	return ok
}

const preferredReason = "the preferred leader is back"

// electPreferred starts to move the leadership to the preferred replica. It reports false if that replica
// is not in the ISR or cannot lead.
func (r *revision) electPreferred() bool {
	id := r.Replicas[0]
	if !slices.Contains(r.ISR, id) || !canLead(r.image, &r.Partition, id) {
		return false
	}
	if r.leaderSupportsHandover() {
		r.askForHandover([]int32{id})
	} else {
		r.Leader = id
	}
	return true
}

// maxPreferredElections bounds how many partitions pause at once just to balance the leaders.
const maxPreferredElections = 1000

// RestorePreferred moves leaderships back to preferred replicas that are in sync, like Kafka's
// auto.leader.rebalance.enable. healthy says whether a broker has been healthy for long enough. It may
// leave some partitions for the next call.
func (v View) RestorePreferred(healthy func(broker int32) bool) Decision {
	d := v.draft()
	var records []metadata.Record
	for t := range v.Image.Topics() {
		for i, p := range t.Partitions() {
			if p.Leader != p.Replicas[0] && len(records)+len(d.Handovers) < maxPreferredElections &&
				healthy(p.Replicas[0]) {
				r := d.revise(t, i)
				r.electPreferred()
				records = d.appendRevision(records, r, preferredReason)
			}
		}
	}
	d.add(records...)
	return d.Decision
}

// The election types of ElectLeaders.
const (
	preferredElection = 0
	uncleanElection   = 1
)

// electLeaders serves key 43, v0-2.
func (d *draft) electLeaders(req *kmsg.ElectLeadersRequest) kmsg.Response {
	if req.ElectionType != preferredElection && req.ElectionType != uncleanElection {
		return errorResponse(req, refusal.New(kerr.InvalidRequest, "Unknown election type %d", req.ElectionType))
	}
	topics := req.Topics
	if topics == nil {
		for t := range d.Image.Topics() {
			topics = append(topics,
				kmsg.ElectLeadersRequestTopic{Topic: t.Name, Partitions: allPartitions(t)})
		}
	}
	resp := req.ResponseKind().(*kmsg.ElectLeadersResponse)
	answers := d.currentAnswers(d.LogEnds)
	for _, t := range topics {
		topic := kmsg.ElectLeadersResponseTopic{Topic: t.Topic}
		for _, index := range t.Partitions {
			refused := d.electLeader(t.Topic, index, req.ElectionType, answers)
			if req.Topics == nil && refused != nil && refused.Code == kerr.ElectionNotNeeded {
				continue
			}
			out := kmsg.ElectLeadersResponseTopicPartition{Partition: index}
			out.ErrorCode, out.ErrorMessage = refused.Fields()
			topic.Partitions = append(topic.Partitions, out)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

func (d *draft) electLeader(topic string, index int32, electionType int8, answers logEndAnswers) *refusal.Error {
	t := d.Image.Topic(topic)
	switch p := t.Partition(index); {
	case t == nil:
		return refusal.New(kerr.UnknownTopicOrPartition, "No such topic as %s", topic)
	case p == nil:
		return refusal.New(kerr.UnknownTopicOrPartition, "No such partition as %s-%d", topic, index)
	case p.Leader == p.Replicas[0], electionType == uncleanElection && p.Leader != metadata.NoLeader:
		return refusal.New(kerr.ElectionNotNeeded, "Leader election not needed for topic partition.")
	}
	r := d.revise(t, index)
	if electionType == uncleanElection {
		r.acceptLoss(answers.forComparison(logComparisonOf(d.Image, t, index)))
		if r.Leader == metadata.NoLeader {
			return refusal.New(kerr.EligibleLeadersNotAvailable,
				"Eligible topic partition leaders are not available.")
		}
	} else {
		available := r.electPreferred()
		if !available {
			return refusal.New(kerr.PreferredLeaderNotAvailable, "The preferred leader was not available.")
		}
	}
	d.addRevision(r, "a client asked for an election")
	return nil
}

func allPartitions(t *metadata.Topic) []int32 {
	indexes := make([]int32, t.PartitionCount())
	for i := range indexes {
		indexes[i] = int32(i)
	}
	return indexes
}
