package conformance

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Bits of a batch's attributes.
const (
	codecMask         = 0x07
	logAppendTimeFlag = 0x08
	transactionalFlag = 0x10
	controlFlag       = 0x20
)

type codec struct {
	name       string // as compression.type has it
	id         int16
	compressor kgo.CompressionCodec
}

func codecs() []codec {
	return []codec{
		{"uncompressed", 0, kgo.NoCompression()},
		{"gzip", gzipID, kgo.GzipCompression()},
		{"snappy", snappyID, kgo.SnappyCompression()},
		{"lz4", lz4ID, kgo.Lz4Compression()},
		{"zstd", zstdID, kgo.ZstdCompression()},
	}
}

const gzipID, snappyID, lz4ID, zstdID = 1, 2, 3, 4

func compress(id int16, data []byte) []byte {
	if id == 0 {
		return data
	}
	compressor, err := kgo.DefaultCompressor(codecs()[id].compressor)
	if err != nil {
		panic(err)
	}
	compressed, _ := compressor.Compress(new(bytes.Buffer), data)
	return compressed
}

// A record is what a producer writes and a consumer reads.
type record struct {
	offset, timestamp int64
	key, value        []byte
	headers           []kmsg.Header
}

func (r record) String() string {
	return fmt.Sprintf("{@%d t=%d %.20q=%.20q null=%t,%t %v}",
		r.offset, r.timestamp, r.key, r.value, r.key == nil, r.value == nil, r.headers)
}

func now() int64 { return time.Now().UnixMilli() }

// valued returns keyless records, numbered from 0, with the current time as their timestamp.
func valued(values ...string) []record {
	records := make([]record, len(values))
	for i, value := range values {
		records[i] = record{offset: int64(i), timestamp: now(), value: []byte(value)}
	}
	return records
}

// withTimestamps returns records with the given timestamps, numbered from 0.
func withTimestamps(timestamps ...int64) []record {
	records := make([]record, len(timestamps))
	for i, timestamp := range timestamps {
		records[i] = record{offset: int64(i), timestamp: timestamp, value: []byte("v")}
	}
	return records
}

// A batch is a v2 batch whose fields a case may change before encoding it.
type batch struct{ kmsg.RecordBatch }

func newBatch(records []record) batch {
	b := batch{kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		FirstTimestamp: records[0].timestamp, MaxTimestamp: -1,
		NumRecords: int32(len(records)), LastOffsetDelta: int32(len(records) - 1),
	}}
	for _, r := range records {
		b.MaxTimestamp = max(b.MaxTimestamp, r.timestamp)
		wire := kmsg.Record{
			TimestampDelta64: r.timestamp - b.FirstTimestamp, OffsetDelta: int32(r.offset),
			Key: r.key, Value: r.value, Headers: r.headers,
		}
		wire.Length = int32(len(wire.AppendTo(nil)) - 1) // without the length itself, so far one byte
		b.Records = wire.AppendTo(b.Records)
	}
	return b
}

func batchOf(values ...string) batch { return newBatch(valued(values...)) }

func (b batch) compressed(id int16) batch {
	b.Attributes |= id
	b.Records = compress(id, b.Records)
	return b
}

// with returns a changed copy.
func (b batch) with(change func(*batch)) batch {
	change(&b)
	return b
}

// encode fills in the length and the checksum.
func (b batch) encode() []byte {
	data := b.AppendTo(nil)
	binary.BigEndian.PutUint32(data[8:], uint32(len(data)-12))
	binary.BigEndian.PutUint32(data[17:], batchChecksum(data))
	return data
}

func batchChecksum(data []byte) uint32 {
	return crc32.Checksum(data[21:], crc32.MakeTable(crc32.Castagnoli))
}

// batches decodes fetched bytes, which may end inside a batch.
func (c *client) batches(data []byte) []batch {
	c.Helper()
	var batches []batch
	for len(data) >= 12 {
		size := 12 + int(binary.BigEndian.Uint32(data[8:]))
		if size > len(data) {
			break
		}
		var b batch
		if err := b.ReadFrom(data[:size]); err != nil || b.Magic != 2 {
			c.Fatalf("not a v2 batch (error %v): %.100x", err, data)
		}
		c.check(uint32(b.CRC) == batchChecksum(data[:size]), "bad CRC at offset %d", b.FirstOffset)
		batches, data = append(batches, b), data[size:]
	}
	return batches
}

// records decodes batches as a consumer does.
func (c *client) records(batches ...batch) []record {
	c.Helper()
	var records []record
	for _, b := range batches {
		id := kgo.CompressionCodecType(b.Attributes & codecMask)
		data, err := kgo.DefaultDecompressor().Decompress(b.Records, id)
		if err != nil {
			c.Fatalf("decompress the batch at offset %d: %v", b.FirstOffset, err)
		}
		for range b.NumRecords {
			var wire kmsg.Record
			if err := wire.ReadFrom(data); err != nil {
				c.Fatalf("decode the batch at offset %d: %v", b.FirstOffset, err)
			}
			length, lengthSize := binary.Varint(data)
			data = data[lengthSize+int(length):]
			r := record{
				offset:    b.FirstOffset + int64(wire.OffsetDelta),
				timestamp: b.FirstTimestamp + wire.TimestampDelta64,
				key:       wire.Key, value: wire.Value,
			}
			if len(wire.Headers) > 0 {
				r.headers = wire.Headers
			}
			if b.Attributes&logAppendTimeFlag != 0 {
				r.timestamp = b.MaxTimestamp
			}
			records = append(records, r)
		}
		c.check(len(data) == 0, "%d bytes follow the records at offset %d", len(data), b.FirstOffset)
	}
	return records
}

func valuesOf(records []record) []string {
	return mapped(records, func(r record) string { return string(r.value) })
}

func offsetsOf(records []record) []int64 {
	return mapped(records, func(r record) int64 { return r.offset })
}

// messageSet encodes records in format 0 or 1, which Produce v0-2 carries.
func messageSet(magic int8, records []record) []byte {
	var set []byte
	for _, r := range records {
		set = append(set, message(magic, 0, r)...)
	}
	return set
}

func message(magic int8, codecID int16, r record) []byte {
	var data []byte
	if magic == 0 {
		m := kmsg.MessageV0{Offset: r.offset, Attributes: int8(codecID), Key: r.key, Value: r.value}
		data = m.AppendTo(nil)
	} else {
		m := kmsg.MessageV1{
			Offset: r.offset, Magic: 1, Attributes: int8(codecID),
			Timestamp: r.timestamp, Key: r.key, Value: r.value,
		}
		data = m.AppendTo(nil)
	}
	binary.BigEndian.PutUint32(data[8:], uint32(len(data)-12))
	binary.BigEndian.PutUint32(data[12:], crc32.ChecksumIEEE(data[16:]))
	return data
}
