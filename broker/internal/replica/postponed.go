package replica

import (
	"maps"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/log"
)

// RetryDelay is the pause before work that ran out of space or descriptors is tried again.
const RetryDelay = 500 * time.Millisecond

// Postponed reports that some logs could not be created yet, for lack of space or descriptors, or
// are being mended. The next Apply tries again, even if its image is the same. Only Apply's
// goroutine may ask.
func (m *Manager) Postponed() bool { return len(m.postponed) > 0 || m.mending.active() }

// withPostponed adds the postponed replicas that still belong here.
func (m *Manager) withPostponed(assignments []assignment, image *metadata.Image, cfg *config.Config) []assignment {
	if len(m.postponed) == 0 {
		return assignments
	}
	waiting := maps.Clone(m.postponed)
	for _, a := range assignments {
		delete(waiting, a.id)
	}
	for id := range waiting {
		topic := image.TopicByID(id.TopicID)
		if state := topic.Partition(id.Partition); state != nil && slices.Contains(state.Replicas, m.self) {
			settings := m.resolve(cfg.NamedTopic(topic.Name, topic.Settings), id.Partition)
			assignments = append(assignments, assignment{id: id, state: state, settings: settings})
		}
	}
	return assignments
}

// postpone notes the assignments that got no replica, and returns the others.
func (m *Manager) postpone(assignments []assignment) []assignment {
	m.postponed = map[log.ID]bool{}
	return slices.DeleteFunc(assignments, func(a assignment) bool {
		if a.replica == nil {
			m.postponed[a.id] = true
		}
		return a.replica == nil
	})
}
