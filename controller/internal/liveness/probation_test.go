package liveness

import (
	"testing"
	"time"

	"github.com/ottla-dev/ottla/controller/metadata"
)

func TestABrokerThatResignedSettlesOnlyAfterItsProbation(t *testing.T) {
	tracker := New(1, 100*time.Millisecond, 6*time.Second)
	tracker.Sync([]*metadata.Broker{{ID: 1, Epoch: 1}})
	tracker.Heard(1, 1, 100*time.Millisecond, true)
	tracker.Resigned(1)
	for waited := time.Duration(0); waited < probation; waited += Tick {
		if tracker.Settled(1, time.Second) {
			t.Fatalf("settled after %v", waited)
		}
		tracker.Advance()
	}
	if !tracker.Settled(1, time.Second) {
		t.Error("not settled after the probation")
	}
}
