// Package session serves Fetch: it reads the partitions that a request names, waits until enough
// has arrived, and remembers them for the next request (KIP-227).
//
// A session watches its partitions, and a request looks only at those that changed. A request
// without a session gets one that ends with it, so there is one path.
package session

import (
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/metacache"
	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/internal/random"
)

const (
	// Session epochs with a meaning of their own.
	openEpoch  = 0
	closeEpoch = -1

	// abandonedAfter is how long an unused session is kept.
	abandonedAfter = 2 * time.Minute
	// maxCachedPartitions bounds the partitions of all kept sessions together.
	// Those of followers may grow on to twice as many.
	maxCachedPartitions = 1 << 20
	// maxKeptNameBytes is more than any topic's name has.
	maxKeptNameBytes = 255
)

// A Cache holds a broker's fetch sessions.
type Cache struct {
	metadata *metacache.Cache
	replicas *replica.Manager
	random   *rand.Rand // for session ids; guarded by mu

	mu         sync.Mutex // guards the fields below, and each session's lease
	sessions   map[int32]*session
	partitions int
}

// A lease is the part of a session that the cache manages.
type lease struct {
	id        int32 // 0 if the session is not kept
	nextEpoch int32
	inUse     bool
	lastUsed  time.Time
	counted   int // its share of Cache.partitions
}

// NewCache returns an empty cache.
func NewCache(cache *metacache.Cache, replicas *replica.Manager, source *random.Source) *Cache {
	return &Cache{metadata: cache, replicas: replicas, random: rand.New(source), sessions: make(map[int32]*session)}
}

// Len is the number of kept sessions.
func (c *Cache) Len() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.sessions)
}

// acquire returns the session that req opens or continues, for the use of req alone.
func (c *Cache) acquire(req *kmsg.FetchRequest, principal string, follower bool, now time.Time) (*session, *kerr.Error) {
	if req.SessionID == 0 && req.SessionEpoch == closeEpoch {
		return newSession(req, principal, follower), nil
	}
	named := 0
	for _, topic := range req.Topics {
		named += len(topic.Partitions)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.sessions[req.SessionID]
	if s != nil && s.principal != principal {
		s = nil // so that nobody can list or close another's session by guessing its id
	}
	if req.SessionEpoch == openEpoch || req.SessionEpoch == closeEpoch {
		if s != nil {
			c.dropLocked(s)
		}
		s = newSession(req, principal, follower)
		if req.SessionEpoch == openEpoch && named > 0 && c.makeRoomLocked(follower, named, now) {
			c.keepLocked(s)
		}
		return s, nil
	}
	switch {
	case s == nil:
		return nil, kerr.FetchSessionIDNotFound
	case s.inUse || s.nextEpoch != req.SessionEpoch:
		return nil, kerr.InvalidFetchSessionEpoch
	case s.byID != usesTopicIDs(req):
		c.dropLocked(s)
		return nil, kerr.FetchSessionTopicIDError
	}
	s.inUse, s.nextEpoch = true, s.nextEpoch%math.MaxInt32+1
	return s, nil
}

// release ends a request's use of s, and returns the id under which it can be continued, or 0.
func (c *Cache) release(s *session, now time.Time) int32 {
	if !s.wasKept {
		s.close()
		return 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s.inUse, s.lastUsed = false, now
	if s.id != 0 {
		c.partitions += len(s.entries) - s.counted
		s.counted = len(s.entries)
	}
	limit := maxCachedPartitions
	if s.follower {
		limit *= 2
	}
	if s.id == 0 || len(s.entries) == 0 || s.longName || c.partitions > limit {
		c.dropLocked(s)
	}
	return s.id
}

func (c *Cache) keepLocked(s *session) {
	for s.id == 0 || c.sessions[s.id] != nil {
		s.id = c.random.Int32()
	}
	s.wasKept, s.inUse, s.nextEpoch = true, true, 1
	c.sessions[s.id] = s
}

// dropLocked forgets s. If a request is using it, that closes it on release.
func (c *Cache) dropLocked(s *session) {
	delete(c.sessions, s.id)
	c.partitions -= s.counted
	s.id, s.counted = 0, 0
	if !s.inUse {
		s.close()
	}
}

// makeRoomLocked drops abandoned sessions and reports whether another fits. Replication matters
// more than any consumer, so a follower displaces the one that was used least recently.
func (c *Cache) makeRoomLocked(follower bool, partitions int, now time.Time) bool {
	var oldest *session
	for _, s := range c.sessions {
		switch {
		case !s.inUse && now.Sub(s.lastUsed) > abandonedAfter:
			c.dropLocked(s)
		case !s.follower && (oldest == nil || s.lastUsed.Before(oldest.lastUsed)):
			oldest = s
		}
	}
	slots := c.metadata.Config().FetchSessionCacheSlots
	if follower && oldest != nil && len(c.sessions) >= slots {
		c.dropLocked(oldest)
	}
	return len(c.sessions) < slots && c.partitions+partitions <= maxCachedPartitions
}
