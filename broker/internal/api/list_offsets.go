package api

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/log"
)

// The special timestamps of ListOffsets, named as in Kafka's ListOffsetsRequest.
const (
	latestTimestamp                = -1
	earliestTimestamp              = -2
	maxTimestamp                   = -3 // KIP-734
	earliestLocalTimestamp         = -4 // KIP-405
	latestTieredTimestamp          = -5 // KIP-1005
	earliestPendingUploadTimestamp = -6 // KIP-1023
)

// firstVersionFor returns the first version of ListOffsets that allows the timestamp. known is false for
// a negative timestamp that has no meaning.
func firstVersionFor(timestamp int64) (version int16, known bool) {
	switch timestamp {
	case maxTimestamp:
		return 7, true
	case earliestLocalTimestamp:
		return 8, true
	case latestTieredTimestamp:
		return 9, true
	case earliestPendingUploadTimestamp:
		return 11, true
	}
	return 0, timestamp >= earliestTimestamp
}

type topicPartition struct {
	topic     string
	partition int32
}

// listOffsets serves key 2.
func (b *BrokerHandler) listOffsets(c *call, req *kmsg.ListOffsetsRequest) kmsg.Response {
	mentions := make(map[topicPartition]int)
	for _, topic := range req.Topics {
		for _, p := range topic.Partitions {
			mentions[topicPartition{topic.Topic, p.Partition}]++
		}
	}
	resp := kmsg.NewPtrListOffsetsResponse()
	for _, topic := range req.Topics {
		answer := kmsg.ListOffsetsResponseTopic{Topic: topic.Topic}
		for _, p := range topic.Partitions {
			result := kmsg.ListOffsetsResponseTopicPartition{Partition: p.Partition, Timestamp: -1, Offset: -1, LeaderEpoch: -1}
			if mentions[topicPartition{topic.Topic, p.Partition}] > 1 {
				result.ErrorCode = kerr.InvalidRequest.Code
			} else {
				result.ErrorCode = c.code(b.listOffset(c, req, topic.Topic, p, &result))
			}
			if result.ErrorCode == kerr.OffsetNotAvailable.Code && req.Version < 5 {
				result.ErrorCode = kerr.LeaderNotAvailable.Code
			}
			answer.Partitions = append(answer.Partitions, result)
		}
		resp.Topics = append(resp.Topics, answer)
	}
	return resp
}

// listOffset fills in the result for one partition. While a new leader's high watermark may still be
// behind the previous leader's, it returns OFFSET_NOT_AVAILABLE for any answer that could go backwards
// (KIP-207).
func (b *BrokerHandler) listOffset(c *call, req *kmsg.ListOffsetsRequest, topic string,
	p kmsg.ListOffsetsRequestTopicPartition, result *kmsg.ListOffsetsResponseTopicPartition,
) error {
	if version, known := firstVersionFor(p.Timestamp); !known || req.Version < version {
		return kerr.UnsupportedVersion
	}
	b.awaitOwnSync(c, topic, p.Partition)
	partition, offsets, err := b.leaderPartition(topic, p.Partition, p.CurrentLeaderEpoch)
	if err != nil {
		return err
	}
	limit, end := log.ToHighWatermark, offsets.HighWatermark
	switch {
	case req.ReplicaID != -1: // a replica, or a tool that sends a replica id
		limit, end = log.ToEnd, offsets.End
		offsets.HighWatermarkCurrent = true // KIP-207 does not apply to the log end offset
	case req.IsolationLevel == 1:
		limit, end = log.ToLastStable, offsets.LastStable
	}
	if req.Version == 0 {
		return oldStyleOffsets(partition.Log(), p, end, result)
	}

	var found log.TimestampAndOffset
	var ok bool
	switch p.Timestamp {
	case earliestTimestamp, earliestLocalTimestamp:
		result.Offset, result.LeaderEpoch = offsets.Start, partition.Log().EpochAt(offsets.Start)
		return nil
	case latestTieredTimestamp, earliestPendingUploadTimestamp:
		return nil // nothing is in remote storage
	case latestTimestamp:
		found, ok = log.TimestampAndOffset{Offset: end, Timestamp: -1, LeaderEpoch: offsets.LeaderEpoch}, offsets.HighWatermarkCurrent
	case maxTimestamp:
		found, ok, err = partition.Log().FindMaxTime(limit)
		ok = ok && offsets.HighWatermarkCurrent
	default:
		found, ok, err = partition.Log().FindTime(p.Timestamp, limit)
	}
	if err == nil && ok {
		result.Offset, result.Timestamp, result.LeaderEpoch = found.Offset, found.Timestamp, found.LeaderEpoch
	} else if err == nil && !offsets.HighWatermarkCurrent {
		return kerr.OffsetNotAvailable
	}
	return err
}

