package producer

import (
	"errors"
	"testing"

	"github.com/ottla-dev/ottla/protocol/record"
)

func TestOnlyAProducerThatBumpsItsEpochKeepsItsGuardThroughTheLastMarker(t *testing.T) {
	const id, epoch = 7, 3
	for bumps, want := range map[bool]error{true: nil, false: ErrTransactionState} {
		var s State
		guard, err := s.Guard(Claim{ProducerID: id, Epoch: epoch, BumpsEpoch: bumps}, 0)
		if err != nil {
			t.Fatal(err)
		}
		s.Apply(record.Marker{Commit: true}.Batch(id, epoch, 0), 0)
		builder := record.Builder{Producer: &record.Producer{ID: id, Epoch: epoch, Transactional: true}}
		builder.Add(0, nil, nil)
		if _, _, err := s.Check(builder.Build(), guard, false); !errors.Is(err, want) {
			t.Errorf("bumps %t: got %v, want %v", bumps, err, want)
		}
	}
}
