package txn

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
)

func TestANewInstanceGetsItsEpochOnceTheOldTransactionIsAborted(t *testing.T) {
	d := newDriver(t)
	old := d.begin()
	next := d.init(nobody)
	d.fails(next, errWaiting)
	equal(t, d.writeMarkers(), []Decision{
		{Producer: Producer{old.ID, 1}, BumpsEpoch: true, CoordinatorEpoch: 1, Began: began, Topics: topicT(0)},
	})
	equal(t, d.ok(next), Producer{old.ID, 2})
	d.fails(d.init(old), kerr.ProducerFenced)
}

func TestAFencedProducerCannotClaimTheEpochOfItsAbort(t *testing.T) {
	d := newDriver(t)
	old := d.begin()
	d.init(nobody)
	d.failover() // the new instance will ask again
	d.writeMarkers()
	d.fails(d.init(old), kerr.ProducerFenced)
	d.fails(d.endAndBump(old, abort), kerr.ProducerFenced)
}

func TestANewInstanceLetsAPreparedCommitFinish(t *testing.T) {
	d := newDriver(t)
	d.ok(d.end(d.begin(), commit))
	next := d.init(nobody)
	equal(t, d.writeMarkers()[0].Commit, true)
	equal(t, d.ok(next).Epoch, 1)
}

func TestARetriedBumpGetsTheSameAnswerFromANewCoordinator(t *testing.T) {
	d := newDriver(t)
	first := d.ok(d.init(nobody))
	second := d.ok(d.init(first))
	d.failover()
	equal(t, d.ok(d.init(first)), second)

	// Once the new epoch is in use, a copy of the request can only be a stray one.
	d.ok(d.add(second, 0))
	d.fails(d.init(first), kerr.ProducerFenced)
	d.wantState("Ongoing")
}

func TestARetriedEndWaitsAndThenSucceeds(t *testing.T) {
	d := newDriver(t)
	p := d.begin()
	next := d.ok(d.endAndBump(p, commit))
	d.failover()
	retry, reversal := d.endAndBump(p, commit), d.endAndBump(p, abort)
	d.writeMarkers()
	equal(t, d.ok(retry), next)
	d.fails(reversal, kerr.InvalidTxnState)
	equal(t, d.counters.Committed.Load(), 1)
}

func TestARepeatedEndOfTheFirstProtocolDoesNotWaitIntoTheNextTransaction(t *testing.T) {
	d := newDriver(t)
	p := d.begin()
	d.ok(d.end(p, commit))
	next := d.add(p, 1)
	d.ok(d.end(p, commit))
	d.fails(d.end(p, abort), kerr.InvalidTxnState)
	d.writeMarkers()
	d.ok(next)
	d.wantState("Ongoing")
}

func TestAWriteIsNotVerifiedOnceItsTransactionIsDecided(t *testing.T) {
	d := newDriver(t)
	p := d.begin()
	d.ok(d.end(p, abort))
	open, err := d.state.OpenPartitions(name, p)
	equal(t, err, nil)
	equal(t, Contains(open, "t", 0), false)
}

func TestAnExhaustedEpochMovesToANewProducerID(t *testing.T) {
	timedOut := func(d *driver) { d.advance(timeout) }
	for what, c := range map[string]struct {
		before  func(*driver)
		request func(*driver, Producer) *Result
		commits bool
	}{
		"commit": {request: func(d *driver, p Producer) *Result {
			return d.endAndBump(p, commit)
		}, commits: true},
		"abort": {request: func(d *driver, p Producer) *Result { return d.endAndBump(p, abort) }},
		"bump":  {request: (*driver).init},
		"abort after a timeout": {
			before: timedOut, request: func(d *driver, p Producer) *Result {
				return d.endAndBump(p, abort)
			},
		},
		"bump after a timeout": {before: timedOut, request: (*driver).init},
	} {
		t.Run(what, func(t *testing.T) {
			d := newDriver(t)
			old := d.startAt(reservedEpoch - 1)
			d.ok(d.add(old, 0))
			if c.before != nil {
				c.before(d)
			}
			result := c.request(d, old)
			equal(t, d.writeMarkers(), []Decision{{
				Producer: Producer{old.ID, reservedEpoch}, Commit: c.commits, BumpsEpoch: true,
				CoordinatorEpoch: 1, Began: began, Topics: topicT(0),
			}})
			next := Producer{old.ID + 1, 0}
			equal(t, d.ok(result), next)
			d.failover()
			equal(t, d.ok(c.request(d, old)), next)
			d.fails(d.add(old, 0), kerr.InvalidProducerIDMapping)
			d.ok(d.add(next, 0))
		})
	}
}

func TestANewInstanceAtTheLastEpochGetsANewProducerID(t *testing.T) {
	d := newDriver(t)
	old := d.startAt(reservedEpoch - 1)
	d.ok(d.add(old, 0))
	next := d.init(nobody)
	equal(t, d.writeMarkers()[0].Producer, Producer{old.ID, reservedEpoch})
	equal(t, d.ok(next), Producer{old.ID + 1, 0})
	d.fails(d.init(old), kerr.ProducerFenced)
}

func TestTheNewProducerIDMayBeginBeforeTheOldOnesMarkersAreWritten(t *testing.T) {
	d := newDriver(t)
	old := d.startAt(reservedEpoch - 1)
	d.ok(d.add(old, 0))
	next := d.ok(d.endAndBump(old, commit))
	d.failover()
	added := d.add(next, 1)
	d.writeMarkers()
	d.ok(added)
}
