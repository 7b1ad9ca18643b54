package state

import (
	"fmt"
	"slices"

	"github.com/ottla-dev/ottla/internal/refusal"
	"github.com/ottla-dev/ottla/protocol"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// An ISRChange is a leader's proposal. Only the members that it adds need a BrokerEpoch:
// the one with which they last fetched.
type ISRChange struct {
	TopicID                                protocol.TopicID
	Partition, LeaderEpoch, PartitionEpoch int32
	ISR                                    []Member
	// Successor answers a [Handover]. It names a member of the ISR that has the leader's whole log.
	Successor *int32 `json:",omitempty"`
	// Synced answers [metadata.Partition].SyncRequested: every member has synced all committed records.
	Synced bool `json:",omitempty"`
}

// ChangeISR rules on proposals, giving for each nil or a *kerr.Error.
//
// An accepted proposal always gets a new partition epoch, even if the ISR stays the same.
// That is how a leader makes sure that an earlier proposal can no longer be applied.
func (v View) ChangeISR(sender Member, changes []ISRChange) (Decision, []error, error) {
	if err := v.CheckBroker(sender); err != nil {
		return Decision{}, nil, err
	}
	d := v.draft()
	errs := make([]error, len(changes))
	for i, change := range changes {
		errs[i] = d.changeISR(sender.ID, change)
	}
	return d.Decision, errs, nil
}

// changeISR checks in Kafka's order, because the code decides what the leader does next.
func (d *draft) changeISR(sender int32, change ISRChange) error {
	var isr []int32
	for _, m := range change.ISR {
		isr = append(isr, m.ID)
	}
	t := d.Image.StoredTopic(change.TopicID)
	p := t.Partition(change.Partition)
	switch {
	case t == nil:
		return kerr.UnknownTopicID
	case p == nil:
		return kerr.UnknownTopicOrPartition
	case change.LeaderEpoch > p.LeaderEpoch, change.PartitionEpoch > p.Epoch:
		return kerr.NotController // the sender has seen newer metadata than ours
	case change.LeaderEpoch < p.LeaderEpoch:
		return kerr.FencedLeaderEpoch
	case sender != p.Leader:
		return kerr.InvalidRequest
	case change.PartitionEpoch < p.Epoch:
		return kerr.InvalidUpdateVersion
	case !slices.Contains(isr, sender), !containsAll(p.Replicas, isr), len(repeated(isr)) > 0:
		return kerr.InvalidRequest
	case change.Successor != nil && !slices.Contains(isr, *change.Successor):
		return kerr.InvalidRequest
	}
	for _, m := range change.ISR {
		// With another epoch, it has restarted since it caught up, perhaps empty (KIP-903).
		b := d.Image.Broker(m.ID)
		if !slices.Contains(p.ISR, m.ID) && (!b.Active() || b.Epoch != m.BrokerEpoch) {
			return kerr.IneligibleReplica
		}
	}

	r := d.revise(t, change.Partition)
	r.newEpoch, r.Recovering = true, false
	r.isrSynced = change.Synced && p.SyncRequested
	left, joined := without(p.ISR, isr...), without(isr, p.ISR...)
	for _, id := range left {
		r.leaveISR(id)
	}
	for _, id := range joined {
		r.joinISR(id)
	}
	reason := describeISRChange(left, joined)
	if change.Successor != nil {
		reason = r.passLeadership(*change.Successor)
	}
	d.save(r, reason)
	return nil
}

func describeISRChange(left, joined []int32) string {
	switch {
	case len(left) > 0 && len(joined) > 0:
		return fmt.Sprintf("%v fell behind and %v caught up", left, joined)
	case len(left) > 0:
		return fmt.Sprintf("%v fell behind", left)
	case len(joined) > 0:
		return fmt.Sprintf("%v caught up", joined)
	}
	return "the leader confirmed the ISR"
}

// A PartitionID names a partition.
type PartitionID struct {
	TopicID   protocol.TopicID
	Partition int32
}

// Resign takes the sender's replicas out of the ISR and the leadership. A damaged one also
// leaves the ELR, and cannot be elected until it rejoins the ISR or is reinstated.
// An undamaged leader may go only if it has a successor; it is an error if then none goes.
func (v View) Resign(m Member, partitions []PartitionID, damaged bool) (Decision, error) {
	if err := v.CheckBroker(m); err != nil {
		return Decision{}, err
	}
	reason := fmt.Sprintf("broker %d resigned", m.ID)
	if damaged {
		reason += " because its log is damaged"
	}
	d, seen := v.draft(), map[PartitionID]bool{}
	var records []metadata.Record
	var refused error
	for _, id := range partitions {
		t := v.Image.StoredTopic(id.TopicID)
		if p := t.Partition(id.Partition); p == nil || !slices.Contains(p.Replicas, m.ID) || seen[id] {
			continue // deleted or moved: it has nothing left to give up
		}
		seen[id] = true
		r := d.revise(t, id.Partition)
		if damaged {
			// Without a new epoch the leader could add it again for a fetch from before the damage,
			// and a recovery would go by what it said of its log then.
			r.newLeaderEpoch = r.Leader != metadata.NoLeader || !slices.Contains(r.Offline, m.ID)
			r.newEpoch = true // the sender waits for new metadata
			r.distrust(m.ID)
			r.Offline = with(r.Offline, m.ID)
		} else if !r.withdraw(m.ID) {
			refused = refusal.New(kerr.EligibleLeadersNotAvailable, "no other replica of %s-%d can lead", t.Name, id.Partition)
			continue
		}
		records = d.conclude(records, r, reason)
	}
	if len(records) == 0 {
		return Decision{}, refused
	}
	d.add(records...)
	return d.Decision, nil
}

// Reinstate is for replicas that resigned, work again, and have no leader to take them back. It makes
// them candidates again.
func (v View) Reinstate(m Member, partitions []PartitionID) (Decision, error) {
	if err := v.CheckBroker(m); err != nil {
		return Decision{}, err
	}
	d, seen := v.draft(), map[PartitionID]bool{}
	var records []metadata.Record
	for _, id := range partitions {
		t := v.Image.StoredTopic(id.TopicID)
		p := t.Partition(id.Partition)
		if p == nil || p.Leader != metadata.NoLeader || !slices.Contains(p.Offline, m.ID) || seen[id] {
			continue
		}
		seen[id] = true
		r := d.revise(t, id.Partition)
		r.Offline, r.newLeaderEpoch = without(r.Offline, m.ID), true // so that a recovery asks again
		records = d.conclude(records, r, fmt.Sprintf("the log of broker %d works again", m.ID))
	}
	d.add(records...)
	return d.Decision, nil
}
