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

// A Handover asks a leader to give its partition to another replica. Kafka has no such step: its
// controller just elects the new leader.
//
// Only the leader knows whether a follower has the records that were acknowledged with acks=1. So the
// leader lets one of the candidates catch up, and then names it as Successor in an [ISRChange].
//
// A Handover is not stored. Its cause, such as a shutdown or a reassignment, stays in the metadata, and
// the controller asks again until the handover has happened.
//
// A working leader is replaced without a Handover in two cases: its broker runs the first release, which
// does not know them, or it has stopped taking writes and called [View.Leave].
type Handover struct {
	PartitionID
	Leader, LeaderEpoch int32
	Candidates          []int32 // members of the ISR, the most preferred first
}

// leaderSupportsHandover reports false if there is no leader, or if its broker runs the first release.
func (r *revision) leaderSupportsHandover() bool {
	b := r.image.Broker(r.Leader)
	return b != nil && b.Levels.Max >= format.Level2
}

// askForHandover adds a [Handover] to the decision, for those of the candidates that are followers in the
// ISR. The caller must have checked leaderSupportsHandover.
func (r *revision) askForHandover(candidates []int32) {
	r.candidates = slices.DeleteFunc(slices.Clone(candidates), func(id int32) bool {
		return id == r.Leader || !slices.Contains(r.ISR, id)
	})
}

// completeHandover elects the successor that the leader has named. It returns the reason to log.
func (r *revision) completeHandover(successor int32) (reason string) {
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
				records = d.appendRevision(records, d.revise(t, i), "a handover is due")
			}
		}
	}
	d.add(records...)
	return d.Decision
}

// PendingHandovers returns those of the handovers whose partition is still in the same leader epoch.
func (v View) PendingHandovers(handovers []Handover) []Handover {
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

// ConfirmPreferred corrects the response to a preferred election, after the wait for its handovers. A
// partition that its preferred replica does not lead by now gets PREFERRED_LEADER_NOT_AVAILABLE.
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
func (v View) ShutDown(m BrokerProcess) (Decision, error) { return v.shutDown(m, nil) }

// A Departure describes a partition that a stopping broker still leads after its last write.
type Departure struct {
	PartitionID
	LeaderEpoch int32
	End         metadata.LogEnd
	Lacking     []int32 `json:",omitempty"` // the followers that lack acknowledged records
}

// Leave is the last step of a controlled shutdown before fencing, when the broker takes no more writes.
// Each partition that the broker still leads goes to a replica that has all its acknowledged records. If
// there is none, the broker leads until it is fenced, and the partition then waits for it to return.
func (v View) Leave(m BrokerProcess, departures []Departure) (Decision, error) {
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
		r.replaceLeader()
	})
}

// noteDeparture records where the stopping leader's log ends, and keeps the followers that lack
// acknowledged records from being elected.
func (r *revision) noteDeparture(d Departure) {
	if r.image.Level() >= format.Level2 {
		r.FinalEnd = &d.End
	}
	if len(d.Lacking) == 0 {
		return
	}
	r.note(fmt.Sprintf("%v did not catch up", d.Lacking))
	// The new partition epoch rejects any AlterPartition in flight that would add one of them.
	r.bumpPartitionEpoch = true
	for _, id := range without(d.Lacking, r.Leader) {
		r.markMayLackRecords(id)
	}
}

func (v View) shutDown(m BrokerProcess, change func(*revision)) (Decision, error) {
	if err := v.CheckBroker(m); err != nil {
		return Decision{}, err
	}
	d := v.draft()
	if b := *v.Image.Broker(m.ID); !b.ShuttingDown {
		b.ShuttingDown = true
		d.add(&metadata.PutBroker{Broker: b})
	}
	d.reviseAllPartitions(shutdownReason(m.ID), change)
	return d.Decision, nil
}
