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
	for id := range int64(MaxProducers) {
		if s.IsCrowded() != (id >= MaxProducers/2) {
			t.Fatalf("with %d producers, crowded is %v", id, s.IsCrowded())
		}
		s.Apply(from(id), id)
	}
	if _, _, err := s.Check(from(MaxProducers), Guard{}, false); !errors.Is(err, ErrCrowded) {
		t.Errorf("one more got %v", err)
	}
	if _, duplicate, err := s.Check(from(7), Guard{}, false); !duplicate {
		t.Errorf("the retry of a known one got %v", err)
	}
	s.Expire(0)
	if _, _, err := s.Check(from(MaxProducers), Guard{}, false); err != nil {
		t.Errorf("after an expiry, one more got %v", err)
	}
}
