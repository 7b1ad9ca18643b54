package txn

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// ErrNeedsProducerID tells the caller to allocate a producer id, and to repeat the request with it in
// [Request.NewProducerID].
var ErrNeedsProducerID = errors.New("a new producer id is needed")

// A Request has the fields that all of a producer's requests share.
type Request struct {
	TransactionalID string
	Producer        Producer
	// Deadline is when to stop waiting for the previous transaction's markers, and to answer
	// CONCURRENT_TRANSACTIONS.
	Deadline time.Time
	// NewProducerID is an unused producer id, or None. It is needed only for a new transactional id, or
	// when the producer epoch has run out.
	NewProducerID int64
}

// A Result is the producer id and epoch that the client must use from now on, or an error.
type Result struct {
	Producer Producer
	Err      error
}

// Refused is the result of a request that failed.
func Refused(err error) Result { return Result{Producer{None, None}, err} }

// afterCompletion runs op at once, unless the id has a prepared transaction. Then it runs op when that
// completes. op gets nil if the id is unknown.
//
// The producer must be checked in op and no earlier, because EndTxn may already have given it a new
// producer id that is stored only on completion.
func (s *State) afterCompletion(req Request, reply func(Result), op func(e *entry)) {
	e := s.entries[req.TransactionalID]
	if e == nil || !e.metadata.isPrepared() {
		op(e)
		return
	}
	resume := func() { s.afterCompletion(req, reply, op) }
	s.awaitCompletion(e, req.Deadline, resume, func(err error) { reply(Refused(err)) })
}

// InitProducerID gives a producer its id and epoch. A new instance sends no producer id, and fences the
// instance before it. A running instance sends its id and epoch, and gets the next epoch (KIP-360). In
// both cases an ongoing transaction is aborted first.
func (s *State) InitProducerID(req Request, timeoutMillis int32, reply func(Result)) {
	reply = s.confirmFatalErrors(req.TransactionalID, reply)
	s.afterCompletion(req, reply, func(e *entry) {
		if e == nil {
			reply(s.create(req, timeoutMillis))
			return
		}
		v := e.metadata
		switch {
		case req.Producer.ID == None:
			v = v.fenced()
		case v.isCurrent(req.Producer):
			v = v.bumped()
		case !v.isRetryFrom(req.Producer):
			reply(Refused(kerr.ProducerFenced))
			return
		}
		if v.State != ongoing {
			reply(s.resetToEmpty(e, v, req.NewProducerID, timeoutMillis))
		} else if err := s.prepare(e, v.preparedToAbort()); err != nil {
			reply(Refused(err))
		} else {
			// Start over, which now waits for the abort to complete.
			s.InitProducerID(req, timeoutMillis, reply)
		}
	})
}

func (s *State) create(req Request, timeoutMillis int32) Result {
	if err := s.makeRoom(); err != nil {
		return Refused(err)
	}
	v := txnMetadata(kmsg.NewTxnMetadataValue())
	v.Version, v.ProducerEpoch = valueVersion, reservedEpoch // makes issueProducer assign a new producer id
	return s.resetToEmpty(&entry{id: req.TransactionalID}, v, req.NewProducerID, timeoutMillis)
}

// resetToEmpty stores v in the state Empty, and returns its producer.
func (s *State) resetToEmpty(e *entry, v txnMetadata, newProducerID int64, timeoutMillis int32) Result {
	v.State, v.TimeoutMillis, v.StartTimestamp = empty, timeoutMillis, -1
	return s.issueProducer(e, v, newProducerID)
}

// issueProducer stores v and returns its producer. If v's epochs have run out, it first switches v to
// newProducerID.
func (s *State) issueProducer(e *entry, v txnMetadata, newProducerID int64) Result {
	if v.ProducerEpoch == reservedEpoch {
		if newProducerID == None {
			return Refused(ErrNeedsProducerID)
		}
		v = v.withProducerID(newProducerID)
	}
	if err := s.store(e, v); err != nil {
		return Refused(err)
	}
	return Result{Producer: v.producer()}
}

// check returns an error unless p is the current producer id and epoch of e. e may be nil.
func (e *entry) check(p Producer) error {
	switch {
	case e == nil || p.ID != e.metadata.ProducerID:
		return kerr.InvalidProducerIDMapping
	case !e.metadata.isCurrent(p):
		return kerr.ProducerFenced
	}
	return nil
}

