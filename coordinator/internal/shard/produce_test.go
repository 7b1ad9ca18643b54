package shard

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/protocol/record"
)

// produce writes word as a producer's batch, after prepare, unless the log fails with refusal.
func (f *fixture) produce(word string, refusal error, prepare func(*notebook)) error {
	return Produce(f.Context(), f.Get(0),
		func(n *notebook) (record.Batch, error) {
			prepare(n)
			var builder record.Builder
			builder.Add(0, []byte(word), nil)
			return builder.Build(), nil
		},
		func(b record.Batch, _ int32) (int64, error) {
			if refusal != nil {
				return 0, refusal
			}
			return f.log.Append(b)
		})
}

func TestProducedBatchFollowsEarlierWritesOfItsRound(t *testing.T) {
	withShard(t, func(f *fixture) {
		f.wantCode(f.produce("second", nil, func(n *notebook) { _ = n.write("first") }), nil)
		f.wantWords("first second")
		f.Lead(0, 2, f.log)
		f.wantWords("first second")
	})
}

func TestRefusedProducerCostsNoReload(t *testing.T) {
	withShard(t, func(f *fixture) {
		f.wantCode(f.produce("late", kerr.InvalidProducerEpoch, func(*notebook) {}),
			kerr.InvalidProducerEpoch)
		f.wantWords("")
		if loads := f.loads.Load(); loads != 1 {
			f.Errorf("loaded %d times", loads)
		}
	})
}

func TestProducedBatchWithUnknownOutcomeEndsTheMachine(t *testing.T) {
	withShard(t, func(f *fixture) {
		f.wantCode(f.produce("torn", errors.New("disk failed"), func(*notebook) {}), kerr.NotCoordinator)
		f.wantCode(f.readError(), kerr.NotCoordinator)
	})
}
