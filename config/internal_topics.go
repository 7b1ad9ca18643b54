package config

import (
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The internal topics. Their names and their records are Kafka's.
const (
	OffsetsTopic      = "__consumer_offsets"  // groups and their committed offsets
	TransactionsTopic = "__transaction_state" // the state of each transactional id
	ShareStateTopic   = "__share_group_state" // reserved
)

// An InternalTopic is a topic in which coordinators keep their state. Clients may read it. They
// may not write to it, delete its records or add partitions.
type InternalTopic struct {
	Name string
	// Essential lets the topic's logs use the space that is reserved on a full disk. Consumers must
	// still commit offsets and transactions must still end while producers are refused.
	Essential bool
	// Coordinator is nil if the name is only reserved.
	Coordinator *Coordinator
	// shape is nil if the topic is created like any other.
	shape func(*Config) TopicShape
}

// A Coordinator says how clients find the broker that serves a key of an internal topic.
type Coordinator struct {
	// KeyType is the kind of key in a FindCoordinator request.
	KeyType int8
	// Resource is the type of ACL resource that a key names. A client needs the Describe permission on
	// that resource, and gets the error Denied without it.
	Resource kmsg.ACLResourceType
	Denied   *kerr.Error
}

// A TopicShape is the partition count, replication factor and settings that a topic is created with,
// unless the request gives others.
type TopicShape struct {
	Partitions        int32
	ReplicationFactor int16 // 0 lets the controller choose by the number of brokers
	Settings          map[string]string
}

// internalTopics is the only list of internal topics. To add a coordinator, add a row here, and add it
// to the coordinators that a node starts.
var internalTopics = [...]InternalTopic{
	{
		Name:      OffsetsTopic,
		Essential: true,
		Coordinator: &Coordinator{
			KeyType: 0, Resource: kmsg.ACLResourceTypeGroup, Denied: kerr.GroupAuthorizationFailed,
		},
		shape: func(c *Config) TopicShape {
			settings := compacted("producer", c.OffsetsTopicSegmentBytes)
			return TopicShape{c.OffsetsTopicNumPartitions, c.OffsetsTopicReplicationFactor, settings}
		},
	},
	{
		Name:      TransactionsTopic,
		Essential: true,
		Coordinator: &Coordinator{
			KeyType: 1, Resource: kmsg.ACLResourceTypeTransactionalId,
			Denied: kerr.TransactionalIDAuthorizationFailed,
		},
		shape: func(c *Config) TopicShape {
			txn := c.Transactions
			settings := compacted("uncompressed", txn.TopicSegmentBytes)
			if txn.TopicMinISR > 0 {
				settings["min.insync.replicas"] = strconv.Itoa(txn.TopicMinISR)
			}
			return TopicShape{txn.TopicPartitions, txn.TopicReplicationFactor, settings}
		},
	},
	{Name: ShareStateTopic},
}

func compacted(compression string, segmentBytes int64) map[string]string {
	return map[string]string{
		"cleanup.policy":                 "compact",
		"compression.type":               compression,
		"segment.bytes":                  strconv.FormatInt(segmentBytes, 10),
		"unclean.leader.election.enable": "false",
	}
}

// internalTopic returns the row of a topic, or nil if it is not internal.
func internalTopic(name string) *InternalTopic {
	for i := range internalTopics {
		if internalTopics[i].Name == name {
			return &internalTopics[i]
		}
	}
	return nil
}

// IsInternalTopic reports whether Kafka reserves the name for one of its coordinators.
func IsInternalTopic(name string) bool { return internalTopic(name) != nil }

// CoordinatorTopic returns the internal topic for a key type of FindCoordinator.
func CoordinatorTopic(keyType int8) (InternalTopic, bool) {
	for _, t := range internalTopics {
		if t.Coordinator != nil && t.Coordinator.KeyType == keyType {
			return t, true
		}
	}
	return InternalTopic{}, false
}

// InternalTopicShape returns what an internal topic is created with. The caller may change it.
// It reports false for a topic that takes the broker's defaults.
func (c *Config) InternalTopicShape(name string) (TopicShape, bool) {
	t := internalTopic(name)
	if t == nil || t.shape == nil {
		return TopicShape{}, false
	}
	return t.shape(c), true
}

// NamedTopic is like [Config.Topic], and also sets [Topic.Essential] from the topic's name. Use it for
// the settings of a log.
func (c *Config) NamedTopic(name string, overrides map[string]string) Topic {
	settings := c.Topic(overrides)
	if t := internalTopic(name); t != nil {
		settings.Essential = t.Essential
	}
	return settings
}
