package load

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const fetchVersion = 16

// Readers fetch a topic without gaps in its offsets, with a consumer's default sizes. Each reads
// its own partitions, and looks only at the headers of batches.
type Readers struct {
	// Verify makes a run check every batch's checksum too.
	Verify bool
	all    []*reader
}

// NewReaders opens the given number of connections to each leader. The caller closes the result.
func NewReaders(ctx context.Context, client kmsg.Requestor, topic string, connections int) (*Readers, error) {
	leaders, err := findLeaders(ctx, client, topic)
	if err != nil {
		return nil, err
	}
	readers := &Readers{}
	for _, from := range leaders {
		for share := range slices.Chunk(from.partitions, (len(from.partitions)+connections-1)/connections) {
			from.partitions = share
			l, err := from.dial(ctx)
			if err != nil {
				readers.Close()
				return nil, err
			}
			readers.all = append(readers.all, &reader{link: l})
		}
	}
	return readers, nil
}

// Run reads each partition from one offset to another, which are both at the edges of batches,
// unless the limit comes first. A partition that from lacks is read from zero.
func (rs *Readers) Run(from, to map[int32]int64, limit Limit) (Outcome, error) {
	count, start := int64(len(rs.all)), time.Now()
	limit.Bytes = (limit.Bytes + count - 1) / count
	return together(rs.all, func(r *reader) (o Outcome, err error) {
		r.verify, r.next, r.ends = rs.Verify, map[int32]int64{}, to
		for _, partition := range r.partitions {
			if from[partition] < to[partition] {
				r.next[partition] = from[partition]
			}
		}
		for err == nil && len(r.next) > 0 && !limit.reached(time.Since(start), o.Bytes) {
			err = r.fetch(&o)
		}
		return o, err
	})
}

// Close closes the connections.
func (rs *Readers) Close() {
	for _, r := range rs.all {
		r.conn.Close()
	}
}

type reader struct {
	link
	verify     bool
	next, ends map[int32]int64 // next has the partitions that are not read to their end
}

func (r *reader) request() []byte {
	topic := kmsg.FetchRequestTopic{TopicID: r.topic}
	for _, partition := range r.partitions {
		if offset, unread := r.next[partition]; unread {
			p := kmsg.NewFetchRequestTopicPartition()
			p.Partition, p.FetchOffset, p.PartitionMaxBytes = partition, offset, 1<<20
			topic.Partitions = append(topic.Partitions, p)
		}
	}
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.Topics = fetchVersion, []kmsg.FetchRequestTopic{topic}
	req.MaxWaitMillis, req.MinBytes, req.MaxBytes = 500, 1, 50<<20
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID(clientID)).AppendRequest(nil, req, 0)
}

func (r *reader) fetch(o *Outcome) error {
	if err := r.conn.SetDeadline(time.Now().Add(responseTimeout)); err != nil {
		return err
	}
	if _, err := r.conn.Write(r.request()); err != nil {
		return err
	}
	response, err := r.receive()
	if err != nil {
		return err
	}
	resp := kmsg.FetchResponse{Version: fetchVersion}
	if err := resp.ReadFrom(response); err != nil {
		return fmt.Errorf("decode a fetch response: %w", err)
	}
	before := o.Records
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			err := kerr.ErrorForCode(p.ErrorCode)
			if err == nil {
				err = r.walk(p.Partition, p.RecordBatches, o)
			}
			if err != nil {
				return fmt.Errorf("fetch partition %d at offset %d: %w", p.Partition, r.next[p.Partition], err)
			}
		}
	}
	if o.Records == before {
		return fmt.Errorf("found no records at the offsets %v (error code %d)", r.next, resp.ErrorCode)
	}
	return nil
}

// walk counts the whole batches in data. A response may end in a part of one.
func (r *reader) walk(partition int32, data []byte, o *Outcome) error {
	be, next, end := binary.BigEndian, r.next[partition], r.ends[partition]
	for next < end && len(data) >= headerSize {
		size := leaderEpochAt + int(be.Uint32(data[lengthAt:]))
		if size > len(data) {
			break
		}
		if offset := int64(be.Uint64(data)); offset != next || size < headerSize {
			return fmt.Errorf("offset %d is followed by a batch of %d bytes at %d", next-1, size, offset)
		}
		if r.verify && crc32.Checksum(data[attributesAt:size], castagnoli) != be.Uint32(data[checksumAt:]) {
			return fmt.Errorf("the batch at offset %d has a wrong checksum", next)
		}
		records := int64(be.Uint32(data[countAt:]))
		next, data = next+records, data[size:]
		o.Records, o.Bytes = o.Records+records, o.Bytes+int64(size)
	}
	r.next[partition] = next
	if next >= end {
		delete(r.next, partition)
	}
	return nil
}
