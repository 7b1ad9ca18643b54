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

// A Controller is the broker's client of the active controller. See [controller.Client] for the methods.
type Controller interface {
	AlterPartition(ctx context.Context, changes []controller.ISRChange) ([]error, error)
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
	// FetchFromLeader and FetchFromReplica get the batches that patch a damaged log. The first reads a
	// leader's committed records. The second is for a partition without a leader, and can read any replica,
	// even a damaged one.
	FetchFromLeader, FetchFromReplica FetchBatches
}

// A Manager holds the replicas of one broker, as Kafka's ReplicaManager does. It is safe for concurrent
// use.
//
// The caller uses it in this order:
//
//  1. Call [New]. From then on, pass the store's notices to [Manager.LogChanged] and [Manager.DirChanged].
//  2. Register with the controller, and call [Manager.OnChange].
//  3. Pass each new metadata image to [Manager.Apply].
//  4. Call [Manager.AwaitStarted] before the broker asks to be unfenced.
//  5. For a controlled shutdown, call [Manager.StopAppends]. Then call [Manager.Close], and close the logs.
//
// It runs four goroutines besides the disk workers: sendProposals, sendLifecycleCalls, checkISRs and
// announceChanges.
type Manager struct {
	self             int32
	metadata         *metacache.Cache
	logger           *slog.Logger
	logs             *store.Store
	controller       Controller
	fetchFromLeader  FetchBatches
	fetchFromReplica FetchBatches

	topics sync.Map // topic id to *localTopic
	// replicatedLeaders is the set of the leaders that have followers. Only their ISRs can change as time
	// passes, so the periodic check normally looks at no other replica.
	replicatedLeaders sync.Map

	applying sync.Mutex // held by Apply, and while changes are announced
	announce func(changed []*Partition)

	disks          *diskWorkers
	lifecycleCalls lifecycleCalls
	proposals      *queue // leaders whose ISR proposal has yet to be sent
	changed        *queue // replicas whose change has yet to be passed to announce

	contacts                           contacts
	outOfContact, deposed              atomic.Bool // the two reasons for being isolated: see checkIsolation
	stopping                           atomic.Bool // see StopAppends
	leaderThrottles, followerThrottles throttles
	shrinks, expands, repaired         atomic.Int64

	ctx     context.Context
	cancel  context.CancelFunc
	startMu sync.Mutex // orders the start of goroutines with Close
	running sync.WaitGroup
}

// New returns a Manager that holds no replica until the first Apply.
func New(opts Options) *Manager {
	m := &Manager{
		self:             opts.Metadata.Config().NodeID,
		metadata:         opts.Metadata,
		logger:           opts.Logger,
		logs:             opts.Logs,
		controller:       opts.Controller,
		fetchFromLeader:  opts.FetchFromLeader,
		fetchFromReplica: opts.FetchFromReplica,
		announce:         func([]*Partition) {},
		lifecycleCalls:   newLifecycleCalls(opts.Controller),
		proposals:        newQueue(wait.NewSignal()),
		changed:          newQueue(wait.NewSignal()),
		contacts:         contacts{brokers: make(map[int32]*contact)},
	}
	m.disks = newDiskWorkers(opts.Logs.DirFor, m.background)
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.background(m.sendProposals)
	m.background(m.sendLifecycleCalls)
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

// background runs work on a goroutine that Close waits for. After Close it runs nothing, and returns false.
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
	// If the names differ, the topic has just been deleted or undeleted, and the caller's image does not
	// show that yet.
	if p := m.Find(topic.ID, partition); p != nil && p.id.Topic == topic.Name {
		return p, nil
	}
	if topic.Partition(partition) == nil {
		return nil, kerr.UnknownTopicOrPartition
	}
	return nil, kerr.NotLeaderForPartition
}

// LatestState returns the metadata of a partition of topic, or nil. A replica takes its role a moment
// before the new image is published. So after a replica has refused a request, use this and not the image
// to find the new leader.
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
	return p.logSummary()
}

// Repaired counts the replicas that were offline and have been brought back.
func (m *Manager) Repaired() int64 { return m.repaired.Load() }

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

// isrEligible reports whether a follower that fetched with the given broker epoch may join an ISR. Its
// broker must be active, and must not have registered again since (KIP-841, KIP-903).
func (m *Manager) isrEligible(id int32, brokerEpoch int64) bool {
	broker := m.metadata.Image().Broker(id)
	return broker.Active() && broker.Epoch == brokerEpoch
}

// superseded reports whether a broker has registered again since the given epoch.
func (m *Manager) superseded(id int32, brokerEpoch int64) bool {
	broker := m.metadata.Image().Broker(id)
	return brokerEpoch >= 0 && broker != nil && brokerEpoch < broker.Epoch
}

func (m *Manager) alive(id int32) bool { return m.metadata.Image().Broker(id).Active() }
