package node

import (
	"context"
	"time"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/wait"
	"github.com/ottla-dev/ottla/protocol"
)

const (
	spaceCheckInterval = 250 * time.Millisecond
	// purgePause lets a file system that frees space lazily do so, before more is purged.
	purgePause = 3 * time.Second
	// maxPurged bounds the topics of one call to the controller.
	maxPurged = 1000
)

// purgeForSpace has deleted topics purged when a log directory is filling, before it refuses produces.
func (b *broker) purgeForSpace(ctx context.Context) {
	anyDeleted := func(image *metadata.Image) bool { return image.DeletedTopicCount() > 0 }
	for b.Metadata.Await(ctx, anyDeleted) == nil && wait.Sleep(ctx, spaceCheckInterval) {
		for _, dir := range b.Logs.Dirs() {
			if missing := b.Logs.Shortfall(dir); missing > 0 {
				b.purgeFrom(ctx, dir, missing)
			}
		}
	}
}

func (b *broker) purgeFrom(ctx context.Context, dir string, missing int64) {
	image, sizes := b.Metadata.Image(), map[protocol.TopicID]int64{}
	for _, id := range b.Logs.Holdings() {
		l := b.Logs.Get(id)
		switch topic := image.StoredTopic(id.TopicID); {
		case l == nil || l.Dir() != dir:
		case topic == nil: // it was purged, and its space is about to be free
			missing -= l.Size()
		case topic.Deleted():
			sizes[topic.ID] += l.Size()
		}
	}
	if len(sizes) == 0 {
		return
	}
	// Last, since a log that has left the holdings is in the trash by then.
	missing = min(missing, b.Logs.Shortfall(dir))
	var ids []protocol.TopicID
	chosen := oldestWorth(image.DeletedTopicsByAge(), sizes, missing)
	for _, topic := range chosen {
		ids = append(ids, topic.ID)
	}
	if len(ids) == 0 {
		return
	}
	index, err := b.node.controller.Purge(ctx, ids...)
	if err != nil || b.Metadata.AwaitIndex(ctx, index) != nil {
		return
	}
	for _, topic := range chosen {
		if b.Metadata.Image().StoredTopic(topic.ID) == nil {
			b.purgedForSpace.Add(1)
			b.node.Logger.Warn("a deleted topic was purged early, because a disk is filling",
				"topic", topic.Deletion.Name, "id", topic.ID, "dir", dir, "bytes", sizes[topic.ID])
		}
	}
	wait.Sleep(ctx, purgePause)
}

// oldestWorth picks the first of the topics until their sizes make up what is missing. It spares those
// that would free nothing.
func oldestWorth(topics []*metadata.Topic, sizes map[protocol.TopicID]int64, missing int64) (chosen []*metadata.Topic) {
	for _, topic := range topics {
		if size := sizes[topic.ID]; size > 0 && missing > 0 && len(chosen) < maxPurged {
			chosen, missing = append(chosen, topic), missing-size
		}
	}
	return chosen
}
