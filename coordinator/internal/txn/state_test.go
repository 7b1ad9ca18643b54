package txn

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"pgregory.net/rapid"
)

func TestANewCoordinatorFinishesWhatWasPrepared(t *testing.T) {
	d := newDriver(t)
	p := d.begin()
	d.ok(d.add(p, 2, 1))
	d.failover()
	d.ok(d.end(p, commit))
	d.failover()
	d.advance(2 * timeout) // a decision never times out
	d.wantState("PrepareCommit")
	equal(t, d.writeMarkers(), []Decision{
		{Producer: p, Commit: true, CoordinatorEpoch: 3, Began: began, Topics: topicT(0, 1, 2)},
	})
	d.wantState("CompleteCommit")
	d.failover()
	equal(t, d.writeMarkers(), nil)
}

func TestTheNextTransactionWaitsForTheMarkersAndDoesNotBackOff(t *testing.T) {
	d := newDriver(t)
	p := d.ok(d.endAndBump(d.begin(), commit))
	next := d.add(p, 1)
	d.fails(next, errWaiting)
	d.writeMarkers()
	d.ok(next)
	open, _ := d.state.OpenPartitions(name, p)
	equal(t, open, topicT(1))
}

func TestAWaitForMarkersIsBounded(t *testing.T) {
	d := newDriver(t)
	p := d.begin()
	d.ok(d.end(p, commit))
	var waiting []*Result
	for range maxWaiting {
		waiting = append(waiting, d.add(p, 1))
	}
	d.fails(d.add(p, 1), kerr.ConcurrentTransactions)
	d.fails(waiting[0], errWaiting)
	d.advance(maxWait)
	for _, result := range waiting {
		d.fails(result, kerr.ConcurrentTransactions)
	}
	d.writeMarkers()
	d.wantState("CompleteCommit")
}

func TestATimeoutRunsFromTheStoredStartAndFences(t *testing.T) {
	d := newDriver(t)
	p := d.begin()
	d.advance(timeout - time.Second)
	d.ok(d.add(p, 1))
	d.failover()
	d.wantState("Ongoing")
	d.advance(time.Second)
	equal(t, d.writeMarkers(), []Decision{
		{Producer: Producer{p.ID, 1}, BumpsEpoch: true, CoordinatorEpoch: 2, Began: began, Topics: topicT(0, 1)},
	})
	d.fails(d.add(p, 0), kerr.ProducerFenced)
	d.fails(d.end(p, commit), kerr.ProducerFenced)
	equal(t, []int64{d.counters.Aborted.Load(), d.counters.TimedOut.Load()}, []int64{1, 1})
}

func TestAClockThatWasAheadDoesNotLengthenATimeout(t *testing.T) {
	d := newDriver(t)
	d.begin()
	d.now = d.now.Add(-time.Hour)
	d.failover()
	d.advance(timeout)
	d.wantState("PrepareAbort")
}

func TestRefusedWritesAreTriedAgainAndBumpOnce(t *testing.T) {
	d := newDriver(t)
	p := d.begin()
	d.refusal = kerr.NotEnoughReplicas
	for range 3 {
		d.fails(d.init(nobody), kerr.NotEnoughReplicas)
		d.advance(timeout)
	}
	d.refusal = nil
	d.advance(retryDelay)

	d.refusal = kerr.NotEnoughReplicas
	equal(t, d.writeMarkers()[0].Producer, Producer{p.ID, 1})
	d.wantState("PrepareAbort")
	d.refusal = nil
	d.advance(retryDelay)
	d.wantState("CompleteAbort")
	equal(t, d.writeMarkers(), nil)
}

func TestOnlyAnIdleIDExpires(t *testing.T) {
	d := newDriver(t)
	p := d.begin()
	d.ok(d.end(p, commit))
	d.advance(2 * expiration)
	d.writeMarkers()
	d.advance(expiration - time.Second)
	d.failover()
	d.wantState("CompleteCommit")
	d.advance(time.Second)
	equal(t, d.state.Describe(name).ErrorCode, kerr.TransactionalIDNotFound.Code)
	d.fails(d.add(p, 0), kerr.InvalidProducerIDMapping)
}

// fill starts producers under other ids.
func (d *driver) fill(count int) {
	d.round(func() {
		for range count {
			d.lastID++
			d.state.InitProducerID(Request{
				TransactionalID: fmt.Sprint(d.lastID), Producer: nobody, NewProducerID: d.lastID,
			}, 1, func(Result) {})
		}
	})
}

