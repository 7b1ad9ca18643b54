package record

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"testing"
	"time"
)

const testNow = 1_700_000_000_000

func permissiveRules() Rules {
	return Rules{Now: time.UnixMilli(testNow), AllowZstd: true, MaxBefore: -1, MaxAfter: -1, MaxBytes: -1}
}

// batchWithPayload makes a batch around a payload that a Builder would not write.
func batchWithPayload(codec Codec, count int, payload ...byte) Batch {
	b := append(build(Builder{}, numbered(count))[:HeaderSize], payload...)
	b.putInt16(attributesAt, int16(codec))
	b.setLengthAndChecksum()
	return b
}

func edited(edit func(Batch)) Batch {
	b := build(Builder{}, numbered(3))
	edit(b)
	b.setLengthAndChecksum()
	return b
}

// expectKind demands that err match want and no other kind, since each is a different code.
func expectKind(t *testing.T, err, want error) {
	t.Helper()
	if (err == nil) != (want == nil) {
		t.Fatalf("got %v, want %v", err, want)
	}
	for _, kind := range []error{ErrCorrupt, ErrInvalid, ErrTimestamp, ErrTooLarge, ErrCodec} {
		if errors.Is(err, kind) != errors.Is(want, kind) {
			t.Fatalf("got %v, want %v", err, want)
		}
	}
}

type admission struct {
	name string
	data []byte
	want error
}

func admissions() []admission {
	good := build(Builder{}, numbered(3))
	damaged := bytes.Clone(good)
	damaged[len(damaged)-3] ^= 1
	tiny := bytes.Clone(good[:40])
	Batch(tiny).putInt32(lengthAt, 28)
	counted := func(n int32) Batch {
		return edited(func(b Batch) { b.putInt32(countAt, n); b.putInt32(lastOffsetDeltaAt, n-1) })
	}
	return []admission{
		{"good", good, nil},
		{"followed by part of another", slices.Concat(good, good[:30]), nil},
		{"any leader epoch", edited(func(b Batch) { b.SetLeaderEpoch(99) }), nil},
		{"nothing", nil, ErrInvalid},
		{"cut short", good[:len(good)-1], ErrInvalid},
		{"two batches", slices.Concat(good, good), ErrInvalid},
		{"followed by zeros", slices.Concat(good, make([]byte, 20)), ErrCorrupt},
		{"shorter than a header", tiny, ErrCorrupt},
		{"bad checksum", damaged, ErrCorrupt},
		{"format 1", oldMessage(1, None, testNow, nil, []byte("v")), ErrInvalid},
		{"format 3", edited(func(b Batch) { b[magicAt] = 3 }), ErrCorrupt},
		{"base offset", edited(func(b Batch) { b.SetBaseOffset(1) }), ErrInvalid},
		{"no records", batchWithPayload(None, 0), ErrInvalid},
		{"count differs from offsets", edited(func(b Batch) { b.putInt32(lastOffsetDeltaAt, 5) }), ErrInvalid},
		{"fewer records than declared", counted(1 << 30), ErrInvalid},
		{"more records than declared", counted(2), ErrInvalid},
		{"control", Marker{}.Batch(-1, -1, testNow), ErrInvalid},
		{"producer without sequence", edited(func(b Batch) { b.putInt64(producerIDAt, 1) }), ErrInvalid},
		{"unknown codec", batchWithPayload(5, 1, 1, 2, 3), ErrCodec},
		{"smallest record", batchWithPayload(None, 1, 12, 0, 0, 0, 1, 1, 0), nil},
		{"record longer than its fields", batchWithPayload(None, 1, 14, 0, 0, 0, 1, 1, 0, 0), ErrInvalid},
		{"key beyond the record", batchWithPayload(None, 1, 12, 0, 0, 0, 40, 1, 0), ErrInvalid},
		{"negative header count", batchWithPayload(None, 1, 12, 0, 0, 0, 1, 1, 1), ErrInvalid},
		{"null header name", batchWithPayload(None, 1, 16, 0, 0, 0, 1, 1, 2, 1, 1), ErrInvalid},
		{"endless varint", batchWithPayload(None, 1, 255, 255, 255, 255, 255, 255, 255), ErrInvalid},
		{"timestamp over 64 bits", batchWithPayload(None, 1, 30, 0, 255, 255, 255, 255, 255, 255, 255, 255, 255, 2, 0, 1, 1, 0), ErrInvalid},
		{"not gzip", batchWithPayload(Gzip, 1, 1, 2, 3), ErrInvalid},
		{"not snappy", batchWithPayload(Snappy, 1, 1, 2, 3), ErrInvalid},
		{"not lz4", batchWithPayload(LZ4, 1, 1, 2, 3), ErrInvalid},
		{"not zstd", batchWithPayload(Zstd, 1, 1, 2, 3), ErrInvalid},
	}
}

