package record

import (
	"slices"
	"sync"
	"sync/atomic"
	"testing"
)

func largeBatch() Batch {
	b := Builder{Codec: LZ4}
	b.Add(testNow, nil, make([]byte, maxUnmeasured))
	return b.Build()
}

func TestUncompressedBatchesNeedNoDecompressionSlot(t *testing.T) {
	for range cap(decompressionSlots) {
		decompressionSlots <- struct{}{}
	}
	_, err := Validate(build(Builder{}, numbered(1)), permissiveRules())
	for range cap(decompressionSlots) {
		<-decompressionSlots
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestAnOrdinaryBatchIsReadInADecompressionSlot(t *testing.T) {
	taken := 0
	err := build(Builder{Codec: Zstd}, numbered(1)).Each(func(Record) bool { taken = len(decompressionSlots); return true })
	if err != nil || taken != 1 || len(decompressionSlots) != 0 {
		t.Errorf("%d slots were taken during the read and %d after it: %v", taken, len(decompressionSlots), err)
	}
}

func TestLargeBatchesAreInflatedOneAtATimeBesideOrdinaryOnes(t *testing.T) {
	large, ordinary := largeBatch(), build(Builder{Codec: Zstd}, numbered(1))
	var inside, visits atomic.Int32
	var readers sync.WaitGroup
	for range 4 {
		readers.Go(func() {
			err := large.Each(func(Record) bool {
				defer inside.Add(-1)
				visits.Add(1)
				if inside.Add(1) > 1 || largeWorkspaceMu.TryLock() {
					t.Error("a large batch is not the only one")
				}
				if _, err := Validate(ordinary, permissiveRules()); err != nil { // hangs if large ones hold all slots
					t.Error(err)
				}
				return true
			})
			if err != nil {
				t.Error(err)
			}
		})
	}
	readers.Wait()
	if visits.Load() != 4 {
		t.Errorf("4 records were visited %d times", visits.Load())
	}
}

// The first try, with a pooled workspace, must leave nothing behind.
func TestWorkThatIsRunAgainForALargeBatchTakesEffectOnce(t *testing.T) {
	asked := 0
	validated, err := Validate(largeBatch(), permissiveRules())
	if err == nil {
		_, err = validated.Filter(NoTimestamp, func(Record) bool { asked++; return true })
	}
	if err != nil || asked != 1 {
		t.Errorf("a filter was asked about one record %d times: %v", asked, err)
	}

	// Only the second wrapper makes the conversion too large.
	half := wrapper(1, LZ4, oldMessage(1, None, testNow, nil, make([]byte, maxUnmeasured/2)))
	converted, err := Convert(slices.Concat(half, half), permissiveRules())
	if err != nil {
		t.Fatal(err)
	}
	if converted.Count() != 2 {
		t.Errorf("2 messages became %d records", converted.Count())
	}
}
