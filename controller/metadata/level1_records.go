package metadata

// Like level1.go, this file must not change. A new field or record belongs only in level2_records.go.

import (
	"maps"
	"math"
	"slices"
)

// A level1Record is a record that format level 1 can hold.
type level1Record interface {
	Record
	kind() kind
	code(*codec) // names the fields once, for both encoding and decoding
}

// A kind is the first byte of a record.
type kind uint8

const (
	kindCreateCluster      kind = 1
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

// blank returns a record to decode into, or nil if there is no such kind.
func (k kind) blank() level1Record {
	switch k {
	case kindCreateCluster:
		return new(CreateCluster)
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

func (*CreateCluster) kind() kind { return kindCreateCluster }
func (r *CreateCluster) code(c *codec) {
	c.text(&r.ClusterID)
	number(c, &r.Level)
}

func (*SetLevel) kind() kind      { return kindSetLevel }
func (r *SetLevel) code(c *codec) { number(c, &r.Level) }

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

func (*RemoveBroker) kind() kind      { return kindRemoveBroker }
func (r *RemoveBroker) code(c *codec) { number(c, &r.ID) }

func (*PutController) kind() kind { return kindPutController }
func (r *PutController) code(c *codec) {
	number(c, &r.Controller.ID)
	c.text(&r.Controller.Address)
	c.flag(&r.Controller.IsBroker)
	number(c, &r.Controller.Levels.Min)
	number(c, &r.Controller.Levels.Max)
}

func (*RemoveController) kind() kind      { return kindRemoveController }
func (r *RemoveController) code(c *codec) { number(c, &r.ID) }

func (*SetBrokerSettings) kind() kind { return kindSetBrokerSettings }
func (r *SetBrokerSettings) code(c *codec) {
	number(c, &r.ID)
	c.settings(&r.Settings)
}

func (*CreateTopic) kind() kind { return kindCreateTopic }
func (r *CreateTopic) code(c *codec) {
	c.text(&r.Name)
	c.id((*[16]byte)(&r.ID))
	c.settings(&r.Settings)
	c.flag(&r.Grows)
}

func (*UpdateTopic) kind() kind { return kindUpdateTopic }
func (r *UpdateTopic) code(c *codec) {
	c.id((*[16]byte)(&r.ID))
	c.settings(&r.Settings)
	c.flag(&r.Grows)
}

func (*DeleteTopic) kind() kind      { return kindDeleteTopic }
func (r *DeleteTopic) code(c *codec) { c.id((*[16]byte)(&r.ID)) }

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

func (*ReserveProducerIDs) kind() kind      { return kindReserveProducerIDs }
func (r *ReserveProducerIDs) code(c *codec) { number(c, &r.Next) }

func (*AddACL) kind() kind      { return kindAddACL }
func (r *AddACL) code(c *codec) { c.acl(&r.ACL) }

func (*RemoveACL) kind() kind      { return kindRemoveACL }
func (r *RemoveACL) code(c *codec) { c.acl(&r.ACL) }

func (*SetQuotas) kind() kind { return kindSetQuotas }

func (r *SetQuotas) code(c *codec) {
	type pair struct {
		name string
		bits int64
	}
	var pairs []pair
	for _, name := range slices.Sorted(maps.Keys(r.Values)) {
		pairs = append(pairs, pair{name, int64(math.Float64bits(r.Values[name]))})
	}
	c.entity(&r.Entity)
	list(c, &pairs, func(c *codec, p *pair) {
		c.text(&p.name)
		number(c, &p.bits)
	})
	if c.reading && len(pairs) > 0 {
		r.Values = make(map[string]float64)
		for _, p := range pairs {
			r.Values[p.name] = math.Float64frombits(uint64(p.bits))
			if math.IsNaN(r.Values[p.name]) {
				c.fail()
			}
		}
	}
}

func (*SetSCRAMCredential) kind() kind { return kindSetSCRAMCredential }
func (r *SetSCRAMCredential) code(c *codec) {
	c.text(&r.User)
	number(c, (*int16)(&r.Mechanism))
	number(c, &r.Credential.Iterations)
	c.text(&r.Credential.Salt)
	c.text(&r.Credential.StoredKey)
	c.text(&r.Credential.ServerKey)
}

func (*SetGroupSettings) kind() kind { return kindSetGroupSettings }
func (r *SetGroupSettings) code(c *codec) {
	c.text(&r.Group)
	c.settings(&r.Settings)
}

func (c *codec) entity(e *Entity) {
	for _, part := range [...]*EntityName{&e.User, &e.ClientID, &e.IP} {
		c.flag(&part.Present)
		c.flag(&part.Default)
		c.text(&part.Name)
	}
}

func (c *codec) acl(acl *ACL) {
	enum(c, &acl.ResourceType)
	c.text(&acl.Name)
	enum(c, &acl.Pattern)
	c.text(&acl.Principal)
	c.text(&acl.Host)
	enum(c, &acl.Operation)
	enum(c, &acl.Permission)
}
