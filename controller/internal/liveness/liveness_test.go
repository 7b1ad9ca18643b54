package liveness

import (
	"slices"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/controller/internal/wire"
	"github.com/ottla-dev/ottla/controller/metadata"
)

const (
	interval = 100 * time.Millisecond
	timeout  = 6 * time.Second
	never    = time.Duration(-1)
)

func brokers(count int32) (all []*metadata.Broker) {
	for id := range count {
		all = append(all, &metadata.Broker{ID: id, Epoch: 1})
	}
	return all
}

func track(count int32) *Tracker {
	t := New(1, interval, timeout)
	t.SetBrokers(brokers(count), 1)
	return t
}

func heartbeatOf(id int32) Heartbeat {
	return Heartbeat{Broker: id, Epoch: 1, Interval: interval, Applied: 1}
}

// run keeps all but the quiet brokers sending heartbeats, answers each probe at once, and returns
// how long it took for one to fail.
func (t *Tracker) run(limit time.Duration, quiet []int32, own wire.ProbeResult, seen ...wire.ProbeResult) time.Duration {
	for passed := Tick; passed <= limit; passed += Tick {
		t.Advance(1)
		for _, p := range t.StartProbes() {
			t.RecordProbe(p, own)
		}
		for _, s := range t.sessions {
			if slices.Contains(quiet, s.ID) {
				continue
			}
			t.RecordHeartbeat(heartbeatOf(s.ID))
			for _, p := range t.PeerProbesFor(s.ID) {
				t.RecordPeerProbe(s.ID, p, seen[int(s.ID)%len(seen)])
			}
		}
		if len(t.Failures()) > 0 {
			return passed
		}
	}
	return never
}

func TestWhatItTakesForAQuietBrokerToFail(t *testing.T) {
	const overdue = interval + lateness
	silent := []wire.ProbeResult{wire.Silent}
	for name, tt := range map[string]struct {
		brokers int32
		quiet   []int32
		own     wire.ProbeResult
		seen    []wire.ProbeResult
		after   time.Duration
		certain bool
	}{
		"it refuses connections":    {3, []int32{0}, wire.Dead, silent, overdue, true},
		"nobody reaches it":         {3, []int32{0}, wire.Silent, silent, overdue, false},
		"the controller reaches it": {3, []int32{0}, wire.Alive, silent, timeout, true},
		"one peer reaches it":       {3, []int32{0}, wire.Silent, []wire.ProbeResult{wire.Silent, wire.Alive}, timeout, true},
		"there is no peer":          {1, []int32{0}, wire.Silent, silent, timeout, true},
		"most brokers are quiet":    {3, []int32{0, 1}, wire.Silent, silent, timeout, true},
		"a minority is quiet":       {5, []int32{0, 1}, wire.Silent, silent, overdue, false},
	} {
		tracker := track(tt.brokers)
		after := tracker.run(time.Minute, tt.quiet, tt.own, tt.seen...)
		if got := tracker.Failures(); after != tt.after || len(got) != len(tt.quiet) || got[0].Certain != tt.certain {
			t.Errorf("%s: after %v: %+v", name, after, got)
		}
	}
}

func TestClosedConnectionIsProbedButProvesNothing(t *testing.T) {
	for result, want := range map[wire.ProbeResult]int{wire.Alive: 0, wire.Silent: 0, wire.Dead: 1} {
		tracker := track(3)
		tracker.RecordDisconnect(1)
		tracker.RecordProbe(tracker.StartProbes()[0], result)
		if got := tracker.Failures(); len(got) != want {
			t.Errorf("result %d: %+v", result, got)
		}
	}
}

func TestAProbeResultIsDiscardedAfterAHeartbeatOrARestart(t *testing.T) {
	for _, event := range []func(*Tracker){
		func(t *Tracker) { t.RecordHeartbeat(heartbeatOf(0)) },
		func(t *Tracker) { t.SetBrokers([]*metadata.Broker{{ID: 0, Epoch: 2}}, 2) },
	} {
		tracker := track(1)
		tracker.RecordDisconnect(0)
		probe := tracker.StartProbes()[0]
		event(tracker)
		tracker.RecordProbe(probe, wire.Dead)
		if len(tracker.Failures()) > 0 {
			t.Error("an old probe result counted")
		}
	}
}

func TestFalseAlarmsLengthenTheWaitForTenMinutes(t *testing.T) {
	tracker := track(3)
	alarm := func() time.Duration {
		defer tracker.RecordHeartbeat(heartbeatOf(0))
		return tracker.run(timeout, []int32{0}, wire.Silent, wire.Silent)
	}
	first, second := alarm(), alarm()
	if tracker.HealthyFor(0, Tick) {
		t.Error("it counts as healthy just after a failure")
	}
	tracker.run(resetGraceAfter, nil, wire.Alive)
	if third := alarm(); second != first+graceStep || third != first {
		t.Errorf("failures came after %v, %v and %v", first, second, third)
	}
}

func TestControllersOwnBrokerNeedsNoHeartbeats(t *testing.T) {
	tracker := track(1)
	tracker.RecordHeartbeat(Heartbeat{Epoch: 1, Interval: interval, Applied: 1, Local: true})
	if tracker.NeedsTicks() || tracker.run(2*timeout, []int32{0}, wire.Dead) != never {
		t.Error("the controller watches its own process")
	}
}

func TestABrokerThatWithdrewIsHealthyOnlyAfterItsBackoff(t *testing.T) {
	tracker := track(1)
	tracker.RecordWithdrawal(0)
	tracker.run(withdrawalBackoff-Tick, nil, wire.Alive)
	if tracker.HealthyFor(0, time.Second) {
		t.Error("healthy during the backoff")
	}
	tracker.run(Tick, nil, wire.Alive)
	if !tracker.HealthyFor(0, time.Second) {
		t.Error("not healthy after the backoff")
	}
}
