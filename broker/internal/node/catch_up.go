package node

import (
	"context"
	"slices"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/protocol"
)

// A catchUp tracks the replicas that were out of sync when the broker started. Until they have caught up,
// /readyz says that the broker is not ready. A rolling restart that went on to the next broker would leave
// their partitions two replicas short.
//
// A replica is forgotten once it has been in sync. If falling behind later made a broker unready, heavy
// load could take every broker out of its Kubernetes Service at once.
type catchUp struct {
	self    int32
	pending []partitionID
}

type partitionID struct {
	topic protocol.TopicID
	index int32
}

func newCatchUp(self int32, image *metadata.Image) *catchUp {
	c := &catchUp{self: self}
	for topic := range image.Topics() {
		for index, p := range topic.Partitions() {
			if c.isOutOfSync(p) {
				c.pending = append(c.pending, partitionID{topic.ID, index})
			}
		}
	}
	return c
}

// isOutOfSync is false for a replica that a reassignment is adding, since its partition does not depend on
// it yet.
func (c *catchUp) isOutOfSync(p *metadata.Partition) bool {
	return p != nil && slices.Contains(p.Replicas, c.self) &&
		!slices.Contains(p.ISR, c.self) && !slices.Contains(p.Adding, c.self)
}

// advance forgets the replicas that are in sync, and returns how many of the rest can catch up. A replica
// cannot if it is offline, or has no leader to copy from.
func (c *catchUp) advance(image *metadata.Image) (awaited int) {
	c.pending = slices.DeleteFunc(c.pending, func(id partitionID) bool {
		p := image.TopicByID(id.topic).Partition(id.index)
		if !c.isOutOfSync(p) {
			return true
		}
		if p.Leader != metadata.NoLeader && !slices.Contains(p.Offline, c.self) {
			awaited++
		}
		return false
	})
	return awaited
}

// followCatchUp sets catchingUp, and keeps it current until it is zero or ctx ends.
func (b *broker) followCatchUp(ctx context.Context) {
	first := b.Metadata.Image()
	c := newCatchUp(b.node.Config.NodeID, first)
	done := func(image *metadata.Image) bool {
		b.catchingUp.Store(int64(c.advance(image)))
		return b.catchingUp.Load() == 0
	}
	caughtUp := done(first)
	if !caughtUp {
		b.applying.Go(func() { _ = b.Metadata.Await(ctx, done) }) // it fails only when the broker stops
	}
}
