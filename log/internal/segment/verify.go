package segment

import (
	"errors"
	"syscall"
)

// Verify makes sure that a range from [Segment.Read] holds what was written, also in the fields that
// no checksum covers. It may shorten the range, but never into its first batch. It returns how many
// bytes it has read, which is none if they are fresh.
func (s *Segment) Verify(r *Range, f Freshness, epochAt EpochAt) (verified int64, err error) {
	end := r.Position + int64(r.Length)
	s.mu.Lock()
	validEnd := s.fresh.endFrom(r.Position, f)
	s.mu.Unlock()
	// If the first batch and at least half of the range are fresh, shorten the range and verify nothing. A
	// span that was verified for another reader mostly lacks only the batch that this range ends in.
	if validEnd < r.Position+max(r.first.size, int64(r.Length)/2) {
		validEnd, err = s.verifyBatches(r.first, end, epochAt)
		if err != nil {
			return 0, err
		}
		verified = validEnd - r.Position
		s.mu.Lock()
		s.fresh.add(span{r.Position, validEnd}, f)
		s.mu.Unlock()
	}
	if validEnd < end {
		r.Length, r.More = int(validEnd-r.Position), true
	}
	return verified, nil
}

// verifyBatches checks the batches from first on that lie wholly before a position, and returns where they
// end. It also reads the next header, since only that can show that the last base offset is too high.
func (s *Segment) verifyBatches(first batchLocation, before int64, epochAt EpochAt) (end int64, err error) {
	scanner := s.scanExact(first, checksums)
	defer scanner.Close()
	scanner.deepBefore = before
	for scanner.Next() && scanner.position+int64(scanner.Batch().Size()) <= before {
		if !inItsEpoch(scanner.Batch(), epochAt) {
			return 0, scanner.corrupt(wrongEpoch)
		}
	}
	if errors.Is(scanner.Err(), syscall.EIO) {
		return 0, scanner.corrupt(unreadable)
	}
	return scanner.position, scanner.Err()
}

// verifyOne checks the checksum of the batch that fills a span.
func (s *Segment) verifyOne(batch span) error {
	scanner := s.scan(batch.from, batch.to, checksums)
	defer scanner.Close()
	scanner.Next()
	return scanner.Err()
}
