package balance

import (
	"slices"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// A share is something that brokers should have equal numbers of.
type share interface {
	reason() metadata.MoveReason
	of(b *broker) int
	// holders returns the brokers that have one through p.
	holders(p *partition) []int32
	// canPass reports whether a holder may pass it on, and passed returns p's replicas afterwards.
	canPass(p *partition, from, to *broker) bool
	passed(p *partition, from, to *broker) []int32
	// free reports whether passing one copies nothing, so that it may go through other brokers.
	free() bool
}

type replicaShare struct{ *layout }

func (replicaShare) reason() metadata.MoveReason  { return metadata.MoveReplicas }
func (replicaShare) of(b *broker) int             { return b.replicas }
func (replicaShare) holders(p *partition) []int32 { return p.replicas }
func (replicaShare) free() bool                   { return false }

func (s replicaShare) canPass(p *partition, from, to *broker) bool {
	return !slices.Contains(p.replicas, to.id) && !slices.Contains(p.Adding, from.id) &&
		(from.rack == to.rack || s.inRack(p.replicas, to.rack) < s.inRack(p.replicas, from.rack))
}

func (replicaShare) passed(p *partition, from, to *broker) []int32 {
	return replaced(p.replicas, from.id, to.id)
}

type leaderShare struct{ *layout }

func (leaderShare) reason() metadata.MoveReason  { return metadata.MoveLeaders }
func (leaderShare) of(b *broker) int             { return b.leaders }
func (leaderShare) holders(p *partition) []int32 { return p.replicas[:1] }
func (leaderShare) free() bool                   { return true }

func (leaderShare) canPass(p *partition, _, to *broker) bool {
	return slices.Contains(p.replicas, to.id)
}

func (leaderShare) passed(p *partition, from, to *broker) []int32 {
	replicas := replaced(p.replicas, to.id, from.id)
	replicas[0] = to.id
	return replicas
}
