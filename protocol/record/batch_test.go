package record

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"reflect"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"
)

func allCodecs() []Codec { return []Codec{None, Gzip, Snappy, LZ4, Zstd} }

// seen is a record that outlives its batch.
type seen struct {
	Offset, Timestamp int64
	Key, Value        []byte
	Headers           []RecordHeader
}

type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

func read(t fataler, b Batch) []seen {
	t.Helper()
	if err := b.Verify(); err != nil {
		t.Fatalf("Verify: %v", err)
	}
	var all []seen
	err := b.Each(func(r Record) bool {
		s := seen{r.Offset, r.Timestamp, bytes.Clone(r.Key), bytes.Clone(r.Value), nil}
		for h := range r.Headers() {
			s.Headers = append(s.Headers, RecordHeader{bytes.Clone(h.Key), bytes.Clone(h.Value)})
		}
		all = append(all, s)
		return true
	})
	if err != nil {
		t.Fatalf("Each: %v", err)
	}
	return all
}

// consume reads a batch as franz-go does, which shares no code with this package.
func consume(t fataler, b Batch) []seen {
	t.Helper()
	fetched, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{},
		&kmsg.FetchResponseTopicPartition{RecordBatches: b}, kgo.DefaultDecompressor(), nil)
	if fetched.Err != nil {
		t.Fatalf("franz-go cannot read the batch: %v", fetched.Err)
	}
	var all []seen
	for _, r := range fetched.Records {
		s := seen{r.Offset, r.Timestamp.UnixMilli(), r.Key, r.Value, nil}
		for _, h := range r.Headers {
			s.Headers = append(s.Headers, RecordHeader{append([]byte{}, h.Key...), h.Value})
		}
		all = append(all, s)
	}
	return all
}

func expectRecords(t fataler, b Batch, want []seen) {
	t.Helper()
	if got := read(t, b); !reflect.DeepEqual(got, want) {
		t.Fatalf("records are %v, want %v", got, want)
	}
	if got := consume(t, b); !reflect.DeepEqual(got, want) {
		t.Fatalf("franz-go reads %v, want %v", got, want)
	}
}

func drawRecords(t *rapid.T) []seen {
	nullable := rapid.OneOf(rapid.Just([]byte(nil)), rapid.Just([]byte{}), rapid.SliceOfN(rapid.Byte(), 1, 200))
	records := make([]seen, rapid.IntRange(1, 20).Draw(t, "count"))
	for i := range records {
		r := &records[i]
		r.Offset, r.Timestamp = int64(i), rapid.Int64Range(0, 1<<42).Draw(t, "timestamp")
		r.Key, r.Value = nullable.Draw(t, "key"), nullable.Draw(t, "value")
		for h := range rapid.IntRange(0, 2).Draw(t, "headers") {
			r.Headers = append(r.Headers, RecordHeader{[]byte("name")[:h*4], nullable.Draw(t, "header")})
		}
	}
	return records
}

func build(b Builder, records []seen) Batch {
	for _, r := range records {
		b.Add(r.Timestamp, r.Key, r.Value, r.Headers...)
	}
	return b.Build()
}

func numbered(n int) []seen {
	records := make([]seen, n)
	for i := range records {
		records[i] = seen{
			Offset:    int64(i),
			Timestamp: testNow + int64(i),
			Key:       fmt.Appendf(nil, "key-%d", i),
			Value:     fmt.Appendf(nil, `{"order":%d,"state":"paid","total":%d,"note":"%040x"}`, i, i*7919, i*i),
		}
	}
	return records
}

func TestBuiltBatchesReadBackAsGiven(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		records, codec := drawRecords(t), rapid.SampledFrom(allCodecs()).Draw(t, "codec")
		b := build(Builder{Codec: codec}, records)
		if b.Codec() != codec {
			t.Fatalf("codec is %v", b.Codec())
		}
		expectRecords(t, b, records)
	})
}

func TestBuilderIsReusableAndKnowsItsSize(t *testing.T) {
	var b Builder
	b.Add(1, nil, []byte("first"))
	size, first := b.Size(), b.Build()
	if size != len(first) || b.Len() != 0 {
		t.Fatalf("Size was %d for %d bytes, and %d records remain", size, len(first), b.Len())
	}
	b.Add(2, nil, []byte("other"))
	expectRecords(t, b.Build(), []seen{{Timestamp: 2, Value: []byte("other")}})
	expectRecords(t, first, []seen{{Timestamp: 1, Value: []byte("first")}})
}

