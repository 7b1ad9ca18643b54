package segment

import (
	"sync/atomic"

	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/protocol/record"
)

// A Range is bytes of a data file that start at a batch, like Kafka's FileRecords slice. It may be copied,
// and exactly one of the copies must be released.
//
// It holds a descriptor only while its bytes are being read, because a fetch may have a range of every
// partition, and its client may never read them. If the segment is deleted or replaced, the range stays
// readable until the cache closes the file, which happens when the file is idle or descriptors are short.
// After that, reading fails with [ErrRetired].
type Range struct {
	Position int64
	Length   int
	More     bool // there is data to read after it

	first  batchLocation
	source *Segment
	owner  *file
	since  *truncation // the segment's latest truncation when the range was made
}

// A truncation is one element in the list of a segment's truncations. The segment points to the newest. A
// Range points to the one that was newest when it was made, and follows next to see the later ones.
type truncation struct {
	position int64
	next     atomic.Pointer[truncation]
}

// Release ends the use of the range. It does nothing for the zero Range.
func (r Range) Release() {
	if r.owner != nil {
		r.owner.endRange()
	}
}

// Appended returns a time by which all the range's batches had been appended. The range must not be empty.
func (r Range) Appended() int64 { return r.source.Summary().Appended }

// Open returns the range's file. The caller must not wait for anything but the disk before it calls
// [Range.Close], which it must do unless Open fails.
func (r Range) Open() (vfs.File, error) { return r.owner.acquireForRange() }

// Close ends the use that Open began.
func (r Range) Close() { r.owner.release() }

// ReadAt reads from the range's file. After a failure the segment's next Read fails too, which takes the
// log offline.
func (r Range) ReadAt(data []byte, position int64) error {
	fd, err := r.Open()
	if err != nil {
		return err
	}
	defer r.Close()
	_, err = fd.ReadAt(data, position)
	if err != nil && r.Intact() {
		r.owner.failedRead.Store(new(position))
	}
	return err
}

// Intact reports that no truncation has reached the range. The caller asks after it has used the bytes. If
// the answer is false, they may be a mixture of old and new batches.
func (r Range) Intact() bool {
	if r.since == nil {
		return true
	}
	for c := r.since.next.Load(); c != nil; c = c.next.Load() {
		if c.position < r.Position+int64(r.Length) {
			return false
		}
	}
	return true
}

// DropPartialBatch shortens a range that ends inside a batch. It costs a look at the index, and
// only saves bytes, so if that fails the range stays as it is.
func (r *Range) DropPartialBatch() {
	if !r.More || r.Length == 0 {
		return
	}
	s, limit := r.source, r.Position+int64(r.Length)
	start, _, err := s.floor(&s.offsets, func(e entry) bool { return e.value < limit })
	if err != nil {
		return
	}
	scanner := s.scan(max(start.value, r.Position), s.Summary().Size, headersOnly)
	defer scanner.Close()
	for scanner.Next() && scanner.position < limit {
		if scanner.position > r.Position && scanner.position+int64(scanner.Batch().Size()) > limit {
			r.Length = int(scanner.position - r.Position)
			return
		}
	}
}

// Invalidate tells the ranges that reach beyond position that they are no longer intact.
func (s *Segment) Invalidate(position int64) {
	c := &truncation{position: position}
	s.lastTruncation.Swap(c).next.Store(c)
}

// A batchLocation says where a batch is in the data file, and where the segment ended at that moment. With
// a size of 0 it stands for the end of the file.
type batchLocation struct {
	position, size, lastOffset int64
	segmentSize, segmentNext   int64
}

// locate finds the first batch that ends at or after offset. If damage could make it skip that batch, it
// fails.
func (s *Segment) locate(offset int64) (batchLocation, error) {
	at, ok := s.locateRecent(offset)
	if ok {
		return at, nil
	}
	at.position, at.lastOffset = 0, -1
	if offset > s.base {
		start, indexed, err := s.floor(&s.offsets, func(e entry) bool { return e.offset <= offset })
		if err != nil {
			return batchLocation{}, err
		} else if indexed {
			at.position, at.lastOffset = start.value, start.offset
		}
	}
	scanner := s.scanExact(at, headersOnly)
	defer scanner.Close()
	for scanner.Next() {
		b := scanner.Batch()
		if b.LastOffset() < offset {
			continue
		}
		at.position, at.size, at.lastOffset = scanner.position, int64(b.Size()), b.LastOffset()
		if b.BaseOffset() > offset && scanner.previous >= 0 {
			// The offset seems to lie in a gap. A wrong length or last offset in the batch before would
			// look the same, so verify that batch.
			return at, s.verifyOne(span{scanner.previous, scanner.position})
		}
		return at, nil
	}
	if err := scanner.Err(); err != nil {
		return batchLocation{}, err
	}
	return batchLocation{}, scanner.corrupt(endsEarly)
}

// locateRecent is locate without I/O, for the latest batches and for the end of the segment.
func (s *Segment) locateRecent(offset int64) (batchLocation, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	size := s.summary.Size
	at := batchLocation{position: size, segmentSize: size, segmentNext: s.summary.Next}
	if offset >= s.summary.Next || size == 0 {
		return at, true
	}
	i := countBefore(s.recent, below(offset))
	if i == len(s.recent) || (i == 0 && s.recent[0].value != 0) {
		return at, false
	}
	at.position, at.lastOffset = s.recent[i].value, s.recent[i].offset
	at.size = size - at.position
	if i+1 < len(s.recent) {
		at.size = s.recent[i+1].value - at.position
	}
	return at, true
}

