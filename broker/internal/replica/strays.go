package replica

import (
	"slices"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/log"
)

// deleteStrays dismisses the logs that do not belong to this broker.
func (m *Manager) deleteStrays(image *metadata.Image) {
	dismissed := map[log.ID]bool{} // as old copies are named, since those go with their logs
	for _, l := range m.logs.Logs() {
		id := l.ID()
		if !m.belongs(image, id) {
			m.dismiss(image, id)
			dismissed[log.ID{TopicID: id.TopicID, Partition: id.Partition}] = true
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
