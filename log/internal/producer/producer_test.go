package producer

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"reflect"
	"testing"

	"github.com/ottla-dev/ottla/protocol/record"
)

// logHasRecords is the value of Check's logIsNew for a log that is not new.
const logHasRecords = false

func batch(id int64, epoch int16, sequence int32, records int, offset int64) record.Batch {
	builder := record.Builder{Producer: &record.Producer{ID: id, Epoch: epoch, BaseSequence: sequence}}
	for range records {
		builder.Add(100, nil, nil)
	}
	b := builder.Build()
	b.SetBaseOffset(offset)
	b.SetLeaderEpoch(0)
	return b
}

func TestBatchesMustComeInSequence(t *testing.T) {
	const accepted = -1
	var s State
	var end int64
	for _, step := range []struct {
		name     string
		id       int64
		epoch    int16
		sequence int32
		records  int
		original int64
		err      error
	}{
		{"a new log wants 0", 1, 0, 2, 2, accepted, ErrSequence},
		{"the first", 1, 0, 0, 2, accepted, nil},
		{"the next", 1, 0, 2, 1, accepted, nil},
		{"a retry", 1, 0, 0, 2, 0, nil},
		{"part of a batch", 1, 0, 0, 1, accepted, ErrSequence},
		{"a gap", 1, 0, 4, 1, accepted, ErrSequence},
		{"a new epoch wants 0", 1, 1, 3, 1, accepted, ErrSequence},
		{"a sequence used again in a new epoch", 1, 1, 0, 2, accepted, nil},
		{"which cleared the window", 1, 1, 2, 1, accepted, nil},
		{"the old epoch", 1, 0, 3, 1, accepted, ErrEpoch},
		{"a producer that may have expired", 2, 5, math.MaxInt32 - 1, 2, accepted, nil},
		{"a wrap between batches", 2, 5, 0, 1, accepted, nil},
		{"a wrap inside a batch", 3, 0, math.MaxInt32, 3, accepted, nil},
		{"its retry", 3, 0, math.MaxInt32, 3, 9, nil},
		{"its successor", 3, 0, 2, 1, accepted, nil},
	} {
		b := batch(step.id, step.epoch, step.sequence, step.records, end)
		original, duplicate, err := s.Check(b, VerificationGuard{}, end == 0)
		if !errors.Is(err, step.err) || duplicate != (step.original != accepted) ||
			(duplicate && original.BaseOffset != step.original) {
			t.Fatalf("%s: got %+v, %t, %v", step.name, original, duplicate, err)
		}
		if err == nil && !duplicate {
			s.Apply(b, end)
			end = b.LastOffset() + 1
		}
		data, seen := s.Snapshot()
		if restored, err := Restore(data, seen, -1); err != nil || !reflect.DeepEqual(restored, s) {
			t.Fatalf("%s: the snapshot gives another state, or %v", step.name, err)
		}
	}
}

func TestWhatTheOldLeaderTookIsRecognisedLongAfter(t *testing.T) {
	var s State
	store := func(sequence, leaderEpoch int32) {
		b := batch(1, 0, sequence, 1, 1000+int64(sequence))
		b.SetLeaderEpoch(leaderEpoch)
		s.Apply(b, 0)
	}
	for sequence := range int32(60) {
		store(sequence, sequence/20)
	}
	for sequence := range int32(60) {
		original, duplicate, err := s.Check(batch(1, 0, sequence, 1, 0), VerificationGuard{}, logHasRecords)
		if want := sequence%20 >= 20-window; duplicate != want || want && original.BaseOffset != 1000+int64(sequence) {
			t.Errorf("a retry of %d gave %+v, %t, %v", sequence, original, duplicate, err)
		}
	}

	store(math.MaxInt32, 2)
	store(14, 2)
	if _, duplicate, err := s.Check(batch(1, 0, 15, 1, 0), VerificationGuard{}, logHasRecords); duplicate || err != nil {
		t.Errorf("a sequence that has come round again gave %t, %v", duplicate, err)
	}
}

func TestAnyDamageToASnapshotIsNoticed(t *testing.T) {
	var s State
	s.Apply(batch(1, 0, 0, 1, 0), 0)
	data, _ := s.Snapshot()
	for i := range data {
		flipped := bytes.Clone(data)
		flipped[i] ^= 1
		for _, damaged := range [][]byte{flipped, data[:i]} {
			if _, err := Restore(damaged, nil, 0); !errors.Is(err, errSnapshot) {
				t.Fatalf("damage at byte %d gives %v", i, err)
			}
		}
	}
}

func FuzzRestore(f *testing.F) {
	var s State
	s.Apply(batch(1, 2, 3, 4, 5), 0)
	seed, _ := s.Snapshot()
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		if len(data) >= headerBytes {
			data = bytes.Clone(data)
			binary.BigEndian.PutUint32(data[2:], checksum(data))
		}
		s, err := Restore(data, nil, 0)
		if err != nil {
			return
		}
		data, seen := s.Snapshot()
		if again, err := Restore(data, seen, 0); err != nil || !reflect.DeepEqual(again, s) {
			t.Fatalf("a second round gives another state, or %v", err)
		}
	})
}
