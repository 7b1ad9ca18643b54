package producer

import (
	"encoding/binary"
	"errors"
	"testing"

	"github.com/ottla-dev/ottla/protocol/record"
)

func TestAFullPartitionRefusesOnlyNewProducersUntilSomeExpire(t *testing.T) {
	var builder record.Builder
	builder.Add(1, nil, nil)
	b := builder.Build()
	from := func(id int64) record.Batch {
		const producerIDAt, baseSequenceAt = 43, 53
		binary.BigEndian.PutUint64(b[producerIDAt:], uint64(id))
		binary.BigEndian.PutUint32(b[baseSequenceAt:], 0)
		return b
	}
	var s State
	for id := range int64(maxProducers) {
		if s.NearLimit() != (id >= maxProducers/2) {
			t.Fatalf("with %d producers, crowded is %v", id, s.NearLimit())
		}
		s.Apply(from(id), id)
	}
	if _, _, err := s.Check(from(maxProducers), VerificationGuard{}, logHasRecords); !errors.Is(err, ErrTooManyProducers) {
		t.Errorf("one more got %v", err)
	}
	if _, duplicate, err := s.Check(from(7), VerificationGuard{}, logHasRecords); !duplicate {
		t.Errorf("the retry of a known one got %v", err)
	}
	s.Expire(0)
	if _, _, err := s.Check(from(maxProducers), VerificationGuard{}, logHasRecords); err != nil {
		t.Errorf("after an expiry, one more got %v", err)
	}
}

func TestVerificationsThatNoCoordinatorConfirmsAreBounded(t *testing.T) {
	const known, stranger = maxProducers, maxProducers + 1
	var s State
	s.Apply(record.Marker{}.Batch(known, 0, 0), 0)
	claim := func(id, now int64) error {
		_, err := s.StartVerification(VerificationRequest{ProducerID: id}, now)
		return err
	}
	for id := range int64(maxProducers) {
		if err := claim(id, 0); err != nil {
			t.Fatal(err)
		}
	}
	if err := claim(stranger, 0); !errors.Is(err, ErrTooManyProducers) || !s.NearLimit() {
		t.Errorf("one more got %v, and crowded is %v", err, s.NearLimit())
	}
	if err := errors.Join(claim(7, 0), claim(known, 0)); err != nil {
		t.Errorf("a retry, or a producer that has written, got %v", err)
	}
	s.Expire(0)
	if err := claim(stranger, 1); err != nil {
		t.Errorf("after an expiry, one more got %v", err)
	}
}
