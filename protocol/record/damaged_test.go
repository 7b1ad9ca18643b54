package record

import (
	"slices"
	"testing"
)

func flipped(b Batch, bit int) []byte {
	damaged := slices.Clone(b)
	damaged[bit/8] ^= 1 << (bit % 8)
	return damaged
}

func TestAMarkerIsRecognisedWhicheverBitHasFlipped(t *testing.T) {
	for _, outcome := range []bool{false, true} {
		b := Marker{Commit: outcome, CoordinatorEpoch: 3}.Batch(5, 2, 1000)
		for bit := range 8 * len(b) {
			if id, commit, ok := MarkerIn(flipped(b, bit), []int64{4, 5, 7}); id != 5 || commit != outcome || !ok {
				t.Fatalf("with bit %d flipped it is producer %d, commit: %t, found: %t", bit, id, commit, ok)
			}
		}
	}
}

func TestRecordsOfAMarkersSizeAreNotTakenForOne(t *testing.T) {
	builder := Builder{Producer: &Producer{ID: 5, Transactional: true}}
	builder.Add(1000, nil, make([]byte, 10))
	b := builder.Build()
	if len(b) != MarkerSize {
		t.Fatalf("the batch has %d bytes", len(b))
	}
	for bit := range 8 * len(b) {
		if _, _, ok := MarkerIn(flipped(b, bit), []int64{5}); ok {
			t.Fatalf("with bit %d flipped it is a marker", bit)
		}
	}
}

func TestABatchResemblesItselfWithAnyBitFlippedButNoOther(t *testing.T) {
	b, other := Marker{}.Batch(5, 2, 1000), Marker{}.Batch(5, 2, 1001)
	for bit := range 8 * len(b) {
		if !b.Resembles(flipped(b, bit)) || other.Resembles(flipped(b, bit)) {
			t.Fatalf("with bit %d flipped it resembles the wrong batch", bit)
		}
	}
}

func FuzzMarkerIn(f *testing.F) {
	f.Add([]byte(Marker{Commit: true}.Batch(5, 2, 1000)))
	f.Fuzz(func(t *testing.T, damaged []byte) {
		if id, _, ok := MarkerIn(damaged, []int64{5}); ok && id != 5 {
			t.Fatalf("it is a marker of producer %d", id)
		}
	})
}
