// Package record reads, validates and builds Kafka's record batches (message format 2). It is the
// counterpart of Kafka's DefaultRecordBatch and LogValidator.
//
// A batch has the same bytes in a produce request, on disk and in a fetch response. So a [Batch] is just
// those bytes, and its methods read each field where it lies. Nothing is decoded into other structures.
//
// On the path of a produce, package api calls [Validate] (validate.go) before it passes the batch to
// package replica. For the old message formats it calls [Convert]. Every consumer can read a batch that
// has passed. The log then sets the base offset and the leader epoch, which the checksum does not cover.
// A fetch sends the stored bytes without decoding the records.
//
// The other entry points are [Builder] for new batches, [Batch.Each] to read records, [Batch.Filter] for
// compaction, and damaged.go to identify damaged batches.
//
// Decompression is limited for the whole process, so a call that reads a compressed batch may wait for
// others: see workspace_pool.go.
//
// This package is not for use outside Ottla and may change in any release.
package record

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"

	"github.com/ottla-dev/ottla/internal/stepwise"
)

// Positions of the header's fields. The checksum covers everything after itself, so the base
// offset and the leader epoch can be set without computing it again.
const (
	baseOffsetAt      = 0
	lengthAt          = 8
	leaderEpochAt     = 12
	magicAt           = 16
	checksumAt        = 17
	attributesAt      = 21
	lastOffsetDeltaAt = 23
	baseTimestampAt   = 27
	maxTimestampAt    = 35
	producerIDAt      = 43
	producerEpochAt   = 51
	baseSequenceAt    = 53
	countAt           = 57

	// HeaderSize is the size of a batch with no records.
	HeaderSize = 61

	// prefixSize is the part of a batch, in any format, that its length field leaves out.
	prefixSize = 12
)

// Bits of the attributes field.
const (
	codecMask         = 0x07
	logAppendTimeFlag = 0x08
	transactionalFlag = 0x10
	controlFlag       = 0x20
	deleteHorizonFlag = 0x40
)

const (
	currentMagic = 2

	// NoTimestamp stands for a timestamp that is absent.
	NoTimestamp = -1
)

// A Batch is the bytes of a record batch. Timestamps are Unix milliseconds.
//
// Verify, Each, Filter and Marker need the whole batch. The accessors of header fields need only its
// first [HeaderSize] bytes, so a bare header may be converted to a Batch.
type Batch []byte

// Header returns the start of data as a batch header, after checking its format and that its length is
// possible. It fails with [ErrShort] or another [ErrCorrupt].
func Header(data []byte) (Batch, error) {
	if len(data) < HeaderSize {
		return nil, ErrShort
	}
	b := Batch(data[:HeaderSize])
	if b[magicAt] != currentMagic {
		return nil, fmt.Errorf("%w: message format %d, not 2", ErrCorrupt, b[magicAt])
	}
	if n := b.int32(lengthAt); n < HeaderSize-prefixSize || n > math.MaxInt32-prefixSize {
		return nil, fmt.Errorf("%w: impossible length %d", ErrCorrupt, n)
	}
	return b, nil
}

// Next splits the first batch off data. It checks what [Header] checks, but no checksum, and
// fails with [ErrShort] if data is empty or ends inside the batch.
func Next(data []byte) (batch Batch, rest []byte, err error) {
	header, err := Header(data)
	if err != nil {
		return nil, data, err
	}
	size := header.Size()
	if size > len(data) {
		return nil, data, ErrShort
	}
	return Batch(data[:size:size]), data[size:], nil
}

// Verify checks the batch's framing and checksum.
func (b Batch) Verify() error {
	if err := b.checkWhole(); err != nil {
		return err
	}
	return compareChecksums(uint32(b.int32(checksumAt)), b.checksum())
}

// VerifyFrom reads one batch, which must be all of r, and checks its checksum. It reads through buffer,
// so that a large batch needs no more memory.
func VerifyFrom(r io.Reader, buffer []byte) error {
	head := Batch(buffer[:attributesAt])
	if _, err := io.ReadFull(r, head); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return ErrShort
	} else if err != nil {
		return err
	}
	stored, actual := uint32(head.int32(checksumAt)), crc32.New(crc32.MakeTable(crc32.Castagnoli))
	if _, err := io.CopyBuffer(actual, r, buffer); err != nil {
		return err
	}
	return compareChecksums(stored, actual.Sum32())
}

func compareChecksums(stored, actual uint32) error {
	if stored != actual {
		return fmt.Errorf("%w: checksum is %08x, but the bytes give %08x", ErrCorrupt, stored, actual)
	}
	return nil
}

