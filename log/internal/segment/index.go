package segment

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"slices"
	"sort"
	"time"

	"github.com/ottla-dev/ottla/protocol/record"
)

const (
	offsetEntryBytes = 8
	timeEntryBytes   = 12
	pageEntries      = 256 // a search reads this many entries at once rather than one by one

	// DefaultIndexInterval is Kafka's default index.interval.bytes.
	DefaultIndexInterval = 4096

	// recheckAfter is for how long an index file that has matched its checksum is taken to be sound.
	recheckAfter = time.Minute
)

// A checkedAt is when an index file matched its checksum, in Unix milliseconds. Zero is never.
type checkedAt int64

func checkedNow() checkedAt { return checkedAt(time.Now().UnixMilli()) }

func (at checkedAt) recent() bool {
	age := int64(checkedNow() - at)
	return age >= 0 && age < recheckAfter.Milliseconds()
}

// An Extent is the valid part of an index file. Kafka's format has no checksum, so the log's
// checkpoint keeps one.
type Extent struct {
	Bytes    int64
	Checksum uint32
}

// An entry pairs a batch's last offset with its position, or with the greatest timestamp up to
// there. Both fields rise from one entry to the next.
type entry struct{ offset, value int64 }

type indexFile struct {
	file   *file
	extent Extent
}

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

// load reads the stored entries, and reports whether they are there and match their checksum.
func (x *indexFile) load() (stored []byte, ok bool, err error) {
	if x.extent.Bytes == 0 {
		return nil, true, nil
	}
	fd, err := x.file.acquire(0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, false, nil
	} else if err != nil {
		return nil, false, err
	}
	defer x.file.release()
	if size, err := fd.Size(); err != nil || size < x.extent.Bytes {
		return nil, false, err
	}
	stored = make([]byte, x.extent.Bytes)
	if n, err := fd.ReadAt(stored, 0); n < len(stored) {
		return nil, false, err
	}
	return stored, crc32.ChecksumIEEE(stored) == x.extent.Checksum, nil
}

// store makes data the file's contents after the extent.
func (x *indexFile) store(data []byte) error {
	if _, err := x.file.acquire(os.O_CREATE); err != nil {
		return err
	}
	defer x.file.release()
	if err := x.file.truncate(x.extent.Bytes); err != nil || len(data) == 0 {
		return err
	}
	return x.file.writeAt(data, x.extent.Bytes)
}

// search counts the stored entries that are before, and returns the last of them.
func (x *index) search(base int64, before func(entry) bool) (found entry, low int64, err error) {
	fd, err := x.file.acquire(0)
	if err != nil {
		return entry{}, 0, err
	}
	defer x.file.release()
	buffer := buffers.Get().(*[bufferBytes]byte)
	defer buffers.Put(buffer)
	width := x.width()
	for high := x.extent.Bytes / width; low < high; {
		first, count := low, high-low
		if count > pageEntries {
			first, count = low+count/2, 1
		}
		page := buffer[:count*width]
		if n, err := fd.ReadAt(page, first*width); n < len(page) {
			return entry{}, 0, err
		}
		n := int64(sort.Search(int(count), func(i int) bool {
			return !before(x.decode(page[int64(i)*width:], base))
		}))
		if n > 0 {
			found, low = x.decode(page[(n-1)*width:], base), first+n
		}
		if n < count {
			high = first + n
		}
	}
	return found, low, nil
}

// countBefore returns how many of the leading entries are before.
func countBefore(entries []entry, before func(entry) bool) int {
	return sort.Search(len(entries), func(i int) bool { return !before(entries[i]) })
}

func below(offset int64) func(entry) bool {
	return func(e entry) bool { return e.offset < offset }
}

