package record

import (
	"bytes"
	"encoding/binary"
	"slices"
)

// MarkerSize is the size of a batch from [Marker.Batch].
const MarkerSize = 78

// The positions of a marker's type and coordinator epoch in such a batch.
const (
	markerTypeAt       = 69
	coordinatorEpochAt = 73
)

// markerKeyStart is the four bytes before the type: the key's length as a varint, and zeros.
const markerKeyStart = 2 * markerKeySize << 24

// Resembles reports whether damaged is a damaged copy of b. It must have the same size, and meet one of
// these conditions:
//
//   - Everything after the base offset is equal.
//   - The base offset and the checksum are equal.
//   - The base offset and all the bytes that the checksum covers are equal.
func (b Batch) Resembles(damaged []byte) bool {
	if len(damaged) != len(b) {
		return false
	}
	same := func(from, to int) bool { return bytes.Equal(b[from:to], damaged[from:to]) }
	return same(lengthAt, len(b)) ||
		same(baseOffsetAt, lengthAt) && (same(checksumAt, attributesAt) || same(attributesAt, len(b)))
}

// MarkerIn reports whether damaged is a transaction marker of one of the given producers, and returns
// that producer and the marker's outcome. It assumes that only one field is damaged.
func MarkerIn(damaged []byte, producerIDs []int64) (producerID int64, commit, ok bool) {
	if len(damaged) != MarkerSize {
		return 0, false, false
	}
	b := Batch(damaged)
	// If the damage is in the producer id or the outcome, try all candidates. Only the true values give
	// the stored checksum.
	for _, id := range producerIDs {
		for _, commit := range []bool{false, true} {
			marker := Marker{Commit: commit, CoordinatorEpoch: int32(binary.BigEndian.Uint32(b[coordinatorEpochAt:]))}
			if marker.Batch(id, b.ProducerEpoch(), b.MaxTimestamp()).int32(checksumAt) == b.int32(checksumAt) {
				return id, commit, true
			}
		}
	}
	// The damage is in another field, so the producer id and the outcome can be read as they are. Three
	// fields show that a batch is a marker, and at least two of them must be intact.
	signs := 0
	for _, sign := range []bool{b.IsControl(), b.BaseSequence() == -1, b.int32(markerTypeAt-markerKeySize) == markerKeyStart} {
		if sign {
			signs++
		}
	}
	isMarker := signs >= 2 && b[markerTypeAt] <= commitType
	return b.ProducerID(), b[markerTypeAt] == commitType, isMarker && slices.Contains(producerIDs, b.ProducerID())
}
