package balance

import (
	"slices"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// A share is something that all brokers should have equal numbers of: replicas, or preferred leaderships.
type share interface {
	reason() metadata.MoveReason
	of(b *broker) int // how many units b has
	// holders returns the brokers for which p counts as one unit.
	holders(p *partition) []int32
	// canTransfer reports whether a holder may transfer its unit of p, and afterTransfer returns p's
	// replicas once it has.
	canTransfer(p *partition, from, to *broker) bool
	afterTransfer(p *partition, from, to *broker) []int32
	// copiesNothing reports whether a transfer needs no records to be copied. It may then go through a
	// chain of brokers.
	copiesNothing() bool
}

type replicaShare struct{ *layout }

func (replicaShare) reason() metadata.MoveReason  { return metadata.MoveReplicas }
func (replicaShare) of(b *broker) int             { return b.replicas }
func (replicaShare) holders(p *partition) []int32 { return p.replicas }
func (replicaShare) copiesNothing() bool          { return false }

func (s replicaShare) canTransfer(p *partition, from, to *broker) bool {
	return !slices.Contains(p.replicas, to.id) && !slices.Contains(p.Adding, from.id) &&
		(from.rack == to.rack || s.inRack(p.replicas, to.rack) < s.inRack(p.replicas, from.rack))
}

func (replicaShare) afterTransfer(p *partition, from, to *broker) []int32 {
	return replaced(p.replicas, from.id, to.id)
}

type leaderShare struct{ *layout }

func (leaderShare) reason() metadata.MoveReason  { return metadata.MoveLeaders }
func (leaderShare) of(b *broker) int             { return b.leaders }
func (leaderShare) holders(p *partition) []int32 { return p.replicas[:1] }
func (leaderShare) copiesNothing() bool          { return true }

func (leaderShare) canTransfer(p *partition, _, to *broker) bool {
	return slices.Contains(p.replicas, to.id)
}

func (leaderShare) afterTransfer(p *partition, from, to *broker) []int32 {
	replicas := replaced(p.replicas, to.id, from.id)
	replicas[0] = to.id
	return replicas
}
