package replica

import (
	"errors"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/iomutex"
	"github.com/ottla-dev/ottla/log"
)

// diskWorkers is how many logs are created, or change their role, at a time.
const diskWorkers = 16

// An assignment is a replica that the metadata places on this broker.
type assignment struct {
	id       log.ID
	state    *metadata.Partition
	settings *Settings
	replica  *Partition // nil until it is opened
}

// Apply brings the replicas in line with image, passes those whose state changed or that were
// removed to prepare, and then publishes image. Only one goroutine may call it, and the first image
// must include this broker's registration: older metadata could make it lead, or delete, what it
// should not.
func (m *Manager) Apply(image *metadata.Image, prepare func(metadata.Delta, []*Partition)) {
	update := m.metadata.Prepare(image)
	delta, cfg := update.Delta, update.Config
	m.leaderThrottles.setRates(cfg.LeaderThrottledRate, cfg.Balancing.Rate)
	m.followerThrottles.setRates(cfg.FollowerThrottledRate, cfg.Balancing.Rate)
	first := m.metadata.Image().Index() == 0
	if first {
		m.deleteStrays(image, cfg)
	}

	// Removals come first: a topic that was created again needs the directory's name.
	assignments, removed := m.sort(delta, cfg)
	if first {
		m.expectTrusted(assignments)
	}
	replaced := m.renewMended(assignments, removed)
	assignments = m.withPostponed(assignments, image, cfg)
	inParallel(removed, func(p **Partition) {
		m.watchStep((*p).id, func() { (*p).remove(); m.deleteLog((*p).id) })
	})
	for _, p := range removed {
		m.forget(p)
	}
	inParallel(assignments, func(a *assignment) {
		m.watchStep(a.id, func() {
			if a.replica == nil {
				a.replica = m.open(a)
			}
			if a.replica != nil {
				a.replica.setState(a.state)
			}
		})
	})
	assignments = m.postpone(assignments)
	changed := slices.Concat(removed, replaced)
	for _, a := range assignments {
		m.adopt(a.replica)
		changed = append(changed, a.replica)
	}
	m.reconfigure(image, delta, cfg)
	m.metadata.Publish(update)
	prepare(delta, changed)
	if delta.Brokers {
		m.reconsiderAll()
	}
	if first {
		signal(m.checkNow) // a replica may be waited for, and an unclean election would pass it over
	}
}

