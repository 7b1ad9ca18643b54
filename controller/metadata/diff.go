package metadata

import (
	"maps"
	"reflect"
	"slices"
)

// A Delta is the difference between two images, including deleted topics. It serves the purpose of
// Kafka's MetadataDelta, but is computed afterwards by [Diff]. A name may have passed from one topic to
// another, so handle Deleted and Renamed before Changed.
type Delta struct {
	// Deleted holds the topics that are gone for good, as they were in the older image.
	Deleted []*Topic
	// Renamed holds the topics that were deleted but kept, or undeleted, as they were in the older image.
	// Changed lists them too, as new topics under their new names.
	Renamed  []*Topic
	Changed  []TopicChange
	Brokers  bool // some broker's registration or state has changed
	Settings bool // the dynamic settings of the cluster or of some broker have changed
}

// A TopicChange is a topic that is new or different.
type TopicChange struct {
	Topic      *Topic
	Partitions []int32 // ascending; all of them if the topic is new
	Settings   bool    // its settings have changed; always true if the topic is new
}

// Diff compares any two images. If one was built from the other by Apply, the cost is proportional to the
// change. If a snapshot lies between them, Diff reads both in full, but still reports only what changed.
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
