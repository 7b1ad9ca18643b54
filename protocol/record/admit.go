package record

import (
	"encoding/binary"
	"fmt"
	"math"
	"time"
)

// Rules is what a topic and a request's version demand of a produced batch.
type Rules struct {
	Now           time.Time
	LogAppendTime bool // stamp the batch with Now
	RequireKeys   bool // the topic is compacted
	AllowZstd     bool // Produce v7 and later (KIP-110)

	// How far a record's timestamp may lie from Now, and how large the batch may be, both as
	// sent and as stored. Negative is unlimited; zero is zero.
	MaxBefore, MaxAfter time.Duration
	MaxBytes            int

	// MaxInflatedRecord bounds each record of a batch that arrives compressed, unless it is zero.
	MaxInflatedRecord int

	Recompress bool // store the batch with Codec, whatever the producer chose
	Codec      Codec
	Levels     Levels // for a batch that has to be compressed anew
}

// Admit checks the records of one partition of a produce request (v3 and later), and returns
// the batch to append. The checks run in Kafka's order, since that decides the error.
//
// The batch is data itself, with its timestamp fields patched. Only if the topic wants another
// codec, or the producer has misnumbered its records, is a new one allocated.
func Admit(data []byte, rules Rules) (Batch, error) {
	b, err := soleBatch(data, rules)
	if err != nil {
		return nil, err
	}
	if err := checkHeader(b, rules); err != nil {
		return nil, err
	}
	if b.Codec() == None && rules.target(None) == None {
		return admitRecords(b, b[HeaderSize:], None, rules)
	}
	var admitted Batch
	err = inTurn(func(w *workspace) error {
		plain, err := b.plain(w)
		if err == nil {
			admitted, err = admitRecords(b, plain, b.Codec(), rules)
		}
		return err
	})
	return admitted, err
}

func (r *Rules) target(produced Codec) Codec {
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

// nextEntry splits off the first batch or old-format message. Like Kafka, it takes one that is
// cut short for the end of the data, and returns nil.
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

// admitRecords checks the records of a batch whose header is sound. produced is the codec that
// they arrived in.
func admitRecords(b Batch, plain []byte, produced Codec, rules Rules) (Batch, error) {
	codec := rules.target(produced)
	if produced == None {
		rules.MaxInflatedRecord = 0
	}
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

	// A delete horizon is the cleaner's to set: a producer's would cut short its tombstones' life.
	attributes := b.attributes() &^ (logAppendTimeFlag | deleteHorizonFlag)
	if rules.LogAppendTime {
		attributes |= logAppendTimeFlag
		maxTimestamp = rules.Now.UnixMilli()
	}
	if attributes != b.attributes() || maxTimestamp != b.MaxTimestamp() {
		b.putInt16(attributesAt, attributes)
		b.putInt64(maxTimestampAt, maxTimestamp)
		b.seal()
	}
	return b, nil
}

// checkRecords walks every record. It also reports whether their offsets count up from 0.
func checkRecords(b Batch, plain []byte, rules Rules) (maxTimestamp int64, numbered bool, err error) {
	earliest, latest := rules.window()
	claimsAppendTime := b.IsLogAppendTime()
	maxTimestamp, numbered = NoTimestamp, true
	var rejected RejectedError
	var r Record
	c, s := b.cursor(plain), newSkimmer(b, &rules, earliest, latest)
	for {
		maxTimestamp = max(maxTimestamp, s.skim(&c))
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
			reason, rejected.badTimestamp = "only brokers may set the type LogAppendTime", true
		case checksTime && r.Timestamp < earliest:
			reason, rejected.badTimestamp = "older than message.timestamp.before.max.ms allows", true
		case checksTime && r.Timestamp > latest:
			reason, rejected.badTimestamp = "later than message.timestamp.after.max.ms allows", true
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
		escaping := rejected // so that only a refusal allocates
		return 0, false, &escaping
	}
	return maxTimestamp, numbered, nil
}

// window is the range of timestamps that a producer may give.
func (r *Rules) window() (earliest, latest int64) {
	earliest, latest = math.MinInt64, math.MaxInt64
	// The longest Duration is what a setting of more than 292 years saturates to.
	if r.MaxBefore >= 0 && r.MaxBefore < math.MaxInt64 {
		earliest = r.Now.UnixMilli() - r.MaxBefore.Milliseconds()
	}
	if r.MaxAfter >= 0 && r.MaxAfter < math.MaxInt64 {
		latest = r.Now.UnixMilli() + r.MaxAfter.Milliseconds()
	}
	return earliest, latest
}
