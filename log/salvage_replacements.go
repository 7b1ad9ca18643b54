package log

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/ottla-dev/ottla/log/internal/producer"
	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol/record"
)

// A replacementPlanner works out the batches that Salvage writes in place of each damaged range:
//
//   - Every marker that was lost. Without it, whoever replays the log would take the transaction for open,
//     and give it the outcome of its producer's next one.
//   - An empty batch at the start of a leader epoch, for the replicas that will copy the log.
//   - An empty batch at the range's last offset, so that readers pass over the gap.
//
// Below the recovery point a transaction's outcome is known: it is aborted if a .txnindex lists it, open if
// the checkpoint says so, and otherwise committed. Beyond the recovery point only the damaged bytes can
// tell.
type replacementPlanner struct {
	stored   *Stored
	end      int64             // the recovery point
	aborts   map[int64][]Abort // by producer, in order
	openFrom map[int64]int64   // the transactions that are open at end, by producer

	epoch     int32 // of the last batch that was visited
	timestamp int64 // of the same batch
	producers map[int64]*salvagedProducer
	ranges    []*droppedRange
	commits   []lostCommit
}

type salvagedProducer struct {
	epoch   int16
	unended int64 // the last offset of its last batch if no marker has followed, or else -1
}

// A droppedRange is one damaged range, and the replacement batches that it has so far, by offset.
type droppedRange struct {
	Damage
	epochBefore int32
	batches     map[int64]record.Batch
}

// A lostCommit is a commit marker that lay somewhere between two offsets.
type lostCommit struct {
	marker        record.Batch
	after, before int64
}

// replacementsFor reads the whole log, and returns the replacement batches for each damaged range, in
// order.
func (s *Stored) replacementsFor(dropped []Damage) (map[Damage][]record.Batch, error) {
	x := &replacementPlanner{stored: s, producers: map[int64]*salvagedProducer{}}
	if err := x.loadOutcomes(); err != nil {
		return nil, err
	}
	for _, p := range s.parts() {
		if err := s.walkValid(p, dropped, x.visit, x.visitDamage); err != nil {
			return nil, err
		}
	}
	for _, id := range slices.Sorted(maps.Keys(x.producers)) {
		if before, committed := x.committedBefore(id); committed {
			x.addLostCommit(id, before)
		}
	}
	x.placeCommits()
	all := map[Damage][]record.Batch{}
	for _, h := range x.ranges {
		all[h.Damage] = x.fill(h)
	}
	return all, nil
}

func (x *replacementPlanner) loadOutcomes() error {
	saved := x.stored.saved
	if saved == nil {
		return nil
	}
	x.end, x.aborts, x.openFrom = saved.RecoveryPoint(), map[int64][]Abort{}, map[int64]int64{}
	for _, sum := range saved.Segments {
		// A lost index can be ignored here. An undamaged segment keeps its own markers, and for a damaged
		// one salvage.rewrite fails later.
		aborts, err := x.stored.abortsOf(sum)
		if err != nil && !errors.Is(err, segment.ErrAbortsLost) {
			return err
		}
		for _, a := range aborts {
			x.aborts[a.ProducerID] = append(x.aborts[a.ProducerID], a)
		}
	}
	state, err := producer.Restore(saved.Producers, nil, 0)
	for _, p := range state.List() {
		if p.TransactionStart >= 0 {
			x.openFrom[p.ID] = p.TransactionStart
		}
	}
	return err
}

func (x *replacementPlanner) visit(b record.Batch) error {
	x.epoch, x.timestamp = b.LeaderEpoch(), b.MaxTimestamp()
	id := b.ProducerID()
	if id < 0 || !b.IsTransactional() {
		return nil
	}
	// The producer's earlier transaction has lost its commit marker if this batch comes after it must have
	// ended, or has a new producer epoch. Two committed transactions of one epoch cannot be told apart, and
	// one marker serves for both.
	before, committed := x.committedBefore(id)
	if committed && (b.BaseOffset() >= before || !b.IsControl() && b.ProducerEpoch() != x.producers[id].epoch) {
		x.addLostCommit(id, min(before, b.BaseOffset()))
	}
	x.producers[id] = &salvagedProducer{epoch: b.ProducerEpoch(), unended: b.LastOffset()}
	if b.IsControl() {
		x.producers[id].unended = -1
	}
	return nil
}

