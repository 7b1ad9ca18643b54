package replica

import (
	"slices"
	"sync"
	"time"
)

// A fetch that keeps this broker busy for longer than stallAfter shows a fault of our own.
const stallAfter = time.Second

// contacts records how the fetches of each follower broker are going.
type contacts struct {
	mu      sync.Mutex
	brokers map[int32]*contact
}

type contact struct {
	heard   time.Time   // when its last fetch arrived
	reads   []time.Time // when the reads began that are under way for it, one for each connection
	stalled time.Time   // when such a read last took too long
}

// BeginRead notes that this broker starts reading for a follower. EndRead must follow.
func (m *Manager) BeginRead(follower int32, now time.Time) {
	if m.metadata.Image().Broker(follower) == nil {
		return
	}
	m.contacts.mu.Lock()
	defer m.contacts.mu.Unlock()
	c := m.contacts.brokers[follower]
	if c == nil {
		c = new(contact)
		m.contacts.brokers[follower] = c
	}
	c.heard, c.reads = now, append(c.reads, now)
	m.unheard.Store(false)
}

// EndRead ends the read for a follower that began at the given time.
func (m *Manager) EndRead(follower int32, began time.Time) {
	m.contacts.mu.Lock()
	defer m.contacts.mu.Unlock()
	c := m.contacts.brokers[follower]
	if c == nil {
		return
	}
	if i := slices.Index(c.reads, began); i >= 0 {
		c.reads = slices.Delete(c.reads, i, i+1)
	}
	if now := time.Now(); now.Sub(began) > stallAfter {
		c.stalled = now
	}
}

// keptWaiting reports whether a follower has been held up by this broker since the given time.
func (c *contacts) keptWaiting(follower int32, since, now time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	contact := c.brokers[follower]
	if contact == nil {
		return false
	}
	// A read that never ends is no excuse for ever. After one period its directory counts as stalled
	// and is no longer read, and the follower gets a second period to catch up elsewhere.
	period := now.Sub(since)
	oldest := since.Add(-period)
	// With a short period the follower would otherwise be out before the read looked slow.
	slow := min(stallAfter, period/4)
	return contact.stalled.After(since) || slices.ContainsFunc(contact.reads, func(began time.Time) bool {
		return now.Sub(began) > slow && began.After(oldest)
	})
}

// heardSince reports whether a follower has fetched anything since the given time.
func (c *contacts) heardSince(follower int32, since time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	contact := c.brokers[follower]
	return contact != nil && contact.heard.After(since)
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
