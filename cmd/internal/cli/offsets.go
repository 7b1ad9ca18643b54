package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The timestamps that ask ListOffsets for the ends of a log.
const (
	latestOffset   = -1
	earliestOffset = -2
)

type partitionID struct {
	topic     string
	partition int32
}

func (id partitionID) String() string { return fmt.Sprintf("%s-%d", id.topic, id.partition) }

func sortedIDs[V any](m map[partitionID]V) []partitionID {
	return slices.SortedFunc(maps.Keys(m), func(a, b partitionID) int {
		return cmp.Or(cmp.Compare(a.topic, b.topic), cmp.Compare(a.partition, b.partition))
	})
}

// A span is the offsets that a partition holds: from start, up to but without end.
type span struct{ start, end int64 }

func (s span) clamp(offset int64) int64 { return max(min(offset, s.end), s.start) }

// topic describes a topic that must exist.
func (s *session) topic(ctx context.Context, name string) (kadm.TopicDetail, error) {
	described, err := s.admin.Metadata(ctx, name)
	if err == nil {
		err = described.Topics[name].Err
	}
	if refusedAs(err, kerr.UnknownTopicOrPartition) {
		return kadm.TopicDetail{}, failf(exitNotFound, "topic %q does not exist", name)
	} else if err != nil {
		return kadm.TopicDetail{}, fmt.Errorf("topic %q: %w", name, err)
	}
	return described.Topics[name], nil
}

// partitionsOf returns the chosen partitions of a topic, or all if none is chosen.
func partitionsOf(topic kadm.TopicDetail, chosen []int32) ([]partitionID, error) {
	if len(chosen) == 0 {
		chosen = topic.Partitions.Numbers()
	}
	var ids []partitionID
	for _, partition := range slices.Compact(slices.Sorted(slices.Values(chosen))) {
		if _, exists := topic.Partitions[partition]; !exists {
			return nil, failf(exitNotFound, "topic %q has no partition %d: its last is %d",
				topic.Topic, partition, len(topic.Partitions)-1)
		}
		ids = append(ids, partitionID{topic.Topic, partition})
	}
	return ids, nil
}

// spans returns what the partitions hold. Along with an error it returns those that it knows.
func (s *session) spans(ctx context.Context, ids []partitionID, committed bool) (map[partitionID]span, error) {
	// Side by side, or a silent leader would leave no time for the ends of the others.
	var starts map[partitionID]int64
	var startErr error
	var asking sync.WaitGroup
	asking.Go(func() { starts, startErr = s.listOffsets(ctx, ids, earliestOffset, false) })
	ends, endErr := s.listOffsets(ctx, ids, latestOffset, committed)
	asking.Wait()
	spans := make(map[partitionID]span, len(ends))
	for id, end := range ends {
		if start, known := starts[id]; known {
			spans[id] = span{start, max(end, start)} // retention may have passed the end since
		}
	}
	return spans, cmp.Or(startErr, endErr)
}

// knownSpans returns what the topics' partitions hold, as far as they have leaders that answer.
func (s *session) knownSpans(ctx context.Context, topics kadm.TopicDetails) map[partitionID]span {
	var led []partitionID
	for _, topic := range topics.Sorted() {
		for _, p := range topic.Partitions.Sorted() {
			if p.Leader >= 0 {
				led = append(led, partitionID{p.Topic, p.Partition})
			}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, s.timeout/2)
	defer cancel()
	spans, err := s.spans(ctx, led, false)
	if err != nil {
		warn(s.cmd, "some offsets are not known: %v", s.explain(err))
	}
	return spans
}

// listOffsets takes partitions that are sorted by topic. Along with an error it returns the
// offsets that it knows.
func (s *session) listOffsets(
	ctx context.Context, ids []partitionID, timestamp int64, committed bool,
) (offsets map[partitionID]int64, err error) {
	if len(ids) == 0 {
		return nil, nil
	}
	req := kmsg.NewPtrListOffsetsRequest()
	if committed {
		req.IsolationLevel = 1
	}
	for _, id := range ids {
		if n := len(req.Topics); n == 0 || req.Topics[n-1].Topic != id.topic {
			req.Topics = append(req.Topics, kmsg.ListOffsetsRequestTopic{Topic: id.topic})
		}
		topic, p := &req.Topics[len(req.Topics)-1], kmsg.NewListOffsetsRequestTopicPartition()
		p.Partition, p.Timestamp = id.partition, timestamp
		topic.Partitions = append(topic.Partitions, p)
	}
	offsets = make(map[partitionID]int64, len(ids))
	for _, shard := range s.client.RequestSharded(ctx, req) {
		if shard.Err != nil {
			err = cmp.Or(err, shard.Err)
			continue
		}
		for _, topic := range shard.Resp.(*kmsg.ListOffsetsResponse).Topics {
			for _, p := range topic.Partitions {
				if id := (partitionID{topic.Topic, p.Partition}); p.ErrorCode == 0 {
					offsets[id] = p.Offset
				} else if err == nil {
					err = fmt.Errorf("partition %s: %w", id, kerr.ErrorForCode(p.ErrorCode))
				}
			}
		}
	}
	return offsets, err
}
