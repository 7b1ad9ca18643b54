package record

import (
	"bytes"
	"encoding/binary"
	"errors"
	"runtime"
	"slices"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/internal/testkit"
)

func lz4Frame(t *testing.T, plain []byte, options ...lz4.Option) []byte {
	var out bytes.Buffer
	w := lz4.NewWriter(&out)
	if err := w.Apply(options...); err != nil {
		t.Fatal(err)
	}
	_, err := w.Write(plain)
	if err := errors.Join(err, w.Close()); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

// framings gives the records in each of the ways that producers compress them.
func framings(t *testing.T, records []seen) map[string]Batch {
	all := map[string]Batch{}
	for _, codec := range allCodecs() {
		all[codec.String()] = build(Builder{Codec: codec}, records)
	}
	plain := all[None.String()][HeaderSize:]
	for _, choice := range []kgo.CompressionCodec{
		kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression(),
	} {
		compressor, err := kgo.DefaultCompressor(choice)
		if err != nil {
			t.Fatal(err)
		}
		payload, codec := compressor.Compress(new(bytes.Buffer), plain)
		all["franz-go "+Codec(codec).String()] = batchWithPayload(Codec(codec), len(records), payload...)
	}
	all["lz4 with every option"] = batchWithPayload(LZ4, len(records), lz4Frame(t, plain,
		lz4.BlockSizeOption(lz4.Block64Kb), lz4.BlockChecksumOption(true), lz4.SizeOption(uint64(len(plain))))...)
	return all
}

func TestEveryFramingIsAcceptedAsItCame(t *testing.T) {
	records := numbered(1000)
	for name, data := range framings(t, records) {
		t.Run(name, func(t *testing.T) {
			b, err := Validate(bytes.Clone(data), permissiveRules())
			if err != nil || !bytes.Equal(b, data) {
				t.Fatalf("changed, or %v", err)
			}
			expectRecords(t, b, records)
			_, err = Validate(batchWithPayload(data.Codec(), len(records), data[HeaderSize:len(data)-1]...), permissiveRules())
			expectKind(t, err, ErrInvalid)
		})
	}
}

func TestFramingsThatJavaCannotReadAreRefused(t *testing.T) {
	plain := build(Builder{}, numbered(100))[HeaderSize:]
	dependent := lz4Frame(t, plain)
	dependent[lz4FlagsAt] &^= lz4IndependentBlocks
	for name, data := range map[string]Batch{
		"dependent lz4 blocks": batchWithPayload(LZ4, 100, fixLZ4HeaderChecksum(dependent)...),
		"two lz4 frames":       batchWithPayload(LZ4, 100, slices.Concat(lz4Frame(t, plain[:9]), lz4Frame(t, plain[9:]))...),
		"legacy lz4":           batchWithPayload(LZ4, 100, lz4Frame(t, plain, lz4.LegacyOption(true))...),
		"s2 for snappy":        batchWithPayload(Snappy, 100, s2.EncodeBest(nil, plain)...), //nolint:staticcheck // the format that snappy decoders wrongly accept
	} {
		t.Run(name, func(t *testing.T) {
			_, err := Validate(data, permissiveRules())
			expectKind(t, err, ErrInvalid)
		})
	}
}

func TestABatchThatInflatesTooFarIsRefusedWithoutTheMemory(t *testing.T) {
	var w workspace
	piece := make([]byte, 1<<20)
	const pieces = maxDecompressed>>20 + 1
	snappy, lz4 := w.compress(Snappy, Levels{}, nil, piece), w.compress(LZ4, Levels{}, nil, piece)
	const lz4Header, lz4End = 7, 4
	for codec, payload := range map[Codec][]byte{
		Gzip:   bytes.Repeat(w.compress(Gzip, Levels{}, nil, piece), pieces),
		Snappy: slices.Concat(snappy, bytes.Repeat(snappy[xerialHeaderSize:], pieces)),
		LZ4:    slices.Concat(lz4[:lz4Header], bytes.Repeat(lz4[lz4Header:len(lz4)-lz4End], pieces), make([]byte, lz4End)),
		// One frame of blocks that each repeat a byte 128 Ki times.
		Zstd: slices.Concat([]byte{0x28, 0xb5, 0x2f, 0xfd, 0, 0x38}, bytes.Repeat([]byte{2, 0, 0x10, 0}, 8*pieces), []byte{1, 0, 0}),
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := Validate(batchWithPayload(codec, 1, payload...), permissiveRules())
		runtime.ReadMemStats(&after)
		expectKind(t, err, ErrTooLarge)
		if took := after.TotalAlloc - before.TotalAlloc; took > maxDecompressed*3/4 {
			t.Errorf("%v: refusing took %d MiB", codec, took>>20)
		}
	}
}

// Renumbering and a delete horizon lengthen records, and what is stored must still be readable.
func TestABatchIsRefusedIfRewritingCouldTakeItPastTheLimit(t *testing.T) {
	b := new(Builder)
	for range 100 {
		b.Add(0, nil, nil)
	}
	plain := make([]byte, maxDecompressed-1000) // untouched, since the size alone decides
	_, err := validateRecords(b.Build(), plain, Zstd, permissiveRules())
	expectKind(t, err, ErrTooLarge)
}

func TestABatchThatHasToBeMeasuredComesOutWhole(t *testing.T) {
	plain := append(make([]byte, maxUnmeasured), "the end"...)
	for _, codec := range allCodecs()[1:] {
		w := workspace{large: true}
		if got, err := w.decompress(codec, w.compress(codec, Levels{}, nil, plain)); err != nil || !bytes.Equal(got, plain) {
			t.Errorf("%v: changed, or %v", codec, err)
		}
	}
}

func TestSnappyLengthIsNotTakenOnTrust(t *testing.T) {
	var w workspace
	_, err := w.decompress(Snappy, append(binary.AppendUvarint(nil, 100<<20), 0, 0))
	expectKind(t, err, ErrInvalid)
	if cap(w.plain) > 0 {
		t.Errorf("six bytes reserved %d", cap(w.plain))
	}
}

// A channel made in one bubble panics in the next, and a goroutine left behind fails its own.
func TestAWorkspacePassesBetweenBubbles(t *testing.T) {
	var w workspace
	plain := build(Builder{}, numbered(3000))
	for range 2 {
		testkit.Bubble(t, func(t *testing.T) {
			for _, codec := range allCodecs()[1:] {
				if got, err := w.decompress(codec, w.compress(codec, Levels{}, nil, plain)); err != nil || !bytes.Equal(got, plain) {
					t.Errorf("%v: changed, or %v", codec, err)
				}
			}
		})
	}
}

func TestCodecNamesAreKafkas(t *testing.T) {
	for want, name := range []string{"uncompressed", "gzip", "snappy", "lz4", "zstd", "producer"} {
		if got, ok := ParseCodec(name); ok != (name != "producer") || ok && got != Codec(want) {
			t.Errorf("%s is %d, %v", name, got, ok)
		}
	}
}
