package record

import (
	"encoding/binary"
	"fmt"
	"iter"
	"math"
)

// A Record is one record of a batch. Its bytes belong to the batch or to a shared buffer, and
// are valid only during the call that it was passed to.
type Record struct {
	Offset, Timestamp int64
	Key, Value        []byte // nil is null, which differs from empty; a null value is a tombstone

	body      []byte // key, value and headers as encoded
	headersAt int    // in body
}

// A RecordHeader is a name and value that a producer attached to a record.
type RecordHeader struct{ Key, Value []byte }

// Headers yields the record's headers in order.
func (r Record) Headers() iter.Seq[RecordHeader] {
	return func(yield func(RecordHeader) bool) {
		count, at := varint(r.body, r.headersAt, intSize)
		for range count {
			var h RecordHeader
			h, at = header(r.body, at)
			if !yield(h) {
				return
			}
		}
	}
}

// Each calls visit for each record in order, until it returns false. It does not check the checksum: see
// [Batch.Verify].
//
// For a compressed batch, visit runs while Each holds one of the process's few decompression slots. So
// visit must not read another compressed batch, and in a broker it must not wait for anything.
func (b Batch) Each(visit func(Record) bool) error {
	if err := b.checkWhole(); err != nil {
		return err
	}
	return b.withPlain(func(plain []byte) error {
		c := b.cursor(plain)
		var r Record
		for c.next(&r) {
			if !visit(r) {
				return nil
			}
		}
		return c.err()
	})
}

// withPlain calls use with the batch's uncompressed records, which are valid only during that call.
func (b Batch) withPlain(use func(plain []byte) error) error {
	if b.Codec() == None {
		return use(b[HeaderSize:])
	}
	return withWorkspace(func(w *workspace) error {
		plain, err := b.plain(w)
		if err != nil {
			return err
		}
		return use(plain)
	})
}

// plain returns the batch's records uncompressed. They are valid until w is used again.
func (b Batch) plain(w *workspace) ([]byte, error) {
	if b.Codec() == None || len(b) == HeaderSize {
		return b[HeaderSize:], nil
	}
	return w.decompress(b.Codec(), b[HeaderSize:])
}

// A cursor walks the uncompressed records of a batch.
type cursor struct {
	data                      []byte
	at                        int
	length                    int // of the last record read
	read, count               int32
	baseOffset, baseTimestamp int64
	appendTime                bool // baseTimestamp is every record's timestamp
}

func (b Batch) cursor(plain []byte) cursor {
	c := cursor{
		data:          plain,
		count:         b.Count(),
		baseOffset:    b.BaseOffset(),
		baseTimestamp: b.int64(baseTimestampAt),
	}
	if b.IsLogAppendTime() {
		c.baseTimestamp, c.appendTime = b.MaxTimestamp(), true
	}
	return c
}

// next reads a record into r. It returns false at the end, and at a malformed record.
//
// Compaction passes every record here, so varint and field are kept small enough to inline.
func (c *cursor) next(r *Record) bool {
	length, at := varint(c.data, c.at, intSize)
	if c.read >= c.count || length <= 0 || length > int64(len(c.data)-at) {
		return false
	}
	c.length = int(length)
	data := c.data[:at+c.length]
	timestampDelta, at := varint(data, at+1, longSize) // after the attributes, which are unused
	offsetDelta, at := varint(data, at, intSize)
	bodyAt := at
	length, at = varint(data, at, intSize)
	r.Key, at = field(data, at, length)
	length, at = varint(data, at, intSize)
	r.Value, at = field(data, at, length)
	r.headersAt = at - bodyAt
	headers, at := varint(data, at, intSize)
	for ; headers > 0; headers-- {
		var h RecordHeader
		h, at = header(data, at)
		if h.Key == nil {
			return false
		}
	}
	if headers < 0 || at != len(data) || offsetDelta != int64(int32(offsetDelta)) {
		return false
	}
	r.body = data[bodyAt:]
	r.Offset = c.baseOffset + offsetDelta
	r.Timestamp = c.baseTimestamp
	if !c.appendTime {
		r.Timestamp += timestampDelta
	}
	c.at = at
	c.read++
	return true
}

// err says why next returned false, unless the records ended where they should.
func (c *cursor) err() error {
	switch {
	case c.read == c.count && c.at == len(c.data):
		return nil
	case c.read >= c.count || c.at == len(c.data):
		return fmt.Errorf("%w: it does not hold the %d records that it declares", ErrInvalid, c.count)
	}
	return fmt.Errorf("%w: record %d is malformed", ErrInvalid, c.read)
}

// The functions below take a position in data, and return the position after what they read. On bad input
// they return unreadable, at which every further read fails too. A series of reads therefore needs only
// one check, at its end.
const unreadable = math.MaxInt

// The most bytes in the varint of an int32 and of an int64.
const (
	intSize  = binary.MaxVarintLen32
	longSize = binary.MaxVarintLen64
)

func varint(data []byte, at, maxSize int) (value int64, next int) {
	var u uint64
	for shift := 0; uint(at) < uint(len(data)) && shift < 7*maxSize; shift += 7 {
		b := data[at]
		at++
		u |= uint64(b&0x7f) << (shift & 63)
		if b < 0x80 && (shift < 63 || b < 2) {
			return int64(u>>1) ^ -int64(u&1), at
		}
	}
	return 0, unreadable
}

// field reads length bytes. They are nil for a length of -1, and on failure.
func field(data []byte, at int, length int64) (value []byte, next int) {
	if length == -1 {
		return nil, at
	}
	if length < 0 || length > int64(len(data)-at) {
		return nil, unreadable
	}
	next = at + int(length)
	return data[at:next:next], next
}

func header(data []byte, at int) (h RecordHeader, next int) {
	length, at := varint(data, at, intSize)
	h.Key, at = field(data, at, length)
	length, at = varint(data, at, intSize)
	h.Value, at = field(data, at, length)
	return h, at
}
