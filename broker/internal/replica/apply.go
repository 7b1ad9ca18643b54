package replica

import (
	"context"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/metacache"
	"github.com/ottla-dev/ottla/broker/internal/replica/lifecycle"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/log"
)

// Apply gives the replicas the roles and settings that image describes, publishes it as the broker's
// current image, and returns what changed. It corresponds to Kafka's ReplicaManager.applyDelta, but does no
// I/O: the workers of each log directory create and delete the logs afterwards.
//
// The first image must include this broker's registration. Older metadata could make the broker lead a
// partition that it no longer leads, or delete a log that it needs.
func (m *Manager) Apply(image *metadata.Image) metadata.Delta {
	m.applying.Lock()
	defer m.applying.Unlock()
	update := m.metadata.Prepare(image)
	delta, cfg := update.Delta, update.Config
	m.leaderThrottles.setRates(cfg.LeaderThrottledRate, cfg.Balancing.Rate)
	m.followerThrottles.setRates(cfg.FollowerThrottledRate, cfg.Balancing.Rate)
	if m.metadata.Image().Index() == 0 {
		m.removeStrays(image)
		m.expectTrusted(image)
		m.forgetUnassigned(image)
	}

	// Deletions come first: a topic that was created again needs the name of the old one's logs.
	var removed []*Partition
	for _, topic := range delta.Deleted {
		for p := range m.replicasOf(topic) {
			p.remove(nil)
			removed = append(removed, p)
		}
	}
	for _, was := range delta.Renamed {
		m.endRenamed(was, image.StoredTopic(was.ID))
	}
	for _, change := range delta.Changed {
		removed = append(removed, m.assign(change.Topic, change.Partitions, update)...)
	}
	m.reconfigure(update)
	m.metadata.Publish(update)

	// Removed replicas stay listed until the image is published, so that LatestState can name their new
	// leaders.
	for _, p := range removed {
		m.forget(p)
	}
	m.announceLocked()
	if delta.Brokers {
		m.recheckLeaders()
	}
	return delta
}

// forgetUnassigned tells the store to forget the missing logs that no longer belong to this broker.
func (m *Manager) forgetUnassigned(image *metadata.Image) {
	for _, id := range m.logs.Missing() {
		if !m.assigned(image.StoredTopic(id.TopicID).Partition(id.Partition)) {
			m.logs.ForgetMissing(id)
		}
	}
}

// assign acts on the given partitions of a topic, and returns the replicas that have moved away.
func (m *Manager) assign(topic *metadata.Topic, partitions []int32, update metacache.Update) (removed []*Partition) {
	settings := sync.OnceValue(func() config.Topic { return settingsOf(topic, update) })
	for _, index := range partitions {
		p, state := m.Find(topic.ID, index), topic.Partition(index)
		switch here := slices.Contains(state.Replicas, m.self); {
		case here && p == nil:
			m.add(log.ID{Topic: topic.Name, TopicID: topic.ID, Partition: index}, state, settings())
		case here:
			p.mu.Lock()
			p.assignLocked(state)
			p.mu.Unlock()
		case p != nil:
			p.remove(state)
			removed = append(removed, p)
		}
	}
	return removed
}

func (m *Manager) add(id log.ID, state *metadata.Partition, settings config.Topic) {
	p := &Partition{manager: m, id: id, topic: m.localTopic(id.TopicID)}
	if p.topic == nil {
		p.topic = newLocalTopic(id.Topic)
		m.topics.Store(id.TopicID, p.topic)
	}
	p.turnChanged.L = &p.mu
	p.settings.Store(p.resolveSettings(settings))

	// The replica is listed before it checks its directory. In the other order it could miss a DirChanged.
	p.mu.Lock()
	defer p.mu.Unlock()
	p.topic.add(p)
	p.assignLocked(state)
	p.locateLocked()
}

// remove ends the replica's service and has its log deleted. state is nil if the partition is gone.
func (p *Partition) remove(state *metadata.Partition) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if state != nil {
		p.state = state
	}
	p.stepLocked(lifecycle.Unassigned{}, nil)
}

func (m *Manager) forget(p *Partition) {
	p.topic.remove(p)
	if p.topic.count == 0 {
		m.topics.Delete(p.id.TopicID)
	}
}

func (m *Manager) replicasOf(topic *metadata.Topic) iter.Seq[*Partition] {
	return func(yield func(*Partition) bool) {
		for index := range topic.PartitionCount() {
			if p := m.Find(topic.ID, index); p != nil && !yield(p) {
				return
			}
		}
	}
}

func (p *Partition) resolveSettings(topic config.Topic) *Settings {
	return p.topic.share(Settings{
		Topic:               topic,
		ThrottledAsLeader:   topic.LeaderThrottled.Contains(p.id.Partition, p.manager.self),
		ThrottledAsFollower: topic.FollowerThrottled.Contains(p.id.Partition, p.manager.self),
	})
}

// reconfigure gives the replicas the settings that an update may have changed.
func (m *Manager) reconfigure(update metacache.Update) {
	var topics []*metadata.Topic
	if update.Delta.Settings || update.Image.Level() != m.metadata.Image().Level() {
		topics = slices.Collect(update.Image.StoredTopics())
	} else {
		for _, change := range update.Delta.Changed {
			if change.Settings {
				topics = append(topics, change.Topic)
			}
		}
	}
	for _, topic := range topics {
		settings := settingsOf(topic, update)
		for p := range m.replicasOf(topic) {
			if p.Settings().Topic != settings {
				p.configure(p.resolveSettings(settings))
			}
		}
	}
}

func (p *Partition) configure(settings *Settings) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.settings.Store(settings)
	// A log that is not open yet gets the settings in useLog.
	if p.life.State().HasLog() {
		p.log.Configure(settings.Topic)
		p.recheckLocked(time.Now())
		p.manager.changed.add(p) // the new settings may change what its fetches say
	}
}

// OnChange sets the function that is called with the replicas whose role, state or directory has changed,
// or that were removed. The function must not block. Its calls never overlap, and each comes only once the
// current image shows the change. After OnChange has returned, the previous function is not called again.
func (m *Manager) OnChange(announce func(changed []*Partition)) {
	m.applying.Lock()
	defer m.applying.Unlock()
	m.announce = announce
}

// announceChanges announces the changes that happen outside Apply, such as a log that has opened or failed.
func (m *Manager) announceChanges() {
	for {
		select {
		case <-m.changed.added:
		case <-m.ctx.Done():
			return
		}
		m.applying.Lock()
		m.announceLocked()
		m.applying.Unlock()
	}
}

func (m *Manager) announceLocked() {
	for changed := m.changed.take(); len(changed) > 0; changed = m.changed.take() {
		m.announce(changed)
		if len(changed) < maxBatch {
			return
		}
	}
}

// AwaitStarted waits until each replica has opened its log, and has resigned if it must. A broker
// that was unfenced sooner could be elected with a log that is damaged or partial.
func (m *Manager) AwaitStarted(ctx context.Context) error {
	for p := range m.All() {
		err := p.await(ctx, lifecycleStepped, func() (bool, error) {
			p.mu.Lock()
			defer p.mu.Unlock()
			return !p.life.Starting(), nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
