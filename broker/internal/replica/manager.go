// Package replica gives each of a broker's logs its role. A leader takes appends, tracks its
// followers, moves the high watermark and proposes ISR changes; a follower applies what its leader
// sends. Roles come only from committed metadata, through [Manager.Apply].
//
// Errors that Kafka's protocol defines are *kerr.Error values. The log's own errors pass through.
package replica

import (
	"context"
	"iter"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/broker/internal/metacache"
	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/store"
	"github.com/ottla-dev/ottla/protocol"
	"github.com/ottla-dev/ottla/protocol/record"
)

// A Controller rules on what a leader asks for.
type Controller interface {
	ChangeISR(ctx context.Context, changes []controller.ISRChange) ([]error, error)
	Resign(ctx context.Context, partitions []controller.PartitionID) (index uint64, err error)
	Withdraw(ctx context.Context, partitions []controller.PartitionID) (index uint64, err error)
	Reinstate(ctx context.Context, partitions []controller.PartitionID) (index uint64, err error)
	LastContact() time.Time
	Stalled(stalled bool)
}

// Options configure a Manager.
type Options struct {
	Metadata   *metacache.Cache
	Logger     *slog.Logger
	Logs       *store.Store
	Controller Controller
	Committed  FetchCommitted
}

// A Manager holds the replicas of one broker.
type Manager struct {
	self       int32
	metadata   *metacache.Cache
	logger     *slog.Logger
	logs       *store.Store
	controller Controller

	partitions sync.Map // key to *Partition
	topics     sync.Map // topic id to *Traffic
	scanned    sync.Map // *Partition to itself, for those that each scan looks at

	postponed map[log.ID]bool // the logs that could not be created yet; belongs to Apply

	mending                            mending
	stalls                             stalls
	proposals                          proposals
	contacts                           contacts
	isolated                           atomic.Bool // no follower is heard, and the controller is not heard or not acted on
	leaderThrottles, followerThrottles throttles
	shrinks, expands                   atomic.Int64
	checkNow                           chan struct{}
	partialCopyWarned                  time.Time // belongs to patrol

	ctx     context.Context
	cancel  context.CancelFunc
	startMu sync.Mutex // orders the start of goroutines with Close
	running sync.WaitGroup
}

type key struct {
	topicID   protocol.TopicID
	partition int32
}

// Traffic counts what clients have done with a topic on this broker.
type Traffic struct {
	Topic                         string
	BytesIn, BytesOut, MessagesIn atomic.Int64
	Produces, FailedProduces      atomic.Int64
	Fetches, FailedFetches        atomic.Int64

	replicas int // belongs to Apply
}

// CountIn counts a batch that was stored.
func (t *Traffic) CountIn(batch record.Batch) {
	t.BytesIn.Add(int64(len(batch)))
	t.MessagesIn.Add(int64(batch.Count()))
}

// New returns a Manager that holds no replica until the first Apply.
func New(opts Options) *Manager {
	m := &Manager{
		self:       opts.Metadata.Config().NodeID,
		metadata:   opts.Metadata,
		logger:     opts.Logger,
		logs:       opts.Logs,
		controller: opts.Controller,
		proposals:  proposals{added: make(chan struct{}, 1)},
		mending:    mending{fetch: opts.Committed},
		stalls:     stalls{report: opts.Controller.Stalled},
		checkNow:   make(chan struct{}, 1),
	}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.background(m.propose)
	m.background(m.patrol)
	m.background(m.mendAll)
	return m
}

// Close stops the Manager's own work. The logs stay open.
func (m *Manager) Close() {
	m.startMu.Lock()
	m.cancel()
	m.startMu.Unlock()
	m.running.Wait()
}

// background runs work on a goroutine that Close waits for, and reports false once closed.
func (m *Manager) background(work func()) bool {
	m.startMu.Lock()
	defer m.startMu.Unlock()
	if m.ctx.Err() != nil {
		return false
	}
	m.running.Go(work)
	return true
}