func TestValidateNamesWhatIsWrong(t *testing.T) {
	for _, c := range admissions() {
		t.Run(c.name, func(t *testing.T) {
			b, err := Validate(c.data, permissiveRules())
			expectKind(t, err, c.want)
			if err == nil {
				expectRecords(t, b, read(t, b))
			}
		})
	}
}

func TestValidateAppliesTheTopicsRules(t *testing.T) {
	records := numbered(100)
	records[0].Key, records[1].Key, records[2].Timestamp = []byte{}, nil, NoTimestamp
	size := len(build(Builder{Codec: Zstd}, records))
	later := time.UnixMilli(testNow + 10)
	for _, c := range []struct {
		name     string
		set      func(*Rules)
		want     error
		rejected []int32
	}{
		{"at the size limit", func(r *Rules) { r.MaxBytes = size }, nil, nil},
		{"over the size limit", func(r *Rules) { r.MaxBytes = size - 1 }, ErrTooLarge, nil},
		{"over it once recompressed", func(r *Rules) { r.MaxBytes, r.Recompress = size, true }, ErrTooLarge, nil},
		{"zstd too early", func(r *Rules) { r.AllowZstd = false }, ErrCodec, nil},
		{"keys", func(r *Rules) { r.RequireKeys = true }, ErrInvalid, []int32{1}},
		{"future", func(r *Rules) { r.MaxAfter = 97 * time.Millisecond }, ErrTimestamp, []int32{98, 99}},
		{"past", func(r *Rules) { r.Now, r.MaxBefore = later, 6*time.Millisecond }, ErrTimestamp, []int32{0, 1, 3}},
		{"timestamps outrank keys", func(r *Rules) { r.RequireKeys, r.MaxAfter = true, 98*time.Millisecond }, ErrTimestamp, []int32{1, 99}},
		{"append time has no bounds", func(r *Rules) { r.LogAppendTime, r.MaxAfter = true, 0 }, nil, nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			rules := permissiveRules()
			c.set(&rules)
			_, err := Validate(build(Builder{Codec: Zstd}, records), rules)
			expectKind(t, err, c.want)
			var got []int32
			if rejected, ok := errors.AsType[*RejectedError](err); ok {
				for _, r := range rejected.Records {
					got = append(got, r.Index)
				}
			}
			if !slices.Equal(got, c.rejected) {
				t.Errorf("rejected records %v, want %v", got, c.rejected)
			}
		})
	}
}

func TestOnlyCompressedRecordsHaveASizeLimitOfTheirOwn(t *testing.T) {
	const size = 6 + 10 // the smallest record, and its value
	for _, c := range []struct {
		codec Codec
		limit int
		want  error
	}{{Gzip, size, nil}, {Gzip, size - 1, ErrInvalid}, {None, size - 1, nil}} {
		rules, value := permissiveRules(), make([]byte, 10)
		rules.MaxInflatedRecord = c.limit
		_, err := Validate(build(Builder{Codec: c.codec}, []seen{{Value: value}}), rules)
		expectKind(t, err, c.want)
		old := oldMessage(1, None, testNow, nil, value)
		if c.codec != None {
			old = wrapper(1, c.codec, old)
		}
		_, err = Convert(old, rules)
		expectKind(t, err, c.want)
	}
}

func TestRejectionsAreBounded(t *testing.T) {
	rules := permissiveRules()
	rules.RequireKeys = true
	_, err := Validate(build(Builder{}, make([]seen, 3*maxRejections)), rules)
	if rejected, ok := errors.AsType[*RejectedError](err); !ok || len(rejected.Records) != maxRejections {
		t.Fatalf("got %v", err)
	}
}

