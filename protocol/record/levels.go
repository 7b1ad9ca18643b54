package record

import (
	"cmp"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// Levels say how hard each codec works, on the scales of Kafka's compression.*.level settings.
// Zero is the codec's default, and a level beyond a scale counts as its nearest end.
type Levels struct{ Gzip, LZ4, Zstd int }

func (l Levels) gzip() int {
	if l.Gzip <= 0 {
		return gzip.DefaultCompression
	}
	return min(l.Gzip, gzip.BestCompression)
}

// lz4 follows Kafka, whose default of 9 means the fast compressor, and any other level the thorough one.
func (l Levels) lz4() lz4.CompressionLevel {
	const fast = 9
	if cmp.Or(l.LZ4, fast) == fast {
		return lz4.Fast
	}
	return min(lz4.CompressionLevel(max(l.LZ4, int(lz4.CCompatLevel2))), lz4.CCompatLevel12)
}

// zstd picks the nearest of the library's five encoders.
func (l Levels) zstd() zstd.EncoderLevel {
	const usual = 3
	return zstd.EncoderLevelFromZstd(cmp.Or(l.Zstd, usual))
}

// writers holds a codec's writer for each level that has been used, since one is costly to make.
type writers[Level comparable, Writer any] map[Level]*Writer

func (w *writers[Level, Writer]) at(level Level, create func(Level) *Writer) *Writer {
	if *w == nil {
		*w = make(writers[Level, Writer])
	}
	if (*w)[level] == nil {
		(*w)[level] = create(level)
	}
	return (*w)[level]
}

func newGzipWriter(level int) *gzip.Writer {
	w, err := gzip.NewWriterLevel(nil, level)
	must(err)
	return w
}

func newLZ4Writer(level lz4.CompressionLevel) *lz4.Writer {
	w := lz4.NewWriter(nil)
	must(w.Apply(lz4.BlockSizeOption(lz4BlockSize), lz4.ChecksumOption(false), lz4.CompressionLevelOption(level)))
	return w
}

func newZstdWriter(level zstd.EncoderLevel) *zstd.Encoder {
	w, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(level),
		zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20), zstd.WithEncoderCRC(false))
	must(err)
	return w
}
