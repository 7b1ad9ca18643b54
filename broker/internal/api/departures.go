package api

import (
	"strings"
	"sync"
	"time"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// departureGrace is how long Metadata goes on listing a fenced broker to librdkafka, and about how
// long Kafka takes to notice that one is dead. From 2.10 on, that library tears down a broker as
// soon as it is not listed, and can hang if it was still using it as a leader or a coordinator
// (its issues 5476 and 5511).
const departureGrace = 9 * time.Second

// isLibrdkafka knows the library, and the clients built on it, by what they say in ApiVersions.
func isLibrdkafka(name, version string) bool {
	return strings.Contains(name+" "+version, "rdkafka") || strings.HasPrefix(name, "confluent-kafka")
}

// departures remembers when each broker that this node saw serving was fenced.
type departures struct {
	mu       sync.Mutex
	fencedAt map[int32]time.Time // zero while it serves
}

// NoteBrokers must be given each image in which a broker changed.
func (b *BrokerHandler) NoteBrokers(image *metadata.Image) {
	d := &b.departures
	d.mu.Lock()
	defer d.mu.Unlock()
	next := make(map[int32]time.Time, len(image.Brokers()))
	for _, broker := range image.Brokers() {
		switch at, known := d.fencedAt[broker.ID]; {
		case isLive(broker):
			next[broker.ID] = time.Time{}
		case known && at.IsZero():
			next[broker.ID] = time.Now()
		case known:
			next[broker.ID] = at
		}
	}
	d.fencedAt = next
}

// isRecent reports whether a fenced broker served less than departureGrace ago.
func (d *departures) isRecent(id int32) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	at, known := d.fencedAt[id]
	return known && (at.IsZero() || time.Since(at) < departureGrace)
}
