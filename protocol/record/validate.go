package record

import (
	"encoding/binary"
	"fmt"
	"math"
	"time"
)

// Rules are the conditions that a topic's settings and a request's version put on a produced batch.
type Rules struct {
	Now           time.Time
	LogAppendTime bool // set the batch's timestamp to Now
	RequireKeys   bool // the topic is compacted
	AllowZstd     bool // Produce v7 and later (KIP-110)

	// MaxBefore and MaxAfter bound how far a record's timestamp may lie from Now. MaxBytes bounds the
	// batch, both as sent and as stored. A negative value means no limit, but zero is a limit.
	MaxBefore, MaxAfter time.Duration
	MaxBytes            int

	// MaxInflatedRecord bounds each record of a batch that arrives compressed, unless it is zero.
	MaxInflatedRecord int

	Recompress bool // store the batch with Codec, whatever the producer chose
	Codec      Codec
	Levels     Levels // for a batch that has to be compressed again
}

// Validate checks the records of one partition of a produce request (v3 and later), and returns the batch
// to append. The checks run in Kafka's order, since that decides which error the client gets.
//
// The result is normally data itself, whose timestamp fields Validate may have updated. A new batch is
// allocated only if the topic wants another codec, if the records' offsets do not count up from 0, or if
// the producer has set the LogAppendTime flag.
func Validate(data []byte, rules Rules) (Batch, error) {
	b, err := soleBatch(data, rules)
	if err != nil {
		return nil, err
	}
	if err := checkHeader(b, rules); err != nil {
		return nil, err
	}
	if b.Codec() == None && rules.targetCodec(None) == None {
		return validateRecords(b, b[HeaderSize:], None, rules)
	}
	var validated Batch
	err = withWorkspace(func(w *workspace) error {
		plain, err := b.plain(w)
		if err == nil {
			validated, err = validateRecords(b, plain, b.Codec(), rules)
		}
		return err
	})
	return validated, err
}

func (r *Rules) targetCodec(produced Codec) Codec {
	if r.Recompress {
		return r.Codec
	}
	return produced
}

func (r *Rules) checkSize(size int) error {
	if r.MaxBytes >= 0 && size > r.MaxBytes {
		return fmt.Errorf("%w: %d bytes, but max.message.bytes is %d", ErrTooLarge, size, r.MaxBytes)
	}
	return nil
}

// nextEntry splits off the first batch or old-format message. If that is cut short, it returns nil and no
// error: like Kafka, it treats an incomplete entry as the end of the data.
func nextEntry(data []byte) (entry, rest []byte, err error) {
	if len(data) < prefixSize {
		return nil, nil, nil
	}
	length := int32(binary.BigEndian.Uint32(data[lengthAt:]))
	switch {
	case length < smallestMessage:
		return nil, nil, fmt.Errorf("%w: impossible length %d", ErrCorrupt, length)
	case len(data) > magicAt && data[magicAt] > currentMagic:
		return nil, nil, fmt.Errorf("%w: unknown message format %d", ErrCorrupt, data[magicAt])
	case int(length) > len(data)-prefixSize:
		return nil, nil, nil
	}
	size := prefixSize + int(length)
	return data[:size:size], data[size:], nil
}

// soleBatch returns the one batch in data. From Produce v3 on, a partition's records must be exactly one
// batch of format 2.
func soleBatch(data []byte, rules Rules) (Batch, error) {
	entry, rest, err := nextEntry(data)
	b := Batch(entry)
	switch {
	case err != nil:
		return nil, err
	case b == nil:
		return nil, fmt.Errorf("%w: the request holds no whole batch", ErrInvalid)
	case b[magicAt] != currentMagic:
		return nil, fmt.Errorf("%w: message format %d needs Produce v2 or older", ErrInvalid, b[magicAt])
	case b.Codec() == Zstd && !rules.AllowZstd:
		return nil, fmt.Errorf("%w: zstd needs Produce v7 or newer", ErrCodec)
	}
	second, _, err := nextEntry(rest)
	if second != nil {
		return nil, fmt.Errorf("%w: a request may hold only one batch for a partition", ErrInvalid)
	}
	return b, err
}

func checkHeader(b Batch, rules Rules) error {
	if b.BaseOffset() != 0 {
		return fmt.Errorf("%w: its base offset is %d, not 0", ErrInvalid, b.BaseOffset())
	}
	if err := rules.checkSize(len(b)); err != nil {
		return err
	}
	if len(b) < HeaderSize {
		return ErrShort
	}
	if err := b.Verify(); err != nil {
		return err
	}
	switch {
	case b.Count() <= 0 || int64(b.Count()) != b.LastOffset()+1:
		return fmt.Errorf("%w: %d records for offsets 0 to %d", ErrInvalid, b.Count(), b.LastOffset())
	case b.IsControl():
		return fmt.Errorf("%w: only brokers may write control batches", ErrInvalid)
	case b.ProducerID() >= 0 && b.BaseSequence() < 0:
		return fmt.Errorf("%w: it has a producer id but sequence %d", ErrInvalid, b.BaseSequence())
	}
	return nil
}

