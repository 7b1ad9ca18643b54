package record

import (
	"bytes"
	"encoding/binary"
	"slices"
)

// MarkerSize is the size of a batch from [Marker.Batch].
const MarkerSize = 78

// Positions in such a batch.
const (
	markerTypeAt       = 69
	coordinatorEpochAt = 73
)

// markerKeyStart is the four bytes before the type: the key's length as a varint, and zeros.
const markerKeyStart = 2 * markerKeySize << 24

// Resembles reports whether damaged bytes of the batch's size were this very batch: they agree in
// the base offset and in either the checksum or all that it covers, or in all but the base offset.
func (b Batch) Resembles(damaged []byte) bool {
	if len(damaged) != len(b) {
		return false
	}
	same := func(from, to int) bool { return bytes.Equal(b[from:to], damaged[from:to]) }
	return same(lengthAt, len(b)) ||
		same(baseOffsetAt, lengthAt) && (same(checksumAt, attributesAt) || same(attributesAt, len(b)))
}

// MarkerIn recognises a marker of one of the producers in bytes of which one field is damaged.
func MarkerIn(damaged []byte, producerIDs []int64) (producerID int64, commit, ok bool) {
	if len(damaged) != MarkerSize {
		return 0, false, false
	}
	b := Batch(damaged)
	// If the damage is in the producer or the outcome, only the true ones give the checksum.
	for _, id := range producerIDs {
		for _, commit := range []bool{false, true} {
			marker := Marker{Commit: commit, CoordinatorEpoch: int32(binary.BigEndian.Uint32(b[coordinatorEpochAt:]))}
			if marker.Batch(id, b.ProducerEpoch(), b.MaxTimestamp()).int32(checksumAt) == b.int32(checksumAt) {
				return id, commit, true
			}
		}
	}
	// Otherwise it is elsewhere. Of three signs of a marker, two are then left.
	signs := 0
	for _, sign := range []bool{b.IsControl(), b.BaseSequence() == -1, b.int32(markerTypeAt-markerKeySize) == markerKeyStart} {
		if sign {
			signs++
		}
	}
	isMarker := signs >= 2 && b[markerTypeAt] <= commitType
	return b.ProducerID(), b[markerTypeAt] == commitType, isMarker && slices.Contains(producerIDs, b.ProducerID())
}
