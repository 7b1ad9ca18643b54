package state

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/controller/internal/placement"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/refusal"
)

// defaultFactor is the default replication factor, if the cluster has that many brokers.
const defaultFactor = 3

// expectedFactor returns the default replication factor for this cluster. It counts the
// voters that are brokers even before they register, so that a topic created in a
// cluster's first moments does not end up with a single replica.
func (d *draft) expectedFactor() (int, *refusal.Error) {
	voters := 0
	for _, id := range d.Voters {
		if b := d.Image.Broker(id); b != nil && b.Draining {
			continue
		}
		// A voter that has not registered yet is assumed to have the same roles as this node.
		if c := d.Image.Controller(id); c != nil && c.IsBroker || c == nil && d.Config.IsBroker {
			voters++
		}
	}
	registered := len(d.nonDrainingBrokers())
	factor := min(defaultFactor, max(voters, registered, 1))
	if registered < factor {
		return 0, refusal.New(kerr.LeaderNotAvailable, "The default replication factor is %d, but only "+
			"%d broker(s) have registered so far. Try again when the others have started.",
			factor, registered)
	}
	return factor, nil
}

// checkAssignment checks a replica list that a client chose. current is the list that it replaces, if
// any.
func (d *draft) checkAssignment(replicas, current []int32) *refusal.Error {
	const prefix = "The manual partition assignment includes "
	if len(replicas) == 0 {
		return refusal.New(kerr.InvalidReplicaAssignment, prefix+"an empty replica list.")
	}
	sorted := slices.Sorted(slices.Values(replicas))
	for i, id := range sorted {
		if d.Image.Broker(id) == nil {
			return refusal.New(kerr.InvalidReplicaAssignment,
				prefix+"broker %d, but no such broker is registered.", id)
		}
		if d.Image.Broker(id).Draining && !slices.Contains(current, id) {
			return refusal.New(kerr.InvalidReplicaAssignment, prefix+"broker %d, which is being drained.", id)
		}
		if i > 0 && id == sorted[i-1] {
			return refusal.New(kerr.InvalidReplicaAssignment, prefix+"the broker %d more than once.", id)
		}
	}
	return nil
}

// checkNewPartition checks the replica list that a client chose for a new partition.
func (d *draft) checkNewPartition(index int32, replicas []int32, factor int) *refusal.Error {
	if refused := d.checkAssignment(replicas, nil); refused != nil {
		return refused
	}
	if len(replicas) != factor {
		return refusal.New(kerr.InvalidReplicaAssignment, "The manual partition assignment includes a "+
			"partition with %d replica(s), but this is not consistent with previous partitions, "+
			"which have %d replica(s).", len(replicas), factor)
	}
	if len(d.active(replicas)) == 0 {
		return refusal.New(kerr.InvalidReplicaAssignment, "All brokers specified in the manual partition "+
			"assignment for partition %d are fenced or in controlled shutdown.", index)
	}
	return nil
}

func (d *draft) active(ids []int32) []int32 {
	return slices.DeleteFunc(slices.Clone(ids), func(id int32) bool {
		return !d.Image.Broker(id).Active()
	})
}

// placePartitions chooses replicas for count more partitions of t. For a new topic, t is nil.
func (d *draft) placePartitions(t *metadata.Topic, count, factor int) ([][]int32, *refusal.Error) {
	brokers := d.nonDrainingBrokers()
	if !slices.ContainsFunc(brokers, (*metadata.Broker).Active) {
		return nil, refusal.New(kerr.InvalidReplicationFactor, "Unable to replicate the partition %d "+
			"time(s): All brokers are currently fenced or in controlled shutdown.", factor)
	}
	if draining := len(d.Image.Brokers()) - len(brokers); factor > len(brokers) && draining > 0 {
		return nil, refusal.New(kerr.InvalidReplicationFactor, "Unable to replicate the partition %d time(s): "+
			"%d of the %d registered broker(s) are being drained.", factor, draining, draining+len(brokers))
	}
	if factor > len(brokers) {
		return nil, refusal.New(kerr.InvalidReplicationFactor, "Unable to replicate the partition %d "+
			"time(s): The target replication factor of %[1]d cannot be reached because only %d "+
			"broker(s) are registered.", factor, len(brokers))
	}
	return d.placement(t, brokers).Add(count, factor), nil
}

func (d *draft) placement(t *metadata.Topic, among []*metadata.Broker) *placement.Topic {
	var brokers []placement.Broker
	for _, b := range among {
		brokers = append(brokers, placement.Broker{ID: b.ID, Rack: b.Rack, Down: !b.Active()})
	}
	var existing [][]int32
	if t != nil {
		for _, p := range t.Partitions() {
			existing = append(existing, p.Target())
		}
	}
	return placement.New(brokers, existing, d.Image.PartitionCount())
}

// addPartitions appends partitions to a topic, one for each replica list. Each list must include an
// active broker.
func (d *draft) addPartitions(t *metadata.Topic, lists [][]int32, pinned bool) {
	policy := d.policy(t.Settings)
	records := make([]metadata.Record, len(lists))
	for i, replicas := range lists {
		isr := d.active(replicas)
		records[i] = &metadata.PutPartition{
			TopicID: t.ID, Index: t.PartitionCount() + int32(i),
			Partition: metadata.Partition{
				Leader: isr[0], Replicas: slices.Clone(replicas), ISR: isr,
				MinISR: policy.minISRFor(len(replicas)), Pinned: pinned,
			},
		}
	}
	d.add(records...)
}

// ApplyStaticSettings is the first decision of a controller that has just become active. Its static
// settings may differ from the previous controller's, so it brings every partition in line with them. It
// then does what [View.GrowInternalTopics] does.
func (v View) ApplyStaticSettings() Decision {
	d := v.draft()
	d.reviseAllPartitions("the controller's settings differ", nil)
	d.growAll()
	return d.Decision
}

// GrowInternalTopics adds replicas, up to three, to the internal topics that were created with the
// default replication factor while the cluster had fewer brokers.
func (v View) GrowInternalTopics() Decision {
	d := v.draft()
	d.growAll()
	return d.Decision
}

func (d *draft) growAll() {
	for t := range d.Image.Topics() {
		if t.Grows {
			d.grow(t)
		}
	}
}

// grow adds replicas only on active brokers, because a reassignment cannot finish while a target is down.
func (d *draft) grow(t *metadata.Topic) {
	brokers := d.nonDrainingBrokers()
	factor := min(defaultFactor, len(brokers))
	brokers = slices.DeleteFunc(brokers, func(b *metadata.Broker) bool { return !b.Active() })
	if len(brokers) < factor {
		return
	}
	placer := d.placement(t, brokers)
	unusable := func(id int32) bool { return !slices.Contains(brokers, d.Image.Broker(id)) }
	for i, p := range t.Partitions() {
		if len(p.Replicas) < factor && !p.Reassigning() && !slices.ContainsFunc(p.Replicas, unusable) {
			r := d.revise(t, i)
			r.reassign(placer.Extend(p.Replicas, factor), metadata.MoveFactor)
			d.addRevision(r, "the cluster has room for more replicas")
		}
	}
}
