package coordinator

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/coordinator/internal/shard/shardtest"
	"github.com/ottla-dev/ottla/protocol"
)

// A txnFixture leads the partition of the transaction log that holds the id here, whose producer
// has a transaction open.
type txnFixture struct {
	*fixture
	txns     *Transactions
	txnLog   *shardtest.Log
	decided  chan Decision // a marker is written when the test takes its decision
	producer Producer
}

func withTransaction(t *testing.T, test func(*txnFixture)) {
	withCoordinator(t, func(groups *fixture) {
		f := &txnFixture{fixture: groups, txnLog: shardtest.NewLog(), decided: make(chan Decision)}
		f.topics.ids.Store(config.TransactionsTopic, protocol.TopicID{8})
		f.txns = NewTransactions(TransactionOptions{
			Config: f.config, Logger: slog.New(slog.DiscardHandler), Topics: f.topics,
			WriteMarkers: func(ctx context.Context, d Decision) {
				select {
				case f.decided <- d:
				case <-ctx.Done():
				}
			},
		})
		defer f.txns.Close()
		f.txns.Lead(0, 1, f.txnLog)
		resp := f.initProducer(here, func(context.Context) (int64, error) { return 7, nil })
		f.producer = Producer{ID: resp.ProducerID, Epoch: resp.ProducerEpoch}
		f.wantCode("add", f.add(), nil)
		test(f)
	})
}

func (f *txnFixture) initProducer(id string, ids ProducerIDs) *kmsg.InitProducerIDResponse {
	return f.txns.InitProducerID(f.Context(), &kmsg.InitProducerIDRequest{
		TransactionalID: &id, TransactionTimeoutMillis: 60_000, ProducerID: -1, ProducerEpoch: -1,
	}, ids)
}

func (f *txnFixture) add() int16 {
	return f.txns.AddOffsetsToTxn(f.Context(), &kmsg.AddOffsetsToTxnRequest{
		TransactionalID: here, ProducerID: f.producer.ID, ProducerEpoch: f.producer.Epoch,
	}).ErrorCode
}

func (f *txnFixture) commitTransaction() int16 {
	return f.txns.EndTxn(f.Context(), &kmsg.EndTxnRequest{
		TransactionalID: here, ProducerID: f.producer.ID, ProducerEpoch: f.producer.Epoch, Commit: true,
	}, nil).ErrorCode
}

func (f *txnFixture) wantNoMarkers() {
	f.Helper()
	select {
	case d := <-f.decided:
		f.Fatalf("markers were written for %+v", d)
	case <-time.After(time.Minute):
	}
}

func TestADecisionThatTimesOutIsActedOnOnlyOnceItIsReplicated(t *testing.T) {
	withTransaction(t, func(f *txnFixture) {
		f.txnLog.Set(shardtest.Faults{Lagging: true})
		f.wantCode("commit", f.commitTransaction(), kerr.CoordinatorNotAvailable)
		f.wantNoMarkers()

		f.txns.Lead(0, 2, f.txnLog)
		f.wantNoMarkers()
		f.wantCode("while loading", f.add(), kerr.CoordinatorLoadInProgress)

		f.txnLog.Set(shardtest.Faults{})
		if d := <-f.decided; !d.Commit || d.CoordinatorEpoch != 2 {
			f.Errorf("the markers say %+v", d)
		}
		f.wantNoMarkers()
		f.wantCode("the retry", f.commitTransaction(), nil)
	})
}

func TestTheNextTransactionBeginsTheMomentThatTheMarkersAreWritten(t *testing.T) {
	withTransaction(t, func(f *txnFixture) {
		f.wantCode("commit", f.commitTransaction(), nil)
		f.wantCode("with the markers stuck", f.add(), kerr.ConcurrentTransactions)

		added := make(chan int16, 1)
		go func() { added <- f.add() }()
		synctest.Wait()
		<-f.decided
		synctest.Wait()
		if len(added) == 0 {
			f.Fatal("the request still waits")
		}
		f.wantCode("with the markers written", <-added, nil)
	})
}

func TestAResignedCoordinatorWritesNoMoreMarkers(t *testing.T) {
	withTransaction(t, func(f *txnFixture) {
		f.wantCode("commit", f.commitTransaction(), nil)
		f.txns.Resign(0)
		synctest.Wait()
		f.wantNoMarkers()
		f.wantCode("add", f.add(), kerr.NotCoordinator)
	})
}

func TestInitProducerIDRefusesWhatItCannotServe(t *testing.T) {
	withTransaction(t, func(f *txnFixture) {
		none := func(context.Context) (int64, error) { return 0, errors.New("no controller") }
		for id, want := range map[string]*kerr.Error{
			elsewhere:                  kerr.NotCoordinator,
			"d":                        kerr.CoordinatorLoadInProgress, // a new id of this coordinator
			strings.Repeat("b", 1<<15): kerr.InvalidRequest,
		} {
			f.wantCode(id[:1], f.initProducer(id, none).ErrorCode, want)
		}
	})
}

func TestAPatternOfTransactionalIDsIsWholeAndBounded(t *testing.T) {
	withTransaction(t, func(f *txnFixture) {
		list := func(pattern string) *kmsg.ListTransactionsResponse {
			return f.txns.ListTransactions(f.Context(),
				&kmsg.ListTransactionsRequest{DurationFilterMillis: -1, TransactionalIDPattern: &pattern})
		}
		for pattern, want := range map[string]int{"": 1, "x|" + here: 1, "x*": 0} {
			if got := len(list(pattern).TransactionStates); got != want {
				f.Errorf("%q lists %d ids, want %d", pattern, got, want)
			}
		}
		f.wantCode("too large", list(strings.Repeat("a{1000}", 100)).ErrorCode,
			kerr.InvalidRegularExpression)
	})
}
