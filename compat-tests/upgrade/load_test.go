package upgrade

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
)

const (
	orders     = "orders" // for the idempotent producer
	ledger     = "ledger" // for the transactions
	escrow     = "escrow" // for the one transaction that stays open throughout
	partitions = 3
)

// A load is the clients that run through a whole test: an idempotent producer, a transactional one,
// and one that commits offsets. Each remembers what was acknowledged to it.
type load struct {
	*fixture
	writer *drive.Writer
	open   *kgo.Client
	stop   context.CancelFunc
	loops  sync.WaitGroup

	// These count the acknowledged steps of the two loops.
	transactions, commits atomic.Int64

	// The loops own these until they have stopped.
	outcomes  []outcome        // by number of the transaction
	committed map[string]int64 // by group
}

type outcome int

const (
	unknown outcome = iota // the client was not told
	committed
	aborted
)

func (f *fixture) startLoad() *load {
	for _, topic := range []string{orders, ledger, escrow} {
		f.own.CreateTopic(topic, partitions, nil)
	}
	l := &load{fixture: f, committed: map[string]int64{}}
	l.writer = f.own.StartWriter(orders, 0, 5*time.Millisecond)

	l.open = drive.Franz(f.t, f.Cluster, kgo.TransactionalID("escrow"), kgo.TransactionTimeout(15*time.Minute))
	f.must(l.open.BeginTransaction())
	f.must(l.open.ProduceSync(drive.Context(f.t), &kgo.Record{Topic: escrow, Value: []byte("held")}).FirstErr())

	var running context.Context
	running, l.stop = context.WithCancel(f.t.Context())
	l.loops.Go(func() { l.transact(running) })
	l.loops.Go(func() { l.commitOffsets(running) })
	f.t.Cleanup(l.loops.Wait)
	l.awaitProgress()
	return l
}

// transact writes a transaction's number to every partition, and aborts every third. After a failure
// it goes on with a new client, as an application would.
func (l *load) transact(running context.Context) {
	for running.Err() == nil {
		client := drive.Franz(l.t, l.Cluster, kgo.TransactionalID("ledger"),
			kgo.DefaultProduceTopic(ledger), kgo.RecordPartitioner(kgo.ManualPartitioner()))
		for running.Err() == nil {
			result, err := l.transaction(client, len(l.outcomes))
			l.outcomes = append(l.outcomes, result)
			time.Sleep(20 * time.Millisecond)
			if err != nil {
				l.t.Logf("transaction %d: %v", len(l.outcomes)-1, err)
				break
			}
			l.transactions.Add(1)
		}
		client.Close()
	}
}

func (l *load) transaction(client *kgo.Client, number int) (outcome, error) {
	ctx, cancel := context.WithTimeout(l.t.Context(), drive.Patience)
	defer cancel()
	if err := client.BeginTransaction(); err != nil {
		return aborted, err
	}
	var records []*kgo.Record
	for partition := range int32(partitions) {
		records = append(records, &kgo.Record{Partition: partition, Value: []byte(strconv.Itoa(number))})
	}
	if err := client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return aborted, err // by the next client's start
	}
	if number%3 == 2 {
		return aborted, client.EndTransaction(ctx, kgo.TryAbort)
	}
	if err := client.EndTransaction(ctx, kgo.TryCommit); err != nil {
		return unknown, err
	}
	return committed, nil
}

// commitOffsets uses each group once, so that no later commit can hide the loss of an earlier one.
func (l *load) commitOffsets(running context.Context) {
	admin := kadm.NewClient(drive.Franz(l.t, l.Cluster))
	for offset := int64(1); running.Err() == nil; offset++ {
		group := fmt.Sprint("group-", offset)
		offsets := kadm.OffsetsList{{Topic: orders, At: offset, LeaderEpoch: -1}}.Offsets()
		if admin.CommitAllOffsets(running, group, offsets) == nil {
			l.committed[group] = offset
			l.commits.Add(1)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// awaitProgress waits until each client has had work acknowledged that it has yet to begin.
func (l *load) awaitProgress() {
	l.t.Helper()
	l.writer.AwaitProgress()
	// Any three transactions in a row include a commit and an abort.
	transactions, commits := l.transactions.Load()+4, l.commits.Load()+2
	drive.Eventually(l.t, func(context.Context) error {
		if l.transactions.Load() < transactions || l.commits.Load() < commits {
			return errors.New("the transactions or the commits of offsets are stuck")
		}
		return nil
	})
}

// finish stops the clients, and commits the transaction that was open all along.
func (l *load) finish() {
	l.stop()
	l.loops.Wait()
	l.writer.Finish()
	l.must(l.open.EndTransaction(drive.Context(l.t), kgo.TryCommit))
}

// check requires the cluster to hold all that was acknowledged to the finished clients.
func (l *load) check() {
	l.t.Helper()
	records := l.own.CheckWritten(l.writer)
	l.checkTransactions()
	l.checkOffsets()
	l.t.Logf("checked %d records, %d transactions and %d committed offsets",
		records, len(l.outcomes), len(l.committed))
}

func (l *load) checkTransactions() {
	l.t.Helper()
	if held := l.readCommitted(escrow); !slices.Equal(slices.Concat(held...), []string{"held"}) {
		l.t.Errorf("of the transaction that stayed open, a consumer reads %q", held)
	}
	read := l.readCommitted(ledger)
	var want []string
	for number, result := range l.outcomes {
		value := strconv.Itoa(number)
		if result == committed || result == unknown && slices.Contains(read[0], value) {
			want = append(want, value)
		}
	}
	for partition, got := range read {
		if !slices.Equal(got, want) {
			l.t.Errorf("partition %d has the transactions\n%v\nbut these were committed:\n%v", partition, got, want)
		}
	}
}

// readCommitted returns the values of each partition, up to a last record that it writes itself.
// That record can be read only once every transaction before it has ended.
func (l *load) readCommitted(topic string) [][]string {
	l.t.Helper()
	client := drive.Franz(l.t, l.Cluster, kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(100*time.Millisecond))
	defer client.Close()
	ctx, ends := drive.Context(l.t), map[int32]int64{}
	for partition := range int32(partitions) {
		last := &kgo.Record{Topic: topic, Partition: partition}
		l.must(client.ProduceSync(ctx, last).FirstErr())
		ends[partition] = last.Offset
	}
	values := make([][]string, partitions)
	for len(ends) > 0 {
		fetches := client.PollFetches(ctx)
		l.must(fetches.Err())
		for r := range fetches.RecordsAll() {
			if len(r.Value) > 0 {
				values[r.Partition] = append(values[r.Partition], string(r.Value))
			} else if r.Offset == ends[r.Partition] {
				delete(ends, r.Partition)
			}
		}
	}
	return values
}

func (l *load) checkOffsets() {
	l.t.Helper()
	admin := kadm.NewClient(drive.Franz(l.t, l.Cluster))
	var fetched kadm.FetchOffsetsResponses
	drive.Eventually(l.t, func(ctx context.Context) error {
		fetched = admin.FetchManyOffsets(ctx, slices.Collect(maps.Keys(l.committed))...)
		return fetched.Error()
	})
	for group, want := range l.committed {
		if got, _ := fetched[group].Fetched.Lookup(orders, 0); got.At != want || got.Err != nil {
			l.t.Errorf("%s committed offset %d, and now has %d (%v)", group, want, got.At, got.Err)
		}
	}
}
