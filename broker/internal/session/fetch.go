package session

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/log"
)

// maxWait bounds a long poll, whatever the client asks for.
const maxWait = 10 * time.Minute

// Rights say what the sender of a request may do. They are asked again at each read, so a change of the
// ACLs affects a fetch that is already waiting.
type Rights interface {
	Principal() string
	MayRead(topic string) bool
	MayReplicate() bool
}

// A Fetch is one request in progress on its session. [Cache.Begin] fills it in, and [Fetch.Finish] must end
// it.
type Fetch struct {
	cache                *Cache
	session              *session
	rights               Rights // nil allows everything
	unauthorizedFollower bool   // it claims to be a follower, but may not replicate
	seesDeletedTopics    bool   // it is from a broker, which may read deleted topics
	metered              bool   // a quota counts each byte of the reply
	noRecords            bool   // the quota allows no records at all
	reader               replica.Reader
	events               replica.Event
	incremental          bool
	minBytes             int
	maxBytes             int
	deadline             time.Time
	nextImage            <-chan struct{}
}

// Begin opens or continues the request's session. An error is the answer to the whole request.
func (c *Cache) Begin(f *Fetch, req *kmsg.FetchRequest, rights Rights, now time.Time) *kerr.Error {
	cfg := c.metadata.Config()
	*f = Fetch{
		cache:       c,
		rights:      rights,
		reader:      readerOf(req),
		events:      replica.Committed,
		incremental: req.SessionEpoch != openEpoch && req.SessionEpoch != closeEpoch,
		maxBytes:    min(int(req.MaxBytes), cfg.FetchMaxBytes),
		deadline:    now.Add(min(time.Duration(req.MaxWaitMillis)*time.Millisecond, maxWait)),
	}
	f.minBytes = min(int(req.MinBytes), f.maxBytes)
	f.checkFollower()
	if f.FromFollower() {
		f.events |= replica.Appended | replica.AppendedInBurst
	}
	f.seesDeletedTopics = f.FromFollower() || req.ReplicaState.ID == debugReplica && (rights == nil || rights.MayReplicate())
	var principal string
	if rights != nil {
		principal = rights.Principal()
	}
	var err *kerr.Error
	f.session, err = c.acquire(req, principal, f.FromFollower(), now)
	if err != nil {
		return err
	}
	f.session.commitsCanWait.Store(f.FromFollower() && !cfg.RackAwareReplicaSelector)
	f.session.update(req, f.incremental)
	return nil
}

// checkFollower treats a request as a consumer's if it claims to be a follower's without the right to
// replicate. All its partitions are then refused, and its fetch offsets never reach the leader's tracker.
func (f *Fetch) checkFollower() {
	if f.rights != nil && f.FromFollower() && !f.rights.MayReplicate() {
		f.reader.Follower, f.unauthorizedFollower = -1, true
	}
}

// Limit lowers the size of the reply for a client with a quota. The reply then does not end in a partial
// batch, which the client would be charged for and throw away. With 0 the reply has no records, and is sent
// at once.
func (f *Fetch) Limit(bytes int) {
	f.metered = true
	f.maxBytes, f.minBytes = min(f.maxBytes, bytes), min(f.minBytes, bytes)
	f.noRecords = bytes == 0
}

// debugReplica is the replica id with which Kafka's verification tool reads any replica. A broker that
// patches a damaged log reads with it too.
const debugReplica = -2

func readerOf(req *kmsg.FetchRequest) replica.Reader {
	id := req.ReplicaID
	if req.Version >= 15 {
		id = req.ReplicaState.ID
	}
	if id >= 0 {
		return replica.Reader{Follower: id, BrokerEpoch: req.ReplicaState.Epoch, Limit: log.ToEnd}
	}
	reader := replica.Reader{
		Follower:   -1,
		Limit:      log.ToHighWatermark,
		AnyReplica: req.Version >= 11 || id == debugReplica,
		Rack:       req.Rack,
	}
	if req.IsolationLevel == 1 {
		reader.Limit = log.ToLastStable
	}
	return reader
}

// FromFollower reports whether another broker sent the request.
func (f *Fetch) FromFollower() bool { return f.reader.Follower >= 0 }

// Read reads every partition that is new or has changed, and reports whether to answer now.
func (f *Fetch) Read(now time.Time) bool {
	replicas := f.cache.replicas
	f.checkFollower()
	if follower := f.reader.Follower; follower >= 0 {
		replicas.BeginRead(follower, now)
		defer replicas.EndRead(follower, now)
	}
	f.nextImage = f.cache.metadata.Next()
	image := f.cache.metadata.Image()
	f.session.collect()
	if f.rights != nil {
		f.session.activateIfACLsChanged(image.ACLs())
	}
	bytes, urgent := 0, len(f.session.entries) == 0
	for _, e := range f.session.active {
		if e.forgotten {
			continue
		}
		e.Records.Release()
		f.readEntry(e, image, bytes, now)
		bytes += e.Records.Length
		urgent = urgent || f.urgent(e)
	}
	return urgent || bytes >= f.minBytes || !now.Before(f.deadline)
}

