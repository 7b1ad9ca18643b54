package record

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/ottla-dev/ottla/internal/stepwise"
)

// Codec is a compression type, numbered as in a batch's attributes.
type Codec int8

// The codecs that Kafka knows.
const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

// String is the codec's name in the topic setting compression.type.
func (c Codec) String() string {
	if c < None || c > Zstd {
		return fmt.Sprintf("codec %d", int8(c))
	}
	return [...]string{"uncompressed", "gzip", "snappy", "lz4", "zstd"}[c]
}

// ParseCodec reverses String. It reports false for "producer", which names no codec.
func ParseCodec(name string) (Codec, bool) {
	for c := None; c <= Zstd; c++ {
		if c.String() == name {
			return c, true
		}
	}
	return None, false
}

// maxDecompressed is the most that a batch may decompress to. It exceeds Kafka's default limit for a
// request, so whatever could be sent uncompressed can also be sent compressed.
const maxDecompressed = 128 << 20

const (
	// maxUnmeasured is the most that a pooled workspace decompresses. A larger batch is measured first,
	// and goes to the large workspace.
	maxUnmeasured = 16 << 20
	// maxPooled is the largest buffer worth keeping for the next batch.
	maxPooled = maxUnmeasured + lz4BlockSize
)

var errInflated = fmt.Errorf("%w: over %d MiB when decompressed; send smaller batches",
	ErrTooLarge, maxDecompressed>>20)

// A workspace holds a buffer for decompressed records, and the codecs' readers and writers, each made on
// first use. None of them starts a goroutine. So a workspace needs no closing, and the brokers in one
// process can share it.
type workspace struct {
	large  bool   // it is the one workspace for batches above maxUnmeasured
	plain  []byte // the decompressed records
	source bytes.Reader

	gzipReader  gzip.Reader
	gzipWriters writers[int, gzip.Writer]
	lz4Reader   *lz4.Reader
	lz4Writers  writers[lz4.CompressionLevel, lz4.Writer]
	zstdReader  *zstd.Decoder
	zstdWriters writers[zstd.EncoderLevel, zstd.Encoder]
}

// limit is the most bytes that the workspace decompresses.
func (w *workspace) limit() int {
	if w.large {
		return maxDecompressed
	}
	return maxUnmeasured
}

// decompress returns the decompressed data, which is valid until the workspace is used again or released.
// It fails with errInflated if that would exceed the workspace's limit.
func (w *workspace) decompress(codec Codec, data []byte) ([]byte, error) {
	if codec < Gzip || codec > Zstd {
		return nil, fmt.Errorf("%w: %v", ErrCodec, codec)
	}
	size := maxUnmeasured
	var err error
	if w.large {
		// A batch this large is measured first, so that refusing it takes no more memory.
		size, err = w.measure(codec, data)
		if err == nil {
			w.plain = w.plain[:0]
			w.reserve(size + lz4BlockSize)
		}
	}
	if err == nil {
		err = w.inflate(codec, data, size)
	}
	if err != nil && !errors.Is(err, errInflated) {
		err = fmt.Errorf("%w: bad %v data: %w", ErrInvalid, codec, err)
	}
	return w.plain, err
}

// inflate decompresses data into w.plain. It fails with errInflated if the result exceeds limit.
func (w *workspace) inflate(codec Codec, data []byte, limit int) error {
	w.plain = w.plain[:0]
	switch codec {
	case Snappy:
		return eachSnappyBlock(data, func(block []byte, size int) error { return w.readSnappy(block, size, limit) })
	case Zstd:
		return w.readZstd(data, limit)
	}
	r, err := w.stream(codec, data)
	if err != nil {
		return err
	}
	return w.readAll(r, limit)
}

// measure returns the size of data when decompressed, without keeping the result.
func (w *workspace) measure(codec Codec, data []byte) (size int, err error) {
	count := func(r io.Reader, err error) (int, error) {
		if err != nil {
			return 0, err
		}
		n, err := io.Copy(io.Discard, io.LimitReader(r, maxDecompressed+1))
		return int(n), err
	}
	switch codec {
	case Snappy:
		err = eachSnappyBlock(data, func(_ []byte, n int) error { size += n; return nil })
	case Zstd:
		decoder := newZstdReader()
		defer decoder.Close()
		size, err = count(decoder, decoder.Reset(bytes.NewReader(data)))
	default:
		size, err = count(w.stream(codec, data))
	}
	if size > maxDecompressed || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		return 0, errInflated
	}
	return size, err
}

// reserve makes room for n more bytes. Doubling keeps the garbage below the final size.
func (w *workspace) reserve(n int) {
	if cap(w.plain)-len(w.plain) < n {
		size := max(len(w.plain)+n, min(2*len(w.plain), maxPooled))
		w.plain = stepwise.Grow(w.plain, size-len(w.plain))
	}
}