// Partition finds the local replica of a partition of topic, which may be nil.
func (m *Manager) Partition(topic *metadata.Topic, partition int32) (*Partition, error) {
	if topic == nil {
		return nil, kerr.UnknownTopicOrPartition
	}
	if p := m.Find(topic.ID, partition); p != nil {
		return p, nil
	}
	if topic.Partition(partition) == nil {
		return nil, kerr.UnknownTopicOrPartition
	}
	return nil, kerr.NotLeaderForPartition
}

// Find returns the local replica of a partition, or nil.
func (m *Manager) Find(topicID protocol.TopicID, partition int32) *Partition {
	found, _ := m.partitions.Load(key{topicID: topicID, partition: partition})
	p, _ := found.(*Partition)
	return p
}

// LogFailed takes the replica of a log out of service.
func (m *Manager) LogFailed(failed *log.Log) {
	if p := m.Find(failed.ID().TopicID, failed.ID().Partition); p != nil && p.log == failed {
		p.fail(failed.Err())
	}
}

// LogEnd says how far the local replica of a partition reaches, for an election that compares logs.
func (m *Manager) LogEnd(topicID protocol.TopicID, partition int32) (lastEpoch int32, end int64, state controller.LogState) {
	p, l := m.Find(topicID, partition), m.logOf(topicID, partition) // while a replica is renewed, only l is there
	switch {
	case l != nil && l.Health() != log.Healthy && l.Health() != log.Damaged, m.awaitsReinstatement(topicID, partition):
		return 0, 0, controller.LogUnreadable
	case p == nil || p.Status().Offline:
		return 0, 0, controller.LogLost
	}
	return p.log.LastEpoch(), p.log.Offsets().End, controller.LogReadable
}

func (m *Manager) logOf(topicID protocol.TopicID, partition int32) *log.Log {
	topic := m.metadata.Image().TopicByID(topicID)
	if topic == nil {
		return nil
	}
	return m.logs.Get(log.ID{Topic: topic.Name, TopicID: topicID, Partition: partition})
}

// Logs gives read access to the broker's storage, for inspection.
func (m *Manager) Logs() *store.Store { return m.logs }

// All yields every local replica, in no order.
func (m *Manager) All() iter.Seq[*Partition] { return values[*Partition](&m.partitions) }

// Traffic yields the counters of every topic that has a replica here.
func (m *Manager) Traffic() iter.Seq[*Traffic] { return values[*Traffic](&m.topics) }

func values[V *Partition | *Traffic](m *sync.Map) iter.Seq[V] {
	return func(yield func(V) bool) {
		m.Range(func(_, value any) bool { return yield(value.(V)) })
	}
}

// ISRChanges counts the times that an ISR led from here lost, and gained, members.
func (m *Manager) ISRChanges() (shrinks, expands int64) { return m.shrinks.Load(), m.expands.Load() }

func (m *Manager) countISRChange(before, after []int32) {
	missingFrom := func(set []int32) func(int32) bool {
		return func(id int32) bool { return !slices.Contains(set, id) }
	}
	if slices.ContainsFunc(before, missingFrom(after)) {
		m.shrinks.Add(1)
	}
	if slices.ContainsFunc(after, missingFrom(before)) {
		m.expands.Add(1)
	}
}

// eligible reports whether the process that fetched may join an ISR (KIP-841, KIP-903).
func (m *Manager) eligible(id int32, brokerEpoch int64) bool {
	broker := m.metadata.Image().Broker(id)
	return broker.Active() && broker.Epoch == brokerEpoch
}

// superseded reports whether a broker has registered again since the given epoch.
func (m *Manager) superseded(id int32, brokerEpoch int64) bool {
	broker := m.metadata.Image().Broker(id)
	return brokerEpoch >= 0 && broker != nil && brokerEpoch < broker.Epoch
}

func (m *Manager) alive(id int32) bool { return m.metadata.Image().Broker(id).Active() }
