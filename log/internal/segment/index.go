package segment

import (
	"encoding/binary"
	"errors"
	"slices"
	"sort"

	"github.com/ottla-dev/ottla/protocol/record"
)

const (
	offsetEntryBytes = 8
	timeEntryBytes   = 12

	// DefaultIndexInterval is Kafka's default index.interval.bytes.
	DefaultIndexInterval = 4096
)

// An entry pairs a batch's last offset with a value. In the offset index that is the batch's position, and
// in the time index the greatest timestamp so far. Both fields rise from one entry to the next.
type entry struct{ offset, value int64 }

// An index is the entries in a file followed by those in memory.
type index struct {
	indexFile
	byTime  bool
	pending []entry
}

func (x *index) width() int64 {
	if x.byTime {
		return timeEntryBytes
	}
	return offsetEntryBytes
}

func (x *index) bytes() int64 { return x.extent.Bytes + int64(len(x.pending))*x.width() }

func (x *index) encode(entries []entry, base int64) []byte {
	out := make([]byte, 0, int64(len(entries))*x.width())
	for _, e := range entries {
		if x.byTime {
			out = binary.BigEndian.AppendUint64(out, uint64(e.value))
			out = binary.BigEndian.AppendUint32(out, uint32(e.offset-base))
		} else {
			out = binary.BigEndian.AppendUint32(out, uint32(e.offset-base))
			out = binary.BigEndian.AppendUint32(out, uint32(e.value))
		}
	}
	return out
}

func (x *index) decode(b []byte, base int64) entry {
	if x.byTime {
		return entry{base + int64(binary.BigEndian.Uint32(b[8:])), int64(binary.BigEndian.Uint64(b))}
	}
	return entry{base + int64(binary.BigEndian.Uint32(b)), int64(binary.BigEndian.Uint32(b[4:]))}
}

// search does a binary search of the index file. It returns the last entry for which before is true, and
// how many such entries there are.
func (x *index) search(base int64, before func(entry) bool) (found entry, count int64, err error) {
	pages, err := x.openPages(x.width())
	if err != nil {
		return entry{}, 0, err
	}
	defer pages.close()
	width := int(x.width())
	for low, high := 0, len(x.pageSums); low < high; {
		middle := low + (high-low)/2
		page, err := pages.read(middle)
		if err != nil {
			return entry{}, 0, err
		}
		n := sort.Search(len(page)/width, func(i int) bool { return !before(x.decode(page[i*width:], base)) })
		if n == 0 {
			high = middle
			continue
		}
		found, count = x.decode(page[(n-1)*width:], base), int64(middle*pageEntries+n)
		if n < pageEntries {
			break
		}
		low = middle + 1
	}
	return found, count, nil
}

// countBefore counts the leading entries for which before is true.
func countBefore(entries []entry, before func(entry) bool) int {
	return sort.Search(len(entries), func(i int) bool { return !before(entries[i]) })
}

func below(offset int64) func(entry) bool {
	return func(e entry) bool { return e.offset < offset }
}

// floor returns the last entry of x for which before is true, if there is one.
func (s *Segment) floor(x *index, before func(entry) bool) (entry, bool, error) {
	e, ok, answered := s.floorInMemory(x, before)
	if answered {
		return e, ok, nil
	}
	err := s.withIndexes(func() (err error) {
		e, ok, answered = s.floorInMemory(x, before)
		if !answered {
			var count int64
			e, count, err = x.search(s.base, before)
			ok = count > 0
		}
		return err
	})
	return e, ok, err
}

// withIndexes runs read under indexIO, after the index files have been verified. If read finds that a file
// has changed since, the files are verified or rebuilt and read runs again.
func (s *Segment) withIndexes(read func() error) error {
	s.indexIO.Lock()
	defer s.indexIO.Unlock()
	for {
		if !s.offsets.isVerified() || !s.times.isVerified() {
			if _, _, err := s.verifyLocked(); err != nil {
				return err
			}
		}
		if err := read(); !isChanged(err) {
			return err
		}
		s.offsets.pageSums, s.times.pageSums = nil, nil
	}
}

// floorInMemory is floor without I/O. If answered is false, the index file must be searched.
func (s *Segment) floorInMemory(x *index, before func(entry) bool) (e entry, ok, answered bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := countBefore(x.pending, before); n > 0 {
		return x.pending[n-1], true, true
	}
	return entry{}, false, x.extent.Bytes == 0
}

