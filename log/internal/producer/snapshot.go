package producer

import (
	"cmp"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"slices"
)

// Kafka's snapshot: a version, a CRC-32C of what follows it, a count and the entries.
const (
	snapshotVersion = 1
	checkedFrom     = 6
	headerBytes     = 10
	entryBytes      = 46
)

// errSnapshot means that a snapshot cannot be used, and the log must be replayed instead.
var errSnapshot = errors.New("producer snapshot is damaged")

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
		batches := p.remembered()
		if len(batches) == 0 {
			batches = []Stored{p.last()}
		}
		for _, b := range batches {
			data = be.AppendUint64(data, uint64(id))
			data = be.AppendUint16(data, uint16(p.epoch))
			data = be.AppendUint32(data, uint32(b.LastSequence))
			data = be.AppendUint64(data, uint64(b.LastOffset))
			data = be.AppendUint32(data, uint32(b.LastOffset-b.BaseOffset))
			data = be.AppendUint64(data, uint64(b.Timestamp))
			data = be.AppendUint32(data, uint32(p.coordinatorEpoch))
			data = be.AppendUint64(data, uint64(p.firstOpen))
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
		return State{}, errSnapshot
	}
	var s State
	for e := data[headerBytes:]; len(e) > 0; e = e[entryBytes:] {
		s.restoreEntry(e, now)
	}
	ids := s.ids()
	for i, id := range ids {
		p := s.producers[id]
		if len(ids) == len(seen) {
			p.seen = seen[i]
		}
		if p.firstOpen != absent {
			s.open = append(s.open, openTransaction{p.firstOpen, id})
		}
	}
	slices.SortStableFunc(s.open, func(a, b openTransaction) int { return cmp.Compare(a.first, b.first) })
	return s, nil
}

func (s *State) restoreEntry(e []byte, now int64) {
	be := binary.BigEndian
	p := s.touch(int64(be.Uint64(e)), int16(be.Uint16(e[8:])), int64(be.Uint64(e[26:])), now)
	p.coordinatorEpoch, p.firstOpen = int32(be.Uint32(e[34:])), max(absent, int64(be.Uint64(e[38:])))
	lastSequence, lastOffset := int32(be.Uint32(e[10:])), int64(be.Uint64(e[14:]))
	if lastOffset < 0 {
		p.count, p.batches = 0, [window]Stored{}
		return
	}
	span, baseSequence := int32(be.Uint32(e[22:])), int32(absent)
	if lastSequence >= 0 {
		baseSequence = (lastSequence - span) & math.MaxInt32
	}
	p.remember(Stored{lastOffset - int64(span), lastOffset, p.timestamp, baseSequence, lastSequence})
}
