package metadata

import (
	"fmt"
	"iter"
)

// The quotas that can be set, by Kafka's names.
const (
	ProducerByteRate       = "producer_byte_rate"
	ConsumerByteRate       = "consumer_byte_rate"
	RequestPercentage      = "request_percentage"
	ControllerMutationRate = "controller_mutation_rate"
	ConnectionCreationRate = "connection_creation_rate"
)

// The types of entity that quotas are set for, by Kafka's names.
const (
	UserEntity     = "user"
	ClientIDEntity = "client-id"
	IPEntity       = "ip"
)

// An Entity is what a quota is set for: a user, a client id, both, or an address.
type Entity struct{ User, ClientID, IP EntityName }

// An EntityName is one part of an [Entity]. The zero value leaves the part out.
type EntityName struct {
	Present bool
	Default bool // the quota applies to every name that has none of its own
	Name    string
}

// Named returns the part with that name.
func Named(name string) EntityName { return EntityName{Present: true, Name: name} }

// DefaultName returns the part that stands for every name.
func DefaultName() EntityName { return EntityName{Present: true, Default: true} }

// Part returns the part of a type, or nil if there is no such type.
func (e *Entity) Part(entityType string) *EntityName {
	switch entityType {
	case UserEntity:
		return &e.User
	case ClientIDEntity:
		return &e.ClientID
	case IPEntity:
		return &e.IP
	}
	return nil
}

func (e Entity) key() string {
	var c codec
	c.entity(&e)
	return string(c.data)
}

// Quotas is the immutable set of a cluster's quotas. If two values are ==, they hold the same quotas.
type Quotas struct {
	byEntity *treeNode[SetQuotas]
	count    int
}

// Len is the number of entities that have quotas.
func (q Quotas) Len() int { return q.count }

// Quotas returns the cluster's quotas.
func (m *Image) Quotas() Quotas { return m.quotas }

// Of returns the quotas of exactly this entity, by name.
func (q Quotas) Of(e Entity) map[string]float64 { return q.byEntity.get(e.key()).Values }

// All yields each entity that has quotas.
func (q Quotas) All() iter.Seq2[Entity, map[string]float64] {
	return func(yield func(Entity, map[string]float64) bool) {
		q.byEntity.walk(func(r SetQuotas) bool { return yield(r.Entity, r.Values) })
	}
}

// SetQuotas replaces the quotas of an entity.
type SetQuotas struct {
	Entity Entity
	Values map[string]float64
}

func (r *SetQuotas) apply(e *edit) error {
	for name, value := range r.Values {
		if !(value > 0) {
			return fmt.Errorf("the quota %q of %v is not positive", name, r.Entity)
		}
	}
	if e.quotas.Of(r.Entity) != nil {
		e.quotas.count--
	}
	if key := r.Entity.key(); len(r.Values) > 0 {
		e.quotas.count++
		e.quotas.byEntity = e.quotas.byEntity.put(e.owner, key, priorityOfName(key), *r)
	} else {
		e.quotas.byEntity = e.quotas.byEntity.remove(e.owner, key)
	}
	return nil
}
