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
// partitions report their changes from any goroutine.
type session struct {
	lease
	wasKept   bool
	byID      bool
	follower  bool
	longName  bool          // it has one that is not worth keeping
	principal string        // who opened it
	acls      metadata.ACLs // that its entries were last judged by
	entries   map[Key]*Entry
	// active are the entries that the next request must look at, the longest unserved first.
	active []*Entry
	// answered is scratch space for the entries of a reply.
	answered []*Entry
	// commitsCanWait is set for a follower that serves no consumers.
	commitsCanWait atomic.Bool

	mu      sync.Mutex
	changed []*Entry // since they were last moved to active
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

	session   *session
	partition *replica.Partition // that it watches; nil if there is none here
	position  replica.Position
	maxBytes  int

	reported  atomic.Bool // it is in session.changed
	active    bool        // it is in session.active
	forgotten bool
	counted   bool // this request's position has reached the partition
	told      marks
}

// marks is what a client has been told about a partition, and need not be told again.
type marks struct {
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

// update takes the partitions that a request adds, moves or forgets.
func (s *session) update(req *kmsg.FetchRequest, incremental bool) {
	for _, topic := range req.Topics {
		s.longName = s.longName || len(topic.Topic) > maxKeptNameBytes
		for i := range topic.Partitions {
			p := &topic.Partitions[i]
			key := Key{Topic: topic.Topic, TopicID: topic.TopicID, Partition: p.Partition}
			e := s.entries[key]
			if e == nil {
				e = &Entry{Key: key, session: s}
				s.entries[key] = e
			}
			if e.position.LeaderEpoch != p.CurrentLeaderEpoch {
				e.told = marks{}
			}
			e.maxBytes = int(p.PartitionMaxBytes)
			e.position = replica.Position{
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
		e.reported.Store(false)
		s.activate(e)
	}
	clear(s.changed)
	s.changed = s.changed[:0]
}

// reconsider activates every entry when the ACLs have changed, so that a consumer hears of a lost
// right even on a partition that is idle.
func (s *session) reconsider(acls metadata.ACLs) {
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

// Changed implements [replica.Watcher]. The next read looks at the entry, but only a change that
// may be worth an answer prompts that read.
func (e *Entry) Changed(event replica.Event) {
	s := e.session
	if !e.reported.Load() && !e.reported.Swap(true) {
		s.mu.Lock()
		s.changed = append(s.changed, e)
		s.mu.Unlock()
	}
	if event == replica.Gathered || event == replica.Committed && s.commitsCanWait.Load() {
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

func (e *Entry) marks() marks {
	return marks{
		known:         true,
		highWatermark: e.HighWatermark,
		lastStable:    e.LastStable,
		logStart:      e.LogStart,
		removalLimit:  e.RemovalLimit,
	}
}

// redirects reports whether the client has to act before this partition can give it records.
func (e *Entry) redirects() bool { return e.Err != nil || e.Diverged || e.PreferredReplica >= 0 }
