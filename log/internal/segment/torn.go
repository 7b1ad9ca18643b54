package segment

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"

	"github.com/ottla-dev/ottla/protocol/record"
)

// smallestWrite is the smallest unit that a disk writes whole or not at all.
const smallestWrite = 512

// MayBeTorn reports whether a crash could have caused d, given that the data was not synced.
//
// Bytes that a crash takes are either missing from the end of the file or read as zeros. The zeros fill a
// whole sector, or the rest of a sector that was last written when the file ended inside it. Any other flaw
// that is followed by a valid batch is damage to bytes that did reach the disk.
func (s *Segment) MayBeTorn(d Damage, fileSize int64) (bool, error) {
	end := d.Position + d.Length
	if end >= fileSize {
		return true, nil
	}
	scanner := s.scan(d.Position, fileSize, wholeBatches)
	defer scanner.Close()
	if scanner.err != nil {
		return false, scanner.err
	}
	if d.Reason == cutShort {
		// The batch claims to go beyond the file's end. If the bytes up to the next valid batch pass its
		// checksum, only its length is damaged. Otherwise it is torn, and what looked like a valid batch is
		// bytes in one of its records.
		err := record.VerifyFrom(io.NewSectionReader(scanner.fd, d.Position, d.Length), scanner.buffer[:])
		if !errors.Is(err, record.ErrCorrupt) {
			return false, err
		}
		return true, nil
	}
	// A batch begins with its base offset, whose leading zeros must not be taken for lost bytes.
	baseOffset := binary.BigEndian.AppendUint64(nil, uint64(d.First))
	for to := (d.Position/smallestWrite + 1) * smallestWrite; to <= end; to += smallestWrite {
		piece, err := scanner.peek(to - scanner.position)
		if err != nil {
			return false, err
		}
		if len(bytes.TrimLeft(piece, "\x00")) == 0 && !bytes.HasPrefix(baseOffset, piece) {
			return true, nil
		}
		scanner.position = to
	}
	return false, nil
}
