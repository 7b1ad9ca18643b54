package log

import (
	"testing"
	"time"
)

func TestSweepsLookAtNoLogUntilOneIsDue(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.commit("a=1")
		time.Sleep(2*sweepInterval + time.Millisecond)
		r.mu.Lock() // for which a sweep would wait
		r.m.sweep()
		r.mu.Unlock()
		for _, want := range []bool{false, true} {
			_, err := readCheckpoint(r.fs, ordersDir)
			equal(t, "that there is a checkpoint", err == nil, want)
			time.Sleep(checkpointAge)
		}
		equal(t, "the next checkpoint", r.m.nextCheckpoint.Load(), never)
	})
}
