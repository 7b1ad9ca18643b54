package replica_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/broker/internal/replica/replicatest"
	"github.com/ottla-dev/ottla/controller"
)

func (f *fixture) askForHandover(candidates ...int32) {
	f.HandOver([]controller.Handover{{
		PartitionID: controller.PartitionID{TopicID: replicatest.TopicID()}, Leader: 1, Candidates: candidates,
	}})
}

// appendAlone writes with acks=1, and waits for the acknowledgement.
func (f *fixture) appendAlone() error {
	written, err := f.p.Append(replicatest.Batch(1), replica.AnyEpoch, replica.AcksLeader, time.Now())
	if err != nil {
		return err
	}
	return f.p.Await(f.t.Context(), written.Pending)
}

func (f *fixture) wantSuccessors(want string) {
	f.t.Helper()
	if got := fmt.Sprint(f.Successors()); got != want {
		f.t.Fatalf("proposed the successors %s, want %s", got, want)
	}
}

func TestAHandoverHoldsAppendsUntilTheFollowersHaveCaughtUp(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.wantErr(f.appendAlone(), nil)
		f.askForHandover(2, 3)
		held := later(f.appendAlone)
		f.fetch(1, 3)
		f.wantSuccessors("[]")
		f.fetch(1, 2)
		f.wantSuccessors("[2]")
		f.Elect(2)
		f.wantErr(<-held, kerr.NotLeaderForPartition)
		if end := f.p.Status().End; end != 1 {
			t.Errorf("the log ends at %d", end)
		}
	})
}

func TestAHandoverPassesOverAFollowerThatLags(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.wantErr(f.appendAlone(), nil)
		f.fetch(1, 3)
		f.askForHandover(2, 3)
		time.Sleep(200 * time.Millisecond)
		f.wantSuccessors("[3]")
	})
}

func TestALeaderGoesOnIfNoFollowerCatchesUp(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.wantErr(f.appendAlone(), nil)
		began := time.Now()
		for range 3 { // asking more often does not hold producers up for longer
			f.askForHandover(2)
			f.wantErr(f.appendAlone(), nil)
		}
		if waited := time.Since(began); waited != 150*time.Millisecond {
			t.Errorf("the producer waited %v", waited)
		}
		f.wantSuccessors("[]")

		time.Sleep(time.Second)
		f.fetch(4, 2, 3)
		f.askForHandover(2)
		f.wantSuccessors("[2]")
	})
}

func TestWhileTheControllerIsSilentAnAcknowledgementWaitsForTheSuccessor(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.fetch(0, 2, 3)
		f.askForHandover(2)
		acknowledged := later(f.appendAlone)
		time.Sleep(300 * time.Millisecond)
		f.fetch(1, 3)
		synctest.Wait()
		if len(acknowledged) > 0 {
			t.Fatal("a record that the successor lacks was acknowledged")
		}
		f.fetch(1, 2)
		f.wantErr(<-acknowledged, nil)

		f.SetISR(1, 2, 3) // a controller of the first release only confirms the ISR
		f.wantErr(f.appendAlone(), nil)
	})
}

func TestAStoppingLeaderNamesTheFollowersThatLackItsRecords(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.wantErr(f.appendAlone(), nil)
		var departures []controller.Departure
		stopped := later(func() error {
			departures = f.StopAppends(f.t.Context())
			return nil
		})
		f.wantErr(f.appendAlone(), kerr.NotLeaderForPartition)
		f.fetch(1, 2)
		f.wantErr(<-stopped, nil)
		if len(departures) != 1 || fmt.Sprint(departures[0].Lacking) != "[3]" {
			t.Errorf("the departures are %+v", departures)
		}
	})
}
