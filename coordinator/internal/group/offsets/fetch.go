package offsets

import (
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
// requireStable, an offset that an open transaction may yet change is an error (KIP-447).
func (s *Store) Fetch(
	id string, topics []kmsg.OffsetFetchRequestGroupTopic, requireStable bool,
) []kmsg.OffsetFetchResponseGroupTopic {
	offsets, all := s.groups[id], topics == nil
	if all {
		for _, name := range sortedKeys(offsets) {
			topicID, _, _ := s.topics.Lookup(name)
			topics = append(topics, kmsg.OffsetFetchRequestGroupTopic{
				Topic: name, TopicID: topicID, Partitions: sortedKeys(offsets[name]),
			})
		}
	}
	var answers []kmsg.OffsetFetchResponseGroupTopic
	for _, t := range topics {
		answer := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic, TopicID: t.TopicID}
		orphaned := s.orphanTest(t.Topic)
		for _, partition := range t.Partitions {
			p, at := NoOffset(partition, nil), offsets[t.Topic][partition]
			switch found := at.committed && !orphaned(at.value); {
			case all && !found:
				continue
			case requireStable && at.awaits(orphaned):
				p.ErrorCode = kerr.UnstableOffsetCommit.Code
			case found:
				p.Offset, p.LeaderEpoch, *p.Metadata = at.value.Offset, at.value.LeaderEpoch, at.value.Metadata
			}
			answer.Partitions = append(answer.Partitions, p)
		}
		if !all || len(answer.Partitions) > 0 {
			answers = append(answers, answer)
		}
	}
	return answers
}

// Committed returns a group's committed offsets, by topic and partition.
func (s *Store) Committed(id string) map[string]map[int32]int64 {
	all := map[string]map[int32]int64{}
	for topic, entries := range s.groups[id] {
		offsets, orphaned := make(map[int32]int64, len(entries)), s.orphanTest(topic)
		for partition, at := range entries {
			if at.committed && !orphaned(at.value) {
				offsets[partition] = at.value.Offset
			}
		}
		if len(offsets) > 0 {
			all[topic] = offsets
		}
	}
	return all
}
