package producer

import (
	"errors"
	"reflect"
	"slices"
	"testing"

	"github.com/ottla-dev/ottla/protocol/record"
)

// A partition plays producer 1 against a State, in a log that is not new.
type partition struct {
	State
	t     *testing.T
	end   int64
	ended []Ended
}

func newPartition(t *testing.T) *partition { return &partition{t: t, end: 10} }

func (p *partition) guard(epoch int16, sequence int32, bumpsEpoch bool) Guard {
	p.t.Helper()
	g, err := p.Guard(Claim{ProducerID: 1, Epoch: epoch, Sequence: sequence, BumpsEpoch: bumpsEpoch}, p.end)
	p.want(err, nil)
	return g
}

func (p *partition) write(g Guard, epoch int16, sequence int32, transactional bool) error {
	builder := record.Builder{
		Producer: &record.Producer{ID: 1, Epoch: epoch, BaseSequence: sequence, Transactional: transactional},
	}
	builder.Add(100, nil, nil)
	b := builder.Build()
	_, duplicate, err := p.Check(b, g, false)
	if err == nil && !duplicate {
		p.apply(b)
	}
	return err
}

func (p *partition) begin(epoch int16, sequence int32) {
	p.t.Helper()
	p.want(p.write(p.guard(epoch, sequence, false), epoch, sequence, true), nil)
}

func (p *partition) mark(epoch int16, marker record.Marker, bumpsEpoch bool) error {
	b := marker.Batch(1, epoch, 200)
	err := p.CheckMarker(b, bumpsEpoch)
	if err == nil {
		p.apply(b)
	}
	return err
}

func (p *partition) apply(b record.Batch) {
	b.SetBaseOffset(p.end)
	if ended, ok := p.Apply(b, p.end); ok {
		p.ended = append(p.ended, ended)
	}
	p.end++
	data, seen := p.Snapshot()
	restored, err := Restore(data, seen, -1)
	if restored.claims = p.claims; err != nil || !reflect.DeepEqual(restored, p.State) {
		p.t.Fatalf("at offset %d the snapshot gives another state, or %v", p.end, err)
	}
}

func (p *partition) want(got, want error) {
	p.t.Helper()
	if !errors.Is(got, want) {
		p.t.Fatalf("got error %v, want %v", got, want)
	}
}

func (p *partition) wantEnded(want ...Ended) {
	p.t.Helper()
	if !slices.Equal(p.ended, want) {
		p.t.Fatalf("the ended transactions are %+v, want %+v", p.ended, want)
	}
}

func TestOnlyAGuardedBatchOpensATransaction(t *testing.T) {
	p := newPartition(t)
	p.want(p.write(Guard{}, 0, 0, true), ErrTransactionState)
	p.begin(0, 0)
	if p.guard(0, 1, false).Needed() {
		t.Fatal("an open transaction is verified again")
	}
	p.want(p.write(Guard{}, 0, 1, true), nil)
	p.want(p.write(Guard{}, 1, 0, true), ErrTransactionState) // another epoch is another transaction
	if got, want := p.List()[0], (Info{1, 0, 1, 100, -1, 10}); got != want {
		t.Fatalf("the producer is %+v, want %+v", got, want)
	}
}

func TestAMarkerVoidsAGuard(t *testing.T) {
	p := newPartition(t)
	early := p.guard(0, 0, false)
	p.want(p.mark(0, record.Marker{}, false), nil)
	p.want(p.write(early, 0, 0, true), ErrTransactionState)
	fresh := p.guard(0, 0, false)
	p.want(p.write(early, 0, 0, true), ErrTransactionState)
	p.want(p.write(fresh, 0, 0, true), nil)
	p.wantEnded() // a marker without batches ends nothing
}

func TestABatchCannotOvertakeOneThatIsBeingVerified(t *testing.T) {
	p := newPartition(t)
	first, second := p.guard(0, 7, false), p.guard(0, 8, false)
	p.want(p.write(second, 0, 8, true), ErrSequence)
	p.want(p.write(first, 0, 7, true), nil)
	p.want(p.write(second, 0, 8, true), nil)
}

