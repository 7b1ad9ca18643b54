package api

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/log"
)

// The timestamps that stand for a place in the log.
const (
	latest          = -1
	earliest        = -2
	greatestTime    = -3 // KIP-734
	earliestLocal   = -4 // KIP-405
	latestTiered    = -5 // KIP-1005
	earliestPending = -6 // KIP-1023
)

// firstVersionFor is the version of ListOffsets that introduced a timestamp.
func firstVersionFor(timestamp int64) (version int16, known bool) {
	switch timestamp {
	case greatestTime:
		return 7, true
	case earliestLocal:
		return 8, true
	case latestTiered:
		return 9, true
	case earliestPending:
		return 11, true
	}
	return 0, timestamp >= earliest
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

func (b *BrokerHandler) listOffset(c *call, req *kmsg.ListOffsetsRequest, topic string,
	p kmsg.ListOffsetsRequestTopicPartition, result *kmsg.ListOffsetsResponseTopicPartition,
) error {
	if version, known := firstVersionFor(p.Timestamp); !known || req.Version < version {
		return kerr.UnsupportedVersion
	}
	b.awaitOwnSync(c, topic, p.Partition)
	partition, offsets, err := b.leader(topic, p.Partition, p.CurrentLeaderEpoch)
	if err != nil {
		return err
	}
	limit, end := log.ToHighWatermark, offsets.HighWatermark
	switch {
	case req.ReplicaID != -1: // a replica, or a tool that poses as one
		limit, end, offsets.Settled = log.ToEnd, offsets.End, true
	case req.IsolationLevel == 1:
		limit, end = log.ToLastStable, offsets.LastStable
	}
	if req.Version == 0 {
		return oldStyleOffsets(partition.Log(), p, end, result)
	}

	var found log.Found
	var ok bool
	switch p.Timestamp {
	case earliest, earliestLocal:
		result.Offset, result.LeaderEpoch = offsets.Start, partition.Log().EpochAt(offsets.Start)
		return nil
	case latestTiered, earliestPending:
		return nil // nothing is in remote storage
	case latest:
		found, ok = log.Found{Offset: end, Timestamp: -1, LeaderEpoch: offsets.LeaderEpoch}, offsets.Settled
	case greatestTime:
		found, ok, err = partition.Log().FindMaxTime(limit)
		ok = ok && offsets.Settled
	default:
		found, ok, err = partition.Log().FindTime(p.Timestamp, limit)
	}
	if err == nil && ok {
		result.Offset, result.Timestamp, result.LeaderEpoch = found.Offset, found.Timestamp, found.LeaderEpoch
	} else if err == nil && !offsets.Settled {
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

// maxOwnSyncWait bounds how long one request waits in all for the syncs of acks=1 records.
const maxOwnSyncWait = time.Second

// awaitOwnSync lets a client find the records that it has just been answered for.
func (b *BrokerHandler) awaitOwnSync(c *call, topic string, index int32) {
	if partition, err := b.Replicas.PartitionNow(b.image().Topic(topic), index); err == nil {
		partition.AwaitOwnSync(c.received.Add(maxOwnSyncWait))
	}
}

// leader finds a partition that this broker leads in the given epoch.
func (b *BrokerHandler) leader(topic string, index, leaderEpoch int32) (*replica.Partition, replica.LeaderOffsets, error) {
	partition, err := b.Replicas.Partition(b.image().Topic(topic), index)
	if err != nil {
		return nil, replica.LeaderOffsets{}, err
	}
	offsets, err := partition.LeaderOffsets(leaderEpoch)
	return partition, offsets, err
}

func guardListOffsets(
	c *call, req *kmsg.ListOffsetsRequest, serve func() *kmsg.ListOffsetsResponse,
) *kmsg.ListOffsetsResponse {
	if req.ReplicaID != -1 && !c.holds(acl.ClusterAction, acl.Cluster()) {
		req.ReplicaID = -1 // only a replica learns what lies above the high watermark
	}
	refused := sift(&req.Topics, func(t kmsg.ListOffsetsRequestTopic) *kmsg.ListOffsetsResponseTopic {
		if c.may(acl.Describe, acl.Topic(t.Topic)) {
			return nil
		}
		return &kmsg.ListOffsetsResponseTopic{Topic: t.Topic, Partitions: each(t.Partitions,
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
