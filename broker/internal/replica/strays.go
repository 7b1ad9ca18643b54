package replica

import (
	"slices"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/log"
)

// deleteStrays dismisses the logs that do not belong to this broker, and removes unfinished copies of
// compacted logs.
func (m *Manager) deleteStrays(image *metadata.Image, cfg *config.Config) {
	dismissed := map[log.ID]bool{} // as old copies are named, since those go with their logs
	for _, l := range m.logs.Logs() {
		id := l.ID()
		topic := image.StoredTopic(id.TopicID)
		switch state := topic.Partition(id.Partition); {
		case !m.belongs(image, id):
			m.dismiss(image, id)
			dismissed[log.ID{TopicID: id.TopicID, Partition: id.Partition}] = true
		case state.Leader == metadata.NoLeader: // whatever is here may be all that is left
		case slices.Contains(state.Adding, m.self) && !assignmentOf(state, m.self).Trusted &&
			cfg.Topic(topic.Settings).Compact:
			// It may have been moved away and back, and no tombstone or marker waited for it in between.
			m.logger.Info("starting the copy of a compacted log again", "topic", id.Topic, "partition", id.Partition)
			m.deleteLog(id)
		}
	}
	for _, id := range m.logs.OldCopies() {
		if !m.belongs(image, id) && !dismissed[id] {
			m.dismiss(image, id)
		}
	}
}

// assigned reports whether a partition, which may be nil, has a replica on this broker.
func (m *Manager) assigned(state *metadata.Partition) bool {
	return state != nil && slices.Contains(state.Replicas, m.self)
}

// expectTrusted names the logs that an election counts on, since the store's own catalog lacks those
// that were never synced. An empty one in their place could have a shorter log elected.
func (m *Manager) expectTrusted(image *metadata.Image) {
	for topic := range image.StoredTopics() {
		for index, state := range topic.Partitions() {
			if assignmentOf(state, m.self).Trusted {
				m.logs.Expect(log.ID{Topic: topic.Name, TopicID: topic.ID, Partition: index})
			}
		}
	}
}
