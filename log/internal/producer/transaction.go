package producer

import (
	"fmt"
	"math"
	"slices"

	"github.com/ottla-dev/ottla/protocol/record"
)

// None is what [State.FirstOpen] returns when no transaction is open: above every offset.
const None = math.MaxInt64

// An Ended is a transaction that had batches in the partition, and now has its marker.
type Ended struct {
	ProducerID    int64
	First, Marker int64 // offsets
	Aborted       bool
}

type openTransaction struct{ first, producerID int64 }

// FirstOpen is the first offset of the oldest open transaction, or None.
func (s *State) FirstOpen() int64 {
	if len(s.open) == 0 {
		return None
	}
	return s.open[0].first
}

// OldestOpen says when the producer of the oldest open transaction was last seen.
func (s *State) OldestOpen() (seen int64, ok bool) {
	if len(s.open) == 0 {
		return 0, false
	}
	return s.producers[s.open[0].producerID].seen, true
}

// ForgetOpen drops the open transactions, and keeps their producers.
func (s *State) ForgetOpen() {
	for _, t := range s.open {
		s.producers[t.producerID].firstOpen = absent
	}
	s.open = nil
}

// A VerificationRequest describes a transactional batch that may have to be verified with the transaction
// coordinator.
type VerificationRequest struct {
	ProducerID int64
	Epoch      int16
	Sequence   int32
	BumpsEpoch bool // the producer gets a new epoch for each transaction (KIP-890, part 2)
}

// A VerificationGuard lets a batch open a transaction in this partition (KIP-890). The caller takes it
// before asking the coordinator. The transaction's marker invalidates it, so a late answer cannot open a
// transaction that has already ended.
type VerificationGuard struct {
	state *verificationState
	// CoordinatorEpoch is that of the producer's last marker, or -1. A coordinator of an earlier epoch may
	// think that the transaction which the marker ended is still open, and must not be asked.
	CoordinatorEpoch int32
	// EarlierBatchRefused is set by the caller, with or without a transaction, if an earlier batch of the
	// producer was refused and is still to be retried. An unknown producer must then start at sequence 0.
	EarlierBatchRefused bool
}

// Needed reports whether the coordinator must be asked. It is false if the transaction is already open in
// this partition.
func (g VerificationGuard) Needed() bool { return g.state != nil }

// A verificationState is a producer's verification in progress, like Kafka's VerificationStateEntry. It has
// the request with the lowest sequence in the latest epoch. A guard is valid while it points to the
// producer's current verificationState.
type verificationState struct {
	VerificationRequest
	seen int64
}

// StartVerification returns the guard for a transactional batch.
func (s *State) StartVerification(c VerificationRequest, now int64) (VerificationGuard, error) {
	if c.ProducerID < 0 { // no marker could end it
		return VerificationGuard{}, fmt.Errorf("%w: %d is not a producer id; get one with InitProducerId",
			ErrTransactionState, c.ProducerID)
	}
	p := s.producers[c.ProducerID]
	if err := p.checkEpoch(c.ProducerID, c.Epoch); err != nil || p.isOpen(c.Epoch) {
		return VerificationGuard{}, err
	}
	pending := s.verifications[c.ProducerID]
	switch {
	case pending == nil && p == nil && len(s.verifications) >= maxProducers:
		return VerificationGuard{}, fmt.Errorf("%w: %d have lately begun a transaction in it and stored nothing",
			ErrTooManyProducers, len(s.verifications))
	case pending == nil:
		if s.verifications == nil {
			s.verifications = map[int64]*verificationState{}
		}
		pending = &verificationState{VerificationRequest: c}
		s.verifications[c.ProducerID] = pending
	case c.Epoch > pending.Epoch, c.Epoch == pending.Epoch && c.Sequence < pending.Sequence:
		pending.VerificationRequest = c
	}
	pending.seen = now
	guard := VerificationGuard{state: pending, CoordinatorEpoch: absent}
	if p != nil {
		guard.CoordinatorEpoch = p.coordinatorEpoch
	}
	return guard, nil
}

func (p *producer) isOpen(epoch int16) bool {
	return p != nil && p.firstOpen != absent && p.epoch == epoch
}

// CheckMarker decides whether a marker from a coordinator may be appended. bumpsEpoch says that the
// transaction used the second protocol of KIP-890, whose markers carry a later epoch than its records.
func (s *State) CheckMarker(b record.Batch, bumpsEpoch bool) error {
	marker, ok, err := b.Marker()
	if err != nil {
		return err
	}
	id, epoch := b.ProducerID(), b.ProducerEpoch()
	if !ok || id < 0 {
		return fmt.Errorf("%w: it is not a producer's transaction marker", record.ErrInvalid)
	}
	p := s.producers[id]
	switch err := p.checkEpoch(id, epoch); {
	case err != nil:
		return err
	case bumpsEpoch && p.isOpen(epoch):
		// This marker ended the previous transaction, and has been sent again. It must not end the one that
		// is open now. If none is open, the repeat is harmless.
		return fmt.Errorf("%w: producer %d began a transaction in epoch %d, so its marker needs a later one",
			ErrEpoch, id, epoch)
	case p != nil && marker.CoordinatorEpoch < p.coordinatorEpoch:
		return fmt.Errorf("%w: producer %d got a marker from epoch %d after one from %d",
			ErrCoordinatorEpoch, id, marker.CoordinatorEpoch, p.coordinatorEpoch)
	}
	if !bumpsEpoch {
		delete(s.verifications, id) // the producer stays in this epoch, so no earlier guard may survive
	}
	return nil
}

func (s *State) applyMarker(b record.Batch, now int64) (Ended, bool) {
	marker, ok, _ := b.Marker()
	if !ok && b.Count() > 0 {
		return Ended{}, false // a control batch of another kind
	}
	id := b.ProducerID()
	p := s.touch(id, b.ProducerEpoch(), b.MaxTimestamp(), now)
	if ok { // false if compaction has emptied the marker
		p.coordinatorEpoch = marker.CoordinatorEpoch
	}
	if p.count > 0 {
		p.batches[p.count-1].Timestamp = p.timestamp // a snapshot has one field for the two
	}
	// A producer that bumps its epoch may begin its next transaction before this marker arrives.
	// The marker of that one will have a higher epoch.
	if c := s.verifications[id]; c != nil && (!c.BumpsEpoch || c.Epoch < b.ProducerEpoch()) {
		delete(s.verifications, id)
	}
	if p.firstOpen == absent {
		return Ended{}, false
	}
	ended := Ended{ProducerID: id, First: p.firstOpen, Marker: b.LastOffset(), Aborted: ok && !marker.Commit}
	p.firstOpen = absent
	s.open = slices.DeleteFunc(s.open, func(t openTransaction) bool { return t.producerID == id })
	if len(s.open) == 0 {
		s.open = nil
	}
	return ended, true
}
