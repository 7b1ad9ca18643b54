package segment

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"sync"

	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/protocol/record"
)

const (
	bufferBytes = 256 << 10
	// headerReadAhead lets one read span the usual distance between two index entries.
	headerReadAhead = DefaultIndexInterval + 2*record.HeaderSize
	// maxUnverifiedAllocation is the largest batch for which memory is allocated before its checksum has
	// been verified. Its length field may be damaged.
	maxUnverifiedAllocation = 4 << 20
)

// Reasons of a [CorruptError].
const (
	outOfOrder  = "a batch's offsets are out of order"
	badChecksum = "a batch fails its checksum"
	unreadable  = "the disk cannot read it"
	wrongEpoch  = "a batch's leader epoch does not match its offset"
	cutShort    = "a batch is cut short"
	epochFalls  = "a batch's leader epoch is out of order"
	endsEarly   = "the segment does not reach its last offset"
)

var buffers = sync.Pool{New: func() any { return new([bufferBytes]byte) }}

// A CorruptError says where a log's files are damaged.
type CorruptError struct {
	Path     string
	Position int64
	Reason   string
}

// Unreadable reports that the bytes could not be read, and so are not known to be wrong.
func (e *CorruptError) Unreadable() bool { return e.Reason == unreadable }

func (e *CorruptError) Error() string {
	return fmt.Sprintf("%s is damaged at byte %d: %s", e.Path, e.Position, e.Reason)
}

// A depth is how much of each batch a scan looks at.
type depth uint8

const (
	headersOnly depth = iota
	checksums         // verifies whole batches, but may return only their headers
	wholeBatches
)

// A Scanner walks over batches and checks them, up to the first flaw. The checksum covers neither the
// length nor the base offset, so it also checks that those fit the neighbouring batches. A base offset that
// is too high may show only when the next batch is read. A Scanner must be closed.
type Scanner struct {
	segment       *Segment
	fd            vfs.File
	depth         depth
	deepBefore    int64 // of a batch that ends beyond this position, only the header is read
	position, end int64 // position is the current batch's
	previous      int64 // the position of the batch before, or -1
	nextOffset    int64
	batch         record.Batch
	err           error

	// An exact scan knows which offsets the segment should have, and checks the batches against them.
	exact     bool
	firstLast int64 // the last offset of the first batch, or -1 at the segment's start
	endOffset int64 // one past the segment's last offset
	index     indexCursor

	buffer      *[bufferBytes]byte
	large       []byte // for a batch that does not fit the buffer
	window      []byte
	windowStart int64
}

func (s *Segment) openData() (vfs.File, error) {
	fd, err := s.data.acquire(0)
	if errors.Is(err, fs.ErrNotExist) {
		err = &CorruptError{Path: s.data.name(), Reason: "the file is missing"}
	}
	return fd, err
}

func (s *Segment) scan(from, to int64, d depth) Scanner {
	fd, err := s.openData()
	return Scanner{
		segment: s, fd: fd, err: err, depth: d, position: from, end: to, nextOffset: s.base,
		deepBefore: to, previous: -1, endOffset: math.MaxInt64,
		buffer: buffers.Get().(*[bufferBytes]byte),
	}
}

// Batches scans whole batches, from the one that holds offset or else the next.
func (s *Segment) Batches(offset int64) Scanner { return s.scanFrom(offset, wholeBatches) }

// Headers is Batches for a caller that needs only the headers. Control batches and empty ones come
// whole, and only their checksums are verified.
func (s *Segment) Headers(offset int64) Scanner { return s.scanFrom(offset, headersOnly) }

func (s *Segment) scanFrom(offset int64, d depth) Scanner {
	at, err := s.locate(offset)
	if err != nil {
		return Scanner{err: err}
	}
	return s.scanExact(at, d)
}

// scanExact starts an exact scan from a batch to the segment's end.
func (s *Segment) scanExact(at batchLocation, d depth) Scanner {
	scanner := s.scan(at.position, at.segmentSize, d)
	scanner.exact, scanner.firstLast, scanner.endOffset = true, at.lastOffset, at.segmentNext
	return scanner
}

// Next moves to the next batch. It returns false at the end and after an error.
func (c *Scanner) Next() bool {
	if c.batch != nil {
		c.previous = c.position
		c.position += int64(c.batch.Size())
		c.nextOffset = c.batch.LastOffset() + 1
		c.batch = nil
	}
	if c.err != nil {
		return false
	}
	if c.position >= c.end {
		if c.exact && c.previous >= 0 && c.nextOffset != c.endOffset {
			c.err = c.corruptAt(c.previous, endsEarly)
		}
		return false
	}
	b, err := c.read()
	if err == nil && c.exact {
		err = c.checkOffsets(b)
	}
	if err == nil {
		c.batch = b
	}
	c.err = err
	return err == nil
}