func TestHeaderFieldsAgreeWithKmsg(t *testing.T) {
	b := build(Builder{Codec: LZ4, Producer: &Producer{ID: 7, Epoch: 8, BaseSequence: 9, Transactional: true}}, numbered(3))
	b.SetBaseOffset(100)
	b.SetLeaderEpoch(5)
	var got kmsg.RecordBatch
	if err := got.ReadFrom(b); err != nil {
		t.Fatal(err)
	}
	want := kmsg.RecordBatch{
		FirstOffset: 100, Length: int32(len(b) - 12), PartitionLeaderEpoch: 5, Magic: 2,
		CRC:        int32(crc32.Checksum(b[21:], crc32.MakeTable(crc32.Castagnoli))),
		Attributes: 0x13, LastOffsetDelta: 2, FirstTimestamp: testNow, MaxTimestamp: testNow + 2,
		ProducerID: 7, ProducerEpoch: 8, FirstSequence: 9, NumRecords: 3, Records: b[HeaderSize:],
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("kmsg reads %+v, want %+v", got, want)
	}
	h := b[:HeaderSize]
	fields := fmt.Sprint(h.BaseOffset(), h.LastOffset(), h.LeaderEpoch(), h.MaxTimestamp()-testNow, h.ProducerID(),
		h.ProducerEpoch(), h.BaseSequence(), h.LastSequence(), h.Count(), h.Codec(), h.IsControl(), h.IsTransactional())
	if want := "100 102 5 2 7 8 9 11 3 lz4 false true"; fields != want || h.Size() != len(b) {
		t.Errorf("header gives %q and size %d, want %q and %d", fields, h.Size(), want, len(b))
	}
}

func TestSequenceWrapsInsideABatch(t *testing.T) {
	for base, want := range map[int32]int32{-1: -1, math.MaxInt32 - 2: math.MaxInt32, math.MaxInt32 - 1: 0, math.MaxInt32: 1} {
		if got := build(Builder{Producer: &Producer{BaseSequence: base}}, numbered(3)).LastSequence(); got != want {
			t.Errorf("three records from %d end at %d, want %d", base, got, want)
		}
	}
}

func TestNextTellsACutBatchFromGarbage(t *testing.T) {
	b := build(Builder{}, numbered(2))
	first, rest, err := Next(slices.Concat(b, b[:70]))
	if err != nil || !bytes.Equal(first, b) || len(rest) != 70 {
		t.Fatalf("got %d bytes, %d more, %v", len(first), len(rest), err)
	}
	for size := range len(b) {
		if _, _, err := Next(b[:size]); !errors.Is(err, ErrShort) {
			t.Fatalf("first %d bytes: %v", size, err)
		}
	}
	for _, length := range []int32{-1, 0, HeaderSize - prefixSize - 1, math.MaxInt32} {
		b.putInt32(lengthAt, length)
		if _, _, err := Next(b); !errors.Is(err, ErrCorrupt) || errors.Is(err, ErrShort) {
			t.Errorf("length %d: %v", length, err)
		}
	}
}

func TestVerifyNoticesDamageAnywhereButOffsetAndEpoch(t *testing.T) {
	b := build(Builder{}, numbered(2))
	for i := range b {
		b[i] ^= 1
		unprotected := i < lengthAt || leaderEpochAt <= i && i < magicAt
		if err := b.Verify(); errors.Is(err, ErrCorrupt) == unprotected {
			t.Errorf("byte %d flipped: %v", i, err)
		}
		b[i] ^= 1
	}
}

func TestEachStopsWhenAsked(t *testing.T) {
	visits := 0
	err := build(Builder{Codec: Zstd}, numbered(5)).Each(func(Record) bool { visits++; return visits < 2 })
	if err != nil || visits != 2 {
		t.Fatalf("%d visits, %v", visits, err)
	}
}

func TestMarkersHaveKafkasBytes(t *testing.T) {
	for _, want := range []Marker{{Commit: true, CoordinatorEpoch: 4}, {Commit: false, CoordinatorEpoch: 5}} {
		b := want.Batch(7, 2, testNow)
		if got, ok, err := b.Marker(); got != want || !ok || err != nil {
			t.Errorf("read %+v, %v, %v; want %+v", got, ok, err, want)
		}
		var key kmsg.ControlRecordKey
		var value kmsg.EndTxnMarker
		r := read(t, b)[0]
		if err := errors.Join(key.ReadFrom(r.Key), value.ReadFrom(r.Value)); err != nil {
			t.Fatal(err)
		}
		if (key.Type == kmsg.ControlRecordKeyTypeCommit) != want.Commit || value.CoordinatorEpoch != want.CoordinatorEpoch ||
			!b.IsControl() || !b.IsTransactional() || b.BaseSequence() != -1 {
			t.Errorf("%+v became %+v and %+v in %x", want, key, value, b)
		}
	}
}

func FuzzStoredBatch(f *testing.F) {
	for _, codec := range allCodecs() {
		f.Add([]byte(build(Builder{Codec: codec}, numbered(3))))
	}
	f.Add([]byte(Marker{}.Batch(1, 1, 1)))
	f.Fuzz(func(t *testing.T, data []byte) {
		b, _, err := Next(bytes.Clone(data))
		if err != nil {
			return
		}
		b.setLengthAndChecksum()
		_, _, _ = b.Marker()
		kept := 0
		filtered, err := b.Filter(testNow, func(r Record) bool {
			if r.Offset%2 == 0 {
				kept++
			}
			return r.Offset%2 == 0
		})
		if err == nil && len(read(t, filtered)) != kept {
			t.Fatalf("%d records were to be kept, but there are %d", kept, filtered.Count())
		}
	})
}
