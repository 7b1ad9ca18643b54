package segment

import (
	"github.com/ottla-dev/ottla/protocol/record"
)

// No checksum covers a batch's base offset. Where offsets are consecutive, the batch's neighbours
// show that it is wrong. Beside a gap that compaction has left they do not, so every batch there is
// pinned: it gets an entry in the offset index, whose checksum the checkpoint holds.
//
// A batch without an entry proves nothing. A full index takes no more, and the first release pinned none:
// its segments wait for [Segment.Scrub].

const (
	// maxPinnedBytes is the size of an offset index from which on batches are no longer pinned. It is
	// a million entries, which compaction holds in memory until it has written the segment.
	maxPinnedBytes = 8 << 20
	// pinsAtOnce is how many entries a scan reads from the index at a time.
	pinsAtOnce = 128

	// unknownSize stands for the last batch after a restart or a truncation.
	unknownSize = -1

	movedBatch = "a batch's offsets do not match the index"
)

// preparePin looks for the last batch, if that is unknown and a gap is about to follow it. Any damage
// that this meets is left to a reader. Only the writer changes the fields that it reads without a lock.
func (s *Segment) preparePin(next record.Batch) {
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

// pinAll rebuilds the index of a segment that has been found sound. It leaves alone one that is full,
// and one with batches beyond the last checkpoint, whose turn comes with the next scrub.
func (s *Segment) pinAll() error {
	s.indexIO.Lock()
	defer s.indexIO.Unlock()
	s.mu.Lock()
	due := s.stored.Size == s.summary.Size && s.offsets.bytes() < maxPinnedBytes
	s.mu.Unlock()
	if !due {
		return nil
	}
	return s.rebuildLocked()
}

// pins is a cursor over a segment's offset index. The zero value has read nothing.
type pins struct {
	covered span // the positions for which entries is complete
	entries []entry
}

// contradict reports whether the index has another last offset for the batch at a position.
func (p *pins) contradict(s *Segment, batch entry) (bool, error) {
	if batch.value < p.covered.from || batch.value >= p.covered.to {
		if err := p.load(s, batch.value); err != nil {
			return false, err
		}
	}
	pin, found := p.at(batch.value)
	return found && pin != batch, nil
}

// at returns the entry for a position that is covered, if there is one.
func (p *pins) at(position int64) (entry, bool) {
	i := countBefore(p.entries, func(e entry) bool { return e.value < position })
	if i == len(p.entries) || p.entries[i].value != position {
		return entry{}, false
	}
	return p.entries[i], true
}

func (p *pins) load(s *Segment, position int64) error {
	if p.entries == nil {
		p.entries = make([]entry, 0, pinsAtOnce)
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
		p.entries = append(p.entries, pending[:min(len(pending), pinsAtOnce-len(p.entries))]...)
		p.covered = span{position, s.summary.Size}
		return nil
	})
	if len(p.entries) == pinsAtOnce && err == nil {
		p.covered.to = p.entries[pinsAtOnce-1].value + 1
	}
	return err
}

// appendStored adds up to pinsAtOnce of the stored entries that are not before.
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
	for next, end := skipped, min(skipped+pinsAtOnce, x.extent.Bytes/width); next < end; {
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

// checkPins compares a batch that follows a gap, and the one before the gap, with the index.
func (c *Scanner) checkPins(b record.Batch) error {
	if c.previous >= 0 {
		moved, err := c.pins.contradict(c.segment, entry{c.nextOffset - 1, c.previous})
		if moved {
			return c.corruptAt(c.previous, movedBatch)
		} else if err != nil {
			return err
		}
	}
	moved, err := c.pins.contradict(c.segment, entry{b.LastOffset(), c.position})
	if moved {
		return c.corrupt(movedBatch)
	}
	return err
}
