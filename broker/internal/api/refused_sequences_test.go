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

func TestOnlyAGapAfterATransientRefusalGetsThatRefusalsError(t *testing.T) {
	for name, c := range map[string]struct {
		refusal  *kerr.Error
		later    batchSequence
		repeated bool
	}{
		"too few replicas":     {kerr.NotEnoughReplicas, batchSequence{sequence: math.MaxInt32}, true},
		"not the leader yet":   {kerr.NotLeaderForPartition, batchSequence{sequence: math.MaxInt32}, true},
		"a full disk":          {kerr.KafkaStorageError, batchSequence{sequence: math.MaxInt32}, true},
		"sequences that wrap":  {kerr.NotEnoughReplicas, batchSequence{sequence: 3}, true},
		"a refusal that lasts": {kerr.MessageTooLarge, batchSequence{sequence: math.MaxInt32}, false},
		"the refused batch":    {kerr.NotEnoughReplicas, batchSequence{sequence: math.MaxInt32 - 1}, false},
		"an earlier batch":     {kerr.NotEnoughReplicas, batchSequence{sequence: math.MaxInt32 - 2}, false},
		"another epoch":        {kerr.NotEnoughReplicas, batchSequence{sequenceKey{epoch: 1}, 3}, false},
	} {
		s, want := refusedSequences{}, log.ErrSequence
		s.remember(batchSequence{sequence: math.MaxInt32 - 1}, c.refusal.Code)
		if c.repeated {
			want = c.refusal
		}
		if got := s.errorForGap(c.later, log.ErrSequence); !errors.Is(got, want) {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
	}
}

func TestRefusedSequencesAreBoundedAndTheNewestIsKept(t *testing.T) {
	s := refusedSequences{}
	for partition := range int32(2 * maxRefusedSequences) {
		at := sequenceKey{partition: partition}
		s.remember(batchSequence{at, 0}, kerr.NotLeaderForPartition.Code)
		if len(s) > maxRefusedSequences || !s.followsRefusal(batchSequence{at, 1}) {
			t.Fatalf("after partition %d there are %d, and its own is %+v", partition, len(s), s[at])
		}
	}
}

func TestARefusedSequenceExpires(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		s := refusedSequences{}
		s.remember(batchSequence{}, kerr.NotLeaderForPartition.Code)
		time.Sleep(refusedSequenceLifetime)
		if s.followsRefusal(batchSequence{sequence: 1}) {
			t.Error("later batches are still taken to follow the refusal")
		}
	})
}
