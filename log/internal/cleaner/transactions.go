package cleaner

import (
	"sort"

	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol/record"
)

// transactions follows the transactions of a log through a pass.
type transactions struct {
	aborts map[int64][]segment.Abort // by producer, in order
	// remaining holds the producers whose current transaction has left a batch in the copy, if
	// only a header. Without its marker, that batch would join the producer's next transaction.
	remaining map[int64]bool
}

func newTransactions(aborts []segment.Abort) transactions {
	t := transactions{aborts: map[int64][]segment.Abort{}, remaining: map[int64]bool{}}
	for _, a := range aborts {
		t.aborts[a.ProducerID] = append(t.aborts[a.ProducerID], a)
	}
	return t
}

// abortOf finds the aborted transaction that a batch belongs to, or ends.
func (t *transactions) abortOf(b record.Batch) (segment.Abort, bool) {
	if !b.IsTransactional() {
		return segment.Abort{}, false
	}
	list := t.aborts[b.ProducerID()]
	i := sort.Search(len(list), func(i int) bool { return list[i].Last >= b.BaseOffset() })
	if i == len(list) || list[i].First > b.LastOffset() {
		return segment.Abort{}, false
	}
	return list[i], true
}

// copied records a batch that is copied to out. For an abort marker whose transaction still has a batch, it
// lists the transaction in the .txnindex of out.
func (t *transactions) copied(b record.Batch, out *segment.Segment) {
	id := b.ProducerID()
	switch {
	case !b.IsTransactional() || id < 0:
	case !b.IsControl():
		t.remaining[id] = true
	case t.remaining[id]:
		delete(t.remaining, id)
		if a, aborted := t.abortOf(b); aborted {
			out.AddAbort(a)
		}
	}
}
