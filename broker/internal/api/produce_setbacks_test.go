package api

import (
	"errors"
	"math"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/log"
)

func TestOnlyAGapBehindAPassingRefusalIsExcused(t *testing.T) {
	for name, c := range map[string]struct {
		refusal *kerr.Error
		later   place
		excused bool
	}{
		"too few replicas":     {kerr.NotEnoughReplicas, place{sequence: math.MaxInt32}, true},
		"not the leader yet":   {kerr.NotLeaderForPartition, place{sequence: math.MaxInt32}, true},
		"a full disk":          {kerr.KafkaStorageError, place{sequence: math.MaxInt32}, true},
		"sequences that wrap":  {kerr.NotEnoughReplicas, place{sequence: 3}, true},
		"a refusal that lasts": {kerr.MessageTooLarge, place{sequence: math.MaxInt32}, false},
		"the refused batch":    {kerr.NotEnoughReplicas, place{sequence: math.MaxInt32 - 1}, false},
		"an earlier batch":     {kerr.NotEnoughReplicas, place{sequence: math.MaxInt32 - 2}, false},
		"another epoch":        {kerr.NotEnoughReplicas, place{stream{epoch: 1}, 3}, false},
	} {
		s, want := setbacks{}, log.ErrSequence
		s.note(place{sequence: math.MaxInt32 - 1}, c.refusal.Code)
		if c.excused {
			want = c.refusal
		}
		if got := s.excuse(c.later, log.ErrSequence); !errors.Is(got, want) {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
	}
}

func TestSetbacksAreBoundedAndTheNewestIsKept(t *testing.T) {
	s := setbacks{}
	for partition := range int32(2 * maxSetbacks) {
		at := stream{partition: partition}
		s.note(place{at, 0}, kerr.NotLeaderForPartition.Code)
		if len(s) > maxSetbacks || !s.holdBack(place{at, 1}) {
			t.Fatalf("after partition %d there are %d, and its own is %+v", partition, len(s), s[at])
		}
	}
}

func TestASetbackExpires(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		s := setbacks{}
		s.note(place{}, kerr.NotLeaderForPartition.Code)
		time.Sleep(setbackLife)
		if s.holdBack(place{sequence: 1}) {
			t.Error("it still holds batches back")
		}
	})
}
