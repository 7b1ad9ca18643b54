package record

import (
	"sync"
	"sync/atomic"
	"testing"
)

func largeBatch() Batch {
	b := Builder{Codec: LZ4}
	b.Add(testNow, nil, make([]byte, maxUnmeasured))
	return b.Build()
}

func TestUncompressedBatchesNeedNoTurn(t *testing.T) {
	for range cap(turns) {
		turns <- struct{}{}
	}
	_, err := Admit(build(Builder{}, numbered(1)), lenient())
	for range cap(turns) {
		<-turns
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestAnOrdinaryBatchIsReadInItsTurn(t *testing.T) {
	taken := 0
	err := build(Builder{Codec: Zstd}, numbered(1)).Each(func(Record) bool { taken = len(turns); return true })
	if err != nil || taken != 1 || len(turns) != 0 {
		t.Errorf("%d turns were taken during the read and %d after it: %v", taken, len(turns), err)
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
				if visits.Add(1); inside.Add(1) > 1 || largeTurn.TryLock() {
					t.Error("a large batch is not the only one")
				}
				if _, err := Admit(ordinary, lenient()); err != nil { // hangs if large ones hold all turns
					t.Error(err)
				}
				return true
			})
			if err != nil {
				t.Error(err)
			}
		})
	}
	if readers.Wait(); visits.Load() != 4 {
		t.Errorf("4 records were visited %d times", visits.Load())
	}
}