// A SizeRule says what a read does if its first batch is larger than its maxBytes.
type SizeRule uint8

const (
	// WithinMaxBytes returns nothing.
	WithinMaxBytes SizeRule = iota
	// AtLeastOneBatch returns that batch, so that the reader is not stuck for good (KIP-74).
	AtLeastOneBatch
)

// Read returns up to maxBytes from the first batch that ends at or after offset, stopping before
// the batch that holds limit.
func (s *Segment) Read(offset, limit int64, maxBytes int, rule SizeRule) (Range, error) {
	if position := s.data.failedRead.Load(); position != nil {
		return Range{}, &CorruptError{Path: s.data.name(), Position: *position, Reason: unreadable}
	}
	first, err := s.locate(offset)
	if err != nil {
		return Range{}, err
	}
	end, err := s.locate(limit)
	if err != nil {
		return Range{}, err
	}
	available := end.position - first.position
	if available <= 0 || (first.size > int64(maxBytes) && rule == WithinMaxBytes) {
		return Range{More: available > 0}, nil
	}
	length := min(available, max(int64(maxBytes), first.size))
	if _, err := s.openData(); err != nil {
		return Range{}, err
	}
	s.data.releaseToRange()
	return Range{
		Position: first.position, Length: int(length), More: length < available,
		first: first, source: s, owner: s.data, since: s.lastTruncation.Load(),
	}, nil
}

// Before returns the summary of the batches that end below offset.
func (s *Segment) Before(offset int64) (Summary, error) {
	whole := s.Summary()
	if offset >= whole.Next {
		return whole, nil
	}
	prefix := Empty(s.base)
	start, indexed, err := s.floor(&s.offsets, below(offset))
	if err != nil {
		return Summary{}, err
	}
	if indexed {
		// The time index is exact at each entry of the offset index.
		newest, ok, err := s.floor(&s.times, below(start.offset+1))
		if err != nil {
			return Summary{}, err
		}
		if ok {
			prefix.MaxTimestamp, prefix.MaxTimestampOffset = newest.value, newest.offset
		}
		prefix.Size, prefix.FirstTimestamp, prefix.HasEmpty = start.value, whole.FirstTimestamp, whole.HasEmpty
	}
	scanner := s.scan(prefix.Size, whole.Size, headersOnly)
	defer scanner.Close()
	for scanner.Next() && scanner.Batch().LastOffset() < offset {
		prefix.add(scanner.Batch())
	}
	prefix.Created, prefix.Appended = whole.Created, whole.Appended
	return prefix, scanner.Err()
}

// A TimestampAndOffset is a record that was looked up by time.
type TimestampAndOffset struct {
	Offset, Timestamp int64
	LeaderEpoch       int32
}

// FindTime returns the first record in the offsets [from, to) whose timestamp is at least the given one.
func (s *Segment) FindTime(timestamp, from, to int64) (hit TimestampAndOffset, found bool, err error) {
	earlier, ok, err := s.floor(&s.times, func(e entry) bool { return e.value < timestamp })
	if err != nil {
		return TimestampAndOffset{}, false, err
	}
	if ok {
		from = max(from, earlier.offset+1)
	}
	err = s.eachRecord(from, to, &timestamp, func(h TimestampAndOffset) bool {
		hit, found = h, true
		return false
	})
	return hit, found, err
}

// FindMaxTime returns the first record in [from, to) that has their greatest timestamp.
func (s *Segment) FindMaxTime(from, to int64) (hit TimestampAndOffset, found bool, err error) {
	prefix, err := s.Before(to)
	if err != nil || prefix.MaxTimestamp < 0 {
		return TimestampAndOffset{}, false, err
	}
	hit, found, err = s.FindTime(prefix.MaxTimestamp, from, to)
	if found || err != nil {
		return hit, found, err
	}
	// The greatest timestamp lies below from, so the index is of no help.
	wanted := int64(0)
	err = s.eachRecord(from, to, &wanted, func(h TimestampAndOffset) bool {
		hit, found, wanted = h, true, h.Timestamp+1
		return wanted > 0
	})
	return hit, found, err
}

// eachRecord visits the records in [from, to) whose timestamp is at least *timestamp, which the visitor may
// raise. As in a read, a batch that has a record at or above to is left out as a whole.
func (s *Segment) eachRecord(from, to int64, timestamp *int64, visit func(TimestampAndOffset) bool) error {
	scanner := s.Batches(from)
	defer scanner.Close()
	more := true
	// The scan reads one batch more than the visitor wants. Only that batch can show that the base offset
	// of the one before it is damaged.
	for scanner.Next() && more && scanner.Batch().LastOffset() < to {
		b := scanner.Batch()
		if b.MaxTimestamp() < *timestamp {
			continue
		}
		err := b.Each(func(r record.Record) bool {
			if r.Offset >= from && r.Timestamp >= *timestamp {
				more = visit(TimestampAndOffset{r.Offset, r.Timestamp, b.LeaderEpoch()})
			}
			return more
		})
		if err != nil {
			return scanner.corrupt(err.Error())
		}
	}
	return scanner.Err()
}
