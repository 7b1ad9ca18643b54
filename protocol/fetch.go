package protocol

import (
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// CompactionTag is a tagged field on a partition of a Fetch request or response. Like the three below, it
// is Ottla's own, and only brokers send it to each other. A follower gives the offset up to which it has
// compacted its log. The leader answers with the lowest such offset among all replicas.
const CompactionTag = 10000

// RemovedTag is in a leader's response, from format level 2 on. It gives the offset below which
// tombstones and transaction markers may have been removed.
const RemovedTag = 10001

// AppendedTag is in a leader's response to a follower outside the ISR, from format level 2 on. It gives a
// time by which the records had been appended, in Unix milliseconds.
const AppendedTag = 10002

// SyncedTag is in a follower's request, from format level 2 on. It gives the offset below which the
// follower's log is synced.
const SyncedTag = 10003

// SetOffsetTag stores an offset in a tagged field.
func SetOffsetTag(tags *kmsg.Tags, tag uint32, offset int64) {
	tags.Set(tag, kbin.AppendInt64(nil, offset))
}

// OffsetTag returns the offset that [SetOffsetTag] stored, or -1.
func OffsetTag(tags *kmsg.Tags, tag uint32) int64 {
	offset := int64(-1)
	tags.Each(func(key uint32, value []byte) {
		if key == tag && len(value) == 8 {
			r := kbin.Reader{Src: value}
			offset = r.Int64()
		}
	})
	return offset
}

// Records supplies the record bytes of a Fetch response. Partitions are numbered from 0 across
// all topics.
type Records interface {
	// Length is the number of record bytes of a partition.
	Length(partition int) int
	// Append adds those bytes to dst. It may instead return dst unchanged, and arrange for them to be
	// sent at that point.
	Append(dst []byte, partition int) []byte
}

// AppendFetchResponse encodes resp, of version 4 or later, as kmsg does. It takes the record bytes from
// records and not from resp, so that they need not pass through memory. It never encodes records as null,
// because librdkafka cannot parse that.
func AppendFetchResponse(dst []byte, resp *kmsg.FetchResponse, records Records) []byte {
	e := fetchEncoder{version: resp.Version, flexible: resp.IsFlexible()}
	dst = kbin.AppendInt32(dst, resp.ThrottleMillis)
	if e.version >= 7 {
		dst = kbin.AppendInt16(dst, resp.ErrorCode)
		dst = kbin.AppendInt32(dst, resp.SessionID)
	}
	dst = e.length(dst, len(resp.Topics))
	ordinal := 0
	for i := range resp.Topics {
		topic := &resp.Topics[i]
		switch {
		case e.version >= 13:
			dst = kbin.AppendUuid(dst, topic.TopicID)
		case e.flexible:
			dst = kbin.AppendCompactString(dst, topic.Topic)
		default:
			dst = kbin.AppendString(dst, topic.Topic)
		}
		dst = e.length(dst, len(topic.Partitions))
		for j := range topic.Partitions {
			dst = e.partitionHead(dst, &topic.Partitions[j])
			dst = e.length(dst, records.Length(ordinal))
			dst = records.Append(dst, ordinal)
			dst = e.partitionTags(dst, &topic.Partitions[j])
			ordinal++
		}
		dst = e.noTags(dst)
	}
	return e.brokers(dst, resp.Brokers)
}

type fetchEncoder struct {
	version  int16
	flexible bool
}

// length encodes the length of an array or of bytes, where -1 is null.
func (e fetchEncoder) length(dst []byte, length int) []byte {
	if e.flexible {
		return kbin.AppendUvarint(dst, uint32(length+1))
	}
	return kbin.AppendInt32(dst, int32(length))
}

func (e fetchEncoder) noTags(dst []byte) []byte {
	if e.flexible {
		return append(dst, 0)
	}
	return dst
}

func (e fetchEncoder) partitionHead(dst []byte, p *kmsg.FetchResponseTopicPartition) []byte {
	dst = kbin.AppendInt32(dst, p.Partition)
	dst = kbin.AppendInt16(dst, p.ErrorCode)
	dst = kbin.AppendInt64(dst, p.HighWatermark)
	dst = kbin.AppendInt64(dst, p.LastStableOffset)
	if e.version >= 5 {
		dst = kbin.AppendInt64(dst, p.LogStartOffset)
	}
	if p.AbortedTransactions == nil {
		dst = e.length(dst, -1)
	} else {
		dst = e.length(dst, len(p.AbortedTransactions))
	}
	for _, aborted := range p.AbortedTransactions {
		dst = kbin.AppendInt64(dst, aborted.ProducerID)
		dst = kbin.AppendInt64(dst, aborted.FirstOffset)
		dst = e.noTags(dst)
	}
	if e.version >= 11 {
		dst = kbin.AppendInt32(dst, p.PreferredReadReplica)
	}
	return dst
}

func (e fetchEncoder) partitionTags(dst []byte, p *kmsg.FetchResponseTopicPartition) []byte {
	if !e.flexible {
		return dst
	}
	countAt := len(dst)
	dst = append(dst, byte(p.UnknownTags.Len()))
	if d := p.DivergingEpoch; d.Epoch != -1 || d.EndOffset != -1 {
		dst[countAt]++
		dst = append(dst, 0, 4+8+1) // the tag and its size
		dst = kbin.AppendInt32(dst, d.Epoch)
		dst = e.noTags(kbin.AppendInt64(dst, d.EndOffset))
	}
	if l := p.CurrentLeader; l.LeaderID != -1 || l.LeaderEpoch != -1 {
		dst[countAt]++
		dst = append(dst, 1, 4+4+1)
		dst = kbin.AppendInt32(dst, l.LeaderID)
		dst = e.noTags(kbin.AppendInt32(dst, l.LeaderEpoch))
	}
	return p.UnknownTags.AppendEach(dst)
}

// brokers encodes the addresses of the leaders that the partitions point to (KIP-951).
func (e fetchEncoder) brokers(dst []byte, brokers []kmsg.FetchResponseBroker) []byte {
	if len(brokers) == 0 || !e.flexible {
		return e.noTags(dst)
	}
	field := e.length(nil, len(brokers))
	for _, b := range brokers {
		field = kbin.AppendInt32(field, b.NodeID)
		field = kbin.AppendCompactString(field, b.Host)
		field = kbin.AppendInt32(field, b.Port)
		field = e.noTags(kbin.AppendCompactNullableString(field, b.Rack))
	}
	dst = append(dst, 1, 0) // one field, with tag 0
	return append(kbin.AppendUvarint(dst, uint32(len(field))), field...)
}