// verifyLocked returns the contents of the index files. If they are damaged it rebuilds their
// entries in memory instead, and returns nothing. The caller holds indexIO.
func (s *Segment) verifyLocked() (offsets, times []byte, err error) {
	offsets, offsetsOK, err := s.offsets.load(offsetEntryBytes)
	if err != nil {
		return nil, nil, err
	}
	times, timesOK, err := s.times.load(timeEntryBytes)
	if err != nil {
		return nil, nil, err
	}
	if offsetsOK && timesOK {
		return offsets, times, nil
	}
	return nil, nil, s.rebuildLocked()
}

// rebuildLocked makes the stored entries anew from the data, in memory. The caller holds indexIO.
func (s *Segment) rebuildLocked() error {
	rebuilt := contents{summary: Empty(s.base), lastTime: record.NoTimestamp}
	scanner := s.scan(0, s.stored.Size, headersOnly)
	defer scanner.Close()
	for scanner.Next() {
		rebuilt.add(scanner.Batch(), DefaultIndexInterval)
	}
	if err := scanner.Err(); err != nil {
		return err
	}
	rebuilt.indexMaxTimestamp()
	s.replaceStored(rebuilt.offsets.pending, rebuilt.times.pending)
	return nil
}

// replaceStored invalidates the index files, and keeps the given entries in memory in place of theirs.
func (s *Segment) replaceStored(offsets, times []entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.offsets.invalidate()
	s.times.invalidate()
	s.offsets.pending, s.times.pending = append(offsets, s.offsets.pending...), append(times, s.times.pending...)
	s.stored, s.stale = Empty(s.base), true
}

// LoadIndexes moves the stored entries into memory, from the data if the files are damaged or
// missing. The next StoreIndexes writes the files afresh.
func (s *Segment) LoadIndexes() error {
	s.indexIO.Lock()
	defer s.indexIO.Unlock()
	offsets, times, err := s.verifyLocked()
	if err != nil {
		return err
	}
	decode := func(x *index, stored []byte) (entries []entry) {
		for b := range slices.Chunk(stored, int(x.width())) {
			entries = append(entries, x.decode(b, s.base))
		}
		return entries
	}
	s.replaceStored(decode(&s.offsets, offsets), decode(&s.times, times))
	return nil
}

// PrepareCheckpoint returns the segment's summary, for StoreIndexes. It first adds the greatest timestamp
// to the time index, since Kafka expects that in the last entry.
func (s *Segment) PrepareCheckpoint() Summary {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.indexMaxTimestamp()
	return s.summary
}

// StoreIndexes durably writes the index entries for a summary from PrepareCheckpoint, and returns that
// summary with the extents of the index files. Appends may go on meanwhile. The caller syncs the directory.
func (s *Segment) StoreIndexes(summary Summary) (Summary, error) {
	summary, err := s.writeIndexes(summary)
	if err != nil {
		return Summary{}, err
	}
	return summary, errors.Join(s.offsets.file.sync(), s.times.file.sync(), s.aborts.file.sync())
}

func (s *Segment) writeIndexes(summary Summary) (Summary, error) {
	s.indexIO.Lock()
	defer s.indexIO.Unlock()
	indexes := [...]*index{&s.offsets, &s.times}
	var data [len(indexes)][]byte
	s.mu.Lock()
	changed := s.stale || s.stored.Size != summary.Size
	for i, x := range indexes {
		data[i] = x.encode(x.pending[:countBefore(x.pending, below(summary.Next))], s.base)
	}
	s.mu.Unlock()

	if changed {
		for i, x := range indexes {
			if err := x.store(data[i]); err != nil {
				return Summary{}, err
			}
		}
		s.mu.Lock()
		for i, x := range indexes {
			x.pending = append([]entry(nil), x.pending[int64(len(data[i]))/x.width():]...)
			x.extend(data[i], x.width())
		}
		s.stored, s.stale = summary, false
		s.mu.Unlock()
	}
	if err := s.writeAborts(summary.Next); err != nil {
		return Summary{}, err
	}
	summary.Index, summary.TimeIndex, summary.TxnIndex = s.offsets.extent, s.times.extent, s.aborts.extent
	return summary, nil
}

// Stale reports whether the index files need rewriting although nothing was appended.
func (s *Segment) Stale() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stale || s.aborts.stale
}
