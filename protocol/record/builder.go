package record

import (
	"encoding/binary"
	"fmt"
	"math/bits"

	"github.com/ottla-dev/ottla/internal/stepwise"
)

// A Builder makes a batch with base offset 0. Its zero value is ready for use.
type Builder struct {
	Codec    Codec
	Producer *Producer // nil unless the batch is idempotent

	draft draft
	body  []byte // scratch
}

// Producer holds the producer fields of an idempotent batch.
type Producer struct {
	ID            int64
	Epoch         int16
	BaseSequence  int32
	Transactional bool
}

// Add copies a record into the batch. A nil key or value is null.
func (b *Builder) Add(timestamp int64, key, value []byte, headers ...RecordHeader) {
	b.body = appendField(appendField(b.body[:0], key), value)
	b.body = binary.AppendVarint(b.body, int64(len(headers)))
	for _, h := range headers {
		b.body = binary.AppendVarint(b.body, int64(len(h.Key)))
		b.body = appendField(append(b.body, h.Key...), h.Value)
	}
	b.draft.add(b.draft.count, timestamp, b.body)
}

// Len is the number of records added.
func (b *Builder) Len() int { return int(b.draft.count) }

// Size is the size of the batch so far, before compression.
func (b *Builder) Size() int { return max(HeaderSize, len(b.draft.data)) }

// Build returns the batch and empties the builder.
func (b *Builder) Build() Batch { return b.build(0) }

// Empty returns a batch that spans one offset and has no records, like one that compaction has emptied.
func Empty() Batch {
	b := new(Builder).build(0)
	b.putInt32(lastOffsetDeltaAt, 0)
	b.setLengthAndChecksum()
	return b
}

func (b *Builder) build(attributes int16) Batch {
	producer := Producer{ID: -1, Epoch: -1, BaseSequence: -1}
	if b.Producer != nil {
		producer = *b.Producer
	}
	if producer.Transactional {
		attributes |= transactionalFlag
	}
	header := make(Batch, HeaderSize)
	header[magicAt] = currentMagic
	header.SetLeaderEpoch(-1)
	header.putInt16(attributesAt, attributes)
	header.putInt32(lastOffsetDeltaAt, b.draft.count-1)
	header.putInt64(maxTimestampAt, NoTimestamp)
	header.putInt64(producerIDAt, producer.ID)
	header.putInt16(producerEpochAt, producer.Epoch)
	header.putInt32(baseSequenceAt, producer.BaseSequence)
	batch := b.draft.finish(header, b.Codec, Levels{})
	b.draft = draft{}
	return batch
}

// A draft collects the uncompressed records of a batch that is being built.
type draft struct {
	data                        []byte // room for the header, then the records
	count                       int32
	baseTimestamp, maxTimestamp int64
	hasHorizon                  bool // baseTimestamp was set beforehand, to a delete horizon
}

func (d *draft) add(offsetDelta int32, timestamp int64, body []byte) {
	if d.count == 0 {
		d.data = append(d.data[:0], make([]byte, HeaderSize)...)
		d.maxTimestamp = NoTimestamp
		if !d.hasHorizon {
			d.baseTimestamp = timestamp
		}
	}
	d.count++
	d.maxTimestamp = max(d.maxTimestamp, timestamp)
	timestampDelta := timestamp - d.baseTimestamp
	length := 1 + varintSize(timestampDelta) + varintSize(int64(offsetDelta)) + len(body)
	d.data = append(binary.AppendVarint(d.data, int64(length)), 0) // no attributes
	d.data = binary.AppendVarint(d.data, timestampDelta)
	d.data = binary.AppendVarint(d.data, int64(offsetDelta))
	d.data = stepwise.Append(d.data, body)
}

// finish makes a batch of the records. It copies the offsets, epochs, producer and flags from the header
// of like. A batch without records is never compressed, and keeps the greatest timestamp of like.
func (d *draft) finish(like Batch, codec Codec, levels Levels) Batch {
	b := Batch(d.data)
	switch {
	case d.count == 0:
		b = make(Batch, HeaderSize)
		codec = None
		*d = draft{baseTimestamp: NoTimestamp, maxTimestamp: like.MaxTimestamp()}
	case codec != None:
		w := newWorkspace()
		b = w.compress(codec, levels, make([]byte, HeaderSize, HeaderSize+len(b)/4), b[HeaderSize:])
		w.release()
	}
	copy(b, like[:HeaderSize])
	attributes := like.attributes()&^(codecMask|deleteHorizonFlag) | int16(codec)
	if d.hasHorizon {
		attributes |= deleteHorizonFlag
	}
	b.putInt16(attributesAt, attributes)
	b.putInt64(baseTimestampAt, d.baseTimestamp)
	b.putInt64(maxTimestampAt, d.maxTimestamp)
	b.putInt32(countAt, d.count)
	b.setLengthAndChecksum()
	return b
}

func appendField(dst, value []byte) []byte {
	if value == nil {
		return binary.AppendVarint(dst, -1)
	}
	return stepwise.Append(binary.AppendVarint(dst, int64(len(value))), value)
}

func varintSize(v int64) int { return (bits.Len64(uint64(v<<1^v>>63)|1) + 6) / 7 }

// A Marker ends a transaction in one partition.
type Marker struct {
	Commit           bool
	CoordinatorEpoch int32
}

// A marker's key is a version and a type, and its value a version and the coordinator epoch.
const (
	markerKeySize   = 4
	markerValueSize = 6
	abortType       = 0
	commitType      = 1
)

// Batch returns the control batch that ends the producer's transaction.
func (m Marker) Batch(producerID int64, producerEpoch int16, timestamp int64) Batch {
	key := [markerKeySize]byte{3: abortType}
	if m.Commit {
		key[3] = commitType
	}
	var value [markerValueSize]byte
	binary.BigEndian.PutUint32(value[2:], uint32(m.CoordinatorEpoch))
	b := Builder{
		Producer: &Producer{ID: producerID, Epoch: producerEpoch, BaseSequence: -1, Transactional: true},
	}
	b.Add(timestamp, key[:], value[:])
	return b.build(controlFlag)
}

// Marker reads the marker in a control batch. There is none in a batch of data, in one that
// compaction has emptied, or in a control batch of another type.
func (b Batch) Marker() (marker Marker, ok bool, err error) {
	if !b.IsControl() {
		return Marker{}, false, nil
	}
	var malformed error
	err = b.Each(func(r Record) bool {
		if len(r.Key) >= markerKeySize && binary.BigEndian.Uint16(r.Key[2:]) > commitType {
			return false
		}
		if len(r.Key) < markerKeySize || len(r.Value) < markerValueSize {
			malformed = fmt.Errorf("%w: its transaction marker is cut short", ErrInvalid)
			return false
		}
		marker.Commit = r.Key[3] == commitType
		marker.CoordinatorEpoch = int32(binary.BigEndian.Uint32(r.Value[2:]))
		ok = true
		return false
	})
	if err != nil {
		return Marker{}, false, err
	}
	return marker, ok, malformed
}