// HasCurrentFormat reports whether the magic byte is 2. It is the cheapest test of whether bytes may be a
// batch.
func (b Batch) HasCurrentFormat() bool { return b[magicAt] == currentMagic }

func (b Batch) checkWhole() error {
	_, rest, err := Next(b)
	if err == nil && len(rest) > 0 {
		return fmt.Errorf("%w: %d bytes beyond its length", ErrCorrupt, len(rest))
	}
	return err
}

// Size is the size of the whole batch according to its header.
func (b Batch) Size() int { return prefixSize + int(b.int32(lengthAt)) }

// BaseOffset is the offset of the first record as produced. Compaction keeps it.
func (b Batch) BaseOffset() int64 { return b.int64(baseOffsetAt) }

// LastOffset is the offset of the last record as produced. Compaction keeps it.
func (b Batch) LastOffset() int64 { return b.BaseOffset() + int64(b.int32(lastOffsetDeltaAt)) }

// LeaderEpoch is the epoch of the leader that appended the batch.
func (b Batch) LeaderEpoch() int32 { return b.int32(leaderEpochAt) }

// MaxTimestamp is the greatest timestamp of any record, or [NoTimestamp].
func (b Batch) MaxTimestamp() int64 { return b.int64(maxTimestampAt) }

// ProducerID is negative unless the producer is idempotent.
func (b Batch) ProducerID() int64 { return b.int64(producerIDAt) }

// ProducerEpoch tells the incarnations of a producer id apart.
func (b Batch) ProducerEpoch() int16 { return b.int16(producerEpochAt) }

// BaseSequence is the producer's number for the record at BaseOffset, or -1.
func (b Batch) BaseSequence() int32 { return b.int32(baseSequenceAt) }

// LastSequence is the producer's number for the record at LastOffset, or -1. Sequences wrap
// from the greatest int32 to 0.
func (b Batch) LastSequence() int32 {
	if b.BaseSequence() < 0 {
		return -1
	}
	return (b.BaseSequence() + b.int32(lastOffsetDeltaAt)) & math.MaxInt32
}

// Count is the number of records. After compaction it may be less than the number of offsets that the
// batch spans.
func (b Batch) Count() int32 { return b.int32(countAt) }

// Codec is how the records are compressed.
func (b Batch) Codec() Codec { return Codec(b.attributes() & codecMask) }

// IsControl reports whether the batch holds a marker and not a producer's records.
func (b Batch) IsControl() bool { return b.attributes()&controlFlag != 0 }

// IsTransactional reports whether the batch is part of a transaction.
func (b Batch) IsTransactional() bool { return b.attributes()&transactionalFlag != 0 }

// IsLogAppendTime reports whether the broker has set MaxTimestamp, which is then the timestamp of every
// record.
func (b Batch) IsLogAppendTime() bool { return b.attributes()&logAppendTimeFlag != 0 }

// DeleteHorizon is the time from which compaction may remove the batch's tombstones or marker (KIP-534),
// if [Batch.Filter] has set one.
func (b Batch) DeleteHorizon() (timestamp int64, ok bool) {
	if b.attributes()&deleteHorizonFlag == 0 {
		return NoTimestamp, false
	}
	return b.int64(baseTimestampAt), true
}

// SetBaseOffset sets the base offset, and with it the offsets of all records. The checksum stays valid.
func (b Batch) SetBaseOffset(offset int64) { b.putInt64(baseOffsetAt, offset) }

// SetLeaderEpoch sets the partition leader epoch. The checksum stays valid.
func (b Batch) SetLeaderEpoch(epoch int32) { b.putInt32(leaderEpochAt, epoch) }

func (b Batch) attributes() int16 { return b.int16(attributesAt) }

func (b Batch) checksum() uint32 {
	return stepwise.Checksum(b[attributesAt:], crc32.MakeTable(crc32.Castagnoli))
}

// setLengthAndChecksum computes those two fields from the batch's bytes.
func (b Batch) setLengthAndChecksum() {
	b.putInt32(lengthAt, int32(len(b)-prefixSize))
	b.putInt32(checksumAt, int32(b.checksum()))
}

func (b Batch) int16(at int) int16 { return int16(binary.BigEndian.Uint16(b[at:])) }
func (b Batch) int32(at int) int32 { return int32(binary.BigEndian.Uint32(b[at:])) }
func (b Batch) int64(at int) int64 { return int64(binary.BigEndian.Uint64(b[at:])) }

func (b Batch) putInt16(at int, v int16) { binary.BigEndian.PutUint16(b[at:], uint16(v)) }
func (b Batch) putInt32(at int, v int32) { binary.BigEndian.PutUint32(b[at:], uint32(v)) }
func (b Batch) putInt64(at int, v int64) { binary.BigEndian.PutUint64(b[at:], uint64(v)) }