func TestValidateUpdatesTimestampsInPlace(t *testing.T) {
	for _, codec := range allCodecs() {
		records, rules := numbered(3), permissiveRules()
		data := build(Builder{Codec: codec}, records)
		data.putInt64(maxTimestampAt, NoTimestamp)
		data.putInt16(attributesAt, int16(codec)|deleteHorizonFlag)
		data.setLengthAndChecksum()
		b, err := Validate(data, rules)
		if err != nil {
			t.Fatal(err)
		}
		if _, stamped := b.DeleteHorizon(); stamped || &b[0] != &data[0] || b.MaxTimestamp() != testNow+2 {
			t.Errorf("%v: header is %x", codec, b[:HeaderSize])
		}
		expectRecords(t, b, records)

		rules.LogAppendTime, rules.Now = true, time.UnixMilli(testNow+50)
		b, err = Validate(data, rules)
		if err != nil || &b[0] != &data[0] {
			t.Fatalf("%v: copied, or %v", codec, err)
		}
		for i := range records {
			records[i].Timestamp = testNow + 50
		}
		expectRecords(t, b, records)

		_, err = Validate(b, rules)
		expectKind(t, err, ErrTimestamp)
	}
}

func TestValidateRenumbersMisnumberedRecords(t *testing.T) {
	var d draft
	for range 2 {
		d.add(0, testNow, []byte{1, 1, 0})
	}
	b, err := Validate(d.finish(build(Builder{}, numbered(2)), Gzip, Levels{}), permissiveRules())
	if err != nil || b.Codec() != Gzip {
		t.Fatalf("got %x, %v", b, err)
	}
	expectRecords(t, b, []seen{{Offset: 0, Timestamp: testNow}, {Offset: 1, Timestamp: testNow}})
}

func TestValidateRecompressesOnlyForAnotherCodec(t *testing.T) {
	records := numbered(1000) // several blocks in every codec
	for _, from := range allCodecs() {
		data := build(Builder{Codec: from, Producer: &Producer{ID: 1, Epoch: 2, BaseSequence: 3}}, records)
		for _, to := range allCodecs() {
			rules := permissiveRules()
			rules.Recompress, rules.Codec = true, to
			b, err := Validate(data, rules)
			if err != nil || b.Codec() != to || identity(b) != identity(data) || (&b[0] == &data[0]) != (from == to) {
				t.Fatalf("%v to %v: header %x, %v", from, to, b[:min(len(b), HeaderSize)], err)
			}
			expectRecords(t, b, records)
		}
	}
}

// Whatever is accepted must be readable by a client, with offsets that count up from 0.
func checkAdmitted(t *testing.T, b Batch) {
	ours, theirs := read(t, b), consume(t, b)
	if len(ours) != int(b.LastOffset())+1 || len(theirs) != len(ours) {
		t.Fatalf("%d records for us and %d for franz-go, to offset %d", len(ours), len(theirs), b.LastOffset())
	}
	for i, r := range ours {
		theirs[i].Timestamp = r.Timestamp // its nanoseconds overflow
		if r.Offset != int64(i) || r.Timestamp > b.MaxTimestamp() || !reflect.DeepEqual(r, theirs[i]) {
			t.Fatalf("record %d is %v for us and %v for franz-go", i, r, theirs[i])
		}
	}
}

func FuzzValidate(f *testing.F) {
	for _, c := range admissions() {
		f.Add(c.data)
	}
	for _, codec := range allCodecs() {
		f.Add([]byte(build(Builder{Codec: codec}, numbered(2))))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		data = bytes.Clone(data)
		if b, _, err := Next(data); err == nil {
			b.setLengthAndChecksum() // otherwise hardly any input would get past the checksum
		}
		if b, err := Validate(data, permissiveRules()); err == nil {
			checkAdmitted(t, b)
		}
	})
}

func BenchmarkValidate(b *testing.B) {
	records, rules := numbered(160), permissiveRules()
	for _, codec := range allCodecs() {
		b.Run(codec.String(), func(b *testing.B) {
			data := build(Builder{Codec: codec}, records)
			b.SetBytes(int64(len(build(Builder{}, records))))
			b.ReportAllocs()
			for b.Loop() {
				if _, err := Validate(data, rules); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