func (f *Fetch) readEntry(e *Entry, image *metadata.Image, bytes int, now time.Time) {
	topic := image.Topic(e.Topic)
	if f.session.byID && f.seesDeletedTopics {
		topic = image.StoredTopic(e.TopicID)
	} else if f.session.byID {
		topic = image.TopicByID(e.TopicID)
	}
	if f.rights != nil && !f.mayRead(e, topic) {
		e.watch(nil, 0)
		e.Fetched, e.Err = replica.NothingFetched(), kerr.TopicAuthorizationFailed
		return
	}
	partition, err := f.cache.replicas.PartitionNow(topic, e.Partition)
	e.watch(partition, f.events)
	if err != nil {
		e.Fetched, e.Err = replica.NothingFetched(), err
		if topic == nil && f.session.byID {
			e.Err = kerr.UnknownTopicID
		}
		return
	}
	// A consumer waits briefly for a replica that is about to serve. A follower need not: an error does not
	// end its long poll, and it is woken when the replica serves.
	if !f.FromFollower() {
		partition.AwaitReady()
	}
	rule := log.WithinMaxBytes
	if bytes == 0 && !f.noRecords {
		// A batch that is larger than the limit would otherwise block its reader for ever (KIP-74).
		rule = log.AtLeastOneBatch
	}
	e.Fetched, e.Err = partition.Fetch(&f.reader, replica.Read{
		FetchState: e.fetchState,
		MaxBytes:   max(min(e.maxBytes, f.maxBytes-bytes), 0),
		SizeRule:   rule,
		First:      !e.alreadyRead,
	}, now)
	e.alreadyRead = e.alreadyRead || e.Err == nil
}

// mayRead checks the ACLs for a topic name whether or not the topic exists. An unknown topic id has no name
// to check, so it passes here and gets UNKNOWN_TOPIC_ID.
func (f *Fetch) mayRead(e *Entry, topic *metadata.Topic) bool {
	switch {
	case f.unauthorizedFollower:
		return false
	case f.FromFollower(), topic != nil && topic.Deleted():
		return true
	case !f.session.byID:
		return f.rights.MayRead(e.Topic)
	}
	return topic == nil || f.rights.MayRead(topic.Name)
}

// urgent reports whether an entry is a reason to answer now, even if the reply has fewer than min bytes.
func (f *Fetch) urgent(e *Entry) bool {
	switch {
	case e.Records.More && e.Records.Length > 0:
		return true // the read was cut short, so waiting would not add to it
	case !f.FromFollower():
		return e.needsClientAction()
	case e.Err != nil:
		// A follower has to act only on an offset that is out of range. Any other error ends with newer
		// metadata on one of the two brokers. The fetch goes on waiting, and that broker ends the wait when
		// it has the metadata. So replication resumes without a back-off.
		return errors.Is(e.Err, log.ErrOutOfRange)
	}
	return e.Diverged || e.lastSent.known && e.LogStart != e.lastSent.logStart ||
		// A follower that serves consumers must hear of a new high watermark at once.
		e.HighWatermark != e.lastSent.highWatermark && f.cache.metadata.Config().RackAwareReplicaSelector
}

// Wait reads again after each change, until it is time to answer or ctx ends. queued fires when another
// request has arrived on the connection. That ends the wait of a follower, which sends one when it has
// something new to tell the leader.
func (f *Fetch) Wait(ctx context.Context, queued <-chan struct{}) {
	if !f.FromFollower() {
		queued = nil
	}
	timer := time.NewTimer(time.Until(f.deadline))
	defer timer.Stop()
	for {
		select {
		case <-f.session.wake:
		case <-f.nextImage:
		case <-timer.C:
			f.deadline = time.Time{}
		case <-queued:
			return
		case <-ctx.Done():
			return
		}
		ready := f.Read(time.Now())
		if ready {
			return
		}
	}
}

// Finish passes the entries that belong in the reply to answer, and returns the session id for the reply.
// answer must release the entries' records, and must not keep the entries.
func (f *Fetch) Finish(now time.Time, answer func([]*Entry)) (sessionID int32) {
	s := f.session
	s.answered = s.answered[:0]
	for _, e := range s.active {
		news := e.Records.Length > 0 || e.needsClientAction() || e.currentOffsets() != e.lastSent
		if !e.forgotten && (news || !f.incremental) {
			if f.metered {
				e.Records.DropPartialBatch()
			}
			s.answered = append(s.answered, e)
			e.count(f.FromFollower())
		} else {
			e.Records.Release()
		}
	}
	answer(s.answered)
	s.prepareNextRequest()
	return f.cache.release(s, now)
}

func (e *Entry) count(follower bool) {
	if e.partition == nil {
		return
	}
	traffic := e.partition.Traffic()
	traffic.Fetches.Add(1)
	if e.Err != nil {
		traffic.FailedFetches.Add(1)
	}
	if !follower {
		traffic.BytesOut.Add(int64(e.Records.Length))
	}
}

// prepareNextRequest records what the client has been sent. It leaves active only the entries that the next
// request must read even if their partitions do not change. Those that got records move to the end, so that
// a byte limit does not starve the others.
func (s *session) prepareNextRequest() {
	waiting, served := s.active[:0], s.answered[:0]
	for _, e := range s.active {
		e.lastSent = e.currentOffsets()
		if e.Err != nil || e.Diverged { // a client ignores the offsets in such a reply
			e.lastSent = sentOffsets{}
		}
		switch {
		case e.forgotten:
		case e.Records.Length > 0:
			served = append(served, e)
		case e.needsClientAction() || e.Records.More || e.CatchingUp:
			waiting = append(waiting, e)
		default:
			e.active = false
		}
		e.Records, e.Aborted = log.Range{}, nil
		e.alreadyRead = false
	}
	s.active, s.answered = append(waiting, served...), served
}
