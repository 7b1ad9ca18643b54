package machine

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/group/offsets"
)

const producers = 3

var quiet = slog.New(slog.DiscardHandler)

func TestMemoryEqualsReplayOfCompactedLog(t *testing.T) {
	stableSeen := 0
	for seed := range uint64(40) {
		w := newWorkload(t, seed)
		for step := range 300 {
			w.step()
			w.checkInvariants()
			if step%5 == 0 {
				stableSeen += w.checkReplay()
			}
			if t.Failed() {
				t.Fatalf("seed %d, step %d", seed, step)
			}
		}
	}
	if stableSeen < 100 {
		t.Errorf("only %d stable groups were compared", stableSeen)
	}
}

func TestEverythingEndsOnceClientsAreGone(t *testing.T) {
	for seed := range uint64(50) {
		w := newWorkload(t, seed)
		for range 200 {
			w.step()
		}
		w.commitsPaused, w.refusal = false, nil
		w.release(nil)
		for producerID := range int64(producers) {
			w.endTransaction(1+producerID, commitMarker)
		}
		w.advance(time.Hour)
		if w.unanswered != 0 {
			t.Fatalf("seed %d: %d requests were never answered", seed, w.unanswered)
		}
		w.advance(w.settings.Retention + time.Hour)
		if at, ok := w.env.NextDeadline(); ok || len(w.state.List()) > 0 {
			t.Fatalf("seed %d: left with groups %v and a timer at %v", seed, w.state.List(), at)
		}
		w.checkInvariants()
		w.failover()
		if len(w.state.List()) > 0 {
			t.Fatalf("seed %d: a replay brought back %v", seed, w.state.List())
		}
	}
}

func TestSameRequestsWriteSameLog(t *testing.T) {
	for seed := range uint64(10) {
		a, b := newWorkload(t, seed), newWorkload(t, seed)
		for range 300 {
			a.step()
			b.step()
		}
		if !reflect.DeepEqual(a.log, b.log) {
			t.Fatalf("seed %d: logs of %d and %d records differ", seed, len(a.log), len(b.log))
		}
	}
}

// A workload is clients that mostly follow the protocol, amid faults.
type workload struct {
	*driver
	random     *rand.Rand
	clients    []*client
	unanswered int
}

func newWorkload(t testing.TB, seed uint64) *workload {
	w := &workload{driver: newDriver(t, quiet), random: rand.New(rand.NewPCG(seed, 0))}
	w.settings.Classic.InitialRebalanceDelay = pick(w, 0, 0, 3*time.Second)
	w.settings.Classic.MaxSize = pick(w, 2, 100, 100)
	w.maxBatchBytes = pick(w, 400, 1<<20, 1<<20)
	w.failover()
	for i, instance := range []*string{nil, nil, new("x"), new("x"), nil, new("y")} {
		w.clients = append(w.clients, &client{
			name: string(rune('a' + i)), group: fmt.Sprint("g", i/4), instanceID: instance, generation: -1,
		})
	}
	return w
}

func pick[T any](w *workload, choices ...T) T { return choices[w.random.IntN(len(choices))] }

// expect counts a request, and returns what to call with its one answer.
func (w *workload) expect() func() {
	w.unanswered++
	answered := false
	return func() {
		if answered {
			w.t.Error("a request was answered twice")
		}
		answered = true
		w.unanswered--
	}
}

func (w *workload) step() {
	c, topic := pick(w, w.clients...), pick(w, "t", "u")
	switch n := w.random.IntN(100); {
	case n < 25:
		if w.random.IntN(8) == 0 {
			c.memberID = ""
		}
		req := c.joinRequest(pick(w, []string{"range"}, []string{"range", "sticky"},
			[]string{"sticky", "range", "sticky"}, []string{"sticky"}), []string{pick(w, "t", "t", "u")})
		req.Version = pick[int16](w, 3, 5, 9)
		req.RebalanceTimeoutMillis = pick[int32](w, 0, 5_000, 5_000, 20_000, 600_000, -1)
		answered := w.expect()
		w.join(c, req, func(*kmsg.JoinGroupResponse) { answered() })
	case n < 50:
		w.sync(c)
	case n < 56:
		_ = w.heartbeat(c)
	case n < 60:
		w.leave(c)
	case n < 65:
		sender := pick(w, c, &client{group: pick(w, "g0", "g1", "g2"), generation: -1})
		_ = w.stage(sender, 1+w.random.Int64N(producers),
			offsets.Offset{Topic: topic, Partition: w.random.Int32N(2), Offset: w.random.Int64N(99)})
	case n < 69:
		w.endTransaction(1+w.random.Int64N(producers), pick(w, true, true, false))
	case n < 76:
		sender := pick(w, c, &client{group: pick(w, "g0", "g1", "g2"), generation: -1})
		_ = w.commit(sender, pick(w, 0, 0, time.Hour),
			offsets.Offset{
				Topic: topic, Partition: w.random.Int32N(4), Offset: w.random.Int64N(99),
				LeaderEpoch: 7,
			},
			offsets.Offset{Topic: "t", Partition: w.random.Int32N(4), Metadata: "note"})
	case n < 79:
		w.deleteOffset(c.group, topic, w.random.Int32N(4))
	case n < 81:
		w.round(func() { _ = w.state.Delete(pick(w, "g0", "g1", "g2")) })
	case n < 90:
		w.advance(pick(w, time.Second, time.Second, 4*time.Second, 4*time.Second, 7*time.Second,
			7*time.Second, time.Minute, 13*time.Hour))
	default:
		w.fault(topic)
	}
}

