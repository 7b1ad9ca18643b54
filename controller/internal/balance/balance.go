// Package balance plans the replica moves that the controller makes by itself. Kafka has no equivalent,
// and leaves this to operators and external tools. The package is pure: the same image and conditions
// give the same plan.
//
// The entry point is [Plan]. Package state starts the moves, as ordinary reassignments. A plan has its
// moves in this order:
//
//  1. Required moves (required.go): off brokers that are gone or draining, and to a new replication
//     factor.
//  2. Moves that spread a partition over more racks (racks.go).
//  3. Moves that even out the brokers' replicas, and then their preferred leaders (even.go).
//
// All but the first kind are optional. An optional move skips partitions that are pinned or have a
// replica out of sync. It never changes a replication factor, and never makes a partition's replicas less
// evenly spread over racks.
//
// Nothing is remembered between plans. A move in progress counts as done, so a new controller's plan
// continues where the previous controller stopped.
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
	Gone     []int32 // the brokers that have been dead for too long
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

// Plan yields the moves that the cluster needs. Each move assumes that the moves before it are done. The
// moves are computed one at a time, so a caller that stops early pays only for those that it took.
func Plan(image *metadata.Image, c Conditions) iter.Seq[Move] {
	return func(yield func(Move) bool) {
		l := newLayout(image, c)
		more := l.planRequired(yield)
		if !more || !c.Optional {
			return
		}
		more = l.spanRacks(yield)
		if more {
			more = l.equalize(replicaShare{l}, yield)
		}
		if more {
			l.equalize(leaderShare{l}, yield)
		}
	}
}

// A layout is where the replicas will be after the moves planned so far.
type layout struct {
	brokers    map[int32]*broker // all that are registered or have a replica
	recent     [256]*broker      // caches brokers by the id's last byte, which halves the time of a plan
	ready      []*broker         // those that may be given replicas, by id
	partitions []partition
	// deleted has the partitions of deleted topics. They move only off brokers that are gone or draining,
	// and are left out of the brokers' counts.
	deleted     []partition
	nonDraining int // registered brokers that are not being drained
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
			l.nonDraining++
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

// move records a move in the layout, and returns it.
func (l *layout) move(p *partition, to []int32, reason metadata.MoveReason) Move {
	m := Move{Topic: p.topic, Partition: p.index, From: p.replicas, To: to, Reason: reason}
	if !p.topic.Deleted() {
		l.count(p.replicas, -1)
		l.count(to, +1)
	}
	p.replicas = to
	return m
}

// inRack counts the replicas in a rack, except those on brokers that are gone or draining. Brokers
// without a rack count as one rack.
func (l *layout) inRack(replicas []int32, rack string) (n int) {
	for _, id := range replicas {
		if b := l.broker(id); b.rack == rack && b.leaving == 0 {
			n++
		}
	}
	return n
}

// movable reports whether p may be given an optional move. Its replicas must be in sync, except for those
// that the controller is still adding: the next move of p waits for that one anyway.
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
