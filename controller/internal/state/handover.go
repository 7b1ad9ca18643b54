package state

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/refusal"
)

// A Handover asks a leader to give its partition to another replica.
//
// Only the leader knows whether a follower has the records that were acknowledged with acks=1. So it
// lets one of the candidates catch up, and names it in an [ISRChange]. A Handover is not stored: the
// reason for it stays in the metadata, so it is asked for again until it has happened.
//
// A working leader is replaced without one in two cases: its broker runs the first release, which
// cannot be asked, or it has stopped taking writes and called [View.Leave].
type Handover struct {
	PartitionID
	Leader, LeaderEpoch int32
	Candidates          []int32 // members of the ISR, the most preferred first
}

// askForHandover asks the leader to hand over to one of the candidates that are in sync. It reports
// false if there is no leader, or if its broker runs the first release, which cannot be asked.
func (r *revision) askForHandover(candidates []int32) bool {
	if b := r.image.Broker(r.Leader); b == nil || b.Levels.Max < format.Level2 {
		return false
	}
	r.candidates = slices.DeleteFunc(slices.Clone(candidates), func(id int32) bool {
		return id == r.Leader || !slices.Contains(r.ISR, id)
	})
	return true
}

// passLeadership follows a leader's word that successor has caught up, and returns the reason for it.
func (r *revision) passLeadership(successor int32) (reason string) {
	leader := r.Leader
	r.Leader = successor
	switch {
	case r.image.Broker(leader).ShuttingDown:
		return shutdownReason(leader)
	case slices.Contains(r.Removing, leader):
		return fmt.Sprintf("the replica on broker %d is being removed", leader)
	}
	return preferredReason
}

// RepeatHandovers asks again for the handovers that a shutdown or a reassignment waits for.
func (v View) RepeatHandovers() Decision {
	d := v.draft()
	var records []metadata.Record
	for t := range v.Image.StoredTopics() {
		for i, p := range t.Partitions() {
			b := v.Image.Broker(p.Leader)
			if b != nil && (b.ShuttingDown || slices.Contains(p.Removing, p.Leader)) {
				records = d.conclude(records, d.revise(t, i), "a handover is due")
			}
		}
	}
	d.add(records...)
	return d.Decision
}

// Pending returns those of the handovers that have yet to happen.
func (v View) Pending(handovers []Handover) []Handover {
	return slices.DeleteFunc(slices.Clone(handovers), func(h Handover) bool {
		p := v.Image.StoredTopic(h.TopicID).Partition(h.Partition)
		return p == nil || p.LeaderEpoch != h.LeaderEpoch
	})
}

// CanHandOver reports whether a broker leads any partition that has another replica in sync.
func (v View) CanHandOver(broker int32) bool {
	for t := range v.Image.StoredTopics() {
		for _, p := range t.Partitions() {
			if p.Leader == broker && len(p.ISR) > 1 {
				return true
			}
		}
	}
	return false
}

// ConfirmPreferred corrects the answer to a preferred election, once its handovers have had their time.
func (v View) ConfirmPreferred(resp *kmsg.ElectLeadersResponse) {
	late := refusal.New(kerr.PreferredLeaderNotAvailable,
		"The preferred leader did not catch up with the leader in time. Try again.")
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			out := &t.Partitions[i]
			p := v.Image.Topic(t.Topic).Partition(out.Partition)
			if out.ErrorCode == 0 && p != nil && p.Leader != p.Replicas[0] {
				out.ErrorCode, out.ErrorMessage = late.Fields()
			}
		}
	}
}

func shutdownReason(broker int32) string { return fmt.Sprintf("broker %d is shutting down", broker) }

// ShutDown begins a controlled shutdown. The broker leaves the ISRs of the partitions that it follows,
// and is asked to hand over those that it leads.
func (v View) ShutDown(m Member) (Decision, error) { return v.shutDown(m, nil) }

// A Departure describes a partition that a stopping broker still leads after its last write.
type Departure struct {
	PartitionID
	LeaderEpoch int32
	End         metadata.LogEnd
	Lacking     []int32 `json:",omitempty"` // the followers that lack acknowledged records
}

// Leave ends the handovers of a broker that takes no more writes. Each partition that it still leads
// goes to a replica that has all its records. If there is none, the partition waits for this broker
// to return, and is served until the broker is fenced.
func (v View) Leave(m Member, departures []Departure) (Decision, error) {
	byPartition := make(map[PartitionID]Departure, len(departures))
	for _, d := range departures {
		byPartition[d.PartitionID] = d
	}
	return v.shutDown(m, func(r *revision) {
		if r.Leader != m.ID {
			return
		}
		if d, ok := byPartition[PartitionID{r.topic.ID, r.index}]; ok && d.LeaderEpoch == r.LeaderEpoch {
			r.noteDeparture(d)
		}
		r.handOver()
	})
}

func (r *revision) noteDeparture(d Departure) {
	if r.image.Level() >= format.Level2 {
		r.FinalEnd = &d.End
	}
	if len(d.Lacking) == 0 {
		return
	}
	r.note(fmt.Sprintf("%v did not catch up", d.Lacking))
	r.newEpoch = true // shuts out a proposal that would add one of them
	for _, id := range without(d.Lacking, r.Leader) {
		r.distrust(id)
	}
}

func (v View) shutDown(m Member, change func(*revision)) (Decision, error) {
	if err := v.CheckBroker(m); err != nil {
		return Decision{}, err
	}
	d := v.draft()
	if b := *v.Image.Broker(m.ID); !b.ShuttingDown {
		b.ShuttingDown = true
		d.add(&metadata.PutBroker{Broker: b})
	}
	d.sweep(shutdownReason(m.ID), change)
	return d.Decision, nil
}