func TestANewIDPastTheLimitReplacesOnlyOneThatHasLongBeenIdle(t *testing.T) {
	d := newDriver(t)
	d.ok(d.end(d.begin(), commit)) // the oldest, but never idle
	d.advance(time.Minute)
	d.fill(maxIDs - 2)
	d.advance(time.Minute)
	d.fill(1)
	d.failover()
	d.advance(minIdle - time.Minute)
	d.fill(maxIDs - 2)
	equal(t, len(d.state.List()), maxIDs)
	equal(t, d.state.Describe("2").ErrorCode, kerr.TransactionalIDNotFound.Code)
	equal(t, d.state.Describe(fmt.Sprint(d.lastID)).State, "Empty")
	equal(t, d.state.Describe(fmt.Sprint(maxIDs)).State, "Empty")
	d.wantState("PrepareCommit")
	d.round(func() {
		d.state.InitProducerID(Request{
			TransactionalID: "one more", Producer: nobody,
		}, 1, func(r Result) { d.fails(&r, kerr.PolicyViolation) })
	})
}

func TestManyIDsExpireInBatchesThatFit(t *testing.T) {
	d := newDriver(t)
	d.maxBatchBytes = 1000
	d.fill(maxIDs)
	equal(t, len(d.state.List()), maxIDs)
	d.advance(expiration)
	equal(t, len(d.state.List()), 0)
	for _, batch := range d.log {
		equal(t, len(batch) <= d.maxBatchBytes, true)
	}
}

func TestATransactionThatFillsItsRecordCanStillEnd(t *testing.T) {
	d := newDriver(t)
	d.maxBatchBytes = 300
	p := d.startAt(reservedEpoch - 1) // whose decision has the most fields
	partition := int32(0)
	for d.add(p, partition).Err == nil {
		partition++
	}
	d.fails(d.add(p, partition), kerr.MessageTooLarge)
	d.ok(d.endAndBump(p, commit))
	equal(t, len(d.writeMarkers()[0].Topics[0].Partitions), int(partition))
}

// Whatever old and new producers send, a partition that was added gets exactly one outcome, in
// markers that fence the second protocol, and no two instances are ever given the same epoch.
func TestRandomRequestsEndEveryTransactionOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d := newDriver(t)
		known := []Producer{d.startAt(rapid.SampledFrom([]int16{0, reservedEpoch - 3}).Draw(t, "epoch"))}
		var open []int32
		var holder Producer
		var acknowledged *bool // what the holder was told of the open transaction
		some := func() Producer {
			return known[len(known)-1-rapid.IntRange(0, min(2, len(known)-1)).Draw(t, "age")]
		}
		const newInstance, sameInstance = true, false
		learn := func(result *Result, isNew bool) {
			if result.Err != nil {
				return
			}
			if isNew && slices.Contains(known, result.Producer) || result.Producer.Epoch == reservedEpoch {
				t.Fatalf("%v was given out after %v", result.Producer, known)
			}
			known = append(known, result.Producer)
		}
		// No request waits here, so that each is judged by the state that it met.
		flushMarkers := func(*rapid.T) {
			for _, decision := range d.writeMarkers() {
				slices.Sort(open)
				equal(t, decision.Topics, topicT(slices.Compact(open)...))
				equal(t, decision.Commit, acknowledged != nil && *acknowledged)
				equal(t, decision.BumpsEpoch, decision.Producer.Epoch > holder.Epoch)
				equal(t, decision.Producer.ID, holder.ID)
				open, acknowledged = nil, nil
			}
		}
		ending := func(t *rapid.T, end func(Producer, bool) *Result) *Result {
			flushMarkers(t)
			outcome := rapid.Bool().Draw(t, "commit")
			result := end(some(), outcome)
			if result.Err == nil && open != nil {
				acknowledged = &outcome
			}
			return result
		}
		t.Repeat(map[string]func(*rapid.T){
			"new instance": func(t *rapid.T) { flushMarkers(t); r := d.init(nobody); flushMarkers(t); learn(r, newInstance) },
			"bump":         func(t *rapid.T) { flushMarkers(t); r := d.init(some()); flushMarkers(t); learn(r, sameInstance) },
			"add": func(t *rapid.T) {
				flushMarkers(t)
				p, partition := some(), rapid.Int32Range(0, 3).Draw(t, "partition")
				if d.add(p, partition).Err == nil {
					equal(t, p, known[len(known)-1])
					open, holder = append(open, partition), p
				}
			},
			"end":          func(t *rapid.T) { ending(t, d.end) },
			"end and bump": func(t *rapid.T) { learn(ending(t, d.endAndBump), sameInstance) },
			"time out":     func(*rapid.T) { d.advance(timeout) },
			"failover":     func(*rapid.T) { d.failover() },
			"compact":      func(*rapid.T) { d.log = d.log[len(d.log)-1:] },
		})
		d.advance(timeout)
		flushMarkers(t)
		equal(t, open, nil)
	})
}
