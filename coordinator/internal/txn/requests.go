package txn

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// ErrNeedsProducerID asks for the request again, with a SpareID.
var ErrNeedsProducerID = errors.New("a new producer id is needed")

// A Request is what a producer says of itself in every request.
type Request struct {
	TransactionalID string
	Producer        Producer
	// Deadline ends a wait for the last transaction's markers, with CONCURRENT_TRANSACTIONS.
	Deadline time.Time
	// SpareID is a producer id that nobody has, or None.
	SpareID int64
}

// A Result is the producer to go on as, or a refusal.
type Result struct {
	Producer Producer
	Err      error
}

// Refused is the result of a request that failed.
func Refused(err error) Result { return Result{Producer{None, None}, err} }

// settled runs op once the id has no prepared transaction. The epoch is checked only then, because
// the producer may already have been told an id that takes effect on completion.
func (s *State) settled(req Request, reply func(Result), op func(e *entry)) {
	resume := func() { s.settled(req, reply, op) }
	if !s.await(req.TransactionalID, req.Deadline, resume, func(err error) { reply(Refused(err)) }) {
		op(s.entries[req.TransactionalID])
	}
}

// Init gives a producer its id and epoch. A new instance names no producer, and fences the one
// before it. A running one names itself, and gets the next epoch (KIP-360). Either way, an open
// transaction is aborted first.
func (s *State) Init(req Request, timeoutMillis int32, reply func(Result)) {
	reply = s.certain(req.TransactionalID, reply)
	s.settled(req, reply, func(e *entry) {
		if e == nil {
			reply(s.create(req, timeoutMillis))
			return
		}
		v := e.stored
		switch {
		case req.Producer.ID == None:
			v = v.fenced()
		case v.heldBy(req.Producer):
			v = v.bumped()
		case !v.owedTo(req.Producer):
			reply(Refused(kerr.ProducerFenced))
			return
		}
		if v.State != ongoing {
			reply(s.restart(e, v, req.SpareID, timeoutMillis))
		} else if err := s.decide(e, v.ending(false)); err != nil {
			reply(Refused(err))
		} else {
			s.Init(req, timeoutMillis, reply)
		}
	})
}

func (s *State) create(req Request, timeoutMillis int32) Result {
	if err := s.makeRoom(); err != nil {
		return Refused(err)
	}
	v := stored(kmsg.NewTxnMetadataValue())
	v.Version, v.ProducerEpoch = valueVersion, reservedEpoch // so that it takes a new producer id
	return s.restart(&entry{id: req.TransactionalID}, v, req.SpareID, timeoutMillis)
}

// restart stores v as a producer that has begun nothing.
func (s *State) restart(e *entry, v stored, spareID int64, timeoutMillis int32) Result {
	v.State, v.TimeoutMillis, v.StartTimestamp = empty, timeoutMillis, -1
	return s.handOut(e, v, spareID)
}

// handOut stores v, under a new producer id if its epochs have run out.
func (s *State) handOut(e *entry, v stored, spareID int64) Result {
	if v.ProducerEpoch == reservedEpoch {
		if spareID == None {
			return Refused(ErrNeedsProducerID)
		}
		v = v.movedTo(spareID)
	}
	if err := s.store(e, v); err != nil {
		return Refused(err)
	}
	return Result{Producer: v.producer()}
}

// check refuses all but the current producer of e, which may be nil.
func (e *entry) check(p Producer) error {
	switch {
	case e == nil || p.ID != e.stored.ProducerID:
		return kerr.InvalidProducerIDMapping
	case !e.stored.heldBy(p):
		return kerr.ProducerFenced
	}
	return nil
}

// Add puts partitions in the producer's transaction, and begins one if none is open.
func (s *State) Add(req Request, topics []Topic, reply func(Result)) {
	reply = s.certain(req.TransactionalID, reply)
	s.settled(req, reply, func(e *entry) {
		err := e.check(req.Producer)
		if err == nil && (e.stored.State != ongoing || !containsAll(e.stored.Topics, topics)) {
			v := e.stored
			if v.State != ongoing {
				v.State, v.StartTimestamp = ongoing, s.env.Now().UnixMilli()
				v.PreviousProducerID, v.ClientTransactionVersion = None, 0
			}
			v.Topics = union(v.Topics, topics)
			err = s.store(e, v)
		}
		reply(Result{req.Producer, err})
	})
}

// Open returns the partitions that the producer may write to now, for [Contains]. It never waits: a
// write that finds its transaction decided is late, and must not be taken for part of the next.
func (s *State) Open(id string, p Producer) ([]Topic, error) {
	e := s.entries[id]
	if err := e.check(p); err != nil {
		s.certain(id, func(result Result) { err = result.Err })(Refused(err))
		return nil, err
	}
	if e.stored.State != ongoing {
		return nil, nil
	}
	return e.stored.Topics, nil
}

// End commits or aborts under the first protocol, in which the epoch stays as it is. So a repeated
// request cannot be told from a new one, and succeeds if it agrees with the last outcome. It
// never waits, or it might end a transaction that began meanwhile.
func (s *State) End(req Request, commit bool, reply func(Result)) {
	reply = s.certain(req.TransactionalID, reply)
	e := s.entries[req.TransactionalID]
	err := e.check(req.Producer)
	switch {
	case err != nil:
	case e.stored.State == ongoing:
		err = s.decide(e, e.stored.ending(commit))
	case e.stored.State != e.stored.ending(commit).State && e.stored.State != outcome(commit):
		err = kerr.InvalidTxnState
	}
	reply(Result{Producer{None, None}, err})
}

func outcome(commit bool) kmsg.TransactionState {
	if commit {
		return completeCommit
	}
	return completeAbort
}

// EndAndBump commits or aborts under the second protocol (KIP-890), and returns the producer of the
// next transaction. Each has an epoch of its own, so nothing that is delayed can join a later one.
func (s *State) EndAndBump(req Request, commit bool, reply func(Result)) {
	reply = s.certain(req.TransactionalID, reply)
	s.settled(req, reply, func(e *entry) {
		if e != nil && e.stored.owedTo(req.Producer) {
			reply(s.endAgain(e, commit, req.SpareID))
		} else if err := e.check(req.Producer); err != nil {
			reply(Refused(err))
		} else {
			reply(s.endAndBump(e, commit, req.SpareID))
		}
	})
}

func (s *State) endAndBump(e *entry, commit bool, spareID int64) Result {
	v := e.stored
	if v.State != ongoing {
		// A producer that is unsure whether its first write arrived may abort all the same.
		if commit {
			return Refused(kerr.InvalidTxnState)
		}
		v.StartTimestamp = s.env.Now().UnixMilli()
	}
	v = v.bumped().ending(commit)
	if v.ProducerEpoch == reservedEpoch {
		if spareID == None {
			return Refused(ErrNeedsProducerID)
		}
		v.NextProducerID = spareID // the markers still carry the old id
	}
	if err := s.decide(e, v); err != nil {
		return Refused(err)
	}
	return Result{Producer: v.completed().producer()}
}

// endAgain answers a producer whose transaction has ended: by its own request, or by a timeout.
func (s *State) endAgain(e *entry, commit bool, spareID int64) Result {
	switch v := e.stored; {
	case v.State == completeCommit && !commit:
		return Refused(kerr.InvalidTxnState)
	case v.State != outcome(commit): // not INVALID_TXN_STATE, which frameworks take for their own bug
		return Refused(kerr.ProducerFenced)
	case v.ProducerEpoch == reservedEpoch: // a timeout has no spare id
		return s.handOut(e, v, spareID)
	}
	return Result{Producer: e.stored.producer()}
}
