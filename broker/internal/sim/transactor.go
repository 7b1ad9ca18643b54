package sim

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/internal/history"
	"github.com/ottla-dev/ottla/protocol/record"
)

const (
	transactionTimeout = 2 * time.Second
	// lateness is more than a request that got no answer can still be under way.
	lateness = 15 * time.Second
)

// An application is a transactional id, and a group of the same name whose offset its
// transactions advance. Several instances may compete for it.
type application struct {
	name string

	mu    sync.Mutex
	inits []*time.Time // until when each InitProducerId might take effect
}

// beginInit notes an InitProducerId, and returns the function that notes its end.
func (a *application) beginInit() (end func(answered bool)) {
	until := new(time.Now().Add(lateness))
	a.mu.Lock()
	defer a.mu.Unlock()
	a.inits = append(a.inits, until)
	return func(answered bool) {
		a.mu.Lock()
		defer a.mu.Unlock()
		if answered {
			*until = time.Now()
		}
	}
}

// initsSince counts those that might have taken effect after the given time.
func (a *application) initsSince(since time.Time) (n int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, until := range a.inits {
		if until.After(since) {
			n++
		}
	}
	return n
}

// A transactor is one instance of an application, from its InitProducerId until it is fenced,
// crashes or loses track. It reads the application's offset, writes records and commits the next
// offset, as a stream processor does.
type transactor struct {
	*client
	work  *workload
	app   *application
	bumps bool // transaction.version 2: the broker adds partitions, and every end bumps the epoch

	born      time.Time // when the InitProducerId that succeeded was sent
	producer  record.Producer
	sequences map[history.Key]int32

	current history.Transaction
	began   time.Time
	added   []history.Key
	// Under the old protocol, strays says that some request to a coordinator may still arrive, and
	// exposed that it may be one which would end, or write to, a later transaction.
	strays, exposed bool
}

// transact runs one instance after another. A rival shows up only now and then, and not for long.
func (w *workload) transact(c *client, app *application, bumps, rival bool) {
	gap, life := pace, 20
	if rival {
		gap, life = 4*time.Second, 2
	}
	for c.rest(gap) {
		t := &transactor{client: c, work: w, app: app, bumps: bumps, sequences: map[history.Key]int32{}}
		for ok := t.init() == nil; ok; {
			ok = t.run() && c.rest(pick(c.random, 0, pace)) && c.random.IntN(life) > 0
		}
	}
}

// run is one transaction. It reports whether the instance can go on to another.
func (t *transactor) run() bool {
	from, err := t.position()
	if err != nil {
		return false
	}
	if last := t.current; last.Outcome == history.OK && from < last.To && !t.exposed {
		// The history would show this only if the transaction that begins here were committed too.
		t.failf("%s: %s found its offset stable at %d, but %v had committed %d", history.StaleRead, t.name, from, last, last.To)
	}
	if t.exposed {
		t.current.Exposed = true // its stray request may join the one that begins here
		t.history.End(t.current)
	}
	t.began, t.added = time.Now(), nil
	t.current = history.Transaction{
		ID: t.work.lastValue.Add(1), Process: t.name, Outcome: history.Failed, Exposed: t.exposed,
		Input: t.app.name, From: from, To: from + 1 + t.random.Int64N(3),
	}
	defer func(producer record.Producer) {
		t.logger.Info("a transaction is over", "client", t.name, "began", t.began.Format(history.Clock),
			"id", t.current.ID, "producer", producer.ID, "epoch", producer.Epoch, "bumps", t.bumps,
			"outcome", t.current.Outcome, "err", err)
		t.history.End(t.current)
	}(t.producer)

	err = t.write()
	if t.random.IntN(30) == 0 {
		t.rest(transactionTimeout) // a stall, which the coordinator may cut short
	}
	switch choice := t.random.IntN(20); {
	case err != nil:
		// Only a new epoch clears up a sequence number whose fate is unknown.
		return t.sound(err) && t.end(false) == nil && t.bumps
	case choice == 0:
		return false // a crash
	case choice < 5:
		return t.end(false) == nil
	}
	t.current.Outcome, t.current.Ending = history.Unknown, time.Now()
	err = t.end(true)
	if err != nil {
		return false
	}
	t.current.Outcome = history.OK
	t.work.serve(t.app.name, t.began)
	if t.plan.transactionPlace(t.app.name).index > 0 {
		t.count(laterCoordinatorCommits)
	}
	return true
}

func (t *transactor) write() error {
	places := []place{{journalTopic, t.random.Int32N(2)}}
	for range t.random.IntN(4) {
		places = append(places, pick(t.random,
			place{journalTopic, 0}, place{journalTopic, 1}, place{tableTopic, 0}, place{churnTopic, 0}))
	}
	for _, at := range places {
		if err := t.send(at); err != nil {
			return err
		}
		t.rest(pick(t.random, 0, 0, pace/2))
	}
	return t.sendOffset()
}

// send writes one batch, and repeats it until it knows the answer or gives up.
func (t *transactor) send(at place) error {
	r, ok := t.route(at)
	if !ok {
		return kerr.LeaderNotAvailable
	}
	if err := t.addPartition(r); err != nil {
		return err
	}
	if at.topic == churnTopic && !t.bumps {
		return nil // the old protocol names topics, so the batch could land in the next one of that name
	}
	producer := t.producer
	producer.BaseSequence = t.sequences[r.key]
	s := t.work.newSend(t.client, r, &producer)
	t.sequences[r.key] = s.batch.LastSequence() + 1

	var answer receipt
	err := t.retry(func() error {
		if now, ok := t.route(at); ok && now.key == r.key {
			r = now
		}
		answer = t.produceTransactional(r, s.batch)
		return answer.err
	})
	switch {
	case at.topic == churnTopic: // its readers see aborted records too, and it may be gone by the end
		t.finish(s.Op, history.Unknown)
	case err != nil:
		s.Transaction = t.current.ID
		t.finish(s.Op, history.Unknown)
	default:
		s.Transaction = t.current.ID
		t.work.finishSend(t.client, s, answer)
	}
	return err
}

// retry repeats a step for as long as a real client might.
func (t *transactor) retry(step func() error) error {
	for {
		err := step()
		again := mayRetry(err) || errors.Is(err, kerr.ConcurrentTransactions)
		if !again || t.random.IntN(8) == 0 || !t.rest(pace/2) {
			return err
		}
	}
}

// fencing lists the errors that end an instance.
func fencing() []error {
	return []error{kerr.ProducerFenced, kerr.InvalidProducerEpoch, kerr.InvalidTxnState}
}

// sound reports whether the instance survives an error.
func (t *transactor) sound(err error) bool {
	return !slices.ContainsFunc(fencing(), func(e error) bool { return errors.Is(err, e) })
}

// judge is check for a transaction's requests. Being fenced is fatal to an application, so there
// must be a reason for it: a rival, a timeout or a stray request.
func (t *transactor) judge(api string, code int16, expected ...error) error {
	expected = append(expected, kerr.ConcurrentTransactions)
	if t.app.initsSince(t.born) > 1 || time.Since(t.began) >= transactionTimeout || t.strays {
		expected = append(append(expected, fencing()...), kerr.TransactionAbortable)
	}
	return t.check(api, code, expected...)
}
