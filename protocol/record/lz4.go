package record

import (
	"encoding/binary"
	"errors"
	"io"
	"math/bits"

	"github.com/ottla-dev/ottla/internal/stepwise"
)

// An lz4 frame is: magic, flags, block size, optional content size, header checksum, blocks
// that each follow their length, a zero length, and an optional content checksum.
const (
	lz4Magic     = "\x04\x22\x4d\x18"
	lz4FlagsAt   = len(lz4Magic)
	lz4BlockSize = 64 << 10 // what Kafka writes

	lz4HasContentChecksum = 0x04
	lz4HasContentSize     = 0x08
	lz4HasBlockChecksums  = 0x10
	lz4IndependentBlocks  = 0x20
	lz4StoredBlock        = 1 << 31 // in a block's length
)

// lz4HeaderChecksumAt finds the last byte of a frame's header.
func lz4HeaderChecksumAt(frame []byte) (at int, ok bool) {
	if len(frame) <= lz4FlagsAt || string(frame[:lz4FlagsAt]) != lz4Magic {
		return 0, false
	}
	at = lz4FlagsAt + 2
	if frame[lz4FlagsAt]&lz4HasContentSize != 0 {
		at += 8
	}
	return at, at < len(frame)
}

// checkLZ4Frame requires exactly one frame of independent blocks. The lz4 library accepts more than that,
// but a Java consumer could never read past such a batch.
func checkLZ4Frame(frame []byte) error {
	checksumAt, ok := lz4HeaderChecksumAt(frame)
	if !ok {
		return errors.New("not a frame")
	}
	flags := frame[lz4FlagsAt]
	if flags&lz4IndependentBlocks == 0 {
		return errors.New("blocks must be independent")
	}
	at, size := int64(checksumAt+1), int64(len(frame))
	for {
		if at+4 > size {
			return io.ErrUnexpectedEOF
		}
		length := binary.LittleEndian.Uint32(frame[at:]) &^ lz4StoredBlock
		at += 4 + int64(length)
		if length == 0 {
			break
		}
		if flags&lz4HasBlockChecksums != 0 {
			at += 4
		}
	}
	if flags&lz4HasContentChecksum != 0 {
		at += 4
	}
	if at != size {
		return errors.New("the frame does not end with the batch")
	}
	return nil
}

// fixLZ4HeaderChecksum returns a copy of the frame with the right header checksum. In message format 0
// clients compute it over the wrong bytes, and Kafka ignores it (KIP-57).
func fixLZ4HeaderChecksum(frame []byte) []byte {
	at, ok := lz4HeaderChecksumAt(frame)
	if !ok {
		return frame
	}
	frame = stepwise.Append(nil, frame)
	frame[at] = byte(shortXXH32(frame[lz4FlagsAt:at]) >> 8)
	return frame
}

// shortXXH32 is xxHash32 with seed 0, for fewer than 16 bytes. The lz4 library does not export its own.
func shortXXH32(data []byte) uint32 {
	const p1, p2, p3, p4, p5 = 2654435761, 2246822519, 3266489917, 668265263, 374761393
	h := p5 + uint32(len(data))
	for ; len(data) >= 4; data = data[4:] {
		h = bits.RotateLeft32(h+binary.LittleEndian.Uint32(data)*p3, 17) * p4
	}
	for _, b := range data {
		h = bits.RotateLeft32(h+uint32(b)*p5, 11) * p1
	}
	h = (h ^ h>>15) * p2
	h = (h ^ h>>13) * p3
	return h ^ h>>16
}
