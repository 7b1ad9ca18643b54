package metadata

import (
	"github.com/ottla-dev/ottla/controller/internal/metadatapb"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/protocol"
)

// A Record is one change to the metadata. Unlike Kafka's PartitionChangeRecord, a record holds the whole
// new value, so applying it involves no decision.
//
// To add a record or a field, add it to metadata.proto, to both conversions in level2_records.go, and to
// everyRecord in the tests, which fail until all three agree. Format level 1 cannot hold it, so the code
// that produces the record must leave it out at that level.
type Record interface {
	toProto() *metadatapb.Record
	apply(*edit) error
}

// CreateCluster is the first record of a new cluster. Its protobuf message is called Found.
type CreateCluster struct {
	ClusterID string
	Level     format.Level
}

// SetLevel raises the cluster's format level.
type SetLevel struct{ Level format.Level }

// PutBroker registers a broker or changes its state. An Epoch of 0 is a new
// registration, and becomes the index of the entry.
type PutBroker struct{ Broker Broker }

// RemoveBroker forgets a broker's registration. Its settings and replicas stay.
type RemoveBroker struct{ ID int32 }

// PutController registers a controller.
type PutController struct{ Controller Controller }

// RemoveController forgets a controller's registration.
type RemoveController struct{ ID int32 }

// AllBrokers is the id under which the cluster's default settings are kept.
const AllBrokers int32 = -1

// SetBrokerSettings replaces the dynamic settings of a broker, or of [AllBrokers].
type SetBrokerSettings struct {
	ID       int32
	Settings map[string]string
}

// CreateTopic adds a topic. Its partitions follow in the same entry.
type CreateTopic struct {
	Name     string
	ID       protocol.TopicID
	Settings map[string]string
	Grows    bool
}

// UpdateTopic replaces a topic's Settings and Grows.
type UpdateTopic struct {
	ID       protocol.TopicID
	Settings map[string]string
	Grows    bool
}

// DeleteTopic removes a topic with its partitions and settings, for good. See also [KeepTopic].
type DeleteTopic struct{ ID protocol.TopicID }

// PutPartition adds the next partition to a topic, or replaces a partition's state with one that has a
// higher partition epoch.
type PutPartition struct {
	TopicID   protocol.TopicID
	Index     int32
	Partition Partition
}

// ReserveProducerIDs marks every producer id below Next as given out.
type ReserveProducerIDs struct{ Next int64 }
