package history

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"
)

// A Transaction is the fate of the operations that name its ID. Its readers are taken to be
// read_committed, and it must have at least one Send, by which a final read shows what became of it.
type Transaction struct {
	ID      int64 // not zero
	Process string
	// Outcome is OK if it was committed, and Failed if a commit was never asked for.
	Outcome Outcome
	Ending  time.Time // when the commit was first asked for

	// If Input is set, the transaction found that offset committed at From and commits it at To.
	Input    string
	From, To int64

	// Exposed marks a transaction of the old protocol that shares its producer epoch with a request
	// that may arrive late. No broker can keep that request out of the wrong transaction (KIP-890),
	// so any part of this one may be committed, aborted or seen early.
	Exposed bool
}

func (t Transaction) String() string { return fmt.Sprintf("transaction %d of %s", t.ID, t.Process) }

// End records a transaction's fate. One that is never ended counts as Unknown.
func (h *History) End(t Transaction) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.transactions == nil {
		h.transactions = map[int64]Transaction{}
	}
	h.transactions[t.ID] = t
}

// everywhere is the Key of an anomaly that belongs to no one partition.
const everywhere Key = "the run"

// A settlement is the check of all transactions. It decides those whose clients could not.
type settlement struct {
	verdict      *Verdict
	transactions map[int64]Transaction
	sent         map[int64][]int64 // the values of each transaction's sends
	seen, kept   map[int64]bool    // values in any read, and in a final one
}

func (h *History) settle(v *Verdict) map[int64]Transaction {
	s := settlement{
		verdict: v, transactions: maps.Clone(h.transactions),
		sent: map[int64][]int64{}, seen: map[int64]bool{}, kept: map[int64]bool{},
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

func (s *settlement) note(op Op) {
	for _, r := range op.Records {
		switch {
		case op.Kind == Send:
			s.sent[op.Transaction] = append(s.sent[op.Transaction], r.Value)
		case op.Outcome == OK:
			s.seen[r.Value] = true
			s.kept[r.Value] = s.kept[r.Value] || op.Kind == Final
		}
	}
}

// decide demands that a transaction be kept whole or not at all, and returns it with the outcome
// that the readers prove.
func (s *settlement) decide(t Transaction) Transaction {
	var seen, kept int
	for _, value := range s.sent[t.ID] {
		if s.seen[value] {
			seen++
		}
		if s.kept[value] {
			kept++
		}
	}
	torn := kept > 0 && kept < len(s.sent[t.ID])
	switch {
	case t.Exposed:
		if torn || t.Outcome == OK && kept == 0 || t.Outcome == Failed && seen > 0 {
			s.verdict.Mixed++
		}
		t.Outcome = Unknown
	case torn:
		s.verdict.report(TornTransaction, everywhere, "%d of the %d records of %v are there in the end",
			kept, len(s.sent[t.ID]), t)
	case t.Outcome == Unknown && seen > 0:
		t.Outcome = OK
	case t.Outcome == Unknown:
		t.Outcome = Failed
	}
	if t.Outcome == OK {
		s.verdict.Committed++
	}
	return t
}

// checkExactlyOnce demands that the committed transactions consume an input without overlap or gap.
func (s *settlement) checkExactlyOnce(transactions []Transaction) {
	slices.SortStableFunc(transactions, func(a, b Transaction) int { return cmp.Compare(a.From, b.From) })
	var last Transaction               // committed
	reached := map[int64]bool{0: true} // where the input's offset may have stood
	for _, t := range transactions {
		switch {
		case t.Outcome == OK && t.From < last.To:
			s.verdict.report(Reprocessed, everywhere, "%v consumed %s from %d, but %v had consumed up to %d",
				t, t.Input, t.From, last, last.To)
		case !reached[t.From]:
			s.verdict.report(Unprocessed, everywhere, "%v found %s at %d, where no committed transaction left it",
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

// early reports whether a read ended before anyone asked to commit what it saw. A cycle of
// transactions that read each other's writes would need such a read.
func (p *partition) early(read, write Op) bool {
	t := p.transactions[write.Transaction]
	return !t.Exposed && read.End.Before(t.Ending)
}
