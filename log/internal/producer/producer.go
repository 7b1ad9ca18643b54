// Package producer tracks the idempotent producers of one partition and their open transactions,
// so that a retry is stored once and a gap is refused (KIP-98). It does no I/O and reads no clock.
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
	ErrCrowded  = errors.New("the partition has too many producers")
	ErrEpoch    = errors.New("producer epoch is older than the latest seen")

	ErrCoordinatorEpoch = errors.New("transaction coordinator has been replaced")
	ErrTransactionState = errors.New("batch does not fit the state of its transaction")
)

// absent is Kafka's value for an offset, sequence or epoch that there is none of.
const absent = -1

// maxProducers bounds the producers that a partition remembers.
const maxProducers = 100_000

// window is how many batches are remembered: as many as a producer may have in flight.
const window = 5

// Stored describes a batch that is in the log.
type Stored struct {
	BaseOffset, LastOffset     int64
	Timestamp                  int64
	BaseSequence, LastSequence int32
}

type producer struct {
	epoch            int16
	coordinatorEpoch int32 // of the last marker
	count            int
	batches          [window]Stored // the oldest first; a marker of a new epoch leaves none
	leaderEpoch      int32          // of the last batch
	inherited        []Stored       // see inherit
	firstOpen        int64          // where the open transaction began
	timestamp        int64          // of the last batch or marker
	seen             int64          // by the broker's clock, which a producer's timestamps cannot upset
}

func (p *producer) remembered() []Stored { return p.batches[:p.count] }

// original finds the batch that b repeats.
func (p *producer) original(b record.Batch) (Stored, bool) {
	for _, batches := range [...][]Stored{p.remembered(), p.inherited} {
		for _, stored := range batches {
			if stored.BaseSequence == b.BaseSequence() && stored.LastSequence == b.LastSequence() {
				return stored, true
			}
		}
	}
	return Stored{}, false
}

// inherit keeps the batches that were the latest at the last few changes of leader. A client can
// send any number to the new leader while it still waits for the old one's replies, and retries
// those only afterwards. Snapshots leave them out. They go long before sequences come round again.
func (p *producer) inherit(b record.Batch) {
	const changes, halfOfAllSequences = 3, 1 << 30
	if p.leaderEpoch != b.LeaderEpoch() {
		p.leaderEpoch = b.LeaderEpoch()
		all := slices.Concat(p.inherited, p.remembered())
		p.inherited = all[max(0, len(all)-changes*window):]
	}
	if len(p.inherited) > 0 &&
		(b.BaseSequence() < 0 || (b.LastSequence()-p.inherited[0].BaseSequence)&math.MaxInt32 > halfOfAllSequences) {
		p.inherited = nil
	}
}

func (p *producer) last() Stored {
	if p.count == 0 {
		return Stored{absent, absent, p.timestamp, absent, absent}
	}
	return p.batches[p.count-1]
}

// checkEpoch takes a nil producer for an unknown one.
func (p *producer) checkEpoch(id int64, epoch int16) error {
	if p != nil && epoch < p.epoch {
		return fmt.Errorf("%w: producer %d sent epoch %d after %d", ErrEpoch, id, epoch, p.epoch)
	}
	return nil
}

// State is the producers of a partition. Times are Unix milliseconds. The zero value is empty.
type State struct {
	producers map[int64]*producer
	open      []openTransaction // the oldest first
	claims    map[int64]*pendingClaim
}

// Check rules on a batch from a client, in Kafka's order. If the batch is a retry, it returns the
// original. A batch without a sequence is the group coordinator's, which never retries.
func (s *State) Check(b record.Batch, guard Guard, logIsNew bool) (original Stored, duplicate bool, err error) {
	id, epoch := b.ProducerID(), b.ProducerEpoch()
	if id < 0 {
		return Stored{}, false, nil
	}
	p, sequenced := s.producers[id], b.BaseSequence() >= 0
	if err := p.checkEpoch(id, epoch); err != nil {
		return Stored{}, false, err
	}
	if p == nil && sequenced && len(s.producers) >= maxProducers {
		return Stored{}, false, fmt.Errorf("%w: %d have written to it lately; "+
			"keep a producer open instead of making one for each record", ErrCrowded, maxProducers)
	}
	if p != nil && p.epoch == epoch && sequenced {
		if stored, found := p.original(b); found {
			return stored, true, nil
		}
	}
	if b.IsTransactional() && !p.isOpen(epoch) && (!guard.Needed() || guard.claim != s.claims[id]) {
		return Stored{}, false, fmt.Errorf("%w: producer %d has no ongoing transaction", ErrTransactionState, id)
	}
	if due := s.due(p, b, logIsNew || guard.Behind); sequenced && b.BaseSequence() != due {
		return Stored{}, false, fmt.Errorf("%w: producer %d sent %d where %d was due",
			ErrSequence, id, b.BaseSequence(), due)
	}
	if !b.IsTransactional() && p != nil && p.firstOpen != absent {
		return Stored{}, false, fmt.Errorf("%w: producer %d wrote outside its open transaction", ErrTransactionState, id)
	}
	return Stored{}, false, nil
}

