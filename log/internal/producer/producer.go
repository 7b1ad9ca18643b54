// Package producer tracks the idempotent producers of one partition and their open transactions, so that a
// retry is stored once and a gap in the sequence numbers is refused (KIP-98). A [State] is the equivalent
// of Kafka's ProducerStateManager. It does no I/O, reads no clock and takes no lock.
//
// A leader calls [State.Check] on a client's batch or [State.CheckMarker] on a marker, writes it, and then
// calls [State.Apply]. A follower and a recovery call only Apply. A batch that opens a transaction first
// needs a guard from [State.StartVerification] (KIP-890).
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
	ErrSequence         = errors.New("sequence number is out of order")
	ErrTooManyProducers = errors.New("the partition has too many producers")
	ErrEpoch            = errors.New("producer epoch is older than the latest seen")

	ErrCoordinatorEpoch = errors.New("transaction coordinator has been replaced")
	ErrTransactionState = errors.New("batch does not fit the state of its transaction")
)

// absent is Kafka's value for a missing offset, sequence or epoch.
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
	epoch              int16
	coordinatorEpoch   int32 // of the last marker
	count              int
	batches            [window]Stored // the oldest first; a marker of a new epoch leaves none
	leaderEpoch        int32          // of the last batch
	fromEarlierLeaders []Stored       // see keepAcrossLeaderChange
	firstOpen          int64          // the first offset of the open transaction, or absent
	timestamp          int64          // of the last batch or marker
	seen               int64          // by the broker's clock, so that a client's timestamps cannot affect expiry
}

func (p *producer) remembered() []Stored { return p.batches[:p.count] }

// original finds the batch that b repeats.
func (p *producer) original(b record.Batch) (Stored, bool) {
	for _, batches := range [...][]Stored{p.remembered(), p.fromEarlierLeaders} {
		for _, stored := range batches {
			if stored.BaseSequence == b.BaseSequence() && stored.LastSequence == b.LastSequence() {
				return stored, true
			}
		}
	}
	return Stored{}, false
}

// keepAcrossLeaderChange keeps the batches that were the producer's latest at each of the last three
// changes of leader. A client can send any number of batches to the new leader while it still waits for the
// old leader's replies, and retries those only afterwards.
//
// Snapshots leave these batches out. They are dropped long before the sequence numbers wrap around.
func (p *producer) keepAcrossLeaderChange(b record.Batch) {
	const changes, halfOfAllSequences = 3, 1 << 30
	if p.leaderEpoch != b.LeaderEpoch() {
		p.leaderEpoch = b.LeaderEpoch()
		all := slices.Concat(p.fromEarlierLeaders, p.remembered())
		p.fromEarlierLeaders = all[max(0, len(all)-changes*window):]
	}
	if len(p.fromEarlierLeaders) > 0 &&
		(b.BaseSequence() < 0 || (b.LastSequence()-p.fromEarlierLeaders[0].BaseSequence)&math.MaxInt32 > halfOfAllSequences) {
		p.fromEarlierLeaders = nil
	}
}

func (p *producer) last() Stored {
	if p.count == 0 {
		return Stored{absent, absent, p.timestamp, absent, absent}
	}
	return p.batches[p.count-1]
}

// checkEpoch fails for an epoch below the producer's. p is nil for an unknown producer.
func (p *producer) checkEpoch(id int64, epoch int16) error {
	if p != nil && epoch < p.epoch {
		return fmt.Errorf("%w: producer %d sent epoch %d after %d", ErrEpoch, id, epoch, p.epoch)
	}
	return nil
}

// State is the producers of a partition. Times are Unix milliseconds. The zero value is empty.
type State struct {
	producers     map[int64]*producer
	open          []openTransaction // the oldest first
	verifications map[int64]*verificationState
}

// Check decides whether a batch from a client may be appended, with the checks in Kafka's order. If the
// batch is a retry, it returns the original. A batch without a sequence comes from the group coordinator,
// which never retries.
//
// logIsNew says that the log has never had a record, so that an unknown producer must start at sequence 0.
func (s *State) Check(
	b record.Batch, guard VerificationGuard, logIsNew bool,
) (original Stored, duplicate bool, err error) {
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
			"keep a producer open instead of making one for each record", ErrTooManyProducers, maxProducers)
	}
	if p != nil && p.epoch == epoch && sequenced {
		if stored, found := p.original(b); found {
			return stored, true, nil
		}
	}
	if b.IsTransactional() && !p.isOpen(epoch) && (!guard.Needed() || guard.state != s.verifications[id]) {
		return Stored{}, false, fmt.Errorf("%w: producer %d has no ongoing transaction", ErrTransactionState, id)
	}
	if due := s.expectedSequence(p, b, logIsNew || guard.EarlierBatchRefused); sequenced && b.BaseSequence() != due {
		return Stored{}, false, fmt.Errorf("%w: producer %d sent %d where %d was due",
			ErrSequence, id, b.BaseSequence(), due)
	}
	if !b.IsTransactional() && p != nil && p.firstOpen != absent {
		return Stored{}, false, fmt.Errorf("%w: producer %d wrote outside its open transaction", ErrTransactionState, id)
	}
	return Stored{}, false, nil
}