func (w *workload) sync(c *client) {
	req, answered := w.syncRequest(c), w.expect()
	w.round(func() {
		w.state.Classic.Sync(req, func(resp *kmsg.SyncGroupResponse) {
			answered()
			if resp.ErrorCode != 0 {
				return
			}
			stored := w.classicGroup(c.group).Snapshot()
			isStored := slices.ContainsFunc(stored.Members, func(m kmsg.GroupMetadataValueMember) bool {
				return m.MemberID == req.MemberID && slices.Equal(m.Assignment, resp.MemberAssignment)
			})
			if !isStored || stored.Generation != req.Generation {
				w.t.Errorf("%s got assignment %q, which is not stored", c.name, resp.MemberAssignment)
			}
		})
	})
}

func (w *workload) fault(topic string) {
	switch w.random.IntN(5) {
	case 0:
		w.refusal = pick[error](w, nil, nil, kerr.NotEnoughReplicas)
	case 1, 2:
		w.commitsPaused = pick(w, false, true)
		w.release(pick(w, nil, context.DeadlineExceeded))
	case 3:
		left := w.deleteTopic(topic)
		if pick(w, true, true, false) {
			w.createTopic(topic)
		}
		w.round(func() { w.state.TopicNamesReleased(left) })
	case 4:
		w.unanswered = 0 // the runtime answers these
		w.log = w.compact(w.log)
		w.failover()
	}
}

// compact drops a random choice of what the cleaner may, below the first open transaction: an
// aborted record, one with a later one for its key, a tombstone with no earlier one left, and a
// marker with nothing left of its transaction.
func (w *workload) compact(log []entry) (kept []entry) {
	stable, aborted, ends := len(log), map[int]bool{}, map[int64]entry{}
	for i, e := range slices.Backward(log) {
		switch end, ended := ends[e.producerID]; {
		case e.marker != nil:
			ends[e.producerID] = e
		case ended:
			aborted[i] = !end.marker.Commit
		case e.producerID != 0:
			stable = i
		}
	}
	last, present, open := map[string]int{}, map[string]bool{}, map[int64]bool{}
	for i, e := range log[:stable] {
		if !aborted[i] {
			last[string(e.Key)] = i
		}
	}
	eagerness := w.random.Float64() * 1.2
	for i, e := range log[:stable] {
		removable := aborted[i] || i < last[string(e.Key)] || e.Value == nil && !present[string(e.Key)]
		if e.marker != nil {
			removable = !open[e.producerID]
		}
		if !removable || w.random.Float64() > eagerness {
			kept, present[string(e.Key)], open[e.producerID] = append(kept, e), true, e.marker == nil
		}
	}
	return append(kept, log[stable:]...)
}

// checkReplay returns how many stable groups it compared.
func (w *workload) checkReplay() (stableSeen int) {
	replayer := *w.driver
	replayer.log, replayer.refusal = w.compact(w.log), kerr.NotEnoughReplicas
	replayer.failover()
	if live, replayed := w.durable(), replayer.durable(); live != replayed {
		w.t.Errorf("in memory:\n%s\nreplayed:\n%s", live, replayed)
	}
	for _, g := range w.state.List() {
		if g.GroupState != "Stable" {
			continue
		}
		stableSeen++
		if live, replayed := w.classicGroup(g.Group).String(), replayer.classicGroup(g.Group).String(); live != replayed {
			w.t.Errorf("in memory:\n%s\nreplayed:\n%s", live, replayed)
		}
	}
	return stableSeen
}

func (d *driver) durable() string {
	text := d.state.Offsets().String()
	for g := range d.state.All() {
		if c := d.classicGroup(g.ID); c != nil && c.Stored() {
			text += fmt.Sprintf("\n%s %x", g.ID, c.Snapshot().AppendTo(nil))
		}
	}
	return text
}