// due is the sequence that the batch must have.
func (s *State) due(p *producer, b record.Batch, mustBeFirst bool) int32 {
	if p != nil {
		if p.epoch != b.ProducerEpoch() {
			return 0
		}
		return (p.last().LastSequence + 1) & math.MaxInt32
	}
	// An unknown producer's state may have expired, so any sequence will do, unless something
	// shows that an earlier batch is still to be retried.
	switch claim := s.claims[b.ProducerID()]; {
	case mustBeFirst, claim != nil && claim.BumpsEpoch:
		return 0
	case claim != nil && claim.Sequence >= 0:
		return min(claim.Sequence, b.BaseSequence())
	}
	return b.BaseSequence()
}

// Apply notes a batch that is in the log, and returns the transaction that it ends, if any. It
// checks nothing: a replica or a restart must take whatever the leader took. Of a batch of data it
// needs only the header.
func (s *State) Apply(b record.Batch, now int64) (Ended, bool) {
	id := b.ProducerID()
	if id < 0 {
		return Ended{}, false
	}
	if b.IsControl() {
		return s.applyMarker(b, now)
	}
	p := s.touch(id, b.ProducerEpoch(), b.MaxTimestamp(), now)
	p.inherit(b)
	p.remember(Stored{
		BaseOffset: b.BaseOffset(), LastOffset: b.LastOffset(), Timestamp: b.MaxTimestamp(),
		BaseSequence: b.BaseSequence(), LastSequence: b.LastSequence(),
	})
	if b.IsTransactional() {
		delete(s.claims, id)
		if p.firstOpen == absent {
			p.firstOpen = b.BaseOffset()
			s.open = append(s.open, openTransaction{p.firstOpen, id})
		}
	}
	return Ended{}, false
}

// touch returns the producer, brought to the given epoch.
func (s *State) touch(id int64, epoch int16, timestamp, now int64) *producer {
	p := s.producers[id]
	if p == nil {
		if s.producers == nil {
			s.producers = map[int64]*producer{}
		}
		p = &producer{epoch: epoch, coordinatorEpoch: absent, firstOpen: absent}
		s.producers[id] = p
	}
	if p.epoch != epoch {
		p.epoch, p.count, p.batches, p.inherited = epoch, 0, [window]Stored{}, nil
	}
	p.timestamp, p.seen = timestamp, now
	return p
}

func (p *producer) remember(batch Stored) {
	if batch.BaseSequence < 0 { // it is never retried
		p.count, p.batches = 0, [window]Stored{}
	}
	if p.count == window {
		p.count = copy(p.batches[:], p.batches[1:])
	}
	p.batches[p.count] = batch
	p.count++
}

// IsCrowded reports whether idle producers should go early, to keep room for new ones.
func (s *State) IsCrowded() bool { return max(len(s.producers), len(s.claims)) >= maxProducers/2 }

// Expire forgets the producers that were last seen at or before the time and have no transaction
// open, and counts them.
func (s *State) Expire(before int64) int {
	n := len(s.producers)
	maps.DeleteFunc(s.producers, func(_ int64, p *producer) bool { return p.seen <= before && p.firstOpen == absent })
	n -= len(s.producers)
	if len(s.producers) == 0 {
		s.producers = nil // a map never shrinks
	}
	maps.DeleteFunc(s.claims, func(_ int64, c *pendingClaim) bool { return c.seen <= before })
	if len(s.claims) == 0 {
		s.claims = nil
	}
	return n
}

// Reaches reports whether any producer has a batch of data at or after offset.
func (s *State) Reaches(offset int64) bool {
	for _, p := range s.producers {
		if p.last().LastOffset >= offset {
			return true
		}
	}
	return false
}

// Anchors are the batches from which a new replica learns the same state, so that compaction must
// keep their headers.
type Anchors struct {
	lastOffsets map[int64]bool
	epochs      map[int64]int16 // of the producers that only a marker tells of
}

// Hold reports whether the batch is an anchor.
func (a Anchors) Hold(b record.Batch) bool {
	if b.IsControl() {
		epoch, ok := a.epochs[b.ProducerID()]
		return ok && epoch == b.ProducerEpoch()
	}
	return a.lastOffsets[b.LastOffset()]
}

// Anchors returns the anchors as they are now.
func (s *State) Anchors() Anchors {
	a := Anchors{lastOffsets: map[int64]bool{}, epochs: map[int64]int16{}}
	for id, p := range s.producers {
		if p.count == 0 {
			a.epochs[id] = p.epoch
		}
		for _, stored := range p.remembered() {
			a.lastOffsets[stored.LastOffset] = true
		}
	}
	return a
}

// Info describes a producer by its latest batch. What it has none of is -1.
type Info struct {
	ID               int64
	Epoch            int16
	LastSequence     int32
	LastTimestamp    int64
	CoordinatorEpoch int32
	TransactionStart int64
}

// List returns the producers by id.
func (s *State) List() []Info {
	var list []Info
	for _, id := range s.ids() {
		p := s.producers[id]
		list = append(list, Info{id, p.epoch, p.last().LastSequence, p.timestamp, p.coordinatorEpoch, p.firstOpen})
	}
	return list
}

func (s *State) ids() []int64 { return slices.Sorted(maps.Keys(s.producers)) }
