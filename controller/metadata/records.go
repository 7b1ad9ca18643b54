package metadata

import (
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/protocol"
)

// A Record is one change to the metadata. Each holds the new value whole, so that applying
// it takes no decision.
//
// The encoding of a record never changes. A new field means a new kind of record, at a
// new level.
type Record interface {
	kind() kind
	code(*codec) // names the fields once, for both encoding and decoding
	apply(*edit) error
}

// A kind is stored on disk: never renumber or reuse one.
type kind uint8

const (
	kindFound              kind = 1
	kindSetLevel           kind = 2
	kindPutBroker          kind = 3
	kindRemoveBroker       kind = 4
	kindPutController      kind = 5
	kindRemoveController   kind = 6
	kindSetBrokerSettings  kind = 7
	kindCreateTopic        kind = 8
	kindUpdateTopic        kind = 9
	kindDeleteTopic        kind = 10
	kindPutPartition       kind = 11
	kindReserveProducerIDs kind = 12
	kindAddACL             kind = 20
	kindRemoveACL          kind = 21
	kindSetQuotas          kind = 22
	kindSetSCRAMCredential kind = 25
	kindSetGroupSettings   kind = 30
)

// level is the lowest cluster level at which a record of this kind may be applied.
func (k kind) level() format.Level {
	if k == kindFound {
		return 0
	}
	return 1
}

// blank returns a record to decode into, or nil if this release does not know the kind.
func (k kind) blank() Record {
	switch k {
	case kindFound:
		return new(Found)
	case kindSetLevel:
		return new(SetLevel)
	case kindPutBroker:
		return new(PutBroker)
	case kindRemoveBroker:
		return new(RemoveBroker)
	case kindPutController:
		return new(PutController)
	case kindRemoveController:
		return new(RemoveController)
	case kindSetBrokerSettings:
		return new(SetBrokerSettings)
	case kindCreateTopic:
		return new(CreateTopic)
	case kindUpdateTopic:
		return new(UpdateTopic)
	case kindDeleteTopic:
		return new(DeleteTopic)
	case kindPutPartition:
		return new(PutPartition)
	case kindReserveProducerIDs:
		return new(ReserveProducerIDs)
	case kindAddACL:
		return new(AddACL)
	case kindRemoveACL:
		return new(RemoveACL)
	case kindSetQuotas:
		return new(SetQuotas)
	case kindSetSCRAMCredential:
		return new(SetSCRAMCredential)
	case kindSetGroupSettings:
		return new(SetGroupSettings)
	}
	return nil
}

// Found is the first record of a cluster.
type Found struct {
	ClusterID string
	Level     format.Level
}

func (*Found) kind() kind { return kindFound }
func (r *Found) code(c *codec) {
	c.text(&r.ClusterID)
	number(c, &r.Level)
}

// SetLevel raises the cluster's format level.
type SetLevel struct{ Level format.Level }

func (*SetLevel) kind() kind      { return kindSetLevel }
func (r *SetLevel) code(c *codec) { number(c, &r.Level) }

// PutBroker registers a broker or changes its state. An Epoch of 0 is a new
// registration, and becomes the index of the entry.
type PutBroker struct{ Broker Broker }

func (*PutBroker) kind() kind { return kindPutBroker }
func (r *PutBroker) code(c *codec) {
	b := &r.Broker
	number(c, &b.ID)
	number(c, &b.Epoch)
	c.id(&b.Incarnation)
	c.flag(&b.Fenced)
	c.flag(&b.ShuttingDown)
	c.flag(&b.Draining)
	c.text(&b.Rack)
	list(c, &b.Endpoints, func(c *codec, e *Endpoint) {
		c.text(&e.Listener)
		c.text(&e.Host)
		number(c, &e.Port)
	})
	c.text(&b.InterBroker)
	list(c, &b.Directories, (*codec).id)
	number(c, &b.Levels.Min)
	number(c, &b.Levels.Max)
}

