package state

import (
	"fmt"
	"slices"

	"github.com/ottla-dev/ottla/internal/refusal"
	"github.com/ottla-dev/ottla/protocol"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// An ISRChange is one partition of an AlterPartition request: the ISR that its leader proposes. Only the
// members that it adds need a BrokerEpoch, which is the one with which they last fetched.
type ISRChange struct {
	TopicID                                protocol.TopicID
	Partition, LeaderEpoch, PartitionEpoch int32
	ISR                                    []BrokerProcess
	// Successor answers a [Handover]. It names a member of the ISR that has the leader's whole log.
	Successor *int32 `json:",omitempty"`
	// Synced answers [metadata.Partition].SyncRequested: every member has synced all committed records.
	Synced bool `json:",omitempty"`
}

// AlterPartition decides a leader's proposals, as Kafka's controller does for the request of that name.
// It returns nil or a *kerr.Error for each.
//
// An accepted proposal always gets a new partition epoch, even if the ISR stays the same. That is how a
// leader makes sure that an earlier proposal can no longer be applied.
func (v View) AlterPartition(sender BrokerProcess, changes []ISRChange) (Decision, []error, error) {
	if err := v.CheckBroker(sender); err != nil {
		return Decision{}, nil, err
	}
	d := v.draft()
	errs := make([]error, len(changes))
	for i, change := range changes {
		errs[i] = d.alterPartition(sender.ID, change)
	}
	return d.Decision, errs, nil
}

// alterPartition makes its checks in Kafka's order, because the error code decides what the leader does
// next.
func (d *draft) alterPartition(sender int32, change ISRChange) error {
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
		// A follower whose broker epoch has changed has restarted since it caught up, and may now be
		// empty (KIP-903).
		b := d.Image.Broker(m.ID)
		if !slices.Contains(p.ISR, m.ID) && (!b.Active() || b.Epoch != m.BrokerEpoch) {
			return kerr.IneligibleReplica
		}
	}

	r := d.revise(t, change.Partition)
	r.bumpPartitionEpoch = true
	r.Recovering = false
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
		reason = r.completeHandover(*change.Successor)
	}
	d.addRevision(r, reason)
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

// Resign handles replicas whose logs are damaged. Each leaves the leadership, the ISR and the ELR, even if
// that leaves its partition without a leader. It is listed as offline, and cannot be elected until it
// rejoins the ISR or its broker calls [View.Reinstate].
func (v View) Resign(m BrokerProcess, partitions []PartitionID) (Decision, error) {
	reason := fmt.Sprintf("broker %d resigned because its log is damaged", m.ID)
	return v.reviseOwnReplicas(m, partitions, reason, func(r *revision) error {
		// A new leader epoch discards what is known of the log from before the damage. Otherwise the leader
		// could add the replica to the ISR for an old fetch, or a LogComparison could use an old answer.
		r.bumpLeaderEpoch = r.Leader != metadata.NoLeader || !slices.Contains(r.Offline, m.ID)
		r.bumpPartitionEpoch = true // the sender waits to see the partition change
		r.markMayLackRecords(m.ID)
		r.Offline = with(r.Offline, m.ID)
		return nil
	})
}

// Withdraw handles replicas whose logs are intact, but that cannot serve. Each leaves the leadership and the
// ISR, except for a leader that no other replica can replace. If such a leader stays and no other
// partition changes, the error is ELIGIBLE_LEADERS_NOT_AVAILABLE.
func (v View) Withdraw(m BrokerProcess, partitions []PartitionID) (Decision, error) {
	reason := fmt.Sprintf("broker %d resigned", m.ID)
	return v.reviseOwnReplicas(m, partitions, reason, func(r *revision) error {
		withdrawn := r.withdraw(m.ID)
		if !withdrawn {
			return refusal.New(kerr.EligibleLeadersNotAvailable,
				"no other replica of %s-%d can lead", r.topic.Name, r.index)
		}
		return nil
	})
}

// reviseOwnReplicas calls change once for each of the partitions that has a replica on m. It leaves a
// partition as it is if change returns an error, and returns the last such error if nothing changed at all.
func (v View) reviseOwnReplicas(
	m BrokerProcess, partitions []PartitionID, reason string, change func(*revision) error,
) (Decision, error) {
	if err := v.CheckBroker(m); err != nil {
		return Decision{}, err
	}
	d, seen := v.draft(), map[PartitionID]bool{}
	var records []metadata.Record
	var refused error
	for _, id := range partitions {
		t := v.Image.StoredTopic(id.TopicID)
		if p := t.Partition(id.Partition); p == nil || !slices.Contains(p.Replicas, m.ID) || seen[id] {
			continue // the topic is purged, the replica has moved away, or the request names it twice
		}
		seen[id] = true
		r := d.revise(t, id.Partition)
		if err := change(r); err != nil {
			refused = err
			continue
		}
		records = d.appendRevision(records, r, reason)
	}
	if len(records) == 0 {
		return Decision{}, refused
	}
	d.add(records...)
	return d.Decision, nil
}

// Reinstate takes replicas that work again off the offline list, so that they can be elected. It does so
// only in partitions without a leader. Where there is a leader, the replica rejoins the ISR instead.
func (v View) Reinstate(m BrokerProcess, partitions []PartitionID) (Decision, error) {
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
		r.Offline = without(r.Offline, m.ID)
		r.bumpLeaderEpoch = true // makes a LogComparison ask for the log ends again
		records = d.appendRevision(records, r, fmt.Sprintf("the log of broker %d works again", m.ID))
	}
	d.add(records...)
	return d.Decision, nil
}
