package log_test

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/ottla-dev/ottla/log"
	. "github.com/ottla-dev/ottla/log/internal/logtest"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol/record"
)

const commit, abort = true, false

// The values of AppendMarker's last argument.
const bumpsEpoch, keepsEpoch = true, false

// next is who a producer's next transactional batch is from.
func next(producers []Producer, id int64) *record.Producer {
	next := &record.Producer{ID: id, Transactional: true}
	for _, p := range producers {
		if p.ID == id {
			next.Epoch, next.BaseSequence = p.Epoch, p.LastSequence+1
		}
	}
	return next
}

// accept appends a batch or a marker as a leader does.
func (r *rig) accept(b record.Batch, leaderEpoch int32) (Appended, error) {
	if b.IsControl() {
		return r.AppendMarker(b, leaderEpoch, keepsEpoch)
	}
	var guard VerificationGuard
	if b.IsTransactional() {
		var err error
		guard, err = r.StartVerification(VerificationRequest{ProducerID: b.ProducerID(), Epoch: b.ProducerEpoch(), Sequence: b.BaseSequence()})
		if err != nil {
			return Appended{}, err
		}
	}
	return r.AppendGuarded(b, guard, leaderEpoch)
}

// transact appends a batch to a producer's transaction.
func (r *rig) transact(id int64, records ...string) {
	r.T.Helper()
	_, err := r.accept(BatchOf(Now(), next(r.Producers(), id), records...), max(0, r.LastEpoch()))
	Must(r.T, err)
}

// decide ends a producer's transaction, and bumps its epoch.
func (r *rig) decide(id int64, outcome bool) {
	r.T.Helper()
	marker := record.Marker{Commit: outcome, CoordinatorEpoch: 3}.Batch(id, next(r.Producers(), id).Epoch+1, Now())
	_, err := r.AppendMarker(marker, max(0, r.LastEpoch()), bumpsEpoch)
	Must(r.T, err)
}

// committedFrom reads as Kafka's consumer does with read_committed, in fetches of maxBytes.
func (r *rig) committedFrom(offset int64, maxBytes int) []string {
	r.T.Helper()
	var all []string
	for {
		found, aborts, err := r.ReadWithAborts(offset, maxBytes, ToLastStable, AtLeastOneBatch)
		Must(r.T, err)
		data := BytesOf(r.T, found)
		if len(data) == 0 {
			return all
		}
		hidden := map[int64]bool{}
		for b, rest, err := record.Next(data); err == nil; b, rest, err = record.Next(rest) {
			aborts = slices.DeleteFunc(aborts, func(a Abort) bool {
				hidden[a.ProducerID] = hidden[a.ProducerID] || a.First <= b.LastOffset()
				return a.First <= b.LastOffset()
			})
			if marker, ok, _ := b.Marker(); ok && !marker.Commit {
				delete(hidden, b.ProducerID())
			}
			if !b.IsControl() && (!b.IsTransactional() || !hidden[b.ProducerID()]) {
				all = append(all, TextsOf(r.T, b, offset)...)
			}
			offset = b.LastOffset() + 1
		}
	}
}

func (r *rig) committed() string {
	r.T.Helper()
	r.SetHighWatermark(math.MaxInt64)
	return strings.Join(r.committedFrom(r.Offsets().Start, 200), " ")
}

// outline lists the batches as "offset:records", or "offset:marker".
func (r *rig) outline() string {
	var all []string
	for _, b := range r.Batches() {
		if b.IsControl() && b.Count() > 0 {
			all = append(all, fmt.Sprint(b.BaseOffset(), ":marker"))
		} else {
			all = append(all, fmt.Sprint(b.BaseOffset(), ":", b.Count()))
		}
	}
	return strings.Join(all, " ")
}

func TestTheLastStableOffsetWaitsForAReplicatedMarker(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Commit("a=0")
		r.transact(1, "b=1")
		r.transact(2, "c=2")
		r.Commit("d=3")
		Equal(t, "with two open, the last stable offset", r.Offsets().LastStable, 1)
		r.decide(1, commit)
		r.Restart()
		Equal(t, "with the marker unreplicated, the last stable offset", r.Offsets().LastStable, 1)
		Equal(t, "what is committed", r.committed(), "0:a=0 1:b=1")
		r.decide(2, abort)
		Equal(t, "what is committed", r.committed(), "0:a=0 1:b=1 3:d=3")
		Equal(t, "the last stable offset", r.Offsets().LastStable, 6)
	})
}

