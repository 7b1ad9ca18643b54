package shard

import (
	"slices"
	"testing"
	"time"
)

func TestOneWriteStaysInOneBatch(t *testing.T) {
	const maxBatchBytes = 1000
	var env Env
	env.Begin(Round{Now: time.Unix(1, 0), MaxBatchBytes: maxBatchBytes})
	r := Record{Key: make([]byte, 100), Value: make([]byte, 100)}
	for _, count := range []int{1, 2, 2, 4} {
		if err := env.Write(slices.Repeat([]Record{r}, count)...); err != nil {
			t.Fatal(err)
		}
	}
	batches, _ := env.Drain()
	var counts []int32
	for _, batch := range batches {
		counts = append(counts, batch.Count())
		if len(batch) > maxBatchBytes {
			t.Errorf("a batch has %d bytes", len(batch))
		}
	}
	if want := []int32{3, 2, 4}; !slices.Equal(counts, want) {
		t.Errorf("the batches hold %v records, want %v", counts, want)
	}
}
