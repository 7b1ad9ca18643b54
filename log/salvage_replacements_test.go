package log_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	. "github.com/ottla-dev/ottla/log"
	. "github.com/ottla-dev/ottla/log/internal/logtest"
	"github.com/ottla-dev/ottla/log/store"

	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol/record"
)

// transactAtRandom has three producers commit and abort, and leaves no transaction open. The first
// keeps its epoch, as under the first protocol.
func (r *rig) transactAtRandom(random *rand.Rand) {
	open := map[int64]bool{}
	end := func(id int64) {
		outcome := random.IntN(3) > 0
		if id > 0 {
			r.decide(id, outcome)
		} else {
			_, err := r.AppendMarker(record.Marker{Commit: outcome}.Batch(id, 0, Now()), 0, keepsEpoch)
			Must(r.T, err)
		}
		delete(open, id)
	}
	for range 40 {
		if id := random.Int64N(3); open[id] && random.IntN(3) > 0 {
			end(id)
		} else {
			r.transact(id, fmt.Sprint("k=", id))
			open[id] = true
		}
	}
	for id := range int64(3) {
		if open[id] {
			end(id)
		}
	}
}

// corrupt changes the batches that hold the offsets from one up to another, in a log that is not in use.
func (r *rig) corrupt(from, to int64, change func(batch []byte)) {
	for _, base := range r.Bases(segment.LogSuffix) {
		r.Edit(DataFile(base), func(data []byte) []byte {
			for b, rest, err := record.Next(data); err == nil; b, rest, err = record.Next(rest) {
				if from <= b.BaseOffset() && b.BaseOffset() < to {
					change(b)
				}
			}
			return data
		})
	}
}

// wantOutcomesAfterSalvage demands that the log, and a replica that copies it, show the committed
// records that were not lost, and no others.
func (r *rig) wantOutcomesAfterSalvage(committed string, from, to int64) {
	r.T.Helper()
	want := strings.Join(slices.DeleteFunc(strings.Fields(committed), func(text string) bool {
		var offset int64
		_, err := fmt.Sscanf(text, "%d:", &offset)
		Must(r.T, err)
		return from <= offset && offset < to
	}), " ")
	_, err := store.Salvage(r.Disk.Mount(), OrdersDir)
	Must(r.T, err)
	r.Start()
	replica := newRig(r.T, 2)
	Must(r.T, replica.AppendReplicated(slices.Concat(r.Batches()...), math.MaxInt32))
	for name, each := range map[string]*rig{"the log": r, "a copy": replica} {
		Equal(r.T, fmt.Sprintf("without offsets %d to %d, what is committed in %s", from, to-1, name), each.committed(), want)
		Equal(r.T, "the last stable offset of "+name, each.Offsets().LastStable, r.Offsets().End)
	}
}

func TestSalvageKeepsTheOutcomeOfEveryTransaction(t *testing.T) {
	for seed := uint64(0); seed < 200; seed += Stride {
		testkit.Bubble(t, func(t *testing.T) {
			r, random := newRig(t, seed), rand.New(rand.NewPCG(seed, 0))
			r.transactAtRandom(random)
			committed, from := r.committed(), random.Int64N(r.Offsets().End)
			to := from + 1 + random.Int64N(8)
			r.Stop()
			r.corrupt(from, to, func(batch []byte) { clear(batch) })
			r.wantOutcomesAfterSalvage(committed, from, to)
		})
	}
}

func TestSalvageReadsTheOutcomeFromAMarkerThatNoCheckpointCovers(t *testing.T) {
	for _, outcome := range []bool{commit, abort} {
		for _, at := range []int{18, 50, 69} { // the checksum, the producer and the outcome
			withRig(t, func(t *testing.T, r *rig) {
				r.transact(1, "a=1")
				r.Restart()
				r.transact(2, "b=2")
				r.decide(1, outcome)
				r.transact(1, "c=3")
				r.decide(1, !outcome)
				r.decide(2, commit)
				committed := r.committed()
				r.Kill()
				r.corrupt(2, 3, func(batch []byte) { batch[at] ^= 1 })
				r.wantOutcomesAfterSalvage(committed, 2, 3)
			})
		}
	}
}

func TestSalvageLeavesAnOpenTransactionOpen(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.transact(1, "a=1")
		r.Commit("b=2", "c=3")
		r.Stop()
		r.corrupt(1, 2, func(batch []byte) { clear(batch) })
		_, err := store.Salvage(r.Disk.Mount(), OrdersDir)
		Must(t, err)
		r.Start()
		Equal(t, "the batches", r.outline(), "0:1 1:0 2:1")
		Equal(t, "the offsets", r.Offsets(), Offsets{HighWatermark: 3, Synced: 3, Flushed: 3, End: 3})
	})
}
