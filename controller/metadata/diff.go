package metadata

import (
	"maps"
	"reflect"
	"slices"
)

// A Delta is the difference between two images, deleted topics included. A name may have passed
// from one topic to another, so act on Deleted and Renamed first.
type Delta struct {
	Deleted  []*Topic // gone for good; as they were
	Renamed  []*Topic // deleted and kept, or undeleted; as they were. Changed has them as new topics
	Changed  []TopicChange
	Brokers  bool // a registration, or its state
	Settings bool // the cluster's or any broker's
}

// A TopicChange is a topic that is new or different.
type TopicChange struct {
	Topic      *Topic
	Partitions []int32 // ascending; all of them if the topic is new
	Settings   bool    // true if the topic is new
}

// Diff compares any two images. When one descends from the other by Apply, the cost
// follows the change. Across a snapshot it reads both, and still reports only the change.
func Diff(before, after *Image) Delta {
	delta := Delta{
		Brokers: !slices.EqualFunc(before.brokers, after.brokers, func(a, b *Broker) bool {
			return a == b || reflect.DeepEqual(a, b)
		}),
		Settings: !maps.EqualFunc(before.settings, after.settings, maps.Equal),
	}
	before.byID.compare(new(owner), after.byID, func(was, is *Topic) {
		switch {
		case was == is:
		case is == nil:
			delta.Deleted = append(delta.Deleted, was)
		case was != nil && was.Name != is.Name:
			delta.Renamed = append(delta.Renamed, was)
			delta.Changed = append(delta.Changed, diffTopic(nil, is))
		default:
			if change := diffTopic(was, is); change.Settings || len(change.Partitions) > 0 {
				delta.Changed = append(delta.Changed, change)
			}
		}
	})
	return delta
}

func diffTopic(was, is *Topic) TopicChange {
	change := TopicChange{Topic: is, Settings: was == nil || !maps.Equal(was.Settings, is.Settings)}
	for n, pg := range is.pages {
		if was != nil && n < len(was.pages) && was.pages[n] == pg {
			continue
		}
		for offset, p := range pg.partitions {
			if i := int32(n*pageSize + offset); !p.Equal(was.Partition(i)) {
				change.Partitions = append(change.Partitions, i)
			}
		}
	}
	return change
}
