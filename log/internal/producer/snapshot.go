package producer

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
)

// Kafka's snapshot: a version, a CRC-32C of what follows it, a count and the entries.
const (
	snapshotVersion = 1
	checkedFrom     = 6
	headerBytes     = 10
	entryBytes      = 46
)

// ErrSnapshot means that a snapshot cannot be used, and the log must be replayed instead.
var ErrSnapshot = errors.New("producer snapshot is damaged")

// Snapshot encodes the state in Kafka's format, and returns when each producer was last seen,
// for which that format has no place.
//
// Kafka writes only a producer's last batch, and so forgets the other four in a restart. We write
// an entry for each, the oldest first; a reader that keeps one per producer ends with the last.
func (s *State) Snapshot() (data []byte, seen []int64) {
	be := binary.BigEndian
	data = make([]byte, headerBytes)
	for _, id := range s.ids() {
		p := s.producers[id]
		seen = append(seen, p.seen)
		for _, b := range p.remembered() {
			data = be.AppendUint64(data, uint64(id))
			data = be.AppendUint16(data, uint16(p.epoch))
			data = be.AppendUint32(data, uint32(b.LastSequence))
			data = be.AppendUint64(data, uint64(b.LastOffset))
			data = be.AppendUint32(data, uint32(b.LastOffset-b.BaseOffset))
			data = be.AppendUint64(data, uint64(b.Timestamp))
			data = be.AppendUint32(data, math.MaxUint32) // coordinator epoch: none
			data = be.AppendUint64(data, math.MaxUint64) // first offset of an open transaction: none
		}
	}
	be.PutUint16(data, snapshotVersion)
	be.PutUint32(data[checkedFrom:], uint32((len(data)-headerBytes)/entryBytes))
	be.PutUint32(data[2:], checksum(data))
	return data, seen
}

func checksum(data []byte) uint32 {
	return crc32.Checksum(data[checkedFrom:], crc32.MakeTable(crc32.Castagnoli))
}

// Restore decodes a snapshot. Producers for which seen has no time count as seen now.
func Restore(data []byte, seen []int64, now int64) (State, error) {
	be := binary.BigEndian
	if len(data) < headerBytes || be.Uint16(data) != snapshotVersion ||
		be.Uint32(data[2:]) != checksum(data) ||
		int64(be.Uint32(data[checkedFrom:]))*entryBytes != int64(len(data)-headerBytes) {
		return State{}, ErrSnapshot
	}
	var s State
	for e := data[headerBytes:]; len(e) > 0; e = e[entryBytes:] {
		lastSequence, lastOffset := int32(be.Uint32(e[10:])), int64(be.Uint64(e[14:]))
		span := int32(be.Uint32(e[22:]))
		s.remember(int64(be.Uint64(e)), int16(be.Uint16(e[8:])), now, Stored{
			BaseOffset: lastOffset - int64(span), LastOffset: lastOffset,
			BaseSequence: (lastSequence - span) & math.MaxInt32, LastSequence: lastSequence,
			Timestamp: int64(be.Uint64(e[26:])),
		})
	}
	if ids := s.ids(); len(ids) == len(seen) {
		for i, id := range ids {
			s.producers[id].seen = seen[i]
		}
	}
	return s, nil
}