// checkOffsets compares the first batch of a scan, and any batch after a gap, with the offset index.
func (c *Scanner) checkOffsets(b record.Batch) error {
	switch {
	case c.previous < 0 && c.firstLast >= 0:
		if b.LastOffset() != c.firstLast {
			return c.corrupt(movedBatch)
		}
	case b.BaseOffset() > c.nextOffset:
		return c.checkGap(b)
	}
	return nil
}

func (c *Scanner) read() (record.Batch, error) {
	b, err := c.peek(record.HeaderSize)
	if err != nil {
		return nil, err
	}
	switch _, err := record.Header(b); {
	case err != nil:
		return nil, c.corrupt("there is no batch header")
	case int64(b.Size()) > c.end-c.position:
		return nil, c.corrupt(cutShort)
	case b.BaseOffset() < c.nextOffset || b.LastOffset() < b.BaseOffset() ||
		b.LastOffset()-c.segment.base > MaxSpan || b.LastOffset() >= c.endOffset:
		return nil, c.corrupt(outOfOrder)
	case c.position+int64(b.Size()) > c.deepBefore, c.depth == headersOnly && !b.IsControl() && b.Count() > 0:
		return b, nil
	}
	size := int64(b.Size())
	if c.depth == checksums && size > bufferBytes {
		if err := c.verifyInPieces(size); err != nil {
			return nil, err
		}
		return c.peek(record.HeaderSize)
	}
	if size > maxUnverifiedAllocation {
		if err := c.verifyInPieces(size); err != nil {
			return nil, err
		}
	}
	b, err = c.peek(size)
	if err != nil {
		return nil, err
	}
	if b.Verify() != nil {
		return nil, c.corrupt(badChecksum)
	}
	return b, nil
}

// verifyInPieces checks a large batch with no memory but the buffer. Its length may be damaged.
func (c *Scanner) verifyInPieces(size int64) error {
	c.window = nil
	err := record.VerifyFrom(io.NewSectionReader(c.fd, c.position, size), c.buffer[:])
	if errors.Is(err, record.ErrCorrupt) {
		return c.corrupt(badChecksum)
	}
	return err
}

// peek returns the n bytes at the current position.
func (c *Scanner) peek(n int64) (record.Batch, error) {
	if at := c.position - c.windowStart; at >= 0 && at+n <= int64(len(c.window)) {
		return c.window[at : at+n], nil
	}
	switch {
	case n > bufferBytes:
		if n > int64(cap(c.large)) {
			c.large = make([]byte, n)
		}
		c.window = c.large[:n]
	case c.depth == headersOnly, c.depth == checksums && c.batchesAreLarge():
		c.window = c.buffer[:min(max(n, headerReadAhead), c.end-c.position)]
	default:
		c.window = c.buffer[:min(bufferBytes, max(n, c.deepBefore+record.HeaderSize-c.position), c.end-c.position)]
	}
	got, err := c.fd.ReadAt(c.window, c.position)
	c.window, c.windowStart = c.window[:got], c.position
	switch {
	case int64(got) >= n:
		return c.window[:n], nil
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	}
	return nil, c.corrupt(cutShort)
}

// batchesAreLarge reports whether the previous batch was large. With such batches, reading ahead would read
// much of each one twice.
func (c *Scanner) batchesAreLarge() bool {
	return c.previous >= 0 && c.position-c.previous > bufferBytes/8
}

func (c *Scanner) corrupt(reason string) error { return c.corruptAt(c.position, reason) }

func (c *Scanner) corruptAt(position int64, reason string) error {
	return &CorruptError{Path: c.segment.data.name(), Position: position, Reason: reason}
}

// Batch is the current batch, or its header. It is valid until Next.
func (c *Scanner) Batch() record.Batch { return c.batch }

// Err is why Next returned false, or nil at the end.
func (c *Scanner) Err() error { return c.err }

// Close releases the file and the buffer.
func (c *Scanner) Close() {
	if c.fd != nil {
		c.segment.data.release()
	}
	if c.buffer != nil {
		buffers.Put(c.buffer)
	}
	c.fd, c.buffer = nil, nil
}
