package segment

import (
	"github.com/ottla-dev/ottla/protocol/record"
)

// No checksum covers a batch's base offset. Where offsets are consecutive, a wrong one conflicts with the
// neighbouring batches. Beside a gap that compaction has left, a wrong one may still fit. So the batches on
// both sides of a gap get a "gap entry": an ordinary entry in the offset index, whose checksum is in the
// checkpoint. Scans compare those batches with their entries.
//
// A missing gap entry is not damage. A full index takes no more of them, and the first release wrote none.
// Its segments get theirs from [Segment.Scrub].

const (
	// maxGapIndexBytes is the size of an offset index at which it gets no more gap entries. That is a
	// million entries, which compaction holds in memory until it has written the segment.
	maxGapIndexBytes = 8 << 20
	// cursorEntries is how many entries an indexCursor reads at a time.
	cursorEntries = 128

	// unknownSize is the value of contents.unindexed after a restart or a truncation.
	unknownSize = -1

	movedBatch = "a batch's offsets do not match the index"
)

// prepareGapEntry finds the size of the segment's last batch, if that is unknown and next comes after a
// gap. contents.add needs it to give that batch an entry. Errors are ignored, and left for a reader to
// meet.
//
// It reads fields without the lock, which is safe because only the writer calls it and changes them.
func (s *Segment) prepareGapEntry(next record.Batch) {
	end := s.summary.Next
	if next.BaseOffset() <= end || s.summary.Size == 0 || s.unindexed != unknownSize {
		return
	}
	last, err := s.locate(end - 1)
	if err != nil {
		return
	}
	newest, indexed, err := s.floor(&s.offsets, below(end))
	if err == nil && (!indexed || newest.value != last.position) {
		s.mu.Lock()
		s.unindexed = last.size
		s.mu.Unlock()
	}
}

// indexAllGaps rebuilds the indexes of a segment that has just been found valid, which adds the missing gap
// entries. It skips a segment whose index is full. It also skips one with batches beyond the recovery
// point, which the next scrub will handle.
func (s *Segment) indexAllGaps() error {
	s.indexIO.Lock()
	defer s.indexIO.Unlock()
	s.mu.Lock()
	due := s.stored.Size == s.summary.Size && s.offsets.bytes() < maxGapIndexBytes
	s.mu.Unlock()
	if !due {
		return nil
	}
	return s.rebuildLocked()
}

// An indexCursor caches a window of a segment's offset index for a scan. The zero value has read nothing.
type indexCursor struct {
	covered span // the positions for which entries is complete
	entries []entry
}

// contradicts reports whether the index has an entry for the batch's position with a different last offset.
func (p *indexCursor) contradicts(s *Segment, batch entry) (bool, error) {
	if batch.value < p.covered.from || batch.value >= p.covered.to {
		if err := p.load(s, batch.value); err != nil {
			return false, err
		}
	}
	indexed, found := p.at(batch.value)
	return found && indexed != batch, nil
}

// at returns the entry for a position that is covered, if there is one.
func (p *indexCursor) at(position int64) (entry, bool) {
	i := countBefore(p.entries, func(e entry) bool { return e.value < position })
	if i == len(p.entries) || p.entries[i].value != position {
		return entry{}, false
	}
	return p.entries[i], true
}

func (p *indexCursor) load(s *Segment, position int64) error {
	if p.entries == nil {
		p.entries = make([]entry, 0, cursorEntries)
	}
	before := func(e entry) bool { return e.value < position }
	p.covered = span{}
	err := s.withIndexes(func() (err error) {
		p.entries, err = s.offsets.appendStored(p.entries[:0], s.base, before)
		if err != nil {
			return err
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		pending := s.offsets.pending[countBefore(s.offsets.pending, before):]
		p.entries = append(p.entries, pending[:min(len(pending), cursorEntries-len(p.entries))]...)
		p.covered = span{position, s.summary.Size}
		return nil
	})
	if len(p.entries) == cursorEntries && err == nil {
		p.covered.to = p.entries[cursorEntries-1].value + 1
	}
	return err
}

// appendStored appends up to cursorEntries entries of the index file, from the first for which before is
// false.
func (x *index) appendStored(entries []entry, base int64, before func(entry) bool) ([]entry, error) {
	if x.extent.Bytes == 0 {
		return entries, nil
	}
	_, skipped, err := x.search(base, before)
	if err != nil {
		return entries, err
	}
	width := x.width()
	pages, err := x.openPages(width)
	if err != nil {
		return entries, err
	}
	defer pages.close()
	for next, end := skipped, min(skipped+cursorEntries, x.extent.Bytes/width); next < end; {
		page, err := pages.read(int(next / pageEntries))
		if err != nil {
			return entries, err
		}
		for page = page[next%pageEntries*width:]; len(page) > 0 && next < end; page = page[width:] {
			entries = append(entries, x.decode(page, base))
			next++
		}
	}
	return entries, nil
}

// checkGap compares the batches on both sides of a gap with the offset index. b is the one after the gap.
func (c *Scanner) checkGap(b record.Batch) error {
	if c.previous >= 0 {
		moved, err := c.index.contradicts(c.segment, entry{c.nextOffset - 1, c.previous})
		if moved {
			return c.corruptAt(c.previous, movedBatch)
		} else if err != nil {
			return err
		}
	}
	moved, err := c.index.contradicts(c.segment, entry{b.LastOffset(), c.position})
	if moved {
		return c.corrupt(movedBatch)
	}
	return err
}