func TestAReadListsExactlyTheAbortsThatOverlapIt(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.transact(1, "long=0")
		r.transact(2, "short=1")
		r.decide(2, abort)
		r.transact(2, "kept=3")
		r.decide(2, commit)
		r.Fill(30)
		r.decide(1, abort) // three segments later
		r.Commit()
		long, short := Abort{ProducerID: 1, Last: 35, LastStable: 36}, Abort{ProducerID: 2, First: 1, Last: 2}
		for range 2 {
			for offset, want := range map[int64][]Abort{0: {long}, 1: {short, long}, 3: {long}, 35: {long}} {
				found, aborts, err := r.ReadWithAborts(offset, 1, ToLastStable, AtLeastOneBatch)
				found.Release()
				Must(t, err)
				EqualList(t, fmt.Sprint("the aborts at ", offset), aborts, want...)
			}
			r.Restart()
		}
		EqualList(t, "segments with a .txnindex", r.Bases(segment.TxnIndexSuffix), 0, 31)
		stored, err := vfs.ReadFile(r.FS, segment.Path(OrdersDir, 31, segment.TxnIndexSuffix))
		Must(t, err)
		want, err := binary.Append([]byte{0, 0}, binary.BigEndian, []int64{1, 0, 35, 36})
		Must(t, err)
		EqualList(t, "the bytes of the entry", stored, want...)
	})
}

func TestManyAbortsAreSearchedInTheirFile(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Reconfigure(func(s *config.Topic) { s.SegmentBytes = 1 << 20 })
		for range 700 {
			r.transact(1, "k=v")
			r.decide(1, abort)
		}
		r.Commit()
		r.Restart()
		for offset := int64(0); offset < 1400; offset += 7 {
			found, aborts, err := r.ReadWithAborts(offset, 1, ToLastStable, AtLeastOneBatch)
			found.Release()
			Must(t, err)
			first := offset - offset%2
			EqualList(t, "the aborts", aborts, Abort{ProducerID: 1, First: first, Last: first + 1, LastStable: first + 2})
		}
	})
}

func TestALostIndexOfAbortsIsRebuilt(t *testing.T) {
	path := segment.Path(OrdersDir, 10, segment.TxnIndexSuffix)
	for name, damage := range map[string]func(*rig){
		"flipped": func(r *rig) { r.Edit(path, Flip(9)) },
		"emptied": func(r *rig) { r.Edit(path, func([]byte) []byte { return nil }) },
		"deleted": func(r *rig) { Must(r.T, r.Disk.Mount().Remove(path)) },
	} {
		for _, truncate := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", truncating ", truncate), func(t *testing.T) {
				withRig(t, func(t *testing.T, r *rig) {
					r.transact(1, "aborted=0")
					r.Fill(12)
					r.decide(1, abort)
					want := r.committed()
					r.transact(1, "open=14")
					r.Stop()
					stored, err := vfs.ReadFile(r.FS, path)
					Must(t, err)
					damage(r)
					r.Start()
					if truncate {
						Must(t, r.Truncate(14))
					}
					Equal(t, "what is committed", r.committed(), want)
					r.Restart()
					rebuilt, err := vfs.ReadFile(r.FS, path)
					Must(t, err)
					EqualList(t, "the bytes of the index", rebuilt, stored...)
				})
			})
		}
	}
}

func TestTruncatingAMarkerOpensItsTransactionAgain(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.transact(1, "a=0")
		r.Commit()
		r.decide(1, abort)
		time.Sleep(3 * time.Minute)
		EqualList(t, "producers that have not expired", r.Producers())
		r.Restart()
		Must(t, r.Truncate(1))
		Equal(t, "the last stable offset", r.Offsets().LastStable, 0)
		r.decide(1, commit)
		Equal(t, "what is committed", r.committed(), "0:a=0")
	}, "producer.id.expiration.ms=60000")
}

