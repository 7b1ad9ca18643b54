// Package metadata defines the records of the metadata log, and the immutable [Image] that results from
// applying them. They correspond to Kafka's metadata records and MetadataImage. The package makes no
// decisions: the active controller does that, and writes the outcome as records.
//
// Start with [Image] and [Partition] for what is stored, and with [Record] for how it changes. A broker
// gets each new image from controller.Node.Await, and calls [Diff] to see what changed. After a failover,
// that is a fenced [Broker], and partitions with a new leader and leader epoch.
//
// # Invariants
//
// One Raft entry is one list of records ([Encode], [Decode]), and [Image.Apply] applies all of it or
// none. Apply uses no clock, randomness or map order. So every node that applies the same entries has the
// same image, and a snapshot plus the entries after it equals a full replay.
//
// An image shares everything that did not change with the image before it. So the cost of Apply and Diff
// is proportional to the change, and any goroutine may read an image without a lock. In return, nobody
// may modify a value, slice or map that an image returns, or that was passed to it in a record.
//
// This package is not for use outside Ottla, and may change in any release.
package metadata

import (
	"cmp"
	"iter"
	"slices"

	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/protocol"
)

// LevelFeature is the name of the cluster's level in Kafka's feature APIs (KIP-584).
const LevelFeature = "ottla.version"

// Levels is the range of format levels that a node supports.
type Levels struct{ Min, Max format.Level }

// Contains reports whether the node can run at level.
func (l Levels) Contains(level format.Level) bool { return l.Min <= level && level <= l.Max }

// A Broker is the registration of one broker process. It also travels between nodes as JSON, so its
// fields are never renamed.
type Broker struct {
	ID           int32
	Epoch        int64    // the broker epoch, which is the Raft index of the registration
	Incarnation  [16]byte // random for each process start
	Fenced       bool
	ShuttingDown bool
	Draining     bool // its replicas are being moved away, and it gets no new ones; this outlasts a restart
	Rack         string
	Endpoints    []Endpoint
	InterBroker  string     // host:port
	Directories  [][16]byte // the directory.id of each log directory
	Levels       Levels
}

// Active reports whether the broker may be elected or join an ISR (KIP-841). It is false for a nil
// Broker.
func (b *Broker) Active() bool { return b != nil && !b.Fenced && !b.ShuttingDown }

// An Endpoint is an advertised listener.
type Endpoint struct {
	Listener, Host string
	Port           int32
}

// A Controller is the registration of a node with the controller role. Whether the node votes is recorded
// in Raft's membership, and not here.
type Controller struct {
	ID       int32
	Address  string // host:port
	IsBroker bool
	Levels   Levels
}

// An Image is the cluster's metadata as of one Raft index. It is immutable.
type Image struct {
	index          uint64
	clusterID      string
	level          format.Level
	nextProducerID int64

	brokers     []*Broker                   // by id
	controllers []*Controller               // by id
	settings    map[int32]map[string]string // by broker id, or AllBrokers

	byName, byID   *treeNode[*Topic] // deleted topics are in byID, but not in byName
	byMetricName   *treeNode[string] // the names that contain '.' or '_', for Collision
	topicCount     int
	partitionCount int

	deleted               *treeNode[*Topic] // see deletedKey
	deletedCount          int
	deletedPartitionCount int

	removals     *treeNode[*Removal]
	removalCount int

	groups     *treeNode[*SetGroupSettings]
	groupCount int

	credentials     *treeNode[*SetSCRAMCredential]
	credentialCount int

	acls   ACLs
	quotas Quotas
}

// Empty returns the image before the first record.
func Empty() *Image { return &Image{} }

// Index is the Raft index of the last entry applied.
func (m *Image) Index() uint64 { return m.index }

// ClusterID is "" until the cluster is founded.
func (m *Image) ClusterID() string { return m.clusterID }

// Level is the cluster's format level, 0 until it is founded.
func (m *Image) Level() format.Level { return m.level }

// NextProducerID is the lowest producer id that no broker has been given.
func (m *Image) NextProducerID() int64 { return m.nextProducerID }

// Brokers lists the registered brokers by id, fenced ones included.
func (m *Image) Brokers() []*Broker { return m.brokers }

// Broker returns nil if id is not registered.
func (m *Image) Broker(id int32) *Broker { return findRegistration(m.brokers, id) }

// Controllers lists the registered controllers by id.
func (m *Image) Controllers() []*Controller { return m.controllers }

// Controller returns nil if id is not registered.
func (m *Image) Controller(id int32) *Controller { return findRegistration(m.controllers, id) }

// ClusterSettings returns the dynamic defaults for all brokers.
func (m *Image) ClusterSettings() map[string]string { return m.settings[AllBrokers] }

// BrokerSettings returns the dynamic settings of one broker.
func (m *Image) BrokerSettings(id int32) map[string]string { return m.settings[id] }

// Topic returns nil if there is no topic of that name.
func (m *Image) Topic(name string) *Topic { return m.byName.get(name) }

// TopicByID returns nil if there is no topic with that id, or if it is deleted.
func (m *Image) TopicByID(id protocol.TopicID) *Topic {
	if t := m.StoredTopic(id); t != nil && !t.Deleted() {
		return t
	}
	return nil
}

// Topics yields the topics that clients see, by name. See also [Image.StoredTopics].
func (m *Image) Topics() iter.Seq[*Topic] {
	return func(yield func(*Topic) bool) { m.byName.walk(yield) }
}

// TopicCount is the number of topics.
func (m *Image) TopicCount() int { return m.topicCount }

// PartitionCount is the number of partitions of all topics.
func (m *Image) PartitionCount() int { return m.partitionCount }

// Collision names the topic that equals name when '.' and '_' are taken as the same,
// or returns "". Kafka refuses such a pair, since its metrics would merge them.
func (m *Image) Collision(name string) string { return m.byMetricName.get(metricName(name)) }

// A registration is an element of a list that is sorted by node id.
type registration interface {
	*Broker | *Controller
	nodeID() int32
}

func (b *Broker) nodeID() int32     { return b.ID }
func (c *Controller) nodeID() int32 { return c.ID }

func searchRegistrations[M registration](list []M, id int32) (int, bool) {
	return slices.BinarySearchFunc(list, id, func(m M, id int32) int {
		return cmp.Compare(m.nodeID(), id)
	})
}

func findRegistration[M registration](list []M, id int32) M {
	if i, ok := searchRegistrations(list, id); ok {
		return list[i]
	}
	return nil
}

func withRegistration[M registration](list []M, m M) []M {
	list = withoutRegistration(list, m.nodeID())
	i, _ := searchRegistrations(list, m.nodeID())
	return slices.Insert(list, i, m)
}

// withoutRegistration always returns a copy.
func withoutRegistration[M registration](list []M, id int32) []M {
	return slices.DeleteFunc(slices.Clone(list), func(m M) bool { return m.nodeID() == id })
}
