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

// OfDeletedTopic reports whether the replica's topic is kept after its deletion. It leads and follows
// like any other, but clients cannot reach it.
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

// settingsOf returns the settings in effect for a topic. A deleted one loses no record to retention
// or compaction while nobody can read it.
func settingsOf(topic *metadata.Topic, update metacache.Update) config.Topic {
	const century = 100 * 365 * 24 * time.Hour
	settings := update.Config.NamedTopic(topic.Name, topic.Settings)
	// The first release reads no journal, and its followers report no syncs.
	settings.Durable = settings.Durable && update.Image.Level() >= format.Level2
	if topic.Deleted() {
		settings.Delete, settings.MinCompactionLag, settings.MaxCompactionLag = false, century, -1
	}
	return settings
}

// endRenamed ends the replicas of a topic that was deleted or undeleted, so that new ones can take
// their logs over.
func (m *Manager) endRenamed(was, is *metadata.Topic) {
	for p := range m.replicasOf(was) {
		if state := is.Partition(p.id.Partition); !m.assigned(state) {
			p.remove(state)
		} else {
			p.step(lifecycle.Renamed{})
			// Even if the name comes back at once: closing the log is what ends this replica's writes.
			m.disks.add(diskTask{id: p.id, run: func() {
				_ = m.logs.Rename(p.id, is.Name) // the new replica tries again, and reports it
			}})
		}
		m.forget(p)
	}
}

// takeOverLog gives the replica's name to a log that has its topic's earlier one. If that fails, the
// replica stays Opening, so that elections wait for it, and tries again.
func (p *Partition) takeOverLog() bool {
	logs := p.manager.logs
	l := logs.Find(p.id)
	if l == nil || l.ID() == p.id {
		return true
	}
	err := logs.Rename(l.ID(), p.id.Topic)
	if err != nil && p.manager.ctx.Err() == nil {
		p.logger().Error("cannot rename a log yet, and will keep trying", "from", l.ID().Topic, "err", err)
		time.AfterFunc(repairRetryDelay, func() { p.onDisk(lifecycle.Open, p.open) })
	}
	return err == nil
}
