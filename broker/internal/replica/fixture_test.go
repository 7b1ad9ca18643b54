package replica_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/metacache"
	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/broker/internal/replica/replicatest"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/log"
)

// maxLag is the default of replica.lag.time.max.ms.
const maxLag = 30 * time.Second

// A fixture is broker 1 and its replica of partition 0, which it leads at first.
type fixture struct {
	*replicatest.Broker
	t *testing.T
	p *replica.Partition
}

func with(t *testing.T, settings map[string]string, test func(*fixture)) {
	t.Helper()
	testkit.Bubble(t, func(t *testing.T) {
		b := replicatest.Start(t, 1, settings)
		test(&fixture{Broker: b, t: t, p: b.Replica(0)})
	})
}

// at is the fetch state of a reader that knows the current leader epoch, and gives none for its last batch.
func (f *fixture) at(offset int64) replica.FetchState {
	return replica.FetchState{LeaderEpoch: f.p.Status().State.LeaderEpoch, Offset: offset, LastEpoch: -1, Cleaned: -1}
}

func (f *fixture) read(reader replica.Reader, at replica.FetchState) (replica.Fetched, error) {
	fetched, err := f.p.Fetch(&reader, replica.Read{FetchState: at, MaxBytes: 1 << 20, SizeRule: log.AtLeastOneBatch, First: true}, time.Now())
	fetched.Records.Release()
	return fetched, err
}

func follower(id int32) replica.Reader {
	return replica.Reader{Follower: id, BrokerEpoch: 1, Limit: log.ToEnd}
}

func consumer(rack string) replica.Reader {
	return replica.Reader{Follower: -1, Limit: log.ToHighWatermark, AnyReplica: true, Rack: rack}
}

// fetch has the followers say that they hold everything below offset.
func (f *fixture) fetch(offset int64, followers ...int32) {
	f.t.Helper()
	for _, id := range followers {
		_, err := f.read(follower(id), f.at(offset))
		f.wantErr(err, nil)
	}
}

func (f *fixture) changeBroker(id int32, change func(*metadata.Broker)) {
	broker := *f.Image().Broker(id)
	change(&broker)
	f.Commit(&metadata.PutBroker{Broker: broker})
}

func (f *fixture) configure(settings map[string]string) {
	f.Commit(&metadata.UpdateTopic{ID: replicatest.TopicID(), Settings: settings})
}

func (f *fixture) wantErr(got, want error) {
	f.t.Helper()
	if !errors.Is(got, want) {
		f.t.Fatalf("got error %v, want %v", got, want)
	}
}

func (f *fixture) wantHighWatermark(want int64) {
	f.t.Helper()
	if got := f.p.Status().HighWatermark; got != want {
		f.t.Fatalf("the high watermark is %d, want %d", got, want)
	}
}

func (f *fixture) wantAcksSatisfied(pending replica.PendingWrite) {
	f.t.Helper()
	if got, err := f.p.AcksSatisfied(pending); !got || err != nil {
		f.t.Fatalf("AcksSatisfied = %v, %v; want true", got, err)
	}
}

func (f *fixture) wantStillPending(pending replica.PendingWrite) {
	f.t.Helper()
	if got, err := f.p.AcksSatisfied(pending); got || err != nil {
		f.t.Fatalf("AcksSatisfied = %v, %v; want false", got, err)
	}
}

// wantProposals compares the ISRs proposed since the last call, written as by fmt.
func (f *fixture) wantProposals(want string) {
	f.t.Helper()
	if got, _ := f.Requests(); fmt.Sprint(got) != want {
		f.t.Fatalf("proposed %v, want %s", got, want)
	}
}

func (f *fixture) wantResignations(want string) {
	f.t.Helper()
	if _, got := f.Requests(); fmt.Sprint(got) != want {
		f.t.Fatalf("resigned (damaged?) %v, want %s", got, want)
	}
}

// later runs wait on another goroutine, until it blocks, and returns where its result will be.
func later(wait func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- wait() }()
	synctest.Wait()
	return result
}

func (f *fixture) restartOptions() replica.Options {
	return replica.Options{
		Metadata: metacache.New(f.Config()), Logger: slog.New(slog.DiscardHandler), Logs: f.Logs, Controller: f.Broker,
		FetchFromLeader: f.FetchCommitted, FetchFromReplica: f.FetchCommitted,
	}
}

// restart has a new manager of the same logs act on its first metadata.
func (f *fixture) restart() {
	m := replica.New(f.restartOptions())
	f.t.Cleanup(m.Close)
	m.Apply(f.Image())
	// A request to be reinstated is repeated until the test commits it.
	ctx, cancel := context.WithTimeout(f.t.Context(), 2*time.Second)
	defer cancel()
	_ = m.AwaitStarted(ctx)
}
