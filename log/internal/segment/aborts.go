package segment

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"slices"
	"sort"
)

// abortBytes is the size of an entry in Kafka's .txnindex: a version of 0 and four offsets.
const abortBytes = 34

// ErrAbortsLost means that the list of aborted transactions is damaged or missing. One segment
// does not tell where its transactions began, so the log has to rebuild it: see [Segment.SetAborts].
var ErrAbortsLost = errors.New("the index of aborted transactions is damaged")

// An Abort is an aborted transaction, like Kafka's AbortedTxn. It is listed by the segment that holds its
// marker.
type Abort struct {
	ProducerID  int64
	First, Last int64 // the offsets of its first record and of its marker
	LastStable  int64 // no transaction that ends later began below it
}

// An abortIndex is the entries in a file followed by those in memory, in the order of their markers.
type abortIndex struct {
	indexFile
	pending []Abort
	stale   bool // the file may hold entries that are no longer valid

	// lastStored is the offset of the last marker in the file, once the file is verified. The segment's
	// indexIO alone protects it.
	lastStored int64
}

func encodeAborts(aborts []Abort) []byte {
	out := make([]byte, 0, len(aborts)*abortBytes)
	for _, a := range aborts {
		out = append(out, 0, 0)
		for _, field := range [...]int64{a.ProducerID, a.First, a.Last, a.LastStable} {
			out = binary.BigEndian.AppendUint64(out, uint64(field))
		}
	}
	return out
}

func decodeAbort(b []byte) Abort {
	field := func(i int) int64 { return int64(binary.BigEndian.Uint64(b[2+8*i:])) }
	return Abort{field(0), field(1), field(2), field(3)}
}

// endedBefore counts the leading aborts whose markers lie below offset.
func endedBefore(aborts []Abort, offset int64) int {
	return sort.Search(len(aborts), func(i int) bool { return aborts[i].Last >= offset })
}

// AddAbort lists a transaction whose marker is the latest in the segment.
func (s *Segment) AddAbort(a Abort) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.aborts.pending = append(s.aborts.pending, a)
}

// SetAborts replaces the whole list. The next StoreIndexes writes the file afresh.
func (s *Segment) SetAborts(aborts []Abort) {
	s.indexIO.Lock()
	defer s.indexIO.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.aborts.invalidate()
	s.aborts.pending, s.aborts.stale = aborts, true
}

// Aborts visits the transactions whose markers lie at or after offset, until visit returns false.
func (s *Segment) Aborts(offset int64, visit func(Abort) bool) error {
	x := &s.aborts
	s.mu.Lock()
	pending := x.pending
	inMemory := x.extent.Bytes == 0 || endedBefore(pending, offset) > 0
	s.mu.Unlock()
	if !inMemory {
		s.indexIO.Lock()
		defer s.indexIO.Unlock()
		more, err := x.visitStored(offset, visit)
		if isChanged(err) {
			x.pageSums = nil
			err = ErrAbortsLost
		}
		if err != nil || !more {
			return err
		}
		s.mu.Lock()
		pending = x.pending
		s.mu.Unlock()
	}
	for _, a := range pending[endedBefore(pending, offset):] {
		if !visit(a) {
			break
		}
	}
	return nil
}

func (x *abortIndex) verify() error {
	stored, ok, err := x.load(abortBytes)
	if err != nil {
		return err
	}
	if !ok {
		return ErrAbortsLost
	}
	if len(stored) > 0 {
		x.lastStored = decodeAbort(stored[len(stored)-abortBytes:]).Last
	}
	return nil
}

func (x *abortIndex) visitStored(offset int64, visit func(Abort) bool) (more bool, err error) {
	if !x.isVerified() {
		if err := x.verify(); err != nil {
			return false, err
		}
	}
	if x.extent.Bytes == 0 || x.lastStored < offset {
		return true, nil
	}
	pages, err := x.openPages(abortBytes)
	if err != nil {
		return false, err
	}
	defer pages.close()

	low := 0
	for high := len(x.pageSums) - 1; low < high; {
		middle := low + (high-low)/2
		page, err := pages.read(middle)
		if err != nil {
			return false, err
		}
		if decodeAbort(page[len(page)-abortBytes:]).Last < offset {
			low = middle + 1
		} else {
			high = middle
		}
	}
	for ; low < len(x.pageSums); low++ {
		page, err := pages.read(low)
		if err != nil {
			return false, err
		}
		for b := range slices.Chunk(page, abortBytes) {
			if a := decodeAbort(b); a.Last >= offset && !visit(a) {
				return false, nil
			}
		}
	}
	return true, nil
}

// loadAborts moves the stored entries into memory, where they can be truncated.
func (s *Segment) loadAborts() error {
	s.mu.Lock()
	stored := s.aborts.extent.Bytes > 0
	s.mu.Unlock()
	if !stored {
		return nil
	}
	var all []Abort
	if err := s.Aborts(0, func(a Abort) bool { all = append(all, a); return true }); err != nil {
		return err
	}
	s.SetAborts(all)
	return nil
}

// writeAborts stores the entries for the markers below end. As in Kafka, a segment without any
// gets no file. The caller holds indexIO.
func (s *Segment) writeAborts(end int64) error {
	x := &s.aborts
	s.mu.Lock()
	fresh, stale := x.pending[:endedBefore(x.pending, end)], x.stale
	s.mu.Unlock()
	data := encodeAborts(fresh)
	switch {
	case len(fresh) > 0:
		if err := x.store(data); err != nil {
			return err
		}
		x.lastStored = fresh[len(fresh)-1].Last
	case stale:
		if err := x.file.truncate(x.extent.Bytes); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	default:
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	x.pending, x.stale = append([]Abort(nil), x.pending[len(fresh):]...), false
	x.extend(data, abortBytes)
	return nil
}

// EndOf returns one past the last offset of the batches that begin in a range of this segment.
func (s *Segment) EndOf(r Range) (int64, error) {
	limit := r.Position + int64(r.Length)
	s.mu.Lock()
	sum := s.summary
	var last entry
	recent := countBefore(s.recent, func(e entry) bool { return e.value < limit })
	if recent > 0 && recent < len(s.recent) {
		last = s.recent[recent-1]
	}
	s.mu.Unlock()
	if limit >= sum.Size {
		return sum.Next, nil
	}
	if last != (entry{}) {
		return last.offset + 1, nil
	}
	start, _, err := s.floor(&s.offsets, func(e entry) bool { return e.value < limit })
	if err != nil {
		return 0, err
	}
	scanner := s.scan(max(start.value, r.Position), sum.Size, headersOnly)
	defer scanner.Close()
	var end int64
	for scanner.Next() && scanner.position < limit {
		end = scanner.Batch().LastOffset() + 1
	}
	return end, scanner.Err()
}