func TestDeletingItsStartKeepsATransactionOpen(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.transact(1, "a=0")
		began := time.Now()
		r.Fill(20)
		r.transact(1, "b=21")
		r.Commit()
		Must(t, r.DeleteBefore(21))
		time.Sleep(time.Minute)
		r.Restart()
		Equal(t, "the offsets", r.Offsets(), Offsets{Start: 21, LastStable: 21, HighWatermark: 22, Synced: 22, Flushed: 22, End: 22})
		Equal(t, "the transaction's start", r.Producers()[0].TransactionStart, 0)
		since, open := r.OldestTransaction()
		Equal(t, "that it is open since it last wrote", open && since.Equal(began), true)
		r.decide(1, abort)
		Equal(t, "what is committed", r.committed(), "")
	})
}

func TestUndecidedAndAbortedRecordsDisplaceNothing(t *testing.T) {
	withCompacted(t, func(t *testing.T, r *rig) {
		r.Commit("a=kept")
		r.transact(1, "a=aborted")
		r.seal()
		r.clean()
		Equal(t, "the log", r.outline(), "0:1 1:1")
		r.decide(1, abort)
		r.seal()
		r.clean()
		Equal(t, "the log", r.outline(), "0:1 2:marker")
		Equal(t, "what is committed", r.committed(), "0:a=kept")
	})
}

func TestAMarkerOutlivesItsRecordsAndThenTheHorizon(t *testing.T) {
	withCompacted(t, func(t *testing.T, r *rig) {
		markerKey := "\x00\x00\x00\x01"
		r.transact(1, "a=1")
		r.Fill(12)
		r.decide(1, commit)
		r.decide(1, abort) // this marker now holds the producer's epoch
		r.Commit(markerKey + "=x")
		r.seal()
		hasMarker := func() bool {
			time.Sleep(2 * time.Hour)
			return strings.Contains(r.outline(), " 13:marker")
		}
		Equal(t, "that the marker stays with its record", hasMarker(), true)
		r.SetRemovalLimit(13)
		r.Commit("a=2")
		r.seal()
		Equal(t, "that the marker waits for every replica", hasMarker(), true)
		r.SetRemovalLimit(17)
		Equal(t, "that the marker stays after that", hasMarker(), false)
		Equal(t, "that the producer's last marker stays", strings.Contains(r.outline(), " 14:marker"), true)
	})
}

// The log is compacted, restarted and copied to a new replica at random. A consumer must always
// end with the state that the committed transactions give, and a copy with the same producers.
func TestCompactionKeepsWhatWasCommitted(t *testing.T) {
	for seed := range uint64(1 + 11/Stride) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			withCompacted(t, func(t *testing.T, r *rig) {
				random := rand.New(rand.NewPCG(seed, 1))
				r.Reconfigure(func(s *config.Topic) { s.DeleteRetention = 20 * time.Second })
				var written []string
				open, aborted := map[int64][]int{}, map[int]bool{}
				decide := func(id int64) {
					outcome := random.IntN(2) == 0
					r.decide(id, outcome)
					for _, i := range open[id] {
						aborted[i] = outcome == abort
					}
					delete(open, id)
				}
				for range 6 {
					for range 50 {
						switch id, n := random.Int64N(3), random.IntN(10); {
						case n < 6:
							text := fmt.Sprint("k", random.IntN(30), []string{"", fmt.Sprint("=", len(written))}[min(n, 1)])
							r.transact(id, text)
							open[id], written = append(open[id], len(written)), append(written, text)
						case n < 9:
							decide(id)
						default:
							r.Commit()
							r.clean()
						}
					}
					for _, id := range slices.Sorted(maps.Keys(open)) {
						decide(id)
					}
					r.seal()
					r.clean()
					r.Restart()
					var want []string
					for i, text := range written {
						if !aborted[i] {
							want = append(want, text)
						}
					}
					replica := newRig(t, seed)
					Must(t, replica.AppendReplicated(slices.Concat(r.Batches()...), 0))
					EqualList(t, "a new replica's producers", replica.Producers(), r.Producers()...)
					for _, l := range []*rig{r, replica} {
						Equal(t, "the state", stateOf(strings.Fields(l.committed())), stateOf(want))
					}
				}
			}, fmt.Sprint("log.cleaner.dedupe.buffer.size=", []int{1024, 1 << 20}[seed%2]))
		})
	}
}

// stateOf plays records, with or without offsets, into a table.
func stateOf(records []string) string {
	state := map[string]string{}
	for _, text := range records {
		if key, value, ok := strings.Cut(text[strings.Index(text, ":")+1:], "="); ok {
			state[key] = value
		} else {
			delete(state, key)
		}
	}
	return fmt.Sprint(state)
}
