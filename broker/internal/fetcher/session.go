package fetcher

import (
	"errors"
	"math"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/internal/wait"
	"github.com/ottla-dev/ottla/protocol"
)

const (
	// fetchVersion carries topic ids, the last fetched epoch and the broker epoch (KIP-903).
	fetchVersion = 16
	// refreshInterval is how often the session looks at every replica, to see whether retention or
	// compaction has moved an offset that the leader should know.
	refreshInterval = 5 * time.Second
	// failurePause is how long a replica is left out of the fetches after it failed to apply a reply or to
	// sync.
	failurePause = time.Second
	// maxParallelSyncs bounds the syncs that syncChanged runs at once.
	maxParallelSyncs = 16
)

// A fetchSession is the follower's half of an incremental fetch session, like Kafka's FetchSessionHandler.
// It remembers what the leader has been told about each partition, so that a request names only what has
// changed.
//
// A replica that is failing or throttled is removed from the leader's session for the time being, and added
// again afterwards. Only the fetcher's goroutine uses a fetchSession.
type fetchSession struct {
	Options
	fetcherKey
	id, epoch int32
	sentNone  bool // the last request was a full one without partitions, so the leader keeps no session

	partitions  map[partitionKey]*followedReplica
	changed     map[*followedReplica]struct{} // the replicas that the next request must look at
	refreshedAt time.Time
	syncs       syncWaiter
	wake        wait.Signal // interrupts a waiting fetch
}

type partitionKey struct {
	topicID   protocol.TopicID
	partition int32
}

// A followedReplica is a replica, and what the session knows about it.
type followedReplica struct {
	replica     *replica.Partition
	moved       bool // it is in another log directory now, whose fetcher takes it over
	inSession   bool // the leader's half of the session has it
	sent        replica.FetchState
	throttle    *replica.Throttle
	pausedUntil time.Time
	failing     bool
}

func newFetchSession(opts Options, r fetcherKey, wake wait.Signal) *fetchSession {
	return &fetchSession{
		Options:    opts,
		fetcherKey: r,
		wake:       wake,
		syncs:      syncWaiter{synced: wait.NewSignal()},
		partitions: make(map[partitionKey]*followedReplica),
		changed:    make(map[*followedReplica]struct{}),
	}
}

func keyOf(p *replica.Partition) partitionKey {
	return partitionKey{topicID: p.ID().TopicID, partition: p.ID().Partition}
}

func (s *fetchSession) empty() bool { return len(s.partitions) == 0 }

// markChanged makes the next request look at a replica, and adds the replica if it is new.
func (s *fetchSession) markChanged(p *replica.Partition) {
	f := s.partitions[keyOf(p)]
	if f == nil {
		f = &followedReplica{replica: p}
		s.partitions[keyOf(p)] = f
	}
	// The partition was moved away from this broker and back, so it has a new replica.
	if f.replica != p && !p.Status().Removed {
		f.replica, f.sent = p, replica.FetchState{Offset: -1}
	}
	f.moved = f.replica.Status().Dir != s.dir
	s.changed[f] = struct{}{}
}

// fetchState returns what a fetch should say about a replica. follows is false unless the replica belongs
// to this session's leader and log directory.
func (s *fetchSession) fetchState(f *followedReplica) (at replica.FetchState, inSync, follows bool) {
	at, inSync, follows = f.replica.FollowerFetchState(s.leader)
	return at, inSync, follows && !f.moved
}

// reset makes the next request a full one, which opens a new session. It drops the replicas that the
// session no longer follows.
func (s *fetchSession) reset(now time.Time) {
	s.epoch = 0
	s.refreshedAt = now
	clear(s.changed)
	for key, f := range s.partitions {
		if _, _, ok := s.fetchState(f); !ok {
			delete(s.partitions, key)
			continue
		}
		f.inSession = false
		s.changed[f] = struct{}{}
	}
}

// request builds the next fetch. It first runs the syncs that must come before it.
func (s *fetchSession) request(now time.Time) *kmsg.FetchRequest {
	if now.Sub(s.refreshedAt) >= refreshInterval {
		s.refreshedAt = now
		for _, f := range s.partitions {
			s.changed[f] = struct{}{}
		}
	}
	s.syncChanged(now)
	s.awaitSyncs(now)

	cfg := s.Metadata.Config()
	req := kmsg.NewPtrFetchRequest()
	req.Version = fetchVersion
	req.ReplicaState.ID, req.ReplicaState.Epoch = cfg.NodeID, s.BrokerEpoch
	req.MaxWaitMillis = int32(cfg.ReplicaFetchWaitMax.Milliseconds())
	req.MinBytes, req.MaxBytes = 1, int32(cfg.ReplicaFetchResponseMaxBytes)
	req.SessionID, req.SessionEpoch = s.id, s.epoch
	for f := range s.changed {
		again := s.addChanges(req, f, now)
		if !again {
			delete(s.changed, f)
		}
	}
	s.sentNone = s.epoch == 0 && len(req.Topics) == 0
	return req
}

