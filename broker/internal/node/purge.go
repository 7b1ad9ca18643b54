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
	// purgePause is the wait after a purge, since some file systems take a while to show the freed space.
	purgePause = 3 * time.Second
	// maxPurged bounds the topics of one call to the controller.
	maxPurged = 1000
)

// purgeForSpace asks the controller to purge deleted topics early when a log directory is filling up,
// before the directory has to refuse produces.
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
	for _, id := range b.Logs.LogsAndOldCopies() {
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
	// Ask for the shortfall again. A purged log may have left the store's list since the first time, and
	// was then not subtracted above. Shortfall is 0 while such a log is still giving its space back.
	missing = min(missing, b.Logs.Shortfall(dir))
	var ids []protocol.TopicID
	chosen := chooseToPurge(image.DeletedTopicsByAge(), sizes, missing)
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

// chooseToPurge picks topics in the given order until their sizes add up to missing. It skips those that
// would free nothing.
func chooseToPurge(topics []*metadata.Topic, sizes map[protocol.TopicID]int64, missing int64) (chosen []*metadata.Topic) {
	for _, topic := range topics {
		if size := sizes[topic.ID]; size > 0 && missing > 0 && len(chosen) < maxPurged {
			chosen, missing = append(chosen, topic), missing-size
		}
	}
	return chosen
}
