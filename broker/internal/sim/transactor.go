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
	// maxRequestDelay is longer than a request that got no answer can still be in flight.
	maxRequestDelay = 15 * time.Second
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
	until := new(time.Now().Add(maxRequestDelay))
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

// initsSince counts the InitProducerId requests that might have taken effect after the given time.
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

// A transactor is one instance of an application. It lasts from its InitProducerId until it is fenced,
// crashes, or meets an error that it cannot abort from. Like a stream processor, it reads the
// application's offset, writes records, and commits the next offset in the same transaction.
type transactor struct {
	*client
	work *workload
	app  *application
	// transactionV2 selects transaction.version 2 (KIP-890), in which the broker adds the partitions and
	// every EndTxn bumps the producer epoch.
	transactionV2 bool

	initSentAt time.Time // when the InitProducerId that succeeded was sent
	producer   record.Producer
	sequences  map[history.Key]int32

	current history.Transaction
	began   time.Time
	added   []history.Key
	// lateRequest is set, under the old protocol only, if some request to a coordinator may still arrive.
	lateRequest bool
	// exposed is set if that request may be an EndTxn or a TxnOffsetCommit. It would then end, or write
	// to, a later transaction of the same producer epoch.
	exposed bool
}

// An instanceRole says how an application's instances are scheduled.
type instanceRole int

const (
	// mainInstance is restarted at once, and runs many transactions.
	mainInstance instanceRole = iota
	// rivalInstance starts only now and then, fences the main instance, and runs a few transactions.
	rivalInstance
)

// transact runs one instance of an application after another.
func (w *workload) transact(c *client, app *application, transactionV2 bool, role instanceRole) {
	gap, meanTransactions := pace, 20
	if role == rivalInstance {
		gap, meanTransactions = 4*time.Second, 2
	}
	for c.sleepAbout(gap) {
		t := &transactor{client: c, work: w, app: app, transactionV2: transactionV2, sequences: map[history.Key]int32{}}
		for ok := t.init() == nil; ok; {
			ok = t.run() && c.sleepAbout(pick(c.random, 0, pace)) && c.random.IntN(meanTransactions) > 0
		}
	}
}

// run is one transaction. It reports whether the instance can go on to another.
func (t *transactor) run() bool {
	from, err := t.stableOffset()
	if err != nil {
		return false
	}
	if last := t.current; last.Outcome == history.OK && from < last.To && !t.exposed {
		// The history would show this only if the transaction that begins here were committed too.
		t.failf("%s: %s found its offset stable at %d, but %v had committed %d", history.StaleRead, t.name, from, last, last.To)
	}
	if t.exposed {
		t.current.SharesEpoch = true // its late request may affect the transaction that begins here
		t.history.End(t.current)
	}
	t.began, t.added = time.Now(), nil
	t.current = history.Transaction{
		ID: t.work.lastValue.Add(1), Process: t.name, Outcome: history.Failed, SharesEpoch: t.exposed,
		Input: t.app.name, From: from, To: from + 1 + t.random.Int64N(3),
	}
	defer func(producer record.Producer) {
		t.logger.Info("a transaction is over", "client", t.name, "began", t.began.Format(history.Clock),
			"id", t.current.ID, "producer", producer.ID, "epoch", producer.Epoch, "bumps", t.transactionV2,
			"outcome", t.current.Outcome, "err", err)
		t.history.End(t.current)
	}(t.producer)

	err = t.write()
	if t.random.IntN(30) == 0 {
		t.sleepAbout(transactionTimeout) // long enough that the coordinator may abort the transaction
	}
	switch choice := t.random.IntN(20); {
	case err != nil:
		// The partition may or may not have taken the failed batch's sequence numbers. Only a new producer
		// epoch resolves that, and only transaction.version 2 gets one by aborting.
		if isFencing(err) {
			return false
		}
		abortErr := t.end(abortTransaction)
		return abortErr == nil && t.transactionV2
	case choice == 0:
		return false // a crash
	case choice < 5:
		return t.end(abortTransaction) == nil
	}
	t.current.Outcome, t.current.Ending = history.Unknown, time.Now()
	err = t.end(commitTransaction)
	if err != nil {
		return false
	}
	t.current.Outcome = history.OK
	t.work.noteSuccess(t.app.name, t.began)
	if t.plan.transactionPartition(t.app.name).index > 0 {
		t.count(laterCoordinatorCommits)
	}
	return true
}

func (t *transactor) write() error {
	tps := []topicPartition{{journalTopic, t.random.Int32N(2)}}
	for range t.random.IntN(4) {
		tps = append(tps, pick(t.random,
			topicPartition{journalTopic, 0}, topicPartition{journalTopic, 1},
			topicPartition{tableTopic, 0}, topicPartition{churnTopic, 0}))
	}
	for _, tp := range tps {
		if err := t.send(tp); err != nil {
			return err
		}
		t.sleepAbout(pick(t.random, 0, 0, pace/2))
	}
	return t.sendOffset()
}

// send writes one batch, and repeats it until it knows the answer or gives up.
func (t *transactor) send(tp topicPartition) error {
	r, ok := t.route(tp)
	if !ok {
		return kerr.LeaderNotAvailable
	}
	if err := t.addPartition(r); err != nil {
		return err
	}
	if tp.topic == churnTopic && !t.transactionV2 {
		return nil // the old protocol names topics, so the batch could land in the next one of that name
	}
	producer := t.producer
	producer.BaseSequence = t.sequences[r.key]
	s := t.work.newSend(t.client, r, &producer)
	t.sequences[r.key] = s.batch.LastSequence() + 1

	var answer produceResult
	err := t.retry(func() error {
		if now, ok := t.route(tp); ok && now.key == r.key {
			r = now
		}
		answer = t.produceTransactional(r, s.batch)
		return answer.err
	})
	switch {
	case tp.topic == churnTopic: // its readers see aborted records too, and it may be gone by the end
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
		if !again || t.random.IntN(8) == 0 || !t.sleepAbout(pace/2) {
			return err
		}
	}
}

// fencingErrors lists the errors that end an instance.
func fencingErrors() []error {
	return []error{kerr.ProducerFenced, kerr.InvalidProducerEpoch, kerr.InvalidTxnState}
}

func isFencing(err error) bool {
	return slices.ContainsFunc(fencingErrors(), func(e error) bool { return errors.Is(err, e) })
}

// checkTransactional is check for a transaction's requests. Being fenced is fatal to an application, so it
// fails the run unless a rival instance, a timeout or a late request explains it.
func (t *transactor) checkTransactional(api string, code int16, expected ...error) error {
	expected = append(expected, kerr.ConcurrentTransactions)
	if t.app.initsSince(t.initSentAt) > 1 || time.Since(t.began) >= transactionTimeout || t.lateRequest {
		expected = append(append(expected, fencingErrors()...), kerr.TransactionAbortable)
	}
	return t.check(api, code, expected...)
}
