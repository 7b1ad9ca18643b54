package state

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/refusal"
)

// canLead reports whether a replica is able to serve, whatever its log holds.
func canLead(image *metadata.Image, p *metadata.Partition, id int32) bool {
	return image.Broker(id).Active() && !slices.Contains(p.Offline, id)
}

// firstOf returns the most preferred replica, other than the leader, that can lead and is
// in the first of the lists that has one.
func (r *revision) firstOf(lists ...[]int32) (id int32, ok bool) {
	for _, list := range lists {
		for _, id := range r.Replicas {
			if id != r.Leader && slices.Contains(list, id) && canLead(r.image, &r.Partition, id) {
				return id, true
			}
		}
	}
	return metadata.NoLeader, false
}

func (r *revision) lead(id int32) {
	if slices.Contains(r.ELR, id) {
		r.note("elected an eligible leader replica")
	}
	r.joinISR(id)
	r.Leader = id
}

// elect looks for a leader for a partition that has none. If only a comparison of logs
// can find one, it leaves that to Recover.
func (r *revision) elect() {
	if id, ok := r.firstOf(r.ISR, r.ELR); ok {
		r.lead(id)
	} else if id, ok := r.firstOf(r.LastKnownELR); ok && len(r.Replicas) == 1 {
		r.note("the only replica leads again")
		r.lead(id)
	} else if r.policy.unclean {
		r.electUnclean()
	}
}

func (r *revision) electUnclean() {
	if id, ok := r.firstOf(r.LastKnownELR, r.Replicas); ok {
		r.leadUncleanly(id)
	}
}

// leadUncleanly makes whatever a replica holds the partition's history. Those that knew the old
// history must not be elected on the strength of it afterwards.
func (r *revision) leadUncleanly(id int32) {
	r.note("unclean election")
	r.ELR, r.LastKnownELR = nil, nil
	r.lead(id)
	r.Recovering, r.unclean = true, true
}

// handOver takes the leader out of the ISR without asking it, but only if another replica has every
// committed record. It is for a leader that cannot serve: see [Handover] for one that can.
func (r *revision) handOver(except ...int32) bool {
	successor, ok := r.firstOf(without(r.ISR, except...), without(r.ELR, except...))
	if ok {
		r.leaveISR(r.Leader)
		r.lead(successor)
	}
	return ok
}

const preferredReason = "the preferred leader is back"

// electPreferred has the partition handed over to its first replica, and reports whether that can lead.
func (r *revision) electPreferred() bool {
	id := r.Replicas[0]
	if !slices.Contains(r.ISR, id) || !canLead(r.image, &r.Partition, id) {
		return false
	}
	if !r.askForHandover([]int32{id}) {
		r.Leader = id
	}
	return true
}

// maxPreferredElections bounds how many partitions pause at once for mere balance.
const maxPreferredElections = 1000

// RestorePreferred returns leaderships to preferred replicas that are in sync, if settled
// says that their broker has been healthy for long enough. It may leave some for the
// next call.
func (v View) RestorePreferred(settled func(broker int32) bool) Decision {
	d := v.draft()
	var records []metadata.Record
	for t := range v.Image.Topics() {
		for i, p := range t.Partitions() {
			if p.Leader != p.Replicas[0] && len(records)+len(d.Handovers) < maxPreferredElections &&
				settled(p.Replicas[0]) {
				r := d.revise(t, i)
				r.electPreferred()
				records = d.conclude(records, r, preferredReason)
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
		return fail(req, refusal.New(kerr.InvalidRequest, "Unknown election type %d", req.ElectionType))
	}
	topics := req.Topics
	if topics == nil {
		for t := range d.Image.Topics() {
			topics = append(topics,
				kmsg.ElectLeadersRequestTopic{Topic: t.Name, Partitions: allPartitions(t)})
		}
	}
	resp := req.ResponseKind().(*kmsg.ElectLeadersResponse)
	answers := d.answers(d.LogEnds)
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

func (d *draft) electLeader(topic string, index int32, electionType int8, answers answers) *refusal.Error {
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
		r.acceptLoss(answers.to(recoveryOf(d.Image, t, index)))
		if r.Leader == metadata.NoLeader {
			return refusal.New(kerr.EligibleLeadersNotAvailable,
				"Eligible topic partition leaders are not available.")
		}
	} else if !r.electPreferred() {
		return refusal.New(kerr.PreferredLeaderNotAvailable, "The preferred leader was not available.")
	}
	d.save(r, "a client asked for an election")
	return nil
}

func allPartitions(t *metadata.Topic) []int32 {
	indexes := make([]int32, t.PartitionCount())
	for i := range indexes {
		indexes[i] = int32(i)
	}
	return indexes
}
