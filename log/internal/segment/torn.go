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

// MayBeTorn reports whether a crash could have left a stretch of damage in data that was not synced.
// What a crash takes either is missing from the file's end, or reads as zeros: a whole sector, or the
// rest of one that was last written when the file ended inside it. Any other flaw before a sound
// batch is damage to bytes that did reach the disk.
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
		// Either only its length is wrong, or the sound batch is bytes in one of its records.
		err := record.VerifyFrom(io.NewSectionReader(scanner.fd, d.Position, d.Length), scanner.buffer[:])
		if !errors.Is(err, record.ErrCorrupt) {
			return false, err
		}
		return true, nil
	}
	baseOffset := binary.BigEndian.AppendUint64(nil, uint64(d.First)) // which begins with zeros of its own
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