func (w *workspace) readAll(r io.Reader, limit int) error {
	for {
		w.reserve(lz4BlockSize) // with room for a block, lz4 decodes without a copy
		n, err := r.Read(w.plain[len(w.plain):cap(w.plain)])
		w.plain = w.plain[:len(w.plain)+n]
		switch {
		case len(w.plain) > limit:
			return errInflated
		case err == io.EOF:
			return nil
		case err != nil:
			return err
		}
	}
}

// stream returns a reader of gzip or lz4 data.
func (w *workspace) stream(codec Codec, data []byte) (io.Reader, error) {
	w.source.Reset(data)
	if codec == Gzip {
		return &w.gzipReader, w.gzipReader.Reset(&w.source)
	}
	if w.lz4Reader == nil {
		w.lz4Reader = lz4.NewReader(nil)
	}
	w.lz4Reader.Reset(&w.source)
	return w.lz4Reader, checkLZ4Frame(data)
}

func newZstdReader() *zstd.Decoder {
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1),
		zstd.WithDecoderMaxMemory(maxDecompressed), zstd.WithDecodeAllCapLimit(true))
	must(err)
	return decoder
}

// readZstd decompresses into w.plain. If that is too small it grows it and starts again, which is rare
// once a workspace has been in use.
func (w *workspace) readZstd(data []byte, limit int) error {
	if w.zstdReader == nil {
		w.zstdReader = newZstdReader()
	}
	var header zstd.Header
	if !w.large && header.Decode(data) == nil && header.FrameContentSize > uint64(limit) {
		return errInflated
	}
	for room := 8 * len(data); ; room = 4 * cap(w.plain) {
		w.reserve(min(room, limit))
		plain, err := w.zstdReader.DecodeAll(data, w.plain)
		switch {
		case err == nil:
			w.plain = plain
			return nil
		case !errors.Is(err, zstd.ErrDecoderSizeExceeded):
			return err
		case cap(w.plain) >= limit:
			return errInflated
		}
	}
}

// Java frames snappy as the xerial library does: this magic, two versions, and then blocks,
// each after its length. Other clients send one bare block.
const (
	xerialMagic      = "\x82SNAPPY\x00"
	xerialHeaderSize = 16
)

// snappyMaxRatio bounds the compression ratio of a valid block: the best case is a copy of 64 bytes that
// is encoded in three.
const snappyMaxRatio = 22

// eachSnappyBlock calls visit for each block in data, with the decompressed size that the block declares.
func eachSnappyBlock(data []byte, visit func(block []byte, size int) error) error {
	sized := func(block []byte) error {
		size, err := snappy.DecodedLen(block)
		if err != nil || size/snappyMaxRatio > len(block) {
			return snappy.ErrCorrupt
		}
		return visit(block, size)
	}
	if len(data) < xerialHeaderSize || string(data[:len(xerialMagic)]) != xerialMagic {
		return sized(data)
	}
	for data = data[xerialHeaderSize:]; len(data) > 0; {
		if len(data) < 4 || int64(binary.BigEndian.Uint32(data)) > int64(len(data)-4) {
			return io.ErrUnexpectedEOF
		}
		end := 4 + int(binary.BigEndian.Uint32(data))
		if err := sized(data[4:end]); err != nil {
			return err
		}
		data = data[end:]
	}
	return nil
}

func (w *workspace) readSnappy(block []byte, size, limit int) error {
	start := len(w.plain)
	if size > limit-start {
		return errInflated
	}
	w.reserve(size)
	w.plain = w.plain[:start+size]
	stepwise.Touch(w.plain[start:])
	// Decode would also accept the extensions of S2, which consumers cannot read.
	_, err := snappy.DecodeStrict(w.plain[start:], block)
	return err
}

// compress appends plain to dst in the framing that the Java client writes, which is the one
// that every client reads.
func (w *workspace) compress(codec Codec, levels Levels, dst, plain []byte) []byte {
	switch codec {
	case Gzip:
		out, writer := bytes.NewBuffer(dst), w.gzipWriters.at(levels.gzip(), newGzipWriter)
		writer.Reset(out)
		return writeAll(writer, out, plain)
	case Snappy:
		return stepwise.Append(dst, xerial.Encode(nil, plain))
	case LZ4:
		out, writer := bytes.NewBuffer(dst), w.lz4Writers.at(levels.lz4(), newLZ4Writer)
		writer.Reset(out)
		return writeAll(writer, out, plain)
	case Zstd:
		return w.zstdWriters.at(levels.zstd(), newZstdWriter).EncodeAll(plain, dst)
	}
	panic(fmt.Sprintf("record: cannot compress with %v", codec))
}

func writeAll(compressor io.WriteCloser, out *bytes.Buffer, plain []byte) []byte {
	_, err := compressor.Write(plain)
	must(errors.Join(err, compressor.Close()))
	data := out.Bytes()
	*out = bytes.Buffer{} // the pooled compressor still points here
	return data
}

// must is for errors that no input can cause: constant options, and writes to memory.
func must(err error) {
	if err != nil {
		panic(fmt.Sprintf("record: setting up a codec, or compressing: %v", err))
	}
}
