package txn

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/shard"
	"github.com/ottla-dev/ottla/protocol/record"
)

const (
	name          = "payments"
	timeout       = time.Minute
	expiration    = 24 * time.Hour
	maxIDs        = 200
	maxWait       = time.Second
	commit, abort = true, false
)

var nobody = Producer{None, None}

// tester is what testing.T and rapid.T share.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

// A driver stands in for the shard runtime, with no goroutines and a clock of its own. After every
// round it requires the state to equal a replay of the log.
type driver struct {
	tester
	now           time.Time
	maxBatchBytes int
	refusal       error
	leaderEpoch   int32
	lastID        int64
	counters      Counters

	log      []record.Batch
	launched []shard.Task
	written  []Decision
	env      *shard.Env
	state    *State
}

func newDriver(t tester) *driver {
	d := &driver{tester: t, now: time.UnixMilli(began), maxBatchBytes: 1 << 20}
	d.failover()
	return d
}

func (d *driver) load(env *shard.Env) *State {
	s := New(env, slog.New(slog.DiscardHandler), Options{
		Expiration: expiration, MaxIDs: maxIDs, Counters: &d.counters,
		WriteMarkers: func(_ context.Context, decision Decision) { d.written = append(d.written, decision) },
	})
	for _, batch := range d.log {
		if err := s.Replay(batch); err != nil {
			d.Fatalf("replay: %v", err)
		}
	}
	return s
}

func (d *driver) failover() {
	d.env, d.launched = &shard.Env{}, nil
	d.leaderEpoch++
	d.state = d.load(d.env)
	d.round(d.state.Start)
}

func (d *driver) round(op func()) {
	d.Helper()
	d.env.Begin(shard.Round{Now: d.now, MaxBatchBytes: d.maxBatchBytes, Refusal: d.refusal})
	op()
	d.env.FireTimers()
	batches, _ := d.env.Drain()
	d.log, d.launched = append(d.log, batches...), append(d.launched, d.env.DrainTasks()...)
	if live, replayed := storedBy(d.state), storedBy(d.load(&shard.Env{})); !reflect.DeepEqual(live, replayed) {
		d.Fatalf("the state is %+v, but its log gives %+v", live, replayed)
	}
}

func storedBy(s *State) map[string]txnMetadata {
	all := map[string]txnMetadata{}
	for id, e := range s.entries {
		all[id] = e.metadata
	}
	return all
}

func (d *driver) advance(by time.Duration) {
	d.now = d.now.Add(by)
	d.round(func() {})
}

// writeMarkers runs the tasks that have been launched, and returns what they wrote.
func (d *driver) writeMarkers() []Decision {
	tasks := d.launched
	d.launched, d.written = nil, nil
	for _, task := range tasks {
		task.Run(context.Background(), d.leaderEpoch)
		d.round(task.Done)
	}
	return d.written
}

var errWaiting = errors.New("no answer yet")

// ask makes a request, and supplies a producer id if it wants one. The result is errWaiting until
// it is answered.
func (d *driver) ask(p Producer, op func(Request, func(Result))) *Result {
	d.Helper()
	result := &Result{Err: errWaiting}
	req := Request{TransactionalID: name, Producer: p, Deadline: d.now.Add(maxWait), NewProducerID: None}
	var reply func(Result)
	reply = func(r Result) {
		switch {
		case !errors.Is(result.Err, errWaiting):
			d.Fatalf("answered %v and then %v", *result, r)
		case errors.Is(r.Err, ErrNeedsProducerID) && req.NewProducerID == None:
			d.lastID++
			req.NewProducerID = d.lastID
			op(req, reply)
		default:
			*result = r
		}
	}
	d.round(func() { op(req, reply) })
	return result
}

func (d *driver) init(p Producer) *Result {
	return d.ask(p,
		func(req Request, reply func(Result)) {
			d.state.InitProducerID(req, int32(timeout.Milliseconds()), reply)
		})
}

func (d *driver) add(p Producer, partitions ...int32) *Result {
	return d.ask(p,
		func(req Request, reply func(Result)) { d.state.AddPartitions(req, topicT(partitions...), reply) })
}

func (d *driver) end(p Producer, outcome bool) *Result {
	return d.ask(p, func(req Request, reply func(Result)) { d.state.End(req, outcome, reply) })
}

func (d *driver) endAndBump(p Producer, outcome bool) *Result {
	return d.ask(p, func(req Request, reply func(Result)) { d.state.EndAndBump(req, outcome, reply) })
}

func topicT(partitions ...int32) []Topic { return []Topic{{Topic: "t", Partitions: partitions}} }

// startAt gives the id to a producer at the given epoch, without the requests that would lead there.
func (d *driver) startAt(epoch int16) Producer {
	d.lastID++
	v := txnMetadata(kmsg.NewTxnMetadataValue())
	v.Version, v.ProducerID, v.ProducerEpoch = valueVersion, d.lastID, epoch
	d.round(func() { d.state.resetToEmpty(&entry{id: name}, v, None, int32(timeout.Milliseconds())) })
	return v.producer()
}

// begin returns a new producer with partition 0 in its transaction.
func (d *driver) begin() Producer {
	p := d.ok(d.init(nobody))
	d.ok(d.add(p, 0))
	return p
}

func (d *driver) ok(result *Result) Producer {
	d.Helper()
	d.fails(result, nil)
	return result.Producer
}

func (d *driver) fails(result *Result, want error) {
	d.Helper()
	if !errors.Is(result.Err, want) {
		d.Fatalf("got %v, want %v", result.Err, want)
	}
}

func (d *driver) wantState(want string) {
	d.Helper()
	equal(d, d.state.Describe(name).State, want)
}

func equal[T any](t tester, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

// began is where a driver's clock starts, in Unix milliseconds.
const began = 1_893_456_000_000
