package record

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"
)

// orders returns a batch of text that takes effort to compress well, and spans several lz4 blocks.
func orders() Batch {
	var b Builder
	random := rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		b.Add(testNow, nil, fmt.Appendf(nil, `{"customer":"customer-%d","item":"item-%d"}`, random.IntN(300), random.IntN(50)))
	}
	return b.Build()
}

func TestAHigherLevelStoresLessInValidationAndCompaction(t *testing.T) {
	low, high := Levels{Gzip: 1, LZ4: 9, Zstd: 1}, Levels{Gzip: 9, LZ4: 17, Zstd: 22}
	for _, codec := range []Codec{Gzip, LZ4, Zstd} {
		sizes := func(levels Levels) (validated, compacted int) {
			rules := permissiveRules()
			rules.Recompress, rules.Codec, rules.Levels = true, codec, levels
			b, err := Validate(orders(), rules)
			if err != nil {
				t.Fatal(err)
			}
			filtered, err := b.FilterAt(levels, NoTimestamp, func(r Record) bool { return r.Offset > 0 })
			if err != nil {
				t.Fatal(err)
			}
			return len(b), len(filtered)
		}
		admittedLow, compactedLow := sizes(low)
		admittedHigh, compactedHigh := sizes(high)
		if admittedHigh >= admittedLow || compactedHigh >= compactedLow {
			t.Errorf("%v: the sizes went from %d and %d to %d and %d", codec, admittedLow, compactedLow, admittedHigh, compactedHigh)
		}
	}
}

func TestEveryLevelCanBeReadBack(t *testing.T) {
	var w workspace
	plain := orders()[:lz4BlockSize+1000]
	for _, level := range []int{-131072, -1, 0, 1, 2, 6, 9, 10, 13, 17, 22} {
		for _, codec := range []Codec{Gzip, LZ4, Zstd} {
			packed := w.compress(codec, Levels{level, level, level}, nil, plain)
			if got, err := w.decompress(codec, packed); err != nil || !bytes.Equal(got, plain) {
				t.Errorf("%v at %d: changed, or %v", codec, level, err)
			}
		}
	}
}
