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
	"github.com/ottla-dev/ottla/internal/wait"
	"github.com/ottla-dev/ottla/log/store"
	"github.com/ottla-dev/ottla/protocol"
)

// A Controller rules on what a leader asks for.
type Controller interface {
	ChangeISR(ctx context.Context, changes []controller.ISRChange) ([]error, error)
	Resign(ctx context.Context, partitions []controller.PartitionID) (index uint64, err error)
	Withdraw(ctx context.Context, partitions []controller.PartitionID) (index uint64, err error)
	Reinstate(ctx context.Context, partitions []controller.PartitionID) (index uint64, err error)
	LastContact() time.Time
	Deposed() bool
}

// Options configure a Manager.
type Options struct {
	Metadata   *metacache.Cache
	Logger     *slog.Logger
	Logs       *store.Store
	Controller Controller
	// Committed asks a leader as a consumer would. Borrow asks any replica, even a damaged one.
	Committed, Borrow FetchBatches
}

// A Manager holds the replicas of one broker.
type Manager struct {
	self           int32
	metadata       *metacache.Cache
	logger         *slog.Logger
	logs           *store.Store
	controller     Controller
	fetchCommitted FetchBatches
	borrow         FetchBatches

	topics sync.Map // topic id to *localTopic
	// replicatedLeaders holds the leaders that have followers, each as its own key. Only their ISRs
	// change with time, so the periodic check looks at no other replica.
	replicatedLeaders sync.Map

	applying sync.Mutex // held by Apply, and while changes are announced
	announce func(changed []*Partition)

	disks     *diskWorkers
	reports   reports
	proposals *queue // leaders whose ISR proposal has yet to be sent
	changed   *queue // replicas that have yet to be announced

	contacts                           contacts
	unheard, deposed                   atomic.Bool // others may lead in its place: see checkIsolation
	stopping                           atomic.Bool // see StopAppends
	leaderThrottles, followerThrottles throttles
	shrinks, expands, mended           atomic.Int64

	ctx     context.Context
	cancel  context.CancelFunc
	startMu sync.Mutex // orders the start of goroutines with Close
	running sync.WaitGroup
}

// New returns a Manager that holds no replica until the first Apply.
func New(opts Options) *Manager {
	m := &Manager{
		self:           opts.Metadata.Config().NodeID,
		metadata:       opts.Metadata,
		logger:         opts.Logger,
		logs:           opts.Logs,
		controller:     opts.Controller,
		fetchCommitted: opts.Committed,
		borrow:         opts.Borrow,
		announce:       func([]*Partition) {},
		reports:        newReports(opts.Controller),
		proposals:      newQueue(wait.NewSignal()),
		changed:        newQueue(wait.NewSignal()),
		contacts:       contacts{brokers: make(map[int32]*contact)},
	}
	m.disks = newDiskWorkers(opts.Logs.DirFor, m.background)
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.background(m.propose)
	m.background(m.sendReports)
	m.background(m.checkISRs)
	m.background(m.announceChanges)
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

// Partition finds the local replica of a partition of topic, which may be nil. It waits a moment
// for one that is about to serve: see [Partition.AwaitReady].
func (m *Manager) Partition(topic *metadata.Topic, partition int32) (*Partition, error) {
	p, err := m.PartitionNow(topic, partition)
	if err == nil {
		p.AwaitReady()
	}
	return p, err
}

// PartitionNow is Partition without the wait.
func (m *Manager) PartitionNow(topic *metadata.Topic, partition int32) (*Partition, error) {
	if topic == nil {
		return nil, kerr.UnknownTopicOrPartition
	}
	// Under another name it has been deleted or undeleted, which the image is about to show.
	if p := m.Find(topic.ID, partition); p != nil && p.id.Topic == topic.Name {
		return p, nil
	}
	if topic.Partition(partition) == nil {
		return nil, kerr.UnknownTopicOrPartition
	}
	return nil, kerr.NotLeaderForPartition
}

// LatestState returns the metadata of a partition of topic, or nil. A replica takes its role a moment
// before the image shows it, so this is where to look for the leader after a replica has refused.
func (m *Manager) LatestState(topic *metadata.Topic, partition int32) *metadata.Partition {
	if p, err := m.PartitionNow(topic, partition); err == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.state
	}
	if topic == nil {
		return nil
	}
	return m.metadata.Image().TopicByID(topic.ID).Partition(partition)
}

// Find returns the local replica of a partition, or nil.
func (m *Manager) Find(topicID protocol.TopicID, partition int32) *Partition {
	if topic := m.localTopic(topicID); topic != nil {
		return topic.find(partition)
	}
	return nil
}

func (m *Manager) localTopic(id protocol.TopicID) *localTopic {
	found, _ := m.topics.Load(id)
	topic, _ := found.(*localTopic)
	return topic
}

// LogEnd says how far the local replica of a partition reaches, for an election that compares logs.
func (m *Manager) LogEnd(topicID protocol.TopicID, partition int32) controller.LogSummary {
	p := m.Find(topicID, partition)
	if p == nil {
		return controller.LogSummary{State: controller.LogLost}
	}
	return p.logEnd()
}

// Mended counts the replicas that were offline and have been brought back.
func (m *Manager) Mended() int64 { return m.mended.Load() }

// Logs gives read access to the broker's storage, for inspection.
func (m *Manager) Logs() *store.Store { return m.logs }

// All yields every local replica, in no order.
func (m *Manager) All() iter.Seq[*Partition] {
	return func(yield func(*Partition) bool) {
		for topic := range values[*localTopic](&m.topics) {
			for p := range topic.all() {
				if !yield(p) {
					return
				}
			}
		}
	}
}

// Traffic yields the counters of every topic that has a replica here.
func (m *Manager) Traffic() iter.Seq[*Traffic] {
	return func(yield func(*Traffic) bool) {
		for topic := range values[*localTopic](&m.topics) {
			if !yield(&topic.traffic) {
				return
			}
		}
	}
}

func values[V *Partition | *localTopic](m *sync.Map) iter.Seq[V] {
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
