package producer

import (
	"errors"
	"testing"

	"github.com/ottla-dev/ottla/protocol/record"
)

func TestAGuardOutlivesAMarkerOfItsEpochOnlyIfThatEndedAnEarlierOne(t *testing.T) {
	const id, epoch = 7, 3
	for _, c := range []struct {
		requestBumps, markerBumps bool
		want                      error
	}{
		{true, true, nil},
		{true, false, ErrTransactionState},
		{false, true, ErrTransactionState},
	} {
		var s State
		marker := record.Marker{Commit: true}.Batch(id, epoch, 0)
		guard, err := s.StartVerification(VerificationRequest{ProducerID: id, Epoch: epoch, BumpsEpoch: c.requestBumps}, 0)
		if err := errors.Join(err, s.CheckMarker(marker, c.markerBumps)); err != nil {
			t.Fatal(err)
		}
		s.Apply(marker, 0)
		builder := record.Builder{Producer: &record.Producer{ID: id, Epoch: epoch, Transactional: true}}
		builder.Add(0, nil, nil)
		if _, _, err := s.Check(builder.Build(), guard, logHasRecords); !errors.Is(err, c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestATransactionNeedsAProducerID(t *testing.T) {
	for _, id := range []int64{-1, -2} {
		var s State
		if _, err := s.StartVerification(VerificationRequest{ProducerID: id}, 0); !errors.Is(err, ErrTransactionState) {
			t.Errorf("producer %d got %v", id, err)
		}
	}
}

func TestAGuardNamesTheCoordinatorOfTheLastMarker(t *testing.T) {
	var s State
	s.Apply(record.Marker{CoordinatorEpoch: 5}.Batch(7, 0, 0), 0)
	for id, want := range map[int64]int32{7: 5, 8: absent} {
		if guard, err := s.StartVerification(VerificationRequest{ProducerID: id}, 0); err != nil || guard.CoordinatorEpoch != want {
			t.Errorf("producer %d: got epoch %d and %v, want %d", id, guard.CoordinatorEpoch, err, want)
		}
	}
}
