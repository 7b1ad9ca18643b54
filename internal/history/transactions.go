package history

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"
)

// A Transaction is the outcome of the operations that name its ID. All readers are assumed to use
// read_committed. It must have at least one Send, so that a final read shows whether it committed.
type Transaction struct {
	ID      int64 // not zero
	Process string
	// Outcome is OK if it was committed, and Failed if a commit was never asked for.
	Outcome Outcome
	Ending  time.Time // when the commit was first asked for

	// If Input is set, the transaction consumed that input: it found the committed offset From, and
	// commits the offset To.
	Input    string
	From, To int64

	// SharesEpoch marks a transaction from before KIP-890's transaction version 2 that has the same
	// producer epoch as a request that may arrive late. No broker can keep that request out of the
	// wrong transaction, so any part of this one may be committed, aborted or seen early.
	SharesEpoch bool
}

func (t Transaction) String() string { return fmt.Sprintf("transaction %d of %s", t.ID, t.Process) }

// End records a transaction's outcome. One that is never ended counts as Unknown.
func (h *History) End(t Transaction) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.transactions == nil {
		h.transactions = map[int64]Transaction{}
	}
	h.transactions[t.ID] = t
}

// wholeRun is the Key of an anomaly that belongs to no single partition.
const wholeRun Key = "the run"

// A transactionCheck holds the state for checking all transactions.
type transactionCheck struct {
	result            *Result
	transactions      map[int64]Transaction
	sent              map[int64][]int64 // the values of each transaction's sends
	seen, inFinalRead map[int64]bool    // values in any read, and in a final one
}

// checkTransactions checks atomicity and exactly-once processing. It returns the transactions, with
// each unknown outcome replaced by what the reads show.
func (h *History) checkTransactions(v *Result) map[int64]Transaction {
	s := transactionCheck{
		result: v, transactions: maps.Clone(h.transactions),
		sent: map[int64][]int64{}, seen: map[int64]bool{}, inFinalRead: map[int64]bool{},
	}
	for _, ops := range h.ops {
		for _, op := range ops {
			s.note(op)
		}
	}
	byInput := map[string][]Transaction{}
	for _, id := range slices.Sorted(maps.Keys(s.transactions)) {
		t := s.decide(s.transactions[id])
		s.transactions[id] = t
		if t.Input != "" {
			byInput[t.Input] = append(byInput[t.Input], t)
		}
	}
	for _, input := range slices.Sorted(maps.Keys(byInput)) {
		s.checkExactlyOnce(byInput[input])
	}
	return s.transactions
}

func (s *transactionCheck) note(op Op) {
	for _, r := range op.Records {
		switch {
		case op.Kind == Send:
			s.sent[op.Transaction] = append(s.sent[op.Transaction], r.Value)
		case op.Outcome == OK:
			s.seen[r.Value] = true
			s.inFinalRead[r.Value] = s.inFinalRead[r.Value] || op.Kind == Final
		}
	}
}

// decide checks that the final reads have all of a transaction's records or none. It returns the
// transaction with the outcome that the reads prove.
func (s *transactionCheck) decide(t Transaction) Transaction {
	var seen, final int
	for _, value := range s.sent[t.ID] {
		if s.seen[value] {
			seen++
		}
		if s.inFinalRead[value] {
			final++
		}
	}
	torn := final > 0 && final < len(s.sent[t.ID])
	switch {
	case t.SharesEpoch:
		if torn || t.Outcome == OK && final == 0 || t.Outcome == Failed && seen > 0 {
			s.result.SharedEpochFaults++
		}
		t.Outcome = Unknown
	case torn:
		s.result.addAnomaly(TornTransaction, wholeRun, "%d of the %d records of %v are there in the end",
			final, len(s.sent[t.ID]), t)
	case t.Outcome == Unknown && seen > 0:
		t.Outcome = OK
	case t.Outcome == Unknown:
		t.Outcome = Failed
	}
	if t.Outcome == OK {
		s.result.Committed++
	}
	return t
}

// checkExactlyOnce checks that the committed transactions consume an input without overlap or gap.
func (s *transactionCheck) checkExactlyOnce(transactions []Transaction) {
	slices.SortStableFunc(transactions, func(a, b Transaction) int { return cmp.Compare(a.From, b.From) })
	var last Transaction               // the last committed transaction
	reached := map[int64]bool{0: true} // where the input's offset may have stood
	for _, t := range transactions {
		switch {
		case t.Outcome == OK && t.From < last.To:
			s.result.addAnomaly(Reprocessed, wholeRun, "%v consumed %s from %d, but %v had consumed up to %d",
				t, t.Input, t.From, last, last.To)
		case !reached[t.From]:
			s.result.addAnomaly(Unprocessed, wholeRun, "%v found %s at %d, where no committed transaction left it",
				t, t.Input, t.From)
		}
		if t.Outcome == OK {
			last = t
		}
		reached[t.To] = reached[t.To] || t.Outcome != Failed
	}
}

// applyTransactions gives each write of a transaction the outcome of the whole.
func (p *partition) applyTransactions() {
	for i, op := range p.ops {
		switch t, ended := p.transactions[op.Transaction]; {
		case op.Transaction == 0:
		case !ended:
			p.ops[i].Outcome = Unknown
		case t.Outcome != OK:
			p.ops[i].Outcome = t.Outcome
		}
	}
}

// readBeforeCommit reports whether a read ended before anyone asked to commit what it saw. A cycle of
// transactions that read each other's writes would need such a read.
func (p *partition) readBeforeCommit(read, write Op) bool {
	t := p.transactions[write.Transaction]
	return !t.SharesEpoch && read.End.Before(t.Ending)
}
