// Package session serves Fetch for consumers and followers. It reads the partitions that a request names,
// waits until enough has arrived, and remembers the partitions for the next request (KIP-227). It does the
// work of Kafka's FetchSessionCache and DelayedFetch.
//
// A fetch session watches its partitions, so a request reads only those that have changed, and idle
// partitions cost nothing. A request without a session gets a temporary one, so all fetches take the same
// path.
//
// The Fetch handler in package api makes these calls, which are all defined in this package's fetch.go:
//
//  1. [Cache.Begin] opens or continues the session.
//  2. [Fetch.Limit], if a quota applies, lowers the size of the reply.
//  3. [Fetch.Read] calls [replica.Partition.Fetch] for each partition that has changed, and says whether to
//     answer now.
//  4. [Fetch.Wait], if it is too early to answer, reads again after each change.
//  5. [Fetch.Finish] passes on the partitions for the reply. It must follow every Begin that succeeded.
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
	// In a request, these session epochs open a new session, and close one or do without.
	openEpoch  = 0
	closeEpoch = -1

	// idleExpiry is how long a session must have been unused before it may be dropped for a new one.
	idleExpiry = 2 * time.Minute
	// maxCachedPartitions bounds the partitions of all cached sessions together. A follower's session that
	// is already cached may grow until the total is twice that.
	maxCachedPartitions = 1 << 20
	// maxCachedNameBytes is longer than any valid topic name. A session with a longer name is not cached.
	maxCachedNameBytes = 255
)

// A Cache holds a broker's fetch sessions.
type Cache struct {
	metadata *metacache.Cache
	replicas *replica.Manager
	random   *rand.Rand // for session ids; protected by mu

	mu         sync.Mutex // protects the fields below, and each session's cacheState
	sessions   map[int32]*session
	partitions int
}

// A cacheState is the part of a session that the cache manages.
type cacheState struct {
	id                int32 // 0 if the session is not cached
	nextEpoch         int32
	inUse             bool
	lastUsed          time.Time
	countedPartitions int // its share of Cache.partitions
}

// NewCache returns an empty cache.
func NewCache(cache *metacache.Cache, replicas *replica.Manager, source *random.Source) *Cache {
	return &Cache{metadata: cache, replicas: replicas, random: rand.New(source), sessions: make(map[int32]*session)}
}

// Len is the number of cached sessions.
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
		// Otherwise a client could read or close another's session by guessing its id.
		s = nil
	}
	if req.SessionEpoch == openEpoch || req.SessionEpoch == closeEpoch {
		if s != nil {
			c.dropLocked(s)
		}
		s = newSession(req, principal, follower)
		if req.SessionEpoch == openEpoch && named > 0 {
			fits := c.makeRoomLocked(follower, named, now)
			if fits {
				c.addLocked(s)
			}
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
	s.inUse = true
	s.nextEpoch = s.nextEpoch%math.MaxInt32 + 1
	return s, nil
}

// release ends a request's use of s, and returns the id under which it can be continued, or 0.
func (c *Cache) release(s *session, now time.Time) int32 {
	if !s.wasCached {
		s.close()
		return 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s.inUse, s.lastUsed = false, now
	if s.id != 0 {
		c.partitions += len(s.entries) - s.countedPartitions
		s.countedPartitions = len(s.entries)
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

func (c *Cache) addLocked(s *session) {
	for s.id == 0 || c.sessions[s.id] != nil {
		s.id = c.random.Int32()
	}
	s.wasCached, s.inUse, s.nextEpoch = true, true, 1
	c.sessions[s.id] = s
}

// dropLocked removes s from the cache. If a request is using s, release closes it later.
func (c *Cache) dropLocked(s *session) {
	delete(c.sessions, s.id)
	c.partitions -= s.countedPartitions
	s.id, s.countedPartitions = 0, 0
	if !s.inUse {
		s.close()
	}
}

// makeRoomLocked drops the expired sessions, and reports whether another fits. Replication matters more
// than any consumer, so in a full cache a follower evicts the consumer's session that was used least
// recently.
func (c *Cache) makeRoomLocked(follower bool, partitions int, now time.Time) bool {
	var oldest *session
	for _, s := range c.sessions {
		switch {
		case !s.inUse && now.Sub(s.lastUsed) > idleExpiry:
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
