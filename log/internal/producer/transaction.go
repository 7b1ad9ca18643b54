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

// A Claim is a transactional batch that waits for its coordinator's word.
type Claim struct {
	ProducerID int64
	Epoch      int16
	Sequence   int32
	BumpsEpoch bool // the producer gets a new epoch for each transaction (KIP-890, part 2)
}

// A Guard lets a batch open a transaction. It is taken before the coordinator is asked, and that
// transaction's marker voids it, so the answer cannot outlive the transaction that it was about.
type Guard struct {
	claim *pendingClaim
	// CoordinatorEpoch is that of the producer's last marker. An earlier coordinator may take the
	// transaction that this ended for open, and must not be asked.
	CoordinatorEpoch int32
	// Behind is for the caller to set, with or without a transaction, if an earlier batch of the
	// producer was refused and is still to be retried.
	Behind bool
}

// Needed is false if the transaction is open already, so that nobody need be asked.
func (g Guard) Needed() bool { return g.claim != nil }

// A pendingClaim has the lowest sequence that was claimed in the latest epoch.
type pendingClaim struct {
	Claim
	seen int64
}

// Guard begins the verification of a batch.
func (s *State) Guard(c Claim, now int64) (Guard, error) {
	if c.ProducerID < 0 { // no marker could end it
		return Guard{}, fmt.Errorf("%w: %d is not a producer id; get one with InitProducerId",
			ErrTransactionState, c.ProducerID)
	}
	p := s.producers[c.ProducerID]
	if err := p.checkEpoch(c.ProducerID, c.Epoch); err != nil || p.isOpen(c.Epoch) {
		return Guard{}, err
	}
	pending := s.claims[c.ProducerID]
	switch {
	case pending == nil && p == nil && len(s.claims) >= maxProducers:
		return Guard{}, fmt.Errorf("%w: %d have lately begun a transaction in it and stored nothing",
			ErrCrowded, len(s.claims))
	case pending == nil:
		if s.claims == nil {
			s.claims = map[int64]*pendingClaim{}
		}
		pending = &pendingClaim{Claim: c}
		s.claims[c.ProducerID] = pending
	case c.Epoch > pending.Epoch, c.Epoch == pending.Epoch && c.Sequence < pending.Sequence:
		pending.Claim = c
	}
	pending.seen = now
	guard := Guard{claim: pending, CoordinatorEpoch: absent}
	if p != nil {
		guard.CoordinatorEpoch = p.coordinatorEpoch
	}
	return guard, nil
}

func (p *producer) isOpen(epoch int16) bool {
	return p != nil && p.firstOpen != absent && p.epoch == epoch
}

// CheckMarker rules on a marker from a coordinator, which is to be appended if it passes.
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
		// It ended the transaction before, and has come again. With none open that is harmless.
		return fmt.Errorf("%w: producer %d began a transaction in epoch %d, so its marker needs a later one",
			ErrEpoch, id, epoch)
	case p != nil && marker.CoordinatorEpoch < p.coordinatorEpoch:
		return fmt.Errorf("%w: producer %d got a marker from epoch %d after one from %d",
			ErrCoordinatorEpoch, id, marker.CoordinatorEpoch, p.coordinatorEpoch)
	}
	if !bumpsEpoch {
		delete(s.claims, id) // whatever it claimed, the producer has not left this epoch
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
	if ok { // unless compaction has emptied it
		p.coordinatorEpoch = marker.CoordinatorEpoch
	}
	if p.count > 0 {
		p.batches[p.count-1].Timestamp = p.timestamp // a snapshot has one field for the two
	}
	// A producer that bumps its epoch may begin its next transaction before this marker arrives.
	// The marker of that one will have a higher epoch.
	if c := s.claims[id]; c != nil && (!c.BumpsEpoch || c.Epoch < b.ProducerEpoch()) {
		delete(s.claims, id)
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
