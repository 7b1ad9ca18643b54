package metadata

import (
	"encoding/binary"
	"iter"
	"slices"

	pb "github.com/ottla-dev/ottla/controller/internal/metadatapb"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/protocol"
)

// A Removal is an order in the metadata for a broker to delete a log, because its topic was purged or its
// replica has moved away. A broker that starts deletes no log without one. A log that the metadata merely
// does not mention could be a restored backup, or belong to a change that a rebuilt quorum has lost.
//
// From format level 2 on, applying the record that takes a replica away also makes its removal due. The
// removal stays due until the broker confirms it, gets the replica back, or is unregistered. So it is
// carried out only once, and does not affect a directory that appears later.
type Removal struct {
	Broker    int32
	TopicID   protocol.TopicID
	Partition int32 // or AllPartitions
}

// AllPartitions is the Partition of a Removal that covers a whole topic.
const AllPartitions int32 = -1

// maxRemovals bounds the removals that can pile up for brokers that stay down. Further ones are not
// recorded. A broker that missed such a change later sets the log aside as a stray, and does not delete
// it.
const maxRemovals = 200_000

// SetRemoval makes a removal due, or clears it.
type SetRemoval struct {
	Removal Removal
	Due     bool
}

func brokerKey(id int32) []byte { return binary.BigEndian.AppendUint32(nil, uint32(id)) }

func (r Removal) key() string {
	return string(binary.BigEndian.AppendUint32(append(brokerKey(r.Broker), r.TopicID[:]...), uint32(r.Partition)))
}

// RemovalDue reports whether exactly this removal is due.
func (m *Image) RemovalDue(r Removal) bool {
	return m.removals != nil && m.removals.get(r.key()) != nil
}

// MustRemove reports whether a broker has to delete its log of a partition.
func (m *Image) MustRemove(broker int32, topicID protocol.TopicID, partition int32) bool {
	return m.RemovalDue(Removal{broker, topicID, partition}) || m.RemovalDue(Removal{broker, topicID, AllPartitions})
}

// Removals yields all removals that are due.
func (m *Image) Removals() iter.Seq[Removal] { return m.removalsUnder("") }

// RemovalsOf yields the removals that are due on a broker.
func (m *Image) RemovalsOf(broker int32) iter.Seq[Removal] {
	return m.removalsUnder(string(brokerKey(broker)))
}

func (m *Image) removalsUnder(prefix string) iter.Seq[Removal] {
	return func(yield func(Removal) bool) {
		m.removals.walkUnder(prefix, func(r *Removal) bool { return yield(*r) })
	}
}

func (e *edit) addRemoval(r Removal) {
	if e.level >= format.Level2 && e.Broker(r.Broker) != nil && e.removalCount < maxRemovals && !e.RemovalDue(r) {
		key := r.key()
		e.removals = e.removals.put(e.owner, key, priorityOfName(key), &r)
		e.removalCount++
	}
}

func (e *edit) endRemoval(r Removal) {
	if e.RemovalDue(r) {
		e.removals = e.removals.remove(e.owner, r.key())
		e.removalCount--
	}
}

// updateRemovals makes a removal due for each replica that a partition has lost, and clears that of each
// replica that it has gained.
func (e *edit) updateRemovals(topicID protocol.TopicID, partition int32, before, after []int32) {
	for _, id := range before {
		if !slices.Contains(after, id) {
			e.addRemoval(Removal{id, topicID, partition})
		}
	}
	for _, id := range after {
		if !slices.Contains(before, id) {
			e.endRemoval(Removal{id, topicID, partition})
		}
	}
}

// addTopicRemovals makes a removal due on each broker that has a replica of a purged topic.
func (e *edit) addTopicRemovals(t *Topic) {
	for _, p := range t.Partitions() {
		for _, id := range p.Replicas {
			e.addRemoval(Removal{id, t.ID, AllPartitions})
		}
	}
}

func (e *edit) endRemovalsOf(broker int32) {
	for _, r := range slices.Collect(e.RemovalsOf(broker)) {
		e.endRemoval(r)
	}
}

func (r *SetRemoval) apply(e *edit) error {
	if r.Due {
		e.addRemoval(r.Removal)
	} else {
		e.endRemoval(r.Removal)
	}
	return nil
}

func (r *SetRemoval) toProto() *pb.Record {
	m := &pb.SetRemoval{
		Broker: r.Removal.Broker, TopicId: r.Removal.TopicID[:], Partition: r.Removal.Partition, Due: r.Due,
	}
	return &pb.Record{Kind: &pb.Record_SetRemoval{SetRemoval: m}}
}
