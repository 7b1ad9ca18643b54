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

// departures remembers when this node first saw each broker fenced. The metadata does not say since
// when a broker has been, so a node that starts takes each to have served until then: a grace that is
// too long costs a client some refused connections, and one that is too short can hang it.
type departures struct {
	mu       sync.Mutex
	fencedAt map[int32]time.Time // of the brokers that are fenced
}

// NoteBrokers must be given each image in which a broker changed.
func (b *BrokerHandler) NoteBrokers(image *metadata.Image) {
	d := &b.departures
	d.mu.Lock()
	defer d.mu.Unlock()
	next := make(map[int32]time.Time)
	for _, broker := range image.Brokers() {
		if isLive(broker) {
			continue
		}
		at, noted := d.fencedAt[broker.ID]
		if !noted {
			at = time.Now()
		}
		next[broker.ID] = at
	}
	d.fencedAt = next
}

// isRecent reports whether a fenced broker may have served less than departureGrace ago.
func (d *departures) isRecent(id int32) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	at, noted := d.fencedAt[id] // not yet, if the image that fenced it is still being applied
	return !noted || time.Since(at) < departureGrace
}
