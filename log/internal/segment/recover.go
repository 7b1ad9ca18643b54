package segment

import (
	"errors"
	"slices"

	"github.com/ottla-dev/ottla/protocol/record"
)

// PrepareTruncate returns the summary of the batches that end below offset, for TruncateInMemory. If the
// truncation reaches into the index files, it loads their entries into memory.
func (s *Segment) PrepareTruncate(offset int64) (Summary, error) {
	prefix, err := s.Before(offset)
	if err != nil {
		return Summary{}, err
	}
	s.mu.Lock()
	cutsStored := prefix.Size < s.stored.Size || s.stale // if stale, the .txnindex may go beyond stored
	s.mu.Unlock()
	if !cutsStored {
		return prefix, nil
	}
	if err := s.LoadIndexes(); err != nil {
		return Summary{}, err
	}
	return prefix, s.loadAborts()
}

// TruncateInMemory forgets all but the prefix. It touches no file: TruncateFile does that.
func (s *Segment) TruncateInMemory(prefix Summary) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, entries := range []*[]entry{&s.recent, &s.offsets.pending, &s.times.pending} {
		*entries = (*entries)[:countBefore(*entries, below(prefix.Next))]
	}
	// Clone it, because readers may still hold the old slice.
	s.aborts.pending = slices.Clone(s.aborts.pending[:endedBefore(s.aborts.pending, prefix.Next)])
	s.summary = prefix
	s.lastIndexed = min(s.lastIndexed, prefix.Size)
	s.unindexed = unknownSize
	s.lastTime = s.stored.MaxTimestamp
	if n := len(s.times.pending); n > 0 {
		s.lastTime = s.times.pending[n-1].value
	}
}

// TruncateFile durably truncates the data file to the segment's size. Nothing may be appended before it has
// returned, or a power cut could mix old bytes with new.
func (s *Segment) TruncateFile() error {
	size := s.Summary().Size
	s.Invalidate(size)
	if err := s.data.truncate(size); err != nil {
		return err
	}
	return s.data.sync()
}

// Recover adds to the segment the batches that its file holds beyond the segment's size, for as long as
// they are valid and accept returns true. If it stops early, damage says why, and the caller must call
// TruncateFile before any append. An I/O error is returned as err, and is not damage.
func (s *Segment) Recover(fileSize, now int64, accept func(record.Batch) bool) (damage, err error) {
	known := s.Summary()
	if fileSize == known.Size {
		return nil, nil
	}
	s.data.markChanged(span{known.Size, fileSize}) // the process that wrote these bytes may not have synced them
	scanner := s.scan(known.Size, fileSize, wholeBatches)
	defer scanner.Close()
	scanner.nextOffset = known.Next
	for scanner.Next() {
		if !accept(scanner.Batch()) {
			return scanner.corrupt(epochFalls), nil
		}
		s.prepareGapEntry(scanner.Batch())
		s.mu.Lock()
		s.addLocked(scanner.Batch(), DefaultIndexInterval, now)
		s.mu.Unlock()
	}
	if _, ok := errors.AsType[*CorruptError](scanner.Err()); ok {
		return scanner.Err(), nil
	}
	return nil, scanner.Err()
}

// WriteBack writes bytes from the journal to the data file. The caller then calls Recover to add them to
// the segment.
func (s *Segment) WriteBack(data []byte, position int64) error { return s.data.writeAt(data, position) }

// Rewrite writes the batches from offset on over themselves. After a failed sync the kernel keeps such
// pages readable but treats them as clean, and only a new write sends them to the disk.
func (s *Segment) Rewrite(offset int64) error {
	at, err := s.locate(offset)
	if err != nil || at.position == at.segmentSize {
		return err
	}
	return s.rewrite(span{at.position, at.segmentSize})
}

// rewriteAndVerify is rewrite for batches that the page cache may have dropped unwritten. It verifies them
// after the rewrite, when their pages are dirty and can no longer be dropped.
func (s *Segment) rewriteAndVerify(batches span) error {
	if err := s.rewrite(batches); err != nil {
		return err
	}
	scanner := s.scan(batches.from, batches.to, wholeBatches)
	defer scanner.Close()
	for scanner.Next() {
	}
	return scanner.Err()
}

func (s *Segment) rewrite(batches span) (err error) {
	scanner := s.scan(batches.from, batches.to, wholeBatches)
	defer scanner.Close()
	for err = scanner.err; err == nil && scanner.position < scanner.end; {
		var data []byte
		data, err = scanner.peek(min(bufferBytes, scanner.end-scanner.position))
		if err == nil {
			err = s.data.writeAt(data, scanner.position)
			scanner.position += int64(len(data))
		}
	}
	return err
}
