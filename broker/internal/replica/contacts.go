package replica

import (
	"slices"
	"sync"
	"time"
)

// slowAfter is how long a read for a follower may take before this broker takes the delay for its own
// fault.
const slowAfter = time.Second

// contacts records, for each follower broker, when it last fetched and whether this broker was slow to read
// for it. The ISR check uses that to tell a follower that lags from one that the leader has delayed.
type contacts struct {
	mu      sync.Mutex
	brokers map[int32]*contact
}

type contact struct {
	lastFetch    time.Time   // when its last fetch arrived
	reads        []time.Time // the start of each read that is under way for it, one for each connection
	lastSlowRead time.Time   // when a read that took longer than slowAfter last ended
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
	c.lastFetch = now
	c.reads = append(c.reads, now)
	m.outOfContact.Store(false)
}

// EndRead notes the end of the read for a follower that began at the given time.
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
	if now := time.Now(); now.Sub(began) > slowAfter {
		c.lastSlowRead = now
	}
}

// delayedByLeader reports whether a slow read on this broker has delayed a follower since the given time,
// which is replica.lag.time.max.ms ago.
func (c *contacts) delayedByLeader(follower int32, since, now time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	contact := c.brokers[follower]
	if contact == nil {
		return false
	}
	// A read that never ends counts for two such periods only. After the first, its log directory is
	// stalled and is no longer read. The follower then has the second to catch up in the other directories.
	period := now.Sub(since)
	oldest := since.Add(-period)
	// With a short period, the follower would be removed from the ISR before a read had taken slowAfter.
	slow := min(slowAfter, period/4)
	return contact.lastSlowRead.After(since) || slices.ContainsFunc(contact.reads, func(began time.Time) bool {
		return now.Sub(began) > slow && began.After(oldest)
	})
}

// heardSince reports whether a follower has fetched anything since the given time.
func (c *contacts) heardSince(follower int32, since time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	contact := c.brokers[follower]
	return contact != nil && contact.lastFetch.After(since)
}

func (c *contacts) lastHeard() (last time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, contact := range c.brokers {
		if contact.lastFetch.After(last) {
			last = contact.lastFetch
		}
	}
	return last
}
