package replica

import (
	"slices"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/log"
)

// removeStrays deletes or sets aside the logs that the broker found at its start, and that do not belong to
// it.
func (m *Manager) removeStrays(image *metadata.Image) {
	// An old copy is removed together with its log. Its ID has no topic name, so these keys have none
	// either.
	removed := map[log.ID]bool{}
	for _, l := range m.logs.Logs() {
		id := l.ID()
		if !m.belongs(image, id) {
			m.removeStray(image, id)
			removed[log.ID{TopicID: id.TopicID, Partition: id.Partition}] = true
		}
	}
	for _, id := range m.logs.OldCopies() {
		if !m.belongs(image, id) && !removed[id] {
			m.removeStray(image, id)
		}
	}
}

// assigned reports whether a partition, which may be nil, has a replica on this broker.
func (m *Manager) assigned(state *metadata.Partition) bool {
	return state != nil && slices.Contains(state.Replicas, m.self)
}

// expectTrusted tells the store which logs an election counts on. The store's own catalog lacks the logs
// that were never synced. If one of them were replaced by an empty log, an election could choose a log that
// lacks committed records.
func (m *Manager) expectTrusted(image *metadata.Image) {
	for topic := range image.StoredTopics() {
		for index, state := range topic.Partitions() {
			if assignmentOf(state, m.self).Trusted {
				m.logs.Expect(log.ID{Topic: topic.Name, TopicID: topic.ID, Partition: index})
			}
		}
	}
}
