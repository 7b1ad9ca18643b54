package metadata

import (
	"github.com/ottla-dev/ottla/controller/internal/metadatapb"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/protocol"
)

// A Record is one change to the metadata. Each holds the new value whole, so that applying
// it takes no decision.
//
// To add a record or a field, add it to metadata.proto, to both conversions in level2_records.go,
// and to everyRecord in the tests, which fail until all three agree. Level 1 cannot hold it, so
// whoever decides on the record must leave it out there.
type Record interface {
	toProto() *metadatapb.Record
	apply(*edit) error
}

// Found is the first record of a cluster.
type Found struct {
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

// UpdateTopic replaces what can change of a topic, other than its partitions.
type UpdateTopic struct {
	ID       protocol.TopicID
	Settings map[string]string
	Grows    bool
}

// DeleteTopic removes a topic with its partitions and settings, for good. See also [KeepTopic].
type DeleteTopic struct{ ID protocol.TopicID }

// PutPartition appends a partition to its topic, or replaces one with a later epoch.
type PutPartition struct {
	TopicID   protocol.TopicID
	Index     int32
	Partition Partition
}

// ReserveProducerIDs marks every producer id below Next as given out.
type ReserveProducerIDs struct{ Next int64 }
