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
	// refreshInterval is how often every replica is asked whether retention or compaction has
	// moved what its leader should know.
	refreshInterval = 5 * time.Second
	// failurePause is how long a replica rests after it could not take a reply.
	failurePause = time.Second
	// maxParallelSyncs bounds the fsyncs that flush.messages has running for one leader.
	maxParallelSyncs = 16
)

// A session is the follower's half of a fetch session: it knows what the leader has been told, and
// tells it only what has changed since.
type session struct {
	Options
	route
	id, epoch int32
	sentNone  bool // the last request opened a session without naming a partition

	partitions  map[partitionKey]*followed
	changed     map[*followed]struct{}
	refreshedAt time.Time
	syncs       syncWaiter
	wake        wait.Signal // cuts a waiting fetch short
}

type partitionKey struct {
	topicID   protocol.TopicID
	partition int32
}

// followed is a replica and its place in the session.
type followed struct {
	replica     *replica.Partition
	moved       bool // to another log directory, whose fetcher takes it over
	inSession   bool
	sent        replica.Position
	throttle    *replica.Throttle
	pausedUntil time.Time
	failing     bool
}

func newSession(opts Options, r route, wake wait.Signal) *session {
	return &session{
		Options:    opts,
		route:      r,
		wake:       wake,
		syncs:      syncWaiter{synced: wait.NewSignal()},
		partitions: make(map[partitionKey]*followed),
		changed:    make(map[*followed]struct{}),
	}
}

func keyOf(p *replica.Partition) partitionKey {
	return partitionKey{topicID: p.ID().TopicID, partition: p.ID().Partition}
}

func (s *session) empty() bool { return len(s.partitions) == 0 }

// unkept reports whether every replica is resting, so that there is no session to wait on.
func (s *session) unkept() bool { return s.sentNone }

// review has the next request look at a replica again.
func (s *session) review(p *replica.Partition) {
	f := s.partitions[keyOf(p)]
	if f == nil {
		f = &followed{replica: p}
		s.partitions[keyOf(p)] = f
	}
	if f.replica != p && !p.Status().Removed { // it was moved away from this broker and back
		f.replica, f.sent = p, replica.Position{Offset: -1}
	}
	f.moved = f.replica.Status().Dir != s.dir
	s.changed[f] = struct{}{}
}

// position says where to fetch a replica from. It reports false unless that is this session's job.
func (s *session) position(f *followed) (at replica.Position, inSync, follows bool) {
	at, inSync, follows = f.replica.FollowerPosition(s.leader)
	return at, inSync, follows && !f.moved
}

// restart makes the next request a full one, and reports whether there is anything to follow.
func (s *session) restart(now time.Time) bool {
	s.epoch, s.refreshedAt = 0, now
	clear(s.changed)
	for key, f := range s.partitions {
		if _, _, ok := s.position(f); !ok {
			delete(s.partitions, key)
			continue
		}
		f.inSession = false
		s.changed[f] = struct{}{}
	}
	return !s.empty()
}

func (s *session) request(now time.Time) *kmsg.FetchRequest {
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
		if !s.describe(req, f, now) {
			delete(s.changed, f)
		}
	}
	s.sentNone = s.epoch == 0 && len(req.Topics) == 0
	return req
}

// syncChanged serves flush.messages and moves: the offset that we fetch from vouches for all below it.
func (s *session) syncChanged(now time.Time) {
	var syncs sync.WaitGroup
	started := 0
	for f := range s.changed {
		if _, _, ok := s.position(f); ok && f.replica.NeedsSync() && !now.Before(f.pausedUntil) {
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

// describe adds to req what the leader does not know about f. It reports whether f must be looked at
// again, because it is resting or has a sync to report.
func (s *session) describe(req *kmsg.FetchRequest, f *followed, now time.Time) (again bool) {
	key := keyOf(f.replica)
	at, inSync, follows := s.position(f)
	f.throttle = nil
	if follows && !inSync {
		f.throttle = f.replica.FollowerThrottle()
	}
	resting := follows && (now.Before(f.pausedUntil) || f.replica.NeedsSync()) || f.throttle.Delay(now) > 0
	if !follows {
		delete(s.partitions, key)
	}
	switch {
	case (resting || !follows) && f.inSession:
		f.inSession = false
		req.ForgottenTopics = append(req.ForgottenTopics,
			kmsg.FetchRequestForgottenTopic{TopicID: key.topicID, Partitions: []int32{key.partition}})
	case !resting && follows && (!f.inSession || at != f.sent):
		f.inSession, f.sent = true, at
		s.add(req, key, at)
	}
	if f.inSession && at.AwaitsSync() {
		f.replica.NotifyAfterSync(at, s.wake)
		return true
	}
	return resting
}

func (s *session) add(req *kmsg.FetchRequest, key partitionKey, at replica.Position) {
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
func (s *session) apply(reply *kmsg.FetchResponse) error {
	now := time.Now()
	if err := kerr.TypedErrorForCode(reply.ErrorCode); err != nil {
		if s.epoch == 0 {
			return err
		}
		s.restart(now) // the leader has lost the session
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
		s.restart(now)
	}
	return nil
}

func (s *session) replicate(f *followed, reply *kmsg.FetchResponseTopicPartition, now time.Time) {
	if !f.inSession || reply.ErrorCode != 0 && reply.ErrorCode != kerr.OffsetOutOfRange.Code {
		return // newer metadata, here or there, will put it right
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

// pause keeps one bad partition from holding up the others.
func (s *session) pause(f *followed, err error, now time.Time) {
	if !f.failing {
		s.Logger.Error("cannot replicate a partition; retrying", "topic", f.replica.ID().Topic,
			"partition", f.replica.ID().Partition, "leader", s.leader, "offset", f.sent.Offset, "err", err)
	}
	f.failing, f.pausedUntil = true, now.Add(failurePause)
}