// maxRecordGrowth is the most that a new offset delta and a delete horizon add to a record.
const maxRecordGrowth = 14

// validateRecords checks the records of a batch whose header is valid, and rebuilds the batch if
// necessary. plain is the uncompressed records, and produced is the codec that they arrived in.
func validateRecords(b Batch, plain []byte, produced Codec, rules Rules) (Batch, error) {
	codec := rules.targetCodec(produced)
	if produced == None {
		rules.MaxInflatedRecord = 0
	}
	// Compaction may lengthen every record, and the batch must still fit maxDecompressed then. A count
	// above len(plain) is impossible, and is left for checkRecords to refuse.
	if codec != None && len(plain)+maxRecordGrowth*int(b.Count()) > maxDecompressed && int(b.Count()) <= len(plain) {
		return nil, errInflated
	}
	maxTimestamp, numbered, err := checkRecords(b, plain, rules)
	if err != nil {
		return nil, err
	}
	if codec != b.Codec() || !numbered || b.IsLogAppendTime() {
		d := draft{data: make([]byte, 0, HeaderSize+len(plain))}
		var r Record
		for c := b.cursor(plain); c.next(&r); {
			d.add(d.count, r.Timestamp, r.body)
		}
		b = d.finish(b, codec, rules.Levels)
	}
	if err := rules.checkSize(len(b)); err != nil {
		return nil, err
	}

	// Only the log cleaner may set a delete horizon. One from a producer could make its tombstones
	// disappear early.
	attributes := b.attributes() &^ (logAppendTimeFlag | deleteHorizonFlag)
	if rules.LogAppendTime {
		attributes |= logAppendTimeFlag
		maxTimestamp = rules.Now.UnixMilli()
	}
	if attributes != b.attributes() || maxTimestamp != b.MaxTimestamp() {
		b.putInt16(attributesAt, attributes)
		b.putInt64(maxTimestampAt, maxTimestamp)
		b.setLengthAndChecksum()
	}
	return b, nil
}

// checkRecords checks every record, and returns their greatest timestamp. numbered reports whether their
// offsets count up from 0.
func checkRecords(b Batch, plain []byte, rules Rules) (maxTimestamp int64, numbered bool, err error) {
	earliest, latest := rules.timestampRange()
	claimsAppendTime := b.IsLogAppendTime()
	maxTimestamp = NoTimestamp
	numbered = true
	var rejected RejectedError
	var r Record
	c := b.cursor(plain)
	fast := newFastPath(b, &rules, earliest, latest)
	for {
		maxTimestamp = max(maxTimestamp, fast.skipValid(&c))
		if !c.next(&r) {
			break
		}
		index := c.read - 1
		if rules.MaxInflatedRecord > 0 && c.length > rules.MaxInflatedRecord {
			return 0, false, fmt.Errorf("%w: record %d has %d bytes, but max.decompressed.message.bytes is %d",
				ErrInvalid, index, c.length, rules.MaxInflatedRecord)
		}
		maxTimestamp = max(maxTimestamp, r.Timestamp)
		numbered = numbered && r.Offset == int64(index)
		checksTime := !rules.LogAppendTime && r.Timestamp != NoTimestamp
		var reason string
		switch {
		case rules.RequireKeys && r.Key == nil:
			reason = "a compacted topic needs a key in every record"
		case !checksTime && claimsAppendTime:
			reason = "only brokers may set the type LogAppendTime"
			rejected.badTimestamp = true
		case checksTime && r.Timestamp < earliest:
			reason = "older than message.timestamp.before.max.ms allows"
			rejected.badTimestamp = true
		case checksTime && r.Timestamp > latest:
			reason = "later than message.timestamp.after.max.ms allows"
			rejected.badTimestamp = true
		default:
			continue
		}
		if len(rejected.Records) < maxRejections {
			rejected.Records = append(rejected.Records, Rejection{Index: index, Reason: reason})
		}
	}
	if err := c.err(); err != nil {
		return 0, false, err
	}
	if rejected.Records != nil {
		escaping := rejected // a copy, so that rejected stays on the stack for a valid batch
		return 0, false, &escaping
	}
	return maxTimestamp, numbered, nil
}

// timestampRange returns the earliest and the latest timestamp that a producer may give.
func (r *Rules) timestampRange() (earliest, latest int64) {
	earliest, latest = math.MinInt64, math.MaxInt64
	// A setting of more than 292 years becomes the longest Duration, and means no limit.
	if r.MaxBefore >= 0 && r.MaxBefore < math.MaxInt64 {
		earliest = r.Now.UnixMilli() - r.MaxBefore.Milliseconds()
	}
	if r.MaxAfter >= 0 && r.MaxAfter < math.MaxInt64 {
		latest = r.Now.UnixMilli() + r.MaxAfter.Milliseconds()
	}
	return earliest, latest
}