// floor returns the last entry of x that is before, if there is one.
func (s *Segment) floor(x *index, before func(entry) bool) (entry, bool, error) {
	e, ok, settled := s.floorInMemory(x, before)
	if settled {
		return e, ok, nil
	}
	err := s.withIndexes(func() (err error) {
		e, ok, settled = s.floorInMemory(x, before)
		if !settled {
			var count int64
			e, count, err = x.search(s.base, before)
			ok = count > 0
		}
		return err
	})
	return e, ok, err
}

// withIndexes runs read under indexIO, once the index files are known to be sound.
func (s *Segment) withIndexes(read func() error) error {
	s.indexIO.Lock()
	defer s.indexIO.Unlock()
	for {
		if !s.verified.recent() {
			if _, _, err := s.verifyLocked(); err != nil {
				return err
			}
		}
		if err := read(); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, io.EOF) {
			return err
		}
		s.verified = 0 // someone has deleted or cut the file since
	}
}

func (s *Segment) floorInMemory(x *index, before func(entry) bool) (e entry, ok, settled bool) {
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
	offsets, offsetsOK, err := s.offsets.load()
	if err != nil {
		return nil, nil, err
	}
	times, timesOK, err := s.times.load()
	if err != nil {
		return nil, nil, err
	}
	if offsetsOK && timesOK {
		s.verified = checkedNow()
		return offsets, times, nil
	}
	rebuilt := contents{summary: Empty(s.base), lastTime: record.NoTimestamp}
	scanner := s.scan(0, s.stored.Size, headersOnly)
	defer scanner.Close()
	for scanner.Next() {
		rebuilt.add(scanner.Batch(), DefaultIndexInterval)
	}
	if err := scanner.Err(); err != nil {
		return nil, nil, err
	}
	rebuilt.indexMaxTimestamp()
	s.replaceStored(rebuilt.offsets.pending, rebuilt.times.pending)
	return nil, nil, nil
}

// replaceStored disowns the index files and puts the given entries in place of theirs.
func (s *Segment) replaceStored(offsets, times []entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.offsets.extent, s.offsets.pending = Extent{}, append(offsets, s.offsets.pending...)
	s.times.extent, s.times.pending = Extent{}, append(times, s.times.pending...)
	s.stored, s.stale, s.verified = Empty(s.base), true, checkedNow()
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

// Mark returns the segment's summary for StoreIndexes. It ends the time index on the greatest
// timestamp, where Kafka looks for that.
func (s *Segment) Mark() Summary {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.indexMaxTimestamp()
	return s.summary
}

// StoreIndexes durably writes the entries for the prefix that Mark described, and completes its
// summary. Appends may go on meanwhile. The caller syncs the directory.
func (s *Segment) StoreIndexes(marked Summary) (Summary, error) {
	marked, err := s.writeIndexes(marked)
	if err != nil {
		return Summary{}, err
	}
	return marked, errors.Join(s.offsets.file.sync(), s.times.file.sync(), s.aborts.file.sync())
}

func (s *Segment) writeIndexes(marked Summary) (Summary, error) {
	s.indexIO.Lock()
	defer s.indexIO.Unlock()
	indexes := [...]*index{&s.offsets, &s.times}
	var data [len(indexes)][]byte
	s.mu.Lock()
	changed := s.stale || s.stored.Size != marked.Size
	for i, x := range indexes {
		data[i] = x.encode(x.pending[:countBefore(x.pending, below(marked.Next))], s.base)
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
			x.extent.Bytes += int64(len(data[i]))
			x.extent.Checksum = crc32.Update(x.extent.Checksum, crc32.IEEETable, data[i])
		}
		s.stored, s.stale = marked, false
		s.mu.Unlock()
	}
	if err := s.writeAborts(marked.Next); err != nil {
		return Summary{}, err
	}
	marked.Index, marked.TimeIndex, marked.TxnIndex = s.offsets.extent, s.times.extent, s.aborts.extent
	return marked, nil
}

// Stale reports whether the index files need rewriting although nothing was appended.
func (s *Segment) Stale() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stale || s.aborts.stale
}
