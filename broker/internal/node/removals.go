package node

import (
	"context"
	"time"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/wait"
)

// maxConfirmed bounds the removals of one call to the controller.
const maxConfirmed = 5000

// confirmRemovals tells the controller when this broker has deleted the logs that the metadata told it to
// remove, so that the same removal is never carried out again. See [metadata.Removal].
func (b *broker) confirmRemovals(ctx context.Context) {
	anyDue := func(image *metadata.Image) bool {
		for range image.RemovalsOf(b.node.Config.NodeID) {
			return true
		}
		return false
	}
	pause := wait.Backoff{First: 10 * time.Millisecond, Max: 5 * time.Second}
	for b.Metadata.Await(ctx, anyDue) == nil && pause.Sleep(ctx) {
		done := b.removalsDone()
		if len(done) == 0 {
			continue
		}
		if err := b.Logs.SyncDeletions(); err != nil {
			continue
		}
		index, err := b.ControllerClient.ConfirmRemovals(ctx, done)
		if err == nil && b.Metadata.AwaitIndex(ctx, index) == nil {
			pause.Reset()
		}
	}
}

func (b *broker) removalsDone() (done []metadata.Removal) {
	self, image := b.node.Config.NodeID, b.Metadata.Image()
	undone := map[metadata.Removal]bool{}
	for _, id := range b.Logs.LogsAndOldCopies() {
		if image.MustRemove(self, id.TopicID, id.Partition) {
			undone[metadata.Removal{Broker: self, TopicID: id.TopicID, Partition: id.Partition}] = true
			undone[metadata.Removal{Broker: self, TopicID: id.TopicID, Partition: metadata.AllPartitions}] = true
		}
	}
	for r := range image.RemovalsOf(self) {
		if !undone[r] && len(done) < maxConfirmed {
			done = append(done, r)
		}
	}
	return done
}
