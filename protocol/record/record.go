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
		count, at := varint(r.body, r.headersAt)
		for range count {
			var h RecordHeader
			h.Key, at = field(r.body, at)
			h.Value, at = field(r.body, at)
			if !yield(h) {
				return
			}
		}
	}
}

// Each calls visit for each record in order, until it returns false. It does not check the
// checksum: see [Batch.Verify].
func (b Batch) Each(visit func(Record) bool) error {
	if err := b.checkWhole(); err != nil {
		return err
	}
	plain, w, err := b.plain()
	defer w.release()
	if err != nil {
		return err
	}
	c := b.cursor(plain)
	var r Record
	for c.next(&r) {
		if !visit(r) {
			return nil
		}
	}
	return c.err()
}

// plain returns the batch's records uncompressed. They are valid until the workspace, which
// may be nil, is released.
func (b Batch) plain() ([]byte, *workspace, error) {
	if b.Codec() == None || len(b) == HeaderSize {
		return b[HeaderSize:], nil, nil
	}
	w := newWorkspace()
	plain, err := w.decompress(b.Codec(), b[HeaderSize:])
	return plain, w, err
}

// A cursor walks the uncompressed records of a batch.
type cursor struct {
	data                      []byte
	at                        int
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
func (c *cursor) next(r *Record) bool {
	if c.read >= c.count {
		return false
	}
	data, end := field(c.data, c.at)
	if len(data) == 0 {
		return false
	}
	timestampDelta, at := varlong(data, 1) // after the attributes, which are unused
	offsetDelta, at := varint(data, at)
	bodyAt := at
	r.Key, at = field(data, at)
	r.Value, at = field(data, at)
	r.headersAt = at - bodyAt
	headers, at := varint(data, at)
	for ; headers > 0; headers-- {
		var key []byte
		if key, at = field(data, at); key == nil {
			return false
		}
		_, at = field(data, at)
	}
	if headers < 0 || at != len(data) {
		return false
	}
	r.body = data[bodyAt:]
	r.Offset = c.baseOffset + int64(offsetDelta)
	r.Timestamp = c.baseTimestamp
	if !c.appendTime {
		r.Timestamp += timestampDelta
	}
	c.at = end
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

// The readers below take a position and return the next. On bad input that is unreadable,
// at which every further read fails, so that a run of them needs one check at its end.
const unreadable = math.MaxInt

func varlong(data []byte, at int) (value int64, next int) {
	if at >= len(data) {
		return 0, unreadable
	}
	if b := data[at]; b < 0x80 {
		return int64(b>>1) ^ -int64(b&1), at + 1
	}
	value, n := binary.Varint(data[at:])
	if n <= 0 {
		return 0, unreadable
	}
	return value, at + n
}

func varint(data []byte, at int) (value int32, next int) {
	var u uint32
	for shift := uint(0); at < len(data); shift += 7 {
		b := data[at]
		if shift == 28 && b > 0x0f {
			break
		}
		at++
		u |= uint32(b&0x7f) << (shift & 31)
		if b < 0x80 {
			return int32(u>>1) ^ -int32(u&1), at
		}
	}
	return 0, unreadable
}

// field reads a length and that many bytes. They are nil for a length of -1, and on failure.
func field(data []byte, at int) (value []byte, next int) {
	n, at := varint(data, at)
	if n == -1 {
		return nil, at
	}
	if n < 0 || int(n) > len(data)-at {
		return nil, unreadable
	}
	next = at + int(n)
	return data[at:next:next], next
}
