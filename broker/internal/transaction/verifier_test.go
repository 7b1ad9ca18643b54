package transaction

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// verify starts asking about partitions 0 and 1 of "orders", with a minute to spare.
func (f *fixture) verify() chan []error {
	results := make(chan []error, 1)
	go func() {
		ctx, cancel := context.WithTimeout(f.Context(), time.Minute)
		defer cancel()
		results <- f.verifier.Verify(ctx, Write{
			Client:          ProduceClient(11),
			TransactionalID: "id", Partitions: []Partition{{"orders", 0}, {"orders", 1}},
		})
	}()
	synctest.Wait()
	return results
}

func TestAVerificationFollowsTheCoordinator(t *testing.T) {
	withBroker(t, func(f *fixture) {
		f.answerWith(func(broker int32, p Partition) *kerr.Error {
			switch {
			case broker == 2:
				return kerr.NotCoordinator
			case p.Index == 1:
				return kerr.TransactionAbortable
			}
			return nil
		})
		results := f.verify()
		f.elect(transactionsID, 0, 1)
		if got := <-results; got[0] != nil || !errors.Is(got[1], kerr.TransactionAbortable) {
			f.Errorf("got %v", got)
		}
	})
}

func TestTroubleAtTheCoordinatorIsNeverPassedOffAsItsAnswer(t *testing.T) {
	withBroker(t, func(f *fixture) {
		for _, trouble := range []*kerr.Error{
			kerr.NotCoordinator, kerr.CoordinatorLoadInProgress, kerr.ConcurrentTransactions, kerr.OperationNotAttempted,
		} {
			f.answerWith(func(int32, Partition) *kerr.Error { return trouble })
			if got := (<-f.verify())[0]; !errors.Is(got, kerr.NotEnoughReplicas) || errors.Is(got, trouble) {
				f.Errorf("%s became %v", trouble.Message, got)
			}
		}
	})
}

func TestCloseEndsAVerificationAtOnce(t *testing.T) {
	withBroker(t, func(f *fixture) {
		f.answerWith(func(int32, Partition) *kerr.Error { <-f.Context().Done(); return nil })
		results := f.verify()
		f.verifier.Close()
		synctest.Wait()
		if len(results) == 0 {
			f.Error("it still waits")
		}
	})
}

func TestACoordinatorOlderThanTheLastMarkerIsNotAsked(t *testing.T) {
	withBroker(t, func(f *fixture) {
		f.answerWith(func(broker int32, _ Partition) *kerr.Error {
			if broker == 2 {
				return nil // it has not heard that its successor ended the transaction
			}
			return kerr.TransactionAbortable
		})
		results := make(chan []error, 1)
		go func() {
			results <- f.verifier.Verify(f.Context(), Write{
				Client:          ProduceClient(11),
				TransactionalID: "id", Partitions: []Partition{{"orders", 0}}, CoordinatorEpoch: 1,
			})
		}()
		synctest.Wait()
		f.elect(transactionsID, 0, 3)
		if got := (<-results)[0]; !errors.Is(got, kerr.TransactionAbortable) {
			f.Errorf("got %v", got)
		}
	})
}