// committedBefore reports whether a producer's last batch has no marker yet but is known to be committed.
// If so, its marker lay below the returned offset.
func (x *replacementPlanner) committedBefore(id int64) (before int64, committed bool) {
	p := x.producers[id]
	if p == nil || p.unended < 0 {
		return 0, false
	}
	before = x.end
	if first, open := x.openFrom[id]; open {
		before = first
	}
	aborts := x.aborts[id]
	i, _ := slices.BinarySearchFunc(aborts, p.unended, func(a Abort, offset int64) int { return cmp.Compare(a.Last, offset) })
	if i < len(aborts) {
		before = aborts[i].First
	}
	return before, p.unended < before
}

func (x *replacementPlanner) addLostCommit(id, before int64) {
	marker := x.marker(id, record.Marker{Commit: true})
	x.commits = append(x.commits, lostCommit{marker: marker, after: x.producers[id].unended, before: before})
}

func (x *replacementPlanner) marker(id int64, outcome record.Marker) record.Batch {
	var epoch int16
	if p := x.producers[id]; p != nil {
		epoch = p.epoch
	}
	return outcome.Batch(id, epoch, x.timestamp)
}

// visitDamage restores the abort markers that the indexes place in d. Beyond the recovery point, it tries
// to read a marker from the damaged bytes.
func (x *replacementPlanner) visitDamage(d Damage) error {
	h := &droppedRange{Damage: d, epochBefore: x.epoch, batches: map[int64]record.Batch{}}
	x.ranges = append(x.ranges, h)
	for id, aborts := range x.aborts {
		for _, a := range aborts {
			if d.First <= a.Last && a.Last < d.Next {
				h.batches[a.Last] = x.marker(id, record.Marker{})
			}
		}
	}
	if d.First < x.end || d.First >= d.Next || d.Length != record.MarkerSize {
		return nil
	}
	var unended []int64
	for id, p := range x.producers {
		if p.unended >= 0 {
			unended = append(unended, id)
		}
	}
	if id, commit, ok := record.MarkerIn(x.stored.bytesAt(d.Path, d.Position, record.MarkerSize), unended); ok {
		h.batches[d.First] = x.marker(id, record.Marker{Commit: commit})
		x.producers[id].unended = -1
	}
	return nil
}

// placeCommits gives each lost commit marker the first free offset that suits it, starting with the marker
// that has the lowest upper bound. Each lost marker had an offset of its own, so there is room for all.
func (x *replacementPlanner) placeCommits() {
	slices.SortStableFunc(x.commits, func(a, b lostCommit) int { return cmp.Compare(a.before, b.before) })
	for _, c := range x.commits {
		for _, h := range x.ranges {
			placed := h.tryPlace(c)
			if placed {
				break
			}
		}
	}
}

func (h *droppedRange) tryPlace(c lostCommit) bool {
	for offset := max(h.First, c.after+1); offset < min(h.Next, c.before); offset++ {
		if h.batches[offset] == nil {
			h.batches[offset] = c.marker
			return true
		}
	}
	return false
}

// fill adds the empty batches, and gives each batch its offset and epoch.
func (x *replacementPlanner) fill(h *droppedRange) (batches []record.Batch) {
	keep := func(offset int64) {
		if h.First <= offset && offset < h.Next && h.batches[offset] == nil {
			h.batches[offset] = record.Empty()
		}
	}
	if x.stored.saved != nil {
		for _, e := range x.stored.saved.Epochs {
			if e.Epoch > 0 {
				keep(e.Offset)
			}
		}
	}
	if h.Next != UnknownEnd {
		keep(h.Next - 1)
	}
	for _, offset := range slices.Sorted(maps.Keys(h.batches)) {
		b := h.batches[offset]
		b.SetBaseOffset(offset)
		b.SetLeaderEpoch(max(h.epochBefore, x.stored.epochAt(offset)))
		batches = append(batches, b)
	}
	return batches
}
