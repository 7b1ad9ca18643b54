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

// startWait bounds how long a broker stays fenced while its replicas are still starting. One disk that
// hangs, or thousands of logs to create, must not keep the other replicas from serving.
const startWait = 2 * time.Second

// applyMetadata applies each metadata image, starting with the first that has the broker's own
// registration. If several arrive while it works, it applies only the newest.
func (b *broker) applyMetadata(ctx context.Context) {
	for next := uint64(b.epoch); ctx.Err() == nil; {
		image, err := b.node.controller.Await(ctx, next)
		if err != nil {
			return
		}
		delta := b.Replicas.Apply(image)
		if delta.Brokers {
			b.handler.TrackFencedBrokers(image)
		}
		b.updateOffsetsOf(slices.Concat(delta.Deleted, delta.Renamed))
		next = image.Index() + 1
	}
}

// reportApplied keeps telling the controller how far the broker has applied the metadata. The controller
// unfences the broker on the first such report. So that one waits until the replicas have opened their
// logs, and those with failed logs have resigned.
func (b *broker) reportApplied(ctx context.Context) {
	if b.Metadata.AwaitIndex(ctx, uint64(b.epoch)) != nil {
		return
	}
	starting, cancel := context.WithTimeout(ctx, startWait)
	_ = b.Replicas.AwaitStarted(starting) // after a timeout, the rest resign as soon as they can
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

// A coordinatorOfTopic serves the partitions of one internal topic. Lead loads a partition and Resign
// unloads it, like onElection and onResignation in Kafka. This Resign has nothing to do with that of a
// damaged replica.
type coordinatorOfTopic interface {
	Lead(partition, leaderEpoch int32, log coordinator.Log)
	Resign(partition int32)
}

// coordinate has the coordinators load the partitions of their topics that this broker has begun to lead,
// and unload those that it no longer leads in the same leader epoch.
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

// updateOffsetsOf has the group coordinator move or remove the committed offsets of topics that were
// deleted, undeleted or purged. The topics are given as they were before that, with their old names.
func (b *broker) updateOffsetsOf(left []*metadata.Topic) {
	if len(left) == 0 {
		return
	}
	ids := make(map[string]protocol.TopicID, len(left))
	for _, topic := range left {
		ids[topic.Name] = topic.ID
	}
	b.Coordinator.TopicNamesReleased(ids)
}
