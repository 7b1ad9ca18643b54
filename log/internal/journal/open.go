package journal

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/internal/vfs"
)

// Open reads what an earlier process has left in a directory's journal.
//
// damaged says that a group which was synced is missing or fails its checksum. The groups around it are still
// used, unless the damage is in the lap id at the start of a file. A bad last group is not reported, because
// a power cut leaves it so.
func Open(opts Options) (j *Journal, damaged bool, err error) {
	fileBytes := min(max(minFileBytes, opts.Bytes/minFiles/vfs.BlockSize*vfs.BlockSize), maxFileBytes)
	j = &Journal{
		ring:       ring{Options: opts, fileBytes: fileBytes, fileCount: max(minFiles, int(opts.Bytes/fileBytes))},
		groupLimit: int(min(maxGroupBytes, fileBytes)),
		onError:    opts.OnError,
		filling:    newGroup(),
	}
	j.ready.L = &j.mu
	laps, err := j.ring.findLaps()
	if err != nil {
		return j, false, err
	}
	reader := lapReader{ring: &j.ring, byToken: map[Token]*LogEntries{}}
	for _, l := range laps {
		if err := reader.read(l); err != nil {
			return j, false, err
		}
		j.ring.filled = append(j.ring.filled, filledFile{number: l.file, since: time.Now()})
	}
	for _, t := range reader.byToken { // a damaged header may have put its lap out of order
		slices.SortFunc(t.Writes, func(a, b Write) int { return cmp.Compare(a.End, b.End) })
	}
	j.loaded.byToken = reader.byToken
	j.ring.next = reader.next
	return j, reader.damaged, nil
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

// A lapReader reads laps in order, and sorts their entries by token.
type lapReader struct {
	ring    *ring
	buffer  []byte
	byToken map[Token]*LogEntries
	began   bool
	next    uint64 // the number that the next group should have
	damaged bool
}

// read takes in every valid group of a lap. A bad group at the end counts as torn, and one before a valid
// group as damage. A group number may repeat, because the next lap reuses the number of a group whose write
// has failed.
func (r *lapReader) read(l foundLap) error {
	contents, err := r.load(l.file)
	if err != nil {
		return err
	}
	var last []byte
	var lastAt, expectedAt int
	for position := 0; position < len(contents); {
		data, h := groupAt(contents[position:], l.lap)
		step := max(vfs.BlockSize, wholeBlocks(len(data)))
		if data != nil {
			if position != expectedAt || r.began && h.number > r.next {
				r.damaged = true
			}
			r.began, r.next = true, max(r.next, h.number+1)
			r.note(data, l.file, int64(position))
			last, lastAt, expectedAt = data, position, position+step
		}
		position += step
	}
	r.resync(l.file, last, int64(lastAt))
	return nil
}

// load returns the whole blocks of a file, which stay valid until the next call. It reads past the page cache,
// since filling that would cost more than the read.
func (r *lapReader) load(number int) ([]byte, error) {
	file, err := r.ring.FS.OpenFile(r.ring.path(number), os.O_RDONLY|vfs.Direct)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	size, err := file.Size()
	if err != nil {
		return nil, err
	}
	length := int(min(size, maxFileBytes)) / vfs.BlockSize * vfs.BlockSize
	if len(r.buffer) < length {
		r.buffer = vfs.AlignedBuffer(length)
	}
	if n, err := file.ReadAt(r.buffer[:length], 0); n < length {
		return nil, err
	}
	return r.buffer[:length], nil
}

// groupAt returns the group with which blocks begin, or nil if that is no valid group of the lap.
func groupAt(blocks []byte, lap uint64) ([]byte, header) {
	h, ours := parseHeader(blocks)
	fits := headerBytes <= h.length && h.length <= len(blocks)
	if ours && h.lap == lap && fits && crc32.Checksum(blocks[checkedFrom:h.length], castagnoli) == h.checksum {
		return blocks[:h.length], h
	}
	return nil, header{}
}

func (r *lapReader) note(data []byte, file int, position int64) {
	for e, at := range entriesOf(data) {
		t := r.byToken[e.Token]
		if t == nil {
			t = &LogEntries{ring: r.ring}
			r.byToken[e.Token] = t
		}
		t.add(e, file, position+int64(at))
	}
}

// resync writes and syncs the last group of a lap again. The page cache may show a group that was never
// synced, or whose sync has failed, and the logs are about to count it as durable. If this fails, the
// group's logs do not count their entries as durable.
func (r *lapReader) resync(file int, last []byte, position int64) {
	if last == nil {
		return
	}
	blocks := vfs.AlignedBuffer(wholeBlocks(len(last)))
	copy(blocks, last)
	if err := r.ring.overwrite(file, blocks, position); err == nil {
		return
	}
	for e := range entriesOf(last) {
		r.byToken[e.Token].maybeUnsynced = true
	}
}
