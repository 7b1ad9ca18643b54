package journal

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"os"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/internal/vfs"
)

// A Condition is the worst that [Open] has found in a journal.
type Condition uint8

const (
	// Sound means that every group has the right checksum.
	Sound Condition = iota
	// Torn means that the last group of a lap has not. A power cut leaves it so, and so does damage.
	Torn
	// Damaged means that a group which was synced is missing or fails its checksum. The groups around it
	// still count, unless the damage is in the lap's number at the start of a file.
	Damaged
)

// Open reads what an earlier process has left in a directory's journal.
func Open(opts Options) (*Journal, Condition, error) {
	fileBytes := min(max(minFileBytes, opts.Bytes/minFiles/vfs.BlockSize*vfs.BlockSize), maxFileBytes)
	j := &Journal{
		ring:       ring{Options: opts, fileBytes: fileBytes, fileCount: max(minFiles, int(opts.Bytes/fileBytes))},
		groupLimit: int(min(maxGroupBytes, fileBytes)),
		onError:    opts.OnError,
		filling:    newGroup(),
	}
	j.ready.L = &j.mu
	laps, err := j.ring.findLaps()
	if err != nil {
		return j, Sound, err
	}
	reader := lapReader{ring: &j.ring, traces: map[Token]*Trace{}}
	for _, l := range laps {
		if err := reader.read(l); err != nil {
			return j, Sound, err
		}
		j.ring.filled = append(j.ring.filled, filledFile{number: l.file, since: time.Now()})
	}
	for _, t := range reader.traces { // a damaged header may have put its lap out of order
		slices.SortFunc(t.Writes, func(a, b Write) int { return cmp.Compare(a.End, b.End) })
	}
	j.traces.byToken, j.ring.next = reader.traces, reader.next
	return j, reader.condition, nil
}

// A foundLap is a file that is not free, and the header at its start.
type foundLap struct {
	header
	file int
}

// findLaps returns the laps in the order in which they were written.
func (r *ring) findLaps() (laps []foundLap, err error) {
	var in openFile
	defer in.close()
	numbers, err := r.list()
	for _, number := range numbers {
		start := make([]byte, headerBytes)
		if err := in.readAt(r, number, start, 0); err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		h, ours := parseHeader(start)
		if ours && h.version > version {
			return nil, fmt.Errorf("%q: %w: upgrade", r.path(number), vfs.ErrNewer)
		}
		if ours || h != (header{}) {
			laps = append(laps, foundLap{h, number})
		}
	}
	slices.SortFunc(laps, func(a, b foundLap) int { return cmp.Compare(a.number, b.number) })
	return laps, err
}

// An openFile is the file of a ring that was read last, if any.
type openFile struct {
	file   vfs.File
	number int
}

func (f *openFile) readAt(r *ring, number int, data []byte, position int64) error {
	if f.file == nil || f.number != number {
		f.close()
		file, err := r.FS.OpenFile(r.path(number), os.O_RDONLY)
		if err != nil {
			return err
		}
		f.file, f.number = file, number
	}
	if n, err := f.file.ReadAt(data, position); n < len(data) {
		return err
	}
	return nil
}

func (f *openFile) close() {
	if f.file != nil {
		f.file.Close()
		f.file = nil
	}
}

// A lapReader sorts the entries of laps into traces.
type lapReader struct {
	ring      *ring
	in        *bufio.Reader
	traces    map[Token]*Trace
	began     bool
	next      uint64 // the number that the next group should have
	condition Condition
}

// read takes every sound group of a lap. Only the last may be torn, and a write that failed may
// have left one whose number the next lap uses again.
func (r *lapReader) read(l foundLap) error {
	file, err := r.ring.FS.OpenFile(r.ring.path(l.file), os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	size, err := file.Size()
	if err != nil {
		return err
	}
	r.in = bufio.NewReaderSize(io.NewSectionReader(file, 0, math.MaxInt64), int(min(size, maxGroupBytes)))
	var last []byte
	var lastAt, expectedAt int64
	for position := int64(0); position < size; {
		data, h, err := r.peekGroup(l.lap)
		if err != nil {
			return err
		}
		step := max(vfs.BlockSize, wholeBlocks(len(data)))
		if data != nil {
			if position != expectedAt || r.began && h.number > r.next {
				r.condition = Damaged
			}
			r.began, r.next = true, max(r.next, h.number+1)
			r.note(data, l.file, position)
			last, lastAt, expectedAt = append(last[:0], data...), position, position+int64(step)
		} else if position == expectedAt && r.continues(h, l.lap) {
			r.condition = max(r.condition, Torn)
		}
		if _, err := r.in.Discard(step); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		position += int64(step)
	}
	r.resync(l.file, last, lastAt)
	return nil
}

// continues reports whether a header was meant for the next group of a lap, even if one field is damaged.
func (r *lapReader) continues(h header, lap uint64) bool {
	return h != (header{}) && (h.lap == lap || r.began && h.number == r.next)
}

// peekGroup returns the group at the current position, or nil if the lap has no sound one there. It
// returns whatever is in the header's place either way.
func (r *lapReader) peekGroup(lap uint64) ([]byte, header, error) {
	data, err := r.in.Peek(headerBytes)
	h, ours := parseHeader(data)
	if ours && h.lap == lap && h.length >= headerBytes && h.length <= r.in.Size() {
		data, err = r.in.Peek(h.length)
		if err == nil && crc32.Checksum(data[checkedFrom:], castagnoli) == h.checksum {
			return data, h, nil
		}
	}
	if errors.Is(err, io.EOF) || errors.Is(err, bufio.ErrBufferFull) { // the file ends first
		err = nil
	}
	return nil, h, err
}

func (r *lapReader) note(data []byte, file int, position int64) {
	for e, at := range entriesOf(data) {
		t := r.traces[e.Token]
		if t == nil {
			t = &Trace{ring: r.ring}
			r.traces[e.Token] = t
		}
		t.add(e, file, position+int64(at))
	}
}

// resync writes the last group of a lap again. The page cache may show one that was never synced, or
// whose sync has failed, and the logs are about to count on it.
func (r *lapReader) resync(file int, last []byte, position int64) {
	if last == nil {
		return
	}
	blocks := vfs.AlignedBuffer(wholeBlocks(len(last)))
	copy(blocks, last)
	if r.ring.overwrite(file, blocks, position) == nil {
		return
	}
	for e := range entriesOf(last) {
		r.traces[e.Token].doubted = true
	}
}
