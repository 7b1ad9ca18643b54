package api

import (
	"strings"
	"sync"
	"time"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// fencedListingTime is how long Metadata responses to librdkafka keep listing a broker after it was
// fenced. It is about as long as Kafka takes to notice that a broker is dead. From version 2.10 on,
// librdkafka tears down a broker as soon as it is not listed, and can hang if it was still using that
// broker as a leader or a coordinator (librdkafka issues 5476 and 5511).
const fencedListingTime = 9 * time.Second

// isLibrdkafka recognises that library, and the clients built on it, by the software name and version in
// their ApiVersions request.
func isLibrdkafka(name, version string) bool {
	return strings.Contains(name+" "+version, "rdkafka") || strings.HasPrefix(name, "confluent-kafka")
}

// fencedBrokers remembers when this node first saw each fenced broker as fenced. The metadata does not
// record that time, so a node that has just started treats all of them as just fenced. That is the safer
// error: listing a broker for too long costs a client some refused connections, but dropping it too early
// can hang the client.
type fencedBrokers struct {
	mu       sync.Mutex
	fencedAt map[int32]time.Time // of the brokers that are fenced
}

// TrackFencedBrokers must be called with each metadata image in which a broker has changed.
func (b *BrokerHandler) TrackFencedBrokers(image *metadata.Image) {
	f := &b.fencedBrokers
	f.mu.Lock()
	defer f.mu.Unlock()
	next := make(map[int32]time.Time)
	for _, broker := range image.Brokers() {
		if isLive(broker) {
			continue
		}
		at, noted := f.fencedAt[broker.ID]
		if !noted {
			at = time.Now()
		}
		next[broker.ID] = at
	}
	f.fencedAt = next
}

// recentlyFenced reports whether a fenced broker may have been serving less than fencedListingTime ago.
func (f *fencedBrokers) recentlyFenced(id int32) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	at, noted := f.fencedAt[id] // missing while the image that fenced it is still being applied
	return !noted || time.Since(at) < fencedListingTime
}
