package replica

import (
	"sync"
	"time"
)

// A fetch that keeps this broker busy for longer than stallAfter shows a fault of our own.
const stallAfter = time.Second

// contacts records how the fetches of each follower broker are going.
type contacts struct {
	mu      sync.Mutex
	brokers map[int32]contact
}

type contact struct {
	heard   time.Time // when its last fetch arrived
	busy    time.Time // since when we have been reading for it; zero if we are not
	stalled time.Time // when such a read last took too long
}

// Serving notes that this broker starts, or with false has finished, reading for a follower.
func (m *Manager) Serving(follower int32, busy bool, now time.Time) {
	if m.metadata.Image().Broker(follower) == nil {
		return
	}
	m.contacts.mu.Lock()
	defer m.contacts.mu.Unlock()
	if m.contacts.brokers == nil {
		m.contacts.brokers = make(map[int32]contact)
	}
	c := m.contacts.brokers[follower]
	switch {
	case busy:
		c.heard, c.busy = now, now
		m.isolated.Store(false)
	case !c.busy.IsZero() && now.Sub(c.busy) > stallAfter:
		c.stalled, c.busy = now, time.Time{}
	default:
		c.busy = time.Time{}
	}
	m.contacts.brokers[follower] = c
}

// keptWaiting reports whether a follower has been held up by this broker since the given time.
func (c *contacts) keptWaiting(follower int32, since, now time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	contact := c.brokers[follower]
	return contact.stalled.After(since) || !contact.busy.IsZero() && now.Sub(contact.busy) > stallAfter
}

func (c *contacts) lastHeard() (last time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, contact := range c.brokers {
		if contact.heard.After(last) {
			last = contact.heard
		}
	}
	return last
}