// syncChanged syncs the changed replicas that need it for flush.messages or a reassignment. That must
// happen before the fetch, since the leader then counts every record below the fetch offset as safe.
func (s *fetchSession) syncChanged(now time.Time) {
	var syncs sync.WaitGroup
	started := 0
	for f := range s.changed {
		if _, _, ok := s.fetchState(f); ok && f.replica.NeedsSync() && !now.Before(f.pausedUntil) {
			syncs.Go(func() {
				if err := f.replica.Sync(); err != nil {
					s.pause(f, err, now)
				}
			})
			started++
			if started%maxParallelSyncs == 0 {
				syncs.Wait()
			}
		}
	}
	syncs.Wait()
}

// addChanges adds to req what the leader does not know about f. It reports whether the next request must
// look at f again, because f is paused or has a sync to report.
func (s *fetchSession) addChanges(req *kmsg.FetchRequest, f *followedReplica, now time.Time) (again bool) {
	key := keyOf(f.replica)
	at, inSync, follows := s.fetchState(f)
	f.throttle = nil
	if follows && !inSync {
		f.throttle = f.replica.FollowerThrottle()
	}
	paused := follows && (now.Before(f.pausedUntil) || f.replica.NeedsSync()) || f.throttle.Delay(now) > 0
	if !follows {
		delete(s.partitions, key)
	}
	switch {
	case (paused || !follows) && f.inSession:
		f.inSession = false
		req.ForgottenTopics = append(req.ForgottenTopics,
			kmsg.FetchRequestForgottenTopic{TopicID: key.topicID, Partitions: []int32{key.partition}})
	case !paused && follows && (!f.inSession || at != f.sent):
		f.inSession, f.sent = true, at
		s.add(req, key, at)
	}
	if f.inSession && at.AwaitsSync() {
		f.replica.NotifyAfterSync(at, s.wake)
		return true
	}
	return paused
}

func (s *fetchSession) add(req *kmsg.FetchRequest, key partitionKey, at replica.FetchState) {
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition = key.partition
	p.CurrentLeaderEpoch, p.LastFetchedEpoch = at.LeaderEpoch, at.LastEpoch
	p.FetchOffset, p.LogStartOffset = at.Offset, at.LogStart
	p.PartitionMaxBytes = int32(s.Metadata.Config().ReplicaFetchMaxBytes)
	if at.Cleaned >= 0 {
		protocol.SetOffsetTag(&p.UnknownTags, protocol.CompactionTag, at.Cleaned)
	}
	if at.Synced >= 0 {
		protocol.SetOffsetTag(&p.UnknownTags, protocol.SyncedTag, at.Synced)
	}
	if n := len(req.Topics); n == 0 || req.Topics[n-1].TopicID != key.topicID {
		req.Topics = append(req.Topics, kmsg.FetchRequestTopic{TopicID: key.topicID})
	}
	topic := &req.Topics[len(req.Topics)-1]
	topic.Partitions = append(topic.Partitions, p)
}

// apply hands the leader's reply to the replicas.
func (s *fetchSession) apply(reply *kmsg.FetchResponse) error {
	now := time.Now()
	if err := kerr.TypedErrorForCode(reply.ErrorCode); err != nil {
		if s.epoch == 0 {
			return err
		}
		s.reset(now) // the leader has lost the session
		return nil
	}
	for _, topic := range reply.Topics {
		for i := range topic.Partitions {
			p := &topic.Partitions[i]
			if f := s.partitions[partitionKey{topicID: topic.TopicID, partition: p.Partition}]; f != nil {
				s.replicate(f, p, now)
			}
		}
	}
	s.id, s.epoch = reply.SessionID, s.epoch%math.MaxInt32+1
	if s.id == 0 {
		s.reset(now)
	}
	return nil
}

func (s *fetchSession) replicate(f *followedReplica, reply *kmsg.FetchResponseTopicPartition, now time.Time) {
	if !f.inSession || reply.ErrorCode != 0 && reply.ErrorCode != kerr.OffsetOutOfRange.Code {
		return // newer metadata, on this broker or on the leader, will end the error
	}
	s.changed[f] = struct{}{}
	f.throttle.Charge(len(reply.RecordBatches), now)
	err := f.replica.Replicate(f.sent, reply)
	if err == nil || errors.Is(err, replica.ErrStaleReply) {
		f.failing = false
		return
	}
	s.pause(f, err, now)
}

// pause leaves a failing replica out of the fetches for a while, so that it does not hold up the others.
func (s *fetchSession) pause(f *followedReplica, err error, now time.Time) {
	if !f.failing {
		s.Logger.Error("cannot replicate a partition; retrying", "topic", f.replica.ID().Topic,
			"partition", f.replica.ID().Partition, "leader", s.leader, "offset", f.sent.Offset, "err", err)
	}
	f.failing, f.pausedUntil = true, now.Add(failurePause)
}
