package api

import (
	"time"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/protocol"
)

const (
	// noteProducerInterval is how often a connection that keeps writing to one topic is recorded again.
	noteProducerInterval = 10 * time.Second
	maxNotedClientID     = 200
)

// A producerNote is the last time that a connection was recorded as a producer, and for which topic.
type producerNote struct {
	clientID string // from the connection's first request
	topic    *replica.Traffic
	at       time.Time
}

// noteProducer records that this client writes to the topic, for [protocol.ListProducers]. It does so
// only when the topic changes or noteProducerInterval has passed, to keep that work out of most produces.
func (c *call) noteProducer(topic *replica.Traffic) {
	if note := &c.producerNote; note.topic != topic || c.received.Sub(note.at) > noteProducerInterval {
		note.topic, note.at = topic, c.received
		producer := protocol.Producer{ClientID: note.clientID, Host: c.host, Principal: c.client.Principal}
		topic.Producers.Note(producer, c.received)
	}
}