func TestALateRetryDoesNotBlockTheNextTransaction(t *testing.T) {
	p := newPartition(t)
	p.begin(0, 0)
	p.want(p.mark(0, record.Marker{Commit: true}, false), nil)
	p.begin(0, 0) // a duplicate
	if p.FirstOpen() != None {
		t.Fatal("a duplicate opened a transaction")
	}
	p.begin(0, 1)
}

func TestAnUnknownProducerThatBumpsItsEpochStartsAtZero(t *testing.T) {
	p := newPartition(t)
	p.want(p.write(p.guard(3, 5, true), 3, 5, true), ErrSequence)
	p.want(p.write(p.guard(3, 0, true), 3, 0, true), nil)
}

func TestAProducerCannotWriteOutsideItsOpenTransaction(t *testing.T) {
	p := newPartition(t)
	p.begin(0, 0)
	p.want(p.write(Guard{}, 0, 1, false), ErrTransactionState)
	p.want(p.mark(0, record.Marker{Commit: true}, false), nil)
	p.want(p.write(Guard{}, 0, 1, false), nil)
	p.wantEnded(Ended{1, 10, 11, false})
}

func TestMarkersFenceOlderProducersAndCoordinators(t *testing.T) {
	p := newPartition(t)
	p.begin(4, 0)
	p.want(p.mark(3, record.Marker{CoordinatorEpoch: 9}, false), ErrEpoch)
	p.want(p.mark(5, record.Marker{CoordinatorEpoch: 9}, false), nil)
	p.want(p.write(Guard{}, 4, 1, true), ErrEpoch)
	_, err := p.Guard(Claim{ProducerID: 1, Epoch: 4}, 0)
	p.want(err, ErrEpoch)
	p.want(p.write(p.guard(5, 1, false), 5, 1, true), ErrSequence)
	p.begin(5, 0)
	p.want(p.mark(5, record.Marker{CoordinatorEpoch: 8}, false), ErrCoordinatorEpoch)
	p.wantEnded(Ended{1, 10, 11, true})
}

func TestARepeatedMarkerCannotEndTheNextTransaction(t *testing.T) {
	p := newPartition(t)
	p.begin(0, 0)
	p.want(p.mark(1, record.Marker{}, true), nil)
	p.want(p.mark(1, record.Marker{}, true), nil) // an honest retry
	p.begin(1, 0)
	p.want(p.mark(1, record.Marker{}, true), ErrEpoch)
	p.want(p.mark(2, record.Marker{Commit: true}, true), nil)
	p.wantEnded(Ended{1, 10, 11, true}, Ended{1, 13, 14, false})
}

func TestBatchesWithoutASequenceAreNeverDuplicates(t *testing.T) {
	p := newPartition(t)
	p.want(p.write(p.guard(0, -1, true), 0, -1, true), nil)
	p.want(p.write(Guard{}, 0, -1, true), nil)
	p.want(p.mark(1, record.Marker{}, true), nil)
	p.wantEnded(Ended{1, 10, 12, true})
}

func TestAProducerWithAnOpenTransactionDoesNotExpire(t *testing.T) {
	p := newPartition(t)
	p.begin(0, 0)
	if p.Expire(None) != 0 || p.FirstOpen() != 10 {
		t.Fatal("the open transaction was forgotten")
	}
	p.want(p.mark(0, record.Marker{}, false), nil)
	p.guard(0, 1, false)
	if p.Expire(None) != 1 || !reflect.DeepEqual(p.State, State{}) {
		t.Fatalf("%+v is left", p.State)
	}
}

func TestOnlyAMarkerPassesForOne(t *testing.T) {
	p := newPartition(t)
	p.want(p.CheckMarker(batch(1, 0, 0, 1, 0), false), record.ErrInvalid)
	p.want(p.CheckMarker(record.Marker{}.Batch(-1, 0, 0), false), record.ErrInvalid)
}
