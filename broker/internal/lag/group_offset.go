package lag

import (
	"iter"
	"maps"
	"slices"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// A GroupOffset is how far a group has read in one partition.
type GroupOffset struct {
	Committed int64 // or NoOffset
	// Unread is the first offset that the group is not known to have read. Without a commit it is 0 if the
	// group subscribes to the topic, and NoOffset if it does not.
	Unread int64
}

// Lag returns the number of offsets from the commit to the high watermark. Without a commit, it counts from
// the log start offset. It is negative if the commit lies past the high watermark.
func (p GroupOffset) Lag(r Reading) int64 {
	if p.Committed == NoOffset {
		return r.End - r.Start
	}
	return r.End - p.Committed
}

// OffsetsByTopic yields each topic that the group has committed in or subscribes to, with a GroupOffset for
// each of its partitions.
func (g Group) OffsetsByTopic(image *metadata.Image) iter.Seq2[*metadata.Topic, []GroupOffset] {
	return func(yield func(*metadata.Topic, []GroupOffset) bool) {
		for _, name := range topicsOf(g.Offsets, g.Subscribed) {
			if topic := image.Topic(name); topic != nil && !yield(topic, g.offsetsIn(topic)) {
				return
			}
		}
	}
}

func (g Group) offsetsIn(topic *metadata.Topic) []GroupOffset {
	uncommitted := GroupOffset{Committed: NoOffset, Unread: NoOffset}
	if _, subscribed := slices.BinarySearch(g.Subscribed, topic.Name); subscribed {
		uncommitted.Unread = 0
	}
	offsets := slices.Repeat([]GroupOffset{uncommitted}, int(topic.PartitionCount()))
	for i, offset := range g.Offsets[topic.Name] {
		if i < len(offsets) && offset != NoOffset {
			offsets[i] = GroupOffset{Committed: offset, Unread: offset}
		}
	}
	return offsets
}

// topicsOf names each topic once, in order.
func topicsOf[Offsets any](committed map[string]Offsets, subscribed []string) []string {
	names := slices.AppendSeq(slices.Clone(subscribed), maps.Keys(committed))
	slices.Sort(names)
	return slices.Compact(names)
}
