package replica

import (
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/protocol"
)

// belongs reports whether the metadata assigns a log that was found on disk to this broker.
func (m *Manager) belongs(image *metadata.Image, id log.ID) bool {
	topic := image.StoredTopic(id.TopicID)
	isOldCopy := id.Topic == ""
	return m.assigned(topic.Partition(id.Partition)) &&
		(isOldCopy || protocol.NameStem(id.Topic) == protocol.NameStem(topic.Name))
}

// removeStray deals with a log that does not belong to this broker. It deletes the log only if the metadata
// says that it was deleted or moved, and otherwise sets it aside for the operator. The log may be the only
// copy of a restored backup, or of a topic that a rebuilt controller quorum does not know.
func (m *Manager) removeStray(image *metadata.Image, id log.ID) {
	why := "the metadata neither places it on this broker, nor says that it was deleted or moved"
	switch {
	case m.logs.Appeared(id):
		why = "it was put here while the broker was stopped, and the metadata does not place it here"
	case image.MustRemove(m.self, id.TopicID, id.Partition):
		m.logger.Info("deleting a log that was deleted or moved while this broker was away",
			"topic", id.Topic, "partition", id.Partition)
		m.deleteLog(id)
		return
	case image.Level() < format.Level2:
		why = "the metadata does not place it on this broker, and says what was deleted or moved " +
			"only from format level 2 on: run `ottla cluster upgrade`"
	}
	m.disks.add(diskTask{id: id, run: func() {
		if err := m.logs.MakeStray(id, why); err != nil {
			m.logger.Error("cannot set a directory aside; the next start tries again",
				"topic", id.Topic, "partition", id.Partition, "err", err)
		}
	}})
}
