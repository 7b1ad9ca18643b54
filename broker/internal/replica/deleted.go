package replica

import (
	"iter"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/metacache"
	"github.com/ottla-dev/ottla/broker/internal/replica/lifecycle"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/protocol"
)

// OfDeletedTopic reports whether the replica's topic has been deleted, and is kept so that it can be
// undeleted. Such a replica leads and follows like any other, but clients cannot reach it.
func (p *Partition) OfDeletedTopic() bool { return protocol.IsDeletedName(p.id.Topic) }

// Visible is All without the replicas of deleted topics.
func (m *Manager) Visible() iter.Seq[*Partition] {
	return func(yield func(*Partition) bool) {
		for p := range m.All() {
			if !p.OfDeletedTopic() && !yield(p) {
				return
			}
		}
	}
}

// settingsOf returns the settings in effect for a topic. Retention and compaction are suspended for a
// deleted topic, so that it loses no record while nobody can read it.
func settingsOf(topic *metadata.Topic, update metacache.Update) config.Topic {
	const century = 100 * 365 * 24 * time.Hour
	settings := update.Config.NamedTopic(topic.Name, topic.Settings)
	// Durability needs format level 2. A node at level 1 reads no journal, and reports no syncs as a
	// follower.
	settings.Durable = settings.Durable && update.Image.Level() >= format.Level2
	if topic.Deleted() {
		settings.Delete, settings.MinCompactionLag, settings.MaxCompactionLag = false, century, -1
	}
	return settings
}

// endRenamed ends the replicas of a topic that was deleted or undeleted. Both change the topic's name.
// Apply then adds replicas under the new name, and those take over the logs.
func (m *Manager) endRenamed(was, is *metadata.Topic) {
	for p := range m.replicasOf(was) {
		if state := is.Partition(p.id.Partition); !m.assigned(state) {
			p.remove(state)
		} else {
			p.step(lifecycle.Renamed{})
			// The rename closes the log, and that is what stops this replica's writes. So it must run even
			// if the topic gets its old name back at once.
			m.disks.add(diskTask{id: p.id, run: func() {
				_ = m.logs.Rename(p.id, is.Name) // takeOverLog tries again, and logs the error
			}})
		}
		m.forget(p)
	}
}

// takeOverLog renames the replica's log if it still has the topic's earlier name. If that fails, it
// schedules another Open and returns false. The replica stays Opening meanwhile, so elections wait for it.
func (p *Partition) takeOverLog() bool {
	logs := p.manager.logs
	l := logs.Find(p.id)
	if l == nil || l.ID() == p.id {
		return true
	}
	err := logs.Rename(l.ID(), p.id.Topic)
	if err != nil && p.manager.ctx.Err() == nil {
		p.logger().Error("cannot rename a log yet, and will keep trying", "from", l.ID().Topic, "err", err)
		time.AfterFunc(repairRetryDelay, func() { p.runOnDisk(lifecycle.Open, p.open) })
	}
	return err == nil
}
