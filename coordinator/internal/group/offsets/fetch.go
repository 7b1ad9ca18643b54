package offsets

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// NoOffset is the answer for a partition with no committed offset, or with an error.
func NoOffset(partition int32, err error) kmsg.OffsetFetchResponseGroupTopicPartition {
	return kmsg.OffsetFetchResponseGroupTopicPartition{
		Partition: partition, Offset: -1, LeaderEpoch: -1, Metadata: new(""),
		ErrorCode: shard.Code(err),
	}
}

// Fetch returns a group's offsets for the named topics, or all of them if topics is nil. With
// requireStable, a partition that has a staged offset gets UNSTABLE_OFFSET_COMMIT (KIP-447).
func (s *Store) Fetch(
	id string, topics []kmsg.OffsetFetchRequestGroupTopic, requireStable bool,
) []kmsg.OffsetFetchResponseGroupTopic {
	offsets, all := s.groups[id], topics == nil
	if all {
		topics = s.requestForAll(id)
	}
	var answers []kmsg.OffsetFetchResponseGroupTopic
	for _, t := range topics {
		answer := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic, TopicID: t.TopicID}
		hidden := s.hiddenUnder(t.Topic)
		unmoved := s.underDeletedName(id, t.Topic)
		for _, partition := range t.Partitions {
			p, e := NoOffset(partition, nil), offsets[t.Topic][partition]
			// The offsets of an undeleted topic may not have been moved back to its name yet.
			if old := unmoved[partition]; old.committed && (!e.committed || hidden(e.value)) {
				e.value, e.committed = old.value, true
			}
			switch found := e.committed && !hidden(e.value); {
			case all && !found:
				continue
			case requireStable && e.hasStagedOtherThan(hidden):
				p.ErrorCode = kerr.UnstableOffsetCommit.Code
			case found:
				p.Offset, p.LeaderEpoch, *p.Metadata = e.value.Offset, e.value.LeaderEpoch, e.value.Metadata
			}
			answer.Partitions = append(answer.Partitions, p)
		}
		if !all || len(answer.Partitions) > 0 {
			answers = append(answers, answer)
		}
	}
	return answers
}

// requestForAll returns a request for every partition in which a group has an offset.
func (s *Store) requestForAll(id string) (topics []kmsg.OffsetFetchRequestGroupTopic) {
	partitions := map[string][]int32{}
	for name, entries := range s.groups[id] {
		name = s.servedName(id, name)
		partitions[name] = append(partitions[name], sortedKeys(entries)...)
	}
	for _, name := range sortedKeys(partitions) {
		slices.Sort(partitions[name])
		topics = append(topics, kmsg.OffsetFetchRequestGroupTopic{
			Topic: name, TopicID: s.servedTopic(name), Partitions: slices.Compact(partitions[name]),
		})
	}
	return topics
}

// Committed returns a group's committed offsets, by topic and partition.
func (s *Store) Committed(id string) map[string]map[int32]int64 {
	all := map[string]map[int32]int64{}
	for topic, entries := range s.groups[id] {
		offsets, hidden := make(map[int32]int64, len(entries)), s.hiddenUnder(topic)
		for partition, e := range entries {
			if e.committed && !hidden(e.value) {
				offsets[partition] = e.value.Offset
			}
		}
		if len(offsets) > 0 {
			all[topic] = offsets
		}
	}
	return all
}