// oldStyleOffsets answers version 0, which lists the segment boundaries before a time, newest first.
func oldStyleOffsets(l *log.Log, p kmsg.ListOffsetsRequestTopicPartition, end int64,
	result *kmsg.ListOffsetsResponseTopicPartition,
) error {
	offsets, err := l.OffsetsBefore(p.Timestamp, int(p.MaxNumOffsets))
	for _, offset := range offsets {
		offset = min(offset, end)
		if n := len(result.OldStyleOffsets); n == 0 || result.OldStyleOffsets[n-1] != offset {
			result.OldStyleOffsets = append(result.OldStyleOffsets, offset)
		}
	}
	return err
}

// maxOwnSyncWait bounds the time that one request spends in awaitOwnSync, over all of its partitions.
const maxOwnSyncWait = time.Second

// awaitOwnSync lets a client find the acks=1 records that it has just written. If the leader is the only
// replica in the ISR, the high watermark passes them only once the leader has synced them, so this waits
// for that.
func (b *BrokerHandler) awaitOwnSync(c *call, topic string, index int32) {
	if partition, err := b.Replicas.PartitionNow(b.image().Topic(topic), index); err == nil {
		partition.AwaitOwnSync(c.received.Add(maxOwnSyncWait))
	}
}

// leaderPartition returns a partition and its offsets, or an error unless this broker leads it in
// leaderEpoch.
func (b *BrokerHandler) leaderPartition(topic string, index, leaderEpoch int32) (*replica.Partition, replica.LeaderOffsets, error) {
	partition, err := b.Replicas.Partition(b.image().Topic(topic), index)
	if err != nil {
		return nil, replica.LeaderOffsets{}, err
	}
	offsets, err := partition.LeaderOffsets(leaderEpoch)
	return partition, offsets, err
}

func authorizeListOffsets(
	c *call, req *kmsg.ListOffsetsRequest, serve func() *kmsg.ListOffsetsResponse,
) *kmsg.ListOffsetsResponse {
	if req.ReplicaID != -1 && !c.mayWithoutAudit(acl.ClusterAction, acl.Cluster()) {
		req.ReplicaID = -1 // only a replica learns what lies above the high watermark
	}
	refused := removeRefused(&req.Topics, func(t kmsg.ListOffsetsRequestTopic) *kmsg.ListOffsetsResponseTopic {
		if c.may(acl.Describe, acl.Topic(t.Topic)) {
			return nil
		}
		return &kmsg.ListOffsetsResponseTopic{Topic: t.Topic, Partitions: mapSlice(t.Partitions,
			func(p kmsg.ListOffsetsRequestTopicPartition) kmsg.ListOffsetsResponseTopicPartition {
				return kmsg.ListOffsetsResponseTopicPartition{
					Partition: p.Partition, ErrorCode: kerr.TopicAuthorizationFailed.Code,
					Timestamp: -1, Offset: -1, LeaderEpoch: -1,
				}
			})}
	})
	resp := serve()
	resp.Topics = append(resp.Topics, refused...)
	return resp
}
