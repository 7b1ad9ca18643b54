package load

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"time"

	"github.com/klauspost/compress/zstd"
)

// Positions in the header of a record batch.
const (
	lengthAt      = 8
	leaderEpochAt = 12
	checksumAt    = 17
	attributesAt  = 21
	countAt       = 57
	headerSize    = 61
)

const (
	valueSize = 100
	zstdCodec = 4
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A body is the encoded records of a batch, which can be sent again and again under new headers.
type body struct {
	data       []byte
	records    int32
	attributes uint16
	// A CRC is affine in its initial value, so these give the checksum of a header and data
	// without reading data: sum is the checksum from zero, and flips what each initial bit changes.
	sum   uint32
	flips [32]uint32
}

// newBodies returns enough different batches that a processor cannot learn to predict them.
func newBodies(shape Shape) ([]body, error) {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderCRC(false), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	random := rand.New(rand.NewPCG(1, 1))
	bodies := make([]body, min(32, 1+5000/shape.Records))
	for i := range bodies {
		b := &bodies[i]
		b.records = int32(shape.Records)
		for offset := range shape.Records {
			b.data = appendRecord(b.data, offset, shape.Keyed, random)
		}
		if shape.Zstd {
			b.data, b.attributes = encoder.EncodeAll(b.data, nil), zstdCodec
		}
		b.sum = crc32.Update(0, castagnoli, b.data)
		for bit := range b.flips {
			b.flips[bit] = crc32.Update(1<<bit, castagnoli, b.data) ^ b.sum
		}
	}
	return bodies, encoder.Close()
}

func appendRecord(to []byte, offset int, keyed bool, random *rand.Rand) []byte {
	record := binary.AppendVarint([]byte{0, 0}, int64(offset)) // after attributes and timestamp delta
	if keyed {
		key := fmt.Sprintf("user-%05d", random.IntN(100_000))
		record = append(binary.AppendVarint(record, int64(len(key))), key...)
	} else {
		record = binary.AppendVarint(record, -1)
	}
	// Like an event in JSON, of which zstd leaves about a quarter.
	events := []string{"view", "click", "search", "order", "return"}
	value := fmt.Appendf(nil, `{"id":%d,"user":"user-%05d","event":%q,"amount":%d.%02d,"page":"/items/%d"}`,
		1e9+random.IntN(1e9), random.IntN(100_000), events[random.IntN(len(events))],
		random.IntN(1000), random.IntN(100), random.IntN(1e6))
	record = fmt.Appendf(binary.AppendVarint(record, valueSize), "%-*s", valueSize, value)
	record = append(record, 0) // no headers
	return append(binary.AppendVarint(to, int64(len(record))), record...)
}

func (b *body) batchSize() int { return headerSize + len(b.data) }

// An identity is an idempotent producer.
type identity struct {
	id    int64
	epoch int16
}

// appendHeader appends the header that makes a batch of b.
func (b *body) appendHeader(to []byte, producer identity, sequence int32, now time.Time) []byte {
	start, be := len(to), binary.BigEndian
	to = be.AppendUint64(to, 0)
	to = be.AppendUint32(to, uint32(b.batchSize()-leaderEpochAt))
	to = append(to, 0xff, 0xff, 0xff, 0xff, 2, 0, 0, 0, 0) // no leader epoch, the format, the checksum
	to = be.AppendUint16(to, b.attributes)
	to = be.AppendUint32(to, uint32(b.records-1))
	to = be.AppendUint64(be.AppendUint64(to, uint64(now.UnixMilli())), uint64(now.UnixMilli()))
	to = be.AppendUint16(be.AppendUint64(to, uint64(producer.id)), uint16(producer.epoch))
	to = be.AppendUint32(be.AppendUint32(to, uint32(sequence)), uint32(b.records))

	ofHeader, sum := crc32.Checksum(to[start+attributesAt:], castagnoli), b.sum
	for bit, flip := range &b.flips {
		sum ^= flip & -(ofHeader >> bit & 1)
	}
	be.PutUint32(to[start+checksumAt:], sum)
	return to
}
