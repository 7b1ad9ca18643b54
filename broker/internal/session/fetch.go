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

// Rights say what the sender of a request may do, as of the moment of asking.
type Rights interface {
	Principal() string
	MayRead(topic string) bool
	MayReplicate() bool
}

// A Fetch is one request on its session. It must be ended with Finish.
type Fetch struct {
	cache       *Cache
	session     *session
	rights      Rights // nil allows everything
	impostor    bool   // it claims to be a follower, without the right
	replicates  bool   // it is a broker, to which deleted topics exist
	metered     bool   // the reader pays for each byte
	withheld    bool
	reader      replica.Reader
	events      replica.Event
	incremental bool
	minBytes    int
	maxBytes    int
	deadline    time.Time
	nextImage   <-chan struct{}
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
		f.events |= replica.Appended | replica.Gathered
	}
	f.replicates = f.FromFollower() || req.ReplicaState.ID == debugReplica && (rights == nil || rights.MayReplicate())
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

// checkFollower keeps a client that poses as a follower from reading as one, or being counted as one.
func (f *Fetch) checkFollower() {
	if f.rights != nil && f.FromFollower() && !f.rights.MayReplicate() {
		f.reader.Follower, f.impostor = -1, true
	}
}

// Limit lowers the bytes that the reply may hold, and spends none of them on a part of a batch, which
// the reader would throw away. With 0 the reply holds no records, and comes at once.
func (f *Fetch) Limit(bytes int) {
	f.metered = true
	f.maxBytes, f.minBytes, f.withheld = min(f.maxBytes, bytes), min(f.minBytes, bytes), bytes == 0
}

// debugReplica is the replica id with which Kafka's verification tool reads any replica. A broker that
// mends a log reads with it too.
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

// Read reads every partition that may have something to say, and reports whether to answer now.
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
		f.session.reconsider(image.ACLs())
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
	if f.session.byID && f.replicates {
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
	if !f.FromFollower() { // a follower is not answered for an error, and hears when the replica serves
		partition.AwaitReady()
	}
	rule := log.WithinMaxBytes
	if bytes == 0 && !f.withheld {
		rule = log.AtLeastOneBatch // or a large batch would block its reader for ever
	}
	e.Fetched, e.Err = partition.Fetch(&f.reader, replica.Read{
		Position: e.position,
		MaxBytes: max(min(e.maxBytes, f.maxBytes-bytes), 0),
		SizeRule: rule,
		Fresh:    !e.counted,
	}, now)
	e.counted = e.counted || e.Err == nil
}

// mayRead judges a name whether or not it exists. An unknown id has no name to judge, and gets its
// own error.
func (f *Fetch) mayRead(e *Entry, topic *metadata.Topic) bool {
	switch {
	case f.impostor:
		return false
	case f.FromFollower(), topic != nil && topic.Deleted():
		return true
	case !f.session.byID:
		return f.rights.MayRead(e.Topic)
	}
	return topic == nil || f.rights.MayRead(topic.Name)
}

// urgent reports whether an entry is worth answering for, however few bytes there are.
func (f *Fetch) urgent(e *Entry) bool {
	switch {
	case e.Records.More && e.Records.Length > 0:
		return true // waiting would not make it longer
	case !f.FromFollower():
		return e.redirects()
	case e.Err != nil:
		// Other errors mean that one of the two brokers has older metadata. Whichever catches up
		// ends the wait, so replication resumes without a back-off.
		return errors.Is(e.Err, log.ErrOutOfRange)
	}
	return e.Diverged || e.told.known && e.LogStart != e.told.logStart ||
		// A follower that serves consumers must hear of a new high watermark at once.
		e.HighWatermark != e.told.highWatermark && f.cache.metadata.Config().RackAwareReplicaSelector
}

// Wait reads again after each change, until it is time to answer or ctx ends. A follower ends its
// own wait by sending another request, when it has partitions to add.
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
		if f.Read(time.Now()) {
			return
		}
	}
}

// Finish hands the entries that belong in the reply to answer, which takes over their records and
// must not keep the entries. It returns the session id for the reply.
func (f *Fetch) Finish(now time.Time, answer func([]*Entry)) (sessionID int32) {
	s := f.session
	s.answered = s.answered[:0]
	for _, e := range s.active {
		news := e.Records.Length > 0 || e.redirects() || e.marks() != e.told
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
	s.settle()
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

// settle leaves active only the entries that the next request must read even if nothing changes.
// Those that got records go last, so that a byte limit starves nobody.
func (s *session) settle() {
	waiting, served := s.active[:0], s.answered[:0]
	for _, e := range s.active {
		e.told = e.marks()
		if e.Err != nil {
			e.told = marks{}
		}
		switch {
		case e.forgotten:
		case e.Records.Length > 0:
			served = append(served, e)
		case e.redirects() || e.Records.More || e.CatchingUp:
			waiting = append(waiting, e)
		default:
			e.active = false
		}
		e.Records, e.Aborted, e.counted = log.Range{}, nil, false
	}
	s.active, s.answered = append(waiting, served...), served
}
