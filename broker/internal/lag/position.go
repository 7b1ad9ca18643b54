package lag

import (
	"iter"
	"maps"
	"slices"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// A Position is where a group stands in one partition.
type Position struct {
	Committed int64 // or NoOffset
	// Unread is the first offset that the group is not known to have read. That is 0 where it
	// subscribes and has no commit, and NoOffset in a partition that it does not read.
	Unread int64
}

// Lag returns how many offsets lie ahead of the position. Without a commit, that is all that the
// partition holds. It is negative if the commit lies past the end.
func (p Position) Lag(r Reading) int64 {
	if p.Committed == NoOffset {
		return r.End - r.Start
	}
	return r.End - p.Committed
}

// Positions yields each topic that the group has committed in or subscribes to, and the group's
// position in every partition of it.
func (g Group) Positions(image *metadata.Image) iter.Seq2[*metadata.Topic, []Position] {
	return func(yield func(*metadata.Topic, []Position) bool) {
		for _, name := range topicsOf(g.Offsets, g.Subscribed) {
			if topic := image.Topic(name); topic != nil && !yield(topic, g.positionsIn(topic)) {
				return
			}
		}
	}
}

func (g Group) positionsIn(topic *metadata.Topic) []Position {
	uncommitted := Position{Committed: NoOffset, Unread: NoOffset}
	if _, subscribed := slices.BinarySearch(g.Subscribed, topic.Name); subscribed {
		uncommitted.Unread = 0
	}
	positions := slices.Repeat([]Position{uncommitted}, int(topic.PartitionCount()))
	for i, offset := range g.Offsets[topic.Name] {
		if i < len(positions) && offset != NoOffset {
			positions[i] = Position{Committed: offset, Unread: offset}
		}
	}
	return positions
}

// topicsOf names each topic once, in order.
func topicsOf[Offsets any](committed map[string]Offsets, subscribed []string) []string {
	names := slices.AppendSeq(slices.Clone(subscribed), maps.Keys(committed))
	slices.Sort(names)
	return slices.Compact(names)
}
