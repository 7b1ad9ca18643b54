package session

import (
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/protocol"
)

// A session is the set of partitions that one client fetches. One request at a time uses it, while
// partitions announce their changes to it from any goroutine.
//
// A read looks only at the active entries. An entry becomes active when a request names it, or when its
// partition changes: Entry.Changed puts it in changed, and collect moves it from there to active.
// prepareNextRequest makes it inactive again once it has nothing more to send.
type session struct {
	cacheState
	wasCached bool // it is in the cache, or has been
	byID      bool // it names topics by their ids
	follower  bool
	longName  bool          // it has a topic name longer than maxCachedNameBytes
	principal string        // who opened it
	acls      metadata.ACLs // the ACLs that its entries were last checked against
	entries   map[Key]*Entry
	// active are the entries that the next read must look at. Those that got records most recently come
	// last.
	active []*Entry
	// answered is scratch space for the entries of a reply.
	answered []*Entry
	// commitsCanWait is set for a follower that serves no consumers. A new high watermark then does not
	// wake the session, and is sent with the next reply.
	commitsCanWait atomic.Bool

	mu      sync.Mutex // protects changed
	changed []*Entry   // the entries whose partitions have changed since the last collect
	wake    chan struct{}
}

// A Key names a partition as the client does: by the topic's name, or from version 13 by its id.
type Key struct {
	Topic     string
	TopicID   protocol.TopicID
	Partition int32
}

// An Entry is one partition of a session, with the result of its latest read.
type Entry struct {
	Key
	replica.Fetched
	Err error

	session    *session
	partition  *replica.Partition // the replica that it watches; nil if this broker has none
	fetchState replica.FetchState
	maxBytes   int

	queued      atomic.Bool // it is in session.changed
	active      bool        // it is in session.active
	forgotten   bool        // the client has removed it from the session
	alreadyRead bool        // this request has already read the partition: see [replica.Read]
	lastSent    sentOffsets
}

// sentOffsets are the offsets of a partition that a client has been sent. An incremental reply leaves the
// partition out if they have not changed and it has no records or error.
type sentOffsets struct {
	known                                             bool
	highWatermark, lastStable, logStart, removalLimit int64
}

func usesTopicIDs(req *kmsg.FetchRequest) bool { return req.Version >= 13 }

func newSession(req *kmsg.FetchRequest, principal string, follower bool) *session {
	return &session{
		byID:      usesTopicIDs(req),
		follower:  follower,
		principal: principal,
		entries:   make(map[Key]*Entry),
		wake:      make(chan struct{}, 1),
	}
}

// update applies the partitions that a request adds, changes or forgets.
func (s *session) update(req *kmsg.FetchRequest, incremental bool) {
	for _, topic := range req.Topics {
		s.longName = s.longName || len(topic.Topic) > maxCachedNameBytes
		for i := range topic.Partitions {
			p := &topic.Partitions[i]
			key := Key{Topic: topic.Topic, TopicID: topic.TopicID, Partition: p.Partition}
			e := s.entries[key]
			if e == nil {
				e = &Entry{Key: key, session: s}
				s.entries[key] = e
			}
			if e.fetchState.LeaderEpoch != p.CurrentLeaderEpoch {
				e.lastSent = sentOffsets{}
			}
			e.maxBytes = int(p.PartitionMaxBytes)
			e.fetchState = replica.FetchState{
				LeaderEpoch: p.CurrentLeaderEpoch,
				Offset:      p.FetchOffset,
				LastEpoch:   p.LastFetchedEpoch,
				LogStart:    p.LogStartOffset,
				Cleaned:     protocol.OffsetTag(&p.UnknownTags, protocol.CompactionTag),
				Synced:      protocol.OffsetTag(&p.UnknownTags, protocol.SyncedTag),
			}
			s.activate(e)
		}
	}
	if !incremental {
		return
	}
	for _, topic := range req.ForgottenTopics {
		for _, partition := range topic.Partitions {
			key := Key{Topic: topic.Topic, TopicID: topic.TopicID, Partition: partition}
			if e := s.entries[key]; e != nil {
				e.forgotten = true
				e.watch(nil, 0)
				delete(s.entries, key)
			}
		}
	}
}

func (s *session) activate(e *Entry) {
	if !e.active {
		e.active = true
		s.active = append(s.active, e)
	}
}

// collect activates the entries whose partitions have changed. A later change wakes the session.
func (s *session) collect() {
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-s.wake:
	default:
	}
	for _, e := range s.changed {
		e.queued.Store(false)
		s.activate(e)
	}
	clear(s.changed)
	s.changed = s.changed[:0]
}

// activateIfACLsChanged activates every entry when the ACLs have changed, so that a consumer which has lost
// its right to read gets the error even on an idle partition.
func (s *session) activateIfACLsChanged(acls metadata.ACLs) {
	if s.acls == acls {
		return
	}
	s.acls = acls
	for _, e := range s.entries {
		s.activate(e)
	}
}

func (s *session) close() {
	for _, e := range s.entries {
		e.watch(nil, 0)
	}
}

// Changed implements [replica.Watcher]. After any event the next read looks at the entry. Only an event
// that may be a reason to answer wakes a waiting fetch.
func (e *Entry) Changed(event replica.Event) {
	s := e.session
	queued := e.queued.Load() // a load is cheaper than a swap
	if !queued {
		queued = e.queued.Swap(true)
	}
	if !queued {
		s.mu.Lock()
		s.changed = append(s.changed, e)
		s.mu.Unlock()
	}
	if event == replica.AppendedInBurst || event == replica.Committed && s.commitsCanWait.Load() {
		return
	}
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (e *Entry) watch(p *replica.Partition, events replica.Event) {
	if p == e.partition {
		return
	}
	if e.partition != nil {
		e.partition.Unwatch(e)
	}
	e.partition = p
	if p != nil {
		p.Watch(e, events)
	}
}

func (e *Entry) currentOffsets() sentOffsets {
	return sentOffsets{
		known:         true,
		highWatermark: e.HighWatermark,
		lastStable:    e.LastStable,
		logStart:      e.LogStart,
		removalLimit:  e.RemovalLimit,
	}
}

// needsClientAction reports whether the client has to act before this partition can give it records.
func (e *Entry) needsClientAction() bool {
	return e.Err != nil || e.Diverged || e.PreferredReplica >= 0
}
