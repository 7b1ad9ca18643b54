package replica

import (
	"maps"
	"sync"
	"time"

	"github.com/ottla-dev/ottla/protocol"
)

const (
	// producerMemory is how long after its last batch a client counts as a topic's producer.
	producerMemory = 5 * time.Minute
	// maxProducers bounds those that a broker remembers for one topic.
	maxProducers = 32
)

// RecentProducers are the clients that have lately written to a topic on this broker. They are used to warn
// an operator who is about to delete the topic, so the list need not be complete.
type RecentProducers struct {
	mu       sync.Mutex
	lastSeen map[protocol.Producer]time.Time
	sweptAt  time.Time
}

// Note records that a client has written to the topic.
func (r *RecentProducers) Note(producer protocol.Producer, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if now.Sub(r.sweptAt) > time.Second {
		r.sweepLocked(now)
	}
	if r.lastSeen == nil {
		r.lastSeen = map[protocol.Producer]time.Time{}
	}
	if _, known := r.lastSeen[producer]; known || len(r.lastSeen) < maxProducers {
		r.lastSeen[producer] = now
	}
}

func (r *RecentProducers) sweepLocked(now time.Time) {
	r.sweptAt = now
	maps.DeleteFunc(r.lastSeen, func(_ protocol.Producer, at time.Time) bool { return now.Sub(at) > producerMemory })
}

// ProducersOf returns a topic's recent producers in no order, and whether there may be more.
func (m *Manager) ProducersOf(topicID protocol.TopicID, now time.Time) (producers []protocol.Producer, more bool) {
	topic := m.localTopic(topicID)
	if topic == nil {
		return nil, false
	}
	r := &topic.traffic.Producers
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sweepLocked(now)
	for producer := range r.lastSeen {
		producers = append(producers, producer)
	}
	return producers, len(producers) == maxProducers
}
