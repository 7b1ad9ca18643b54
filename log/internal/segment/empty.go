package segment

// SkipEmpty returns the offset of the first batch with records from offset on, and true. If all batches
// from offset to limit are empty, it returns the offset of the last of them, and false.
func (s *Segment) SkipEmpty(offset, limit int64) (next int64, found bool, err error) {
	if sum := s.Summary(); !sum.HasEmpty {
		found = sum.Size > 0 && sum.Next > offset && sum.Base < limit
		if found {
			offset = max(offset, sum.Base)
		}
		return offset, found, nil
	}
	scanner := s.Headers(offset)
	defer scanner.Close()
	for !found && scanner.Next() && scanner.Batch().LastOffset() < limit {
		b := scanner.Batch()
		offset, found = max(offset, b.BaseOffset()), b.Count() > 0
	}
	return offset, found, scanner.Err()
}

// CutAtEmptyRun ends a range of this segment before the first two empty batches in a row.
func (s *Segment) CutAtEmptyRun(r *Range) error {
	sum := s.Summary()
	if !sum.HasEmpty {
		return nil
	}
	scanner := s.scan(r.Position, sum.Size, headersOnly)
	defer scanner.Close()
	run := int64(-1) // the position of the previous batch, if that was empty
	for scanner.Next() && scanner.position < r.Position+int64(r.Length) {
		switch {
		case scanner.Batch().Count() > 0:
			run = -1
		case run > r.Position:
			r.Length, r.More = int(run-r.Position), true
			return nil
		default:
			run = scanner.position
		}
	}
	return scanner.Err()
}
