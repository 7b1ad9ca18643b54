// Package producer tracks the idempotent producers of one partition, so that a retry is stored
// once and a gap is refused (KIP-98). It does no I/O and reads no clock.
package producer

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/ottla-dev/ottla/protocol/record"
)

// The reasons for refusing a batch.
var (
	ErrSequence = errors.New("sequence number is out of order")
	ErrEpoch    = errors.New("producer epoch is older than the latest seen")
)

// window is how many batches are remembered: as many as a producer may have in flight.
const window = 5

// Stored describes a batch that is in the log.
type Stored struct {
	BaseOffset, LastOffset     int64
	Timestamp                  int64
	BaseSequence, LastSequence int32
}

type producer struct {
	epoch   int16
	count   int
	batches [window]Stored // the oldest first
	seen    int64          // by the broker's clock, which a producer's timestamps cannot upset
}

func (p *producer) remembered() []Stored { return p.batches[:p.count] }
func (p *producer) last() Stored         { return p.batches[p.count-1] }

// State is the producers of a partition. Times are Unix milliseconds. The zero value is empty.
type State struct {
	producers map[int64]*producer
}

// Check rules on a batch from a client. If the batch is a retry, it returns the original.
func (s *State) Check(b record.Batch, logIsNew bool) (original Stored, duplicate bool, err error) {
	id := b.ProducerID()
	if id < 0 {
		return Stored{}, false, nil
	}
	var expected int32
	switch p := s.producers[id]; {
	case p == nil && !logIsNew:
		// Its state may have expired, so any sequence will do. In a log that never held a
		// record, anything but 0 means that an earlier batch is still to be retried.
		return Stored{}, false, nil
	case p == nil || b.ProducerEpoch() > p.epoch:
	case b.ProducerEpoch() < p.epoch:
		return Stored{}, false, fmt.Errorf("%w: producer %d sent epoch %d after %d",
			ErrEpoch, id, b.ProducerEpoch(), p.epoch)
	default:
		for _, stored := range p.remembered() {
			if stored.BaseSequence == b.BaseSequence() && stored.LastSequence == b.LastSequence() {
				return stored, true, nil
			}
		}
		expected = (p.last().LastSequence + 1) & math.MaxInt32
	}
	if b.BaseSequence() != expected {
		return Stored{}, false, fmt.Errorf("%w: producer %d sent %d where %d was due",
			ErrSequence, id, b.BaseSequence(), expected)
	}
	return Stored{}, false, nil
}

// Apply notes a batch that is in the log. It checks nothing: a replica or a restart must take
// whatever the leader took.
func (s *State) Apply(b record.Batch, now int64) {
	if b.ProducerID() < 0 || b.IsControl() {
		return
	}
	s.remember(b.ProducerID(), b.ProducerEpoch(), now, Stored{
		BaseOffset: b.BaseOffset(), LastOffset: b.LastOffset(), Timestamp: b.MaxTimestamp(),
		BaseSequence: b.BaseSequence(), LastSequence: b.LastSequence(),
	})
}

func (s *State) remember(id int64, epoch int16, now int64, batch Stored) {
	p := s.producers[id]
	if p == nil {
		if s.producers == nil {
			s.producers = map[int64]*producer{}
		}
		p = &producer{}
		s.producers[id] = p
	}
	if p.epoch != epoch {
		*p = producer{epoch: epoch}
	}
	if p.count == window {
		p.count = copy(p.batches[:], p.batches[1:])
	}
	p.batches[p.count] = batch
	p.count++
	p.seen = now
}

// Expire forgets the producers that were last seen at or before the time, and counts them.
func (s *State) Expire(before int64) int {
	n := len(s.producers)
	maps.DeleteFunc(s.producers, func(_ int64, p *producer) bool { return p.seen <= before })
	n -= len(s.producers)
	if len(s.producers) == 0 {
		s.producers = nil // a map never shrinks
	}
	return n
}

// Reaches reports whether any producer has a batch at or after offset.
func (s *State) Reaches(offset int64) bool {
	for _, p := range s.producers {
		if p.last().LastOffset >= offset {
			return true
		}
	}
	return false
}

// Anchors returns the last offsets of the remembered batches. Compaction keeps their headers,
// from which a new replica learns the same state.
func (s *State) Anchors() map[int64]bool {
	anchors := map[int64]bool{}
	for _, p := range s.producers {
		for _, stored := range p.remembered() {
			anchors[stored.LastOffset] = true
		}
	}
	return anchors
}

// Info describes a producer by its latest batch.
type Info struct {
	ID            int64
	Epoch         int16
	LastSequence  int32
	LastTimestamp int64
}

// List returns the producers by id.
func (s *State) List() []Info {
	var list []Info
	for _, id := range s.ids() {
		p := s.producers[id]
		list = append(list, Info{id, p.epoch, p.last().LastSequence, p.last().Timestamp})
	}
	return list
}

func (s *State) ids() []int64 { return slices.Sorted(maps.Keys(s.producers)) }