// AddPartitions adds partitions to the producer's transaction, and begins one if none is ongoing.
func (s *State) AddPartitions(req Request, topics []Topic, reply func(Result)) {
	reply = s.confirmFatalErrors(req.TransactionalID, reply)
	s.afterCompletion(req, reply, func(e *entry) {
		err := e.check(req.Producer)
		if err == nil && (e.metadata.State != ongoing || !containsAll(e.metadata.Topics, topics)) {
			v := e.metadata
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

// OpenPartitions returns the partitions of the producer's ongoing transaction, for verification
// (KIP-890). Search them with [Contains].
//
// It never waits for a prepared transaction to complete. A write that arrives after EndTxn is late, and
// must not be accepted as part of the next transaction.
func (s *State) OpenPartitions(id string, p Producer) ([]Topic, error) {
	e := s.entries[id]
	if err := e.check(p); err != nil {
		s.confirmFatalErrors(id, func(result Result) { err = result.Err })(Refused(err))
		return nil, err
	}
	if e.metadata.State != ongoing {
		return nil, nil
	}
	return e.metadata.Topics, nil
}

// End commits or aborts for EndTxn up to v4 (transaction version 1), which leaves the producer epoch as
// it is. A retry therefore looks like a new request, and succeeds if it asks for the outcome that the
// last transaction had.
//
// End never waits for a prepared transaction to complete. If it did, a retry could end the next
// transaction.
func (s *State) End(req Request, commit bool, reply func(Result)) {
	reply = s.confirmFatalErrors(req.TransactionalID, reply)
	e := s.entries[req.TransactionalID]
	err := e.check(req.Producer)
	switch {
	case err != nil:
	case e.metadata.State == ongoing:
		err = s.prepare(e, e.metadata.prepared(commit))
	case e.metadata.State != e.metadata.prepared(commit).State && e.metadata.State != completeState(commit):
		err = kerr.InvalidTxnState
	}
	reply(Result{Producer{None, None}, err})
}

func completeState(commit bool) kmsg.TransactionState {
	if commit {
		return completeCommit
	}
	return completeAbort
}

// EndAndBump commits or aborts for EndTxn from v5 (transaction version 2, KIP-890). It bumps the
// producer epoch, and returns the id and epoch for the next transaction. Since every transaction has
// its own epoch, a delayed request cannot become part of a later one.
func (s *State) EndAndBump(req Request, commit bool, reply func(Result)) {
	reply = s.confirmFatalErrors(req.TransactionalID, reply)
	s.afterCompletion(req, reply, func(e *entry) {
		if e != nil && e.metadata.isRetryFrom(req.Producer) {
			reply(s.endAgain(e, commit, req.NewProducerID))
		} else if err := e.check(req.Producer); err != nil {
			reply(Refused(err))
		} else {
			reply(s.endAndBump(e, commit, req.NewProducerID))
		}
	})
}

func (s *State) endAndBump(e *entry, commit bool, newProducerID int64) Result {
	v := e.metadata
	if v.State != ongoing {
		// An abort is allowed with no ongoing transaction, because the producer may not know whether
		// its first write arrived.
		if commit {
			return Refused(kerr.InvalidTxnState)
		}
		v.StartTimestamp = s.env.Now().UnixMilli()
	}
	v = v.bumped().prepared(commit)
	if v.ProducerEpoch == reservedEpoch {
		if newProducerID == None {
			return Refused(ErrNeedsProducerID)
		}
		v.NextProducerID = newProducerID // the markers still carry the old id
	}
	if err := s.prepare(e, v); err != nil {
		return Refused(err)
	}
	return Result{Producer: v.completed().producer()}
}

// endAgain answers an EndTxn that still has the epoch from before the last bump. Either it is a retry,
// or the transaction was aborted by its timeout.
func (s *State) endAgain(e *entry, commit bool, newProducerID int64) Result {
	switch v := e.metadata; {
	case v.State == completeCommit && !commit:
		return Refused(kerr.InvalidTxnState)
	// To a commit after a timeout Kafka answers INVALID_TXN_STATE, which Kafka Streams treats as
	// fatal. It recovers from PRODUCER_FENCED.
	case v.State != completeState(commit):
		return Refused(kerr.ProducerFenced)
	// A timeout used up the last epoch, and had no new producer id to switch to.
	case v.ProducerEpoch == reservedEpoch:
		return s.issueProducer(e, v, newProducerID)
	}
	return Result{Producer: e.metadata.producer()}
}
