// Package balance plans the moves of replicas that the controller makes by itself. It is pure: the
// same image and conditions give the same plan.
//
// A plan has the required moves first: off brokers that are gone or draining, and to a new
// replication factor. The optional ones follow, and pass over pinned partitions and any that lack
// an in-sync replica: to span more racks, to even out the replicas, and to even out the preferred
// leaders. No optional move changes a replication factor or crowds a rack.
//
// Nothing is remembered between plans. A move in progress counts as done, so the plan of a new
// controller goes on where the last one stopped.
package balance

import (
	"cmp"
	"iter"
	"slices"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// Conditions are what the controller knows beyond the metadata.
type Conditions struct {
	Rebuild  bool    // whether to replace the brokers that are Gone, or no longer registered
	Gone     []int32 // dead for too long
	Optional bool    // whether to plan the optional moves too
}

// A Move gives a partition other replicas, or the same in another order.
type Move struct {
	Topic     *metadata.Topic
	Partition int32
	From, To  []int32
	Reason    metadata.MoveReason
	// Obstacle says why a required move cannot be made now. To is then nil.
	Obstacle string
}

// Plan yields the moves that would put the cluster in order, each from where the ones before it
// leave its partition. The work is done as they are asked for.
func Plan(image *metadata.Image, c Conditions) iter.Seq[Move] {
	return func(yield func(Move) bool) {
		l := newLayout(image, c)
		if l.require(yield) && c.Optional && l.spanRacks(yield) && l.even(replicaShare{l}, yield) {
			l.even(leaderShare{l}, yield)
		}
	}
}

// A layout is where the replicas will be after the moves so far.
type layout struct {
	brokers    map[int32]*broker // all that are registered or have a replica
	recent     [256]*broker      // by the id's last byte: the map alone would take half of a plan's time
	ready      []*broker         // those that may be given replicas, by id
	partitions []partition
	// deleted has the partitions of deleted topics. They move only off brokers that leave, and count
	// towards no broker's share.
	deleted []partition
	staying int // registered brokers that are not being drained
}

type broker struct {
	id                int32
	rack              string
	ready             bool
	leaving           metadata.MoveReason // why it must lose its replicas; zero if it need not
	replicas, leaders int
}

type partition struct {
	*metadata.Partition
	topic    *metadata.Topic
	index    int32
	replicas []int32 // as planned; shared, so replace it and never modify it
}

func newLayout(image *metadata.Image, c Conditions) *layout {
	l := &layout{brokers: map[int32]*broker{}, partitions: make([]partition, 0, image.PartitionCount())}
	for t := range image.Topics() {
		for i, p := range t.Partitions() {
			l.partitions = append(l.partitions, partition{p, t, i, p.Target()})
			l.count(p.Target(), +1)
		}
	}
	for t := range image.DeletedTopics() {
		for i, p := range t.Partitions() {
			l.deleted = append(l.deleted, partition{p, t, i, p.Target()})
			l.count(p.Target(), 0)
		}
	}
	for id, b := range l.brokers {
		if c.Rebuild && (image.Broker(id) == nil || slices.Contains(c.Gone, id)) {
			b.leaving = metadata.MoveRebuild
		}
	}
	for _, registered := range image.Brokers() {
		b := l.broker(registered.ID)
		b.rack = registered.Rack
		if registered.Draining {
			b.leaving = cmp.Or(b.leaving, metadata.MoveDrain)
		} else {
			l.staying++
		}
		b.ready = registered.Active() && b.leaving == 0
		if b.ready {
			l.ready = append(l.ready, b)
		}
	}
	return l
}

func (l *layout) broker(id int32) *broker {
	recent := &l.recent[uint8(id)]
	if *recent == nil || (*recent).id != id {
		if l.brokers[id] == nil {
			l.brokers[id] = &broker{id: id}
		}
		*recent = l.brokers[id]
	}
	return *recent
}

func (l *layout) count(replicas []int32, sign int) {
	l.broker(replicas[0]).leaders += sign
	for _, id := range replicas {
		l.broker(id).replicas += sign
	}
}

// move enters a move in the layout.
func (l *layout) move(p *partition, to []int32, reason metadata.MoveReason) Move {
	m := Move{Topic: p.topic, Partition: p.index, From: p.replicas, To: to, Reason: reason}
	if !p.topic.Deleted() {
		l.count(p.replicas, -1)
		l.count(to, +1)
	}
	p.replicas = to
	return m
}

// inRack counts the replicas in a rack, but not those that must leave. Brokers without a rack
// count as one rack.
func (l *layout) inRack(replicas []int32, rack string) (n int) {
	for _, id := range replicas {
		if b := l.broker(id); b.rack == rack && b.leaving == 0 {
			n++
		}
	}
	return n
}

// movable reports whether p may be moved merely to improve things. The replicas that a move in
// progress adds need not be in sync: whatever is planned for it now waits for that move.
func (l *layout) movable(p *partition) bool {
	if p.Pinned || p.Factor != 0 {
		return false
	}
	return !slices.ContainsFunc(p.replicas, func(id int32) bool {
		behind := slices.Contains(p.Replicas, id) && !slices.Contains(p.ISR, id) && !p.Copying(id)
		return behind || !l.broker(id).ready
	})
}

// replaced returns replicas with to in the place of from.
func replaced(replicas []int32, from, to int32) []int32 {
	replicas = slices.Clone(replicas)
	replicas[slices.Index(replicas, from)] = to
	return replicas
}