// expectedSequence returns the base sequence that the batch must have.
func (s *State) expectedSequence(p *producer, b record.Batch, mustBeFirst bool) int32 {
	if p != nil {
		if p.epoch != b.ProducerEpoch() {
			return 0
		}
		return (p.last().LastSequence + 1) & math.MaxInt32
	}
	// An unknown producer's state may have expired, so any sequence will do, unless something
	// shows that an earlier batch is still to be retried.
	switch pending := s.verifications[b.ProducerID()]; {
	case mustBeFirst, pending != nil && pending.BumpsEpoch:
		return 0
	case pending != nil && pending.Sequence >= 0:
		return min(pending.Sequence, b.BaseSequence())
	}
	return b.BaseSequence()
}

// Apply records a batch that is in the log, and returns the transaction that it ends, if any. It checks
// nothing, because a follower or a recovery must accept whatever the leader accepted. It reads only the
// header of a data batch.
func (s *State) Apply(b record.Batch, now int64) (Ended, bool) {
	id := b.ProducerID()
	if id < 0 {
		return Ended{}, false
	}
	if b.IsControl() {
		return s.applyMarker(b, now)
	}
	p := s.touch(id, b.ProducerEpoch(), b.MaxTimestamp(), now)
	p.keepAcrossLeaderChange(b)
	p.remember(Stored{
		BaseOffset: b.BaseOffset(), LastOffset: b.LastOffset(), Timestamp: b.MaxTimestamp(),
		BaseSequence: b.BaseSequence(), LastSequence: b.LastSequence(),
	})
	if b.IsTransactional() {
		delete(s.verifications, id)
		if p.firstOpen == absent {
			p.firstOpen = b.BaseOffset()
			s.open = append(s.open, openTransaction{p.firstOpen, id})
		}
	}
	return Ended{}, false
}

// touch returns the producer, which it creates or moves to the given epoch if need be.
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
		p.epoch, p.count, p.batches, p.fromEarlierLeaders = epoch, 0, [window]Stored{}, nil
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

// NearLimit reports whether half of the limit on producers is used. Idle producers should then expire
// early, to keep room for new ones.
func (s *State) NearLimit() bool {
	return max(len(s.producers), len(s.verifications)) >= maxProducers/2
}

// Expire forgets the producers that were last seen at or before the time and have no transaction
// open, and counts them.
func (s *State) Expire(before int64) int {
	n := len(s.producers)
	maps.DeleteFunc(s.producers, func(_ int64, p *producer) bool { return p.seen <= before && p.firstOpen == absent })
	n -= len(s.producers)
	if len(s.producers) == 0 {
		s.producers = nil // a map never shrinks
	}
	maps.DeleteFunc(s.verifications, func(_ int64, c *verificationState) bool { return c.seen <= before })
	if len(s.verifications) == 0 {
		s.verifications = nil
	}
	return n
}

// HasBatchFrom reports whether any producer has a data batch at or after offset.
func (s *State) HasBatchFrom(offset int64) bool {
	for _, p := range s.producers {
		if p.last().LastOffset >= offset {
			return true
		}
	}
	return false
}

// LastBatches are each producer's last five batches, or its last marker if it has no batch in its current
// epoch. A new replica rebuilds the producer state from them, so compaction must keep their headers.
type LastBatches struct {
	lastOffsets map[int64]bool
	epochs      map[int64]int16 // the epochs of the producers that have only a marker
}

// Contains reports whether b is one of the batches.
func (a LastBatches) Contains(b record.Batch) bool {
	if b.IsControl() {
		epoch, ok := a.epochs[b.ProducerID()]
		return ok && epoch == b.ProducerEpoch()
	}
	return a.lastOffsets[b.LastOffset()]
}

// LastBatches returns a copy that later changes to the state do not affect.
func (s *State) LastBatches() LastBatches {
	a := LastBatches{lastOffsets: map[int64]bool{}, epochs: map[int64]int16{}}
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

// Info describes a producer by its latest batch. A field that does not apply is -1.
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
