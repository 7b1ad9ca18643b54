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

// standIns works out the batches that Salvage writes in the place of each damage:
//
//   - Every marker that was lost. Without it, whoever replays the log would take the transaction for
//     open, and give it the outcome of its producer's next one.
//   - An empty batch at the start of a leader epoch, for the replicas that will copy the log.
//   - An empty batch at the last offset, so that readers pass over the gap.
//
// Within the checkpoint a transaction's outcome is known: it is aborted if an index lists it, open if
// the checkpoint says so, and otherwise committed. Beyond it only the damaged bytes can tell.
type standIns struct {
	stored   *Stored
	end      int64             // of the checkpoint
	aborts   map[int64][]Abort // by producer, in order
	openFrom map[int64]int64   // the transactions that are open at end, by producer

	epoch     int32 // of the last batch that was visited
	timestamp int64 // likewise
	producers map[int64]*salvagedProducer
	holes     []*hole
	commits   []lostCommit
}

type salvagedProducer struct {
	epoch   int16
	unended int64 // the last offset of its last batch if no marker has followed, or else -1
}

// A hole is one damage, and the stand-ins that it has so far, by offset.
type hole struct {
	Damage
	epochBefore int32
	batches     map[int64]record.Batch
}

// A lostCommit is a commit marker that lay somewhere between two offsets.
type lostCommit struct {
	marker        record.Batch
	after, before int64
}

// standInsFor reads the whole log, and returns the stand-ins of each damage in order.
func (s *Stored) standInsFor(dropped []Damage) (map[Damage][]record.Batch, error) {
	x := &standIns{stored: s, producers: map[int64]*salvagedProducer{}}
	if err := x.loadOutcomes(); err != nil {
		return nil, err
	}
	for _, p := range s.parts() {
		if err := s.walkSound(p, dropped, x.visit, x.visitDamage); err != nil {
			return nil, err
		}
	}
	for _, id := range slices.Sorted(maps.Keys(x.producers)) {
		if before, committed := x.committedBefore(id); committed {
			x.loseCommit(id, before)
		}
	}
	x.placeCommits()
	all := map[Damage][]record.Batch{}
	for _, h := range x.holes {
		all[h.Damage] = x.fill(h)
	}
	return all, nil
}

func (x *standIns) loadOutcomes() error {
	saved := x.stored.saved
	if saved == nil {
		return nil
	}
	x.end, x.aborts, x.openFrom = saved.End(), map[int64][]Abort{}, map[int64]int64{}
	for _, sum := range saved.Segments {
		// A segment that is not damaged has its own markers, and the rewriting of any other fails.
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

func (x *standIns) visit(b record.Batch) error {
	x.epoch, x.timestamp = b.LeaderEpoch(), b.MaxTimestamp()
	id := b.ProducerID()
	if id < 0 || !b.IsTransactional() {
		return nil
	}
	// Two committed transactions of one epoch cannot be told apart, and do as well with one marker.
	before, committed := x.committedBefore(id)
	if committed && (b.BaseOffset() >= before || !b.IsControl() && b.ProducerEpoch() != x.producers[id].epoch) {
		x.loseCommit(id, min(before, b.BaseOffset()))
	}
	x.producers[id] = &salvagedProducer{epoch: b.ProducerEpoch(), unended: b.LastOffset()}
	if b.IsControl() {
		x.producers[id].unended = -1
	}
	return nil
}

// committedBefore reports whether a producer's unended batch is known to be committed, and by which offset.
func (x *standIns) committedBefore(id int64) (before int64, committed bool) {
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

func (x *standIns) loseCommit(id, before int64) {
	marker := x.marker(id, record.Marker{Commit: true})
	x.commits = append(x.commits, lostCommit{marker: marker, after: x.producers[id].unended, before: before})
}

func (x *standIns) marker(id int64, outcome record.Marker) record.Batch {
	var epoch int16
	if p := x.producers[id]; p != nil {
		epoch = p.epoch
	}
	return outcome.Batch(id, epoch, x.timestamp)
}

func (x *standIns) visitDamage(d Damage) error {
	h := &hole{Damage: d, epochBefore: x.epoch, batches: map[int64]record.Batch{}}
	x.holes = append(x.holes, h)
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

// placeCommits gives the most urgent marker the first offset that is free. The lost ones had an offset
// each, so that finds room for all.
func (x *standIns) placeCommits() {
	slices.SortStableFunc(x.commits, func(a, b lostCommit) int { return cmp.Compare(a.before, b.before) })
	for _, c := range x.commits {
		for _, h := range x.holes {
			if h.take(c) {
				break
			}
		}
	}
}

func (h *hole) take(c lostCommit) bool {
	for offset := max(h.First, c.after+1); offset < min(h.Next, c.before); offset++ {
		if h.batches[offset] == nil {
			h.batches[offset] = c.marker
			return true
		}
	}
	return false
}

// fill adds the empty batches, and gives each batch its offset and epoch.
func (x *standIns) fill(h *hole) (batches []record.Batch) {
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