// RemoveBroker forgets a broker's registration. Its settings and replicas stay.
type RemoveBroker struct{ ID int32 }

func (*RemoveBroker) kind() kind      { return kindRemoveBroker }
func (r *RemoveBroker) code(c *codec) { number(c, &r.ID) }

// PutController registers a controller.
type PutController struct{ Controller Controller }

func (*PutController) kind() kind { return kindPutController }
func (r *PutController) code(c *codec) {
	number(c, &r.Controller.ID)
	c.text(&r.Controller.Address)
	c.flag(&r.Controller.IsBroker)
	number(c, &r.Controller.Levels.Min)
	number(c, &r.Controller.Levels.Max)
}

// RemoveController forgets a controller's registration.
type RemoveController struct{ ID int32 }

func (*RemoveController) kind() kind      { return kindRemoveController }
func (r *RemoveController) code(c *codec) { number(c, &r.ID) }

// AllBrokers is the id under which the cluster's default settings are kept.
const AllBrokers int32 = -1

// SetBrokerSettings replaces the dynamic settings of a broker, or of [AllBrokers].
type SetBrokerSettings struct {
	ID       int32
	Settings map[string]string
}

func (*SetBrokerSettings) kind() kind { return kindSetBrokerSettings }
func (r *SetBrokerSettings) code(c *codec) {
	number(c, &r.ID)
	c.settings(&r.Settings)
}

// CreateTopic adds a topic. Its partitions follow in the same entry.
type CreateTopic struct {
	Name     string
	ID       protocol.TopicID
	Settings map[string]string
	Grows    bool
}

func (*CreateTopic) kind() kind { return kindCreateTopic }
func (r *CreateTopic) code(c *codec) {
	c.text(&r.Name)
	c.id((*[16]byte)(&r.ID))
	c.settings(&r.Settings)
	c.flag(&r.Grows)
}

// UpdateTopic replaces what can change of a topic, other than its partitions.
type UpdateTopic struct {
	ID       protocol.TopicID
	Settings map[string]string
	Grows    bool
}

func (*UpdateTopic) kind() kind { return kindUpdateTopic }
func (r *UpdateTopic) code(c *codec) {
	c.id((*[16]byte)(&r.ID))
	c.settings(&r.Settings)
	c.flag(&r.Grows)
}

// DeleteTopic removes a topic with its partitions and settings.
type DeleteTopic struct{ ID protocol.TopicID }

func (*DeleteTopic) kind() kind      { return kindDeleteTopic }
func (r *DeleteTopic) code(c *codec) { c.id((*[16]byte)(&r.ID)) }

// PutPartition appends a partition to its topic, or replaces one with a later epoch.
type PutPartition struct {
	TopicID   protocol.TopicID
	Index     int32
	Partition Partition
}

func (*PutPartition) kind() kind { return kindPutPartition }
func (r *PutPartition) code(c *codec) {
	p := &r.Partition
	c.id((*[16]byte)(&r.TopicID))
	number(c, &r.Index)
	number(c, &p.Leader)
	number(c, &p.LeaderEpoch)
	number(c, &p.Epoch)
	for _, brokers := range [...]*[]int32{
		&p.Replicas, &p.ISR, &p.ELR, &p.LastKnownELR, &p.Adding, &p.Removing, &p.Offline,
	} {
		list(c, brokers, number[int32])
	}
	number(c, &p.MinISR)
	c.flag(&p.Recovering)
	c.flag(&p.Pinned)
	number(c, &p.Move)
	number(c, &p.Factor)
}

// ReserveProducerIDs marks every producer id below Next as given out.
type ReserveProducerIDs struct{ Next int64 }

func (*ReserveProducerIDs) kind() kind      { return kindReserveProducerIDs }
func (r *ReserveProducerIDs) code(c *codec) { number(c, &r.Next) }
