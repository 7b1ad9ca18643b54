package node

import (
	"context"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/broker/internal/transaction"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/coordinator"
	"github.com/ottla-dev/ottla/protocol"
)

// startWait bounds how long a broker stays fenced for replicas that are still starting. One disk that
// hangs, or thousands of logs to create, must not keep the others from serving.
const startWait = 2 * time.Second

// applyMetadata acts on each image from the broker's own registration on. It skips those that were
// superseded while it worked.
func (b *broker) applyMetadata(ctx context.Context) {
	for next := uint64(b.epoch); ctx.Err() == nil; {
		image, err := b.node.controller.Await(ctx, next)
		if err != nil {
			return
		}
		delta := b.Replicas.Apply(image)
		if delta.Brokers {
			b.handler.NoteBrokers(image)
		}
		b.settleOffsetsOf(slices.Concat(delta.Deleted, delta.Renamed))
		next = image.Index() + 1
	}
}

// reportApplied tells the controller how far the broker has acted on the metadata. The first report
// has the broker unfenced, so it waits for the replicas that must resign.
func (b *broker) reportApplied(ctx context.Context) {
	if b.Metadata.AwaitIndex(ctx, uint64(b.epoch)) != nil {
		return
	}
	starting, cancel := context.WithTimeout(ctx, startWait)
	_ = b.Replicas.AwaitStarted(starting) // any that are left resign as soon as they can
	cancel()
	for {
		next := b.Metadata.Next()
		b.ControllerClient.Applied(b.Metadata.Image().Index())
		select {
		case <-next:
		case <-ctx.Done():
			return
		}
	}
}

// A coordinatorOfTopic serves the partitions of one internal topic.
type coordinatorOfTopic interface {
	Lead(partition, leaderEpoch int32, log coordinator.Log)
	Resign(partition int32)
}

// coordinate gives the coordinators the partitions of their topics that this broker leads.
func (b *broker) coordinate(changed []*replica.Partition) {
	for _, p := range changed {
		owner := b.coordinators[p.ID().Topic]
		if owner == nil {
			continue
		}
		status, index := p.Status(), p.ID().Partition
		epoch, coordinating := b.coordinating[p]
		if coordinating && status.Leading && epoch == status.State.LeaderEpoch {
			continue
		}
		if coordinating {
			owner.Resign(index)
			delete(b.coordinating, p)
		}
		if status.Leading {
			epoch = status.State.LeaderEpoch
			b.coordinating[p] = epoch
			owner.Lead(index, epoch, transaction.CoordinatorLog(p, epoch, b.node.Logger))
		}
	}
}

// settleOffsetsOf takes topics as they were before they gave up their names.
func (b *broker) settleOffsetsOf(left []*metadata.Topic) {
	if len(left) == 0 {
		return
	}
	ids := make(map[string]protocol.TopicID, len(left))
	for _, topic := range left {
		ids[topic.Name] = topic.ID
	}
	b.Coordinator.TopicsLeft(ids)
}
