package relay

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// confirm starts asking about partitions 0 and 1 of "orders", with a minute to spare.
func (f *fixture) confirm() chan []error {
	verdicts := make(chan []error, 1)
	go func() {
		ctx, cancel := context.WithTimeout(f.Context(), time.Minute)
		defer cancel()
		verdicts <- f.Confirm(ctx, Claim{TransactionalID: "id", Partitions: []Partition{{"orders", 0}, {"orders", 1}}})
	}()
	synctest.Wait()
	return verdicts
}

func TestAConfirmationFollowsTheCoordinator(t *testing.T) {
	withRelay(t, func(f *fixture) {
		f.answerWith(func(broker int32, p Partition) *kerr.Error {
			switch {
			case broker == 2:
				return kerr.NotCoordinator
			case p.Index == 1:
				return kerr.TransactionAbortable
			}
			return nil
		})
		verdicts := f.confirm()
		f.elect(transactionsID, 0, 1)
		if got := <-verdicts; got[0] != nil || !errors.Is(got[1], kerr.TransactionAbortable) {
			f.Errorf("got %v", got)
		}
	})
}

func TestTroubleAtTheCoordinatorIsNeverPassedOffAsAVerdict(t *testing.T) {
	withRelay(t, func(f *fixture) {
		for _, trouble := range []*kerr.Error{
			kerr.NotCoordinator, kerr.CoordinatorLoadInProgress, kerr.ConcurrentTransactions, kerr.OperationNotAttempted,
		} {
			f.answerWith(func(int32, Partition) *kerr.Error { return trouble })
			if got := (<-f.confirm())[0]; !errors.Is(got, ErrUnconfirmed) || errors.Is(got, trouble) {
				f.Errorf("%s became %v", trouble.Message, got)
			}
		}
	})
}

func TestCloseEndsAConfirmationAtOnce(t *testing.T) {
	withRelay(t, func(f *fixture) {
		f.answerWith(func(int32, Partition) *kerr.Error { <-f.Context().Done(); return nil })
		verdicts := f.confirm()
		f.Close()
		if synctest.Wait(); len(verdicts) == 0 {
			f.Error("it still waits")
		}
	})
}

func TestACoordinatorOlderThanTheLastMarkerIsNotAsked(t *testing.T) {
	withRelay(t, func(f *fixture) {
		f.answerWith(func(broker int32, _ Partition) *kerr.Error {
			if broker == 2 {
				return nil // it has not heard that its successor ended the transaction
			}
			return kerr.TransactionAbortable
		})
		verdicts := make(chan []error, 1)
		go func() {
			verdicts <- f.Confirm(f.Context(), Claim{
				TransactionalID: "id", Partitions: []Partition{{"orders", 0}}, CoordinatorEpoch: 1,
			})
		}()
		synctest.Wait()
		f.elect(transactionsID, 0, 3)
		if got := (<-verdicts)[0]; !errors.Is(got, kerr.TransactionAbortable) {
			f.Errorf("got %v", got)
		}
	})
}
