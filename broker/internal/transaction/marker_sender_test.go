package transaction

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/coordinator"
)

// decide starts writing markers to partitions of "orders", and lets that get as far as it can.
func (f *fixture) decide(partitions ...int32) {
	go f.sender.WriteMarkers(f.Context(), coordinator.Decision{
		Topics: []coordinator.TransactionTopic{{Topic: "orders", Partitions: partitions}},
	})
	synctest.Wait()
}

func (f *fixture) wantCompleting(want int64) {
	f.Helper()
	synctest.Wait()
	if got := f.sender.Completing(); got != want {
		f.Fatalf("%d transactions are completing, want %d", got, want)
	}
}

func TestAMarkerIsSentUntilItsPartitionTakesItAndNoOtherIsRepeated(t *testing.T) {
	withBroker(t, func(f *fixture) {
		var taken [3]atomic.Int32
		for i, refusal := range []*kerr.Error{
			kerr.KafkaStorageError, kerr.UnknownTopicOrPartition, kerr.NotEnoughReplicas,
			kerr.TransactionCoordinatorFenced, kerr.ClusterAuthorizationFailed,
		} {
			f.answerWith(func(broker int32, p Partition) *kerr.Error {
				if broker == 3 {
					return refusal
				}
				taken[p.Index].Add(1)
				return nil
			})
			if i == 0 {
				f.decide(0, 1, 2)
			}
			time.Sleep(time.Minute + time.Millisecond)
			f.wantCompleting(1)
		}
		f.elect(ordersID, 2, metadata.NoLeader)
		f.wantCompleting(1)
		f.elect(ordersID, 2, 2)
		f.wantCompleting(0)
		for index := range taken {
			if count := taken[index].Load(); count != 1 {
				f.Errorf("partition %d took %d markers", index, count)
			}
		}
	})
}

func TestADeletedTopicAndALaterEpochNeedNoMarker(t *testing.T) {
	withBroker(t, func(f *fixture) {
		f.answerWith(func(int32, Partition) *kerr.Error { return kerr.InvalidProducerEpoch })
		f.decide(0, 1)
		f.wantCompleting(0)
		f.answerWith(func(int32, Partition) *kerr.Error { return kerr.UnknownTopicOrPartition })
		f.decide(0, 1)
		f.wantCompleting(1)
		f.commit(&metadata.DeleteTopic{ID: ordersID})
		f.wantCompleting(0)
	})
}

func TestAHungLeaderIsLeftAsSoonAsItIsFenced(t *testing.T) {
	withBroker(t, func(f *fixture) {
		f.answerWith(func(broker int32, _ Partition) *kerr.Error {
			if broker == 2 {
				<-f.Context().Done()
			}
			return nil
		})
		f.decide(1)
		f.elect(ordersID, 1, 3)
		f.fence(2)
		f.wantCompleting(0)
	})
}

func TestMarkersThatWaitShareRequestsOnBoundedConnections(t *testing.T) {
	withBroker(t, func(f *fixture) {
		const transactions = 2 * maxItems
		var gate sync.WaitGroup
		gate.Add(1)
		f.answerWith(func(int32, Partition) *kerr.Error { gate.Wait(); return nil })
		for range transactions {
			f.decide(1)
		}
		gate.Done()
		f.wantCompleting(0)
		if dials, requests := f.dials.Load(), f.requests.Load(); dials != maxConnections || requests > 2*maxConnections+2 {
			f.Errorf("%d transactions took %d connections and %d requests", transactions, dials, requests)
		}
	})
}