// sort finds the changed partitions that belong here, and the replicas that no longer do.
func (m *Manager) sort(delta metadata.Delta, cfg *config.Config) (kept []assignment, removed []*Partition) {
	for _, topic := range delta.Deleted {
		removed = slices.AppendSeq(removed, m.replicasOf(topic))
	}
	for _, change := range delta.Changed {
		topic := change.Topic
		settings := sync.OnceValue(func() config.Topic { return cfg.NamedTopic(topic.Name, topic.Settings) })
		for _, index := range change.Partitions {
			a := assignment{
				id:      log.ID{Topic: topic.Name, TopicID: topic.ID, Partition: index},
				state:   topic.Partition(index),
				replica: m.Find(topic.ID, index),
			}
			switch here := slices.Contains(a.state.Replicas, m.self); {
			case here && a.replica == nil:
				a.settings = m.resolve(settings(), index)
				kept = append(kept, a)
			case here:
				kept = append(kept, a)
			case a.replica != nil:
				removed = append(removed, a.replica)
			}
		}
	}
	return kept, removed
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

func (m *Manager) resolve(topic config.Topic, partition int32) *Settings {
	return &Settings{
		Topic:               topic,
		ThrottledAsLeader:   topic.LeaderThrottled.Contains(partition, m.self),
		ThrottledAsFollower: topic.FollowerThrottled.Contains(partition, m.self),
	}
}

// open finds or creates the log of a replica. Nobody else can see the replica yet. It returns nil
// if the log has to wait for space or descriptors.
func (m *Manager) open(a *assignment) *Partition {
	p := &Partition{manager: m, id: a.id, appendMu: iomutex.New(), state: a.state}
	p.settings.Store(a.settings)
	var err error
	if p.log = m.logs.Get(a.id); p.log != nil {
		p.log.SetRemovalLimit(0) // before Configure lets the cleaner in
		p.log.Configure(a.settings.Topic)
		err = p.log.Err()
	} else {
		p.log, err = m.logs.Create(a.id, a.settings.Topic)
	}
	// A leader that has followers gives up its place instead, so that one of them serves meanwhile.
	if errors.Is(err, log.ErrExhausted) && (a.state.Leader != m.self || len(a.state.ISR) == 1) {
		if !m.postponed[a.id] {
			m.logger.Error("cannot create a log yet, and will keep trying",
				"topic", a.id.Topic, "partition", a.id.Partition, "err", err)
		}
		return nil
	}
	if err != nil {
		p.awaitsRoom = p.log == nil && errors.Is(err, log.ErrExhausted)
		if p.log == nil || !p.log.Health().NeedsSource() {
			p.mendFrom = time.Now().Add(mendRetry)
		}
		p.fail(err)
	}
	return p
}

// adopt makes a replica visible to requests, unless it is already.
func (m *Manager) adopt(p *Partition) {
	if p.traffic != nil {
		return
	}
	traffic, _ := m.topics.LoadOrStore(p.id.TopicID, &Traffic{Topic: p.id.Topic})
	p.traffic = traffic.(*Traffic)
	p.traffic.replicas++
	m.partitions.Store(key{topicID: p.id.TopicID, partition: p.id.Partition}, p)
}

func (m *Manager) forget(p *Partition) {
	m.partitions.Delete(key{topicID: p.id.TopicID, partition: p.id.Partition})
	if p.traffic.replicas--; p.traffic.replicas == 0 {
		m.topics.Delete(p.id.TopicID)
	}
}

// reconfigure gives the logs the settings that delta may have changed.
func (m *Manager) reconfigure(image *metadata.Image, delta metadata.Delta, cfg *config.Config) {
	var topics []*metadata.Topic
	if delta.Settings {
		topics = slices.Collect(image.Topics())
	}
	for _, change := range delta.Changed {
		if change.Settings && !delta.Settings {
			topics = append(topics, change.Topic)
		}
	}
	for _, topic := range topics {
		settings := cfg.NamedTopic(topic.Name, topic.Settings)
		for p := range m.replicasOf(topic) {
			if p.log != nil && p.Settings().Topic != settings {
				p.settings.Store(m.resolve(settings, p.id.Partition))
				m.watchStep(p.id, func() { p.log.Configure(settings) }) // which may sync
				p.reconsider(time.Now())
			}
		}
	}
}

// deleteStrays removes the logs that were deleted or moved away while this broker was down, and
// unfinished copies of compacted logs.
func (m *Manager) deleteStrays(image *metadata.Image, cfg *config.Config) {
	for _, stray := range m.logs.Logs() {
		id := stray.ID()
		topic := image.TopicByID(id.TopicID)
		switch state := topic.Partition(id.Partition); {
		case state == nil || !slices.Contains(state.Replicas, m.self):
			m.logger.Info("deleting a log that no longer belongs to this broker",
				"topic", id.Topic, "partition", id.Partition)
			m.deleteLog(id)
		case state.Leader == metadata.NoLeader: // whatever is here may be all that is left
		case slices.Contains(state.Adding, m.self) && !m.trusted(state) && cfg.Topic(topic.Settings).Compact:
			// It may have been moved away and back, and no tombstone or marker waited for it in between.
			m.logger.Info("starting the copy of a compacted log again", "topic", id.Topic, "partition", id.Partition)
			m.deleteLog(id)
		}
	}
}

// expectTrusted names the logs that an election counts on, since the logs' own catalog lacks those
// that were never synced. An empty one in their place could have a shorter log elected.
func (m *Manager) expectTrusted(assignments []assignment) {
	for _, a := range assignments {
		if m.trusted(a.state) {
			m.logs.Expect(a.id)
		}
	}
}

// trusted reports whether an election may count on this broker's replica.
func (m *Manager) trusted(p *metadata.Partition) bool {
	return slices.Contains(p.ISR, m.self) || slices.Contains(p.ELR, m.self) || slices.Contains(p.LastKnownELR, m.self)
}

func (m *Manager) deleteLog(id log.ID) {
	if m.logs.Get(id) == nil {
		return
	}
	if err := m.logs.Delete(id); err != nil {
		m.logger.Error("cannot delete a log; the next start tries again",
			"topic", id.Topic, "partition", id.Partition, "err", err)
	}
}

func inParallel[T assignment | *Partition](items []T, work func(*T)) {
	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(diskWorkers, len(items)) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(items)); i = next.Add(1) - 1 {
				work(&items[i])
			}
		})
	}
	workers.Wait()
}
