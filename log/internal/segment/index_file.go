package segment

import (
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"os"

	"github.com/ottla-dev/ottla/internal/vfs"
)

// pageEntries is how many entries of an index file are read and verified at once.
const pageEntries = 256

var errPageChanged = errors.New("a page of an index file has changed")

// isChanged reports whether a read found that the file was deleted, cut or damaged after it was verified.
func isChanged(err error) bool {
	return errors.Is(err, errPageChanged) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.EOF)
}

// An Extent is the valid part of an index file. Kafka's format has no checksum, so the log's
// checkpoint keeps one.
type Extent struct {
	Bytes    int64
	Checksum uint32
}

// An indexFile holds entries of one width. No entry is used unverified.
//
// Before its first use, the whole file is compared with the extent's checksum. That also computes a
// checksum for each page, which stays in memory. Every later read of a page is checked against it, so a
// lookup notices new damage without reading the whole file.
type indexFile struct {
	file     *file
	extent   Extent
	pageSums []uint32 // for all of the extent, or nil until it is verified; needs the segment's indexIO
}

func (x *indexFile) isVerified() bool { return x.pageSums != nil || x.extent.Bytes == 0 }

// load reads the stored entries, and reports whether they are there and match their checksum.
func (x *indexFile) load(width int64) (stored []byte, ok bool, err error) {
	x.pageSums = nil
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
	if crc32.ChecksumIEEE(stored) != x.extent.Checksum {
		return nil, false, nil
	}
	x.sumPages(stored, 0, width)
	return stored, true, nil
}

// sumPages extends the page checksums over data. position is where data lies in the file, and must be where
// the checksums end so far.
func (x *indexFile) sumPages(data []byte, position, width int64) {
	for pageBytes := pageEntries * width; len(data) > 0; {
		if position%pageBytes == 0 {
			x.pageSums = append(x.pageSums, 0)
		}
		n := min(int64(len(data)), pageBytes-position%pageBytes)
		last := &x.pageSums[len(x.pageSums)-1]
		*last = crc32.Update(*last, crc32.IEEETable, data[:n])
		data, position = data[n:], position+n
	}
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

// extend adds to the extent what store has written.
func (x *indexFile) extend(data []byte, width int64) {
	if x.isVerified() {
		x.sumPages(data, x.extent.Bytes, width)
	}
	x.extent = Extent{x.extent.Bytes + int64(len(data)), crc32.Update(x.extent.Checksum, crc32.IEEETable, data)}
}

// invalidate marks all of the file's contents as invalid.
func (x *indexFile) invalidate() { x.extent, x.pageSums = Extent{}, nil }

// A pageReader reads a verified index file. It must be closed.
type pageReader struct {
	index     *indexFile
	fd        vfs.File
	buffer    *[bufferBytes]byte
	pageBytes int64
}

func (x *indexFile) openPages(width int64) (pageReader, error) {
	fd, err := x.file.acquire(0)
	if err != nil {
		return pageReader{}, err
	}
	return pageReader{index: x, fd: fd, buffer: buffers.Get().(*[bufferBytes]byte), pageBytes: pageEntries * width}, nil
}

// read returns a page, which is valid until the next read. Only the last one may be short.
func (r pageReader) read(number int) ([]byte, error) {
	position := int64(number) * r.pageBytes
	page := r.buffer[:min(r.pageBytes, r.index.extent.Bytes-position)]
	if n, err := r.fd.ReadAt(page, position); n < len(page) {
		return nil, err
	}
	if crc32.ChecksumIEEE(page) != r.index.pageSums[number] {
		return nil, errPageChanged
	}
	return page, nil
}

func (r pageReader) close() {
	buffers.Put(r.buffer)
	r.index.file.release()
}
