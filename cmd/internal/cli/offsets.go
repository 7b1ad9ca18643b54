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
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The timestamps that ask ListOffsets for the ends of a log.
const (
	latestOffset   = -1
	earliestOffset = -2
)

// An isolationLevel has the values of the field of that name in Fetch and ListOffsets.
type isolationLevel int8

const (
	readUncommitted isolationLevel = 0
	readCommitted   isolationLevel = 1
)

func (l isolationLevel) forClient() kgo.IsolationLevel {
	if l == readCommitted {
		return kgo.ReadCommitted()
	}
	return kgo.ReadUncommitted()
}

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

// An offsetRange is the offsets from start up to, but not including, end.
type offsetRange struct{ start, end int64 }

func (s offsetRange) clamp(offset int64) int64 { return max(min(offset, s.end), s.start) }

// topic describes a topic that must exist.
func (s *clientSession) topic(ctx context.Context, name string) (kadm.TopicDetail, error) {
	described, err := s.admin.Metadata(ctx, name)
	if err == nil {
		err = described.Topics[name].Err
	}
	if hasErrorCode(err, kerr.UnknownTopicOrPartition) {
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

// offsetRanges returns the log start offset and the end of each partition. The end is the high watermark,
// or for readCommitted the last stable offset. After an error it still returns the ranges that it knows.
func (s *clientSession) offsetRanges(
	ctx context.Context, ids []partitionID, isolation isolationLevel,
) (map[partitionID]offsetRange, error) {
	// Send both requests at once. Otherwise a leader that does not answer the first would use up the time,
	// and we would get no end offsets from the other leaders either.
	var starts map[partitionID]int64
	var startErr error
	var asking sync.WaitGroup
	asking.Go(func() { starts, startErr = s.listOffsets(ctx, ids, earliestOffset, readUncommitted) })
	ends, endErr := s.listOffsets(ctx, ids, latestOffset, isolation)
	asking.Wait()
	ranges := make(map[partitionID]offsetRange, len(ends))
	for id, end := range ends {
		if start, known := starts[id]; known {
			ranges[id] = offsetRange{start, max(end, start)} // retention may have moved the start past the end that we got
		}
	}
	return ranges, cmp.Or(startErr, endErr)
}

// knownRanges returns the offset range of each partition whose leader answers. It warns if some do not.
func (s *clientSession) knownRanges(ctx context.Context, topics kadm.TopicDetails) map[partitionID]offsetRange {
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
	ranges, err := s.offsetRanges(ctx, led, readUncommitted)
	if err != nil {
		warn(s.cmd, "some offsets are not known: %v", s.explain(err))
	}
	return ranges
}

// listOffsets asks the leaders for the offsets at a timestamp. The ids must be sorted by topic. After an
// error it still returns the offsets that it knows.
func (s *clientSession) listOffsets(
	ctx context.Context, ids []partitionID, timestamp int64, isolation isolationLevel,
) (offsets map[partitionID]int64, err error) {
	if len(ids) == 0 {
		return nil, nil
	}
	req := kmsg.NewPtrListOffsetsRequest()
	req.IsolationLevel = int8(isolation)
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
