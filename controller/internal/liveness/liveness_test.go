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
	t.Sync(brokers(count), 1)
	return t
}

func heartbeatOf(id int32) Heartbeat {
	return Heartbeat{Broker: id, Epoch: 1, Interval: interval, Applied: 1}
}

// run keeps all but the quiet brokers sending heartbeats, answers each probe at once, and returns
// how long it took for one to fail.
func (t *Tracker) run(limit time.Duration, quiet []int32, own wire.Verdict, seen ...wire.Verdict) time.Duration {
	for passed := Tick; passed <= limit; passed += Tick {
		t.Advance(1)
		for _, p := range t.StartProbes() {
			t.Probed(p, own)
		}
		for _, s := range t.sessions {
			if slices.Contains(quiet, s.ID) {
				continue
			}
			t.Heard(heartbeatOf(s.ID))
			for _, p := range t.ProbesFor(s.ID) {
				t.Witnessed(s.ID, p, seen[int(s.ID)%len(seen)])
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
	silent := []wire.Verdict{wire.Silent}
	for name, tt := range map[string]struct {
		brokers int32
		quiet   []int32
		own     wire.Verdict
		seen    []wire.Verdict
		after   time.Duration
		certain bool
	}{
		"it refuses connections":    {3, []int32{0}, wire.Dead, silent, overdue, true},
		"nobody reaches it":         {3, []int32{0}, wire.Silent, silent, overdue, false},
		"the controller reaches it": {3, []int32{0}, wire.Alive, silent, timeout, true},
		"one witness reaches it":    {3, []int32{0}, wire.Silent, []wire.Verdict{wire.Silent, wire.Alive}, timeout, true},
		"there is no witness":       {1, []int32{0}, wire.Silent, silent, timeout, true},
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
	for verdict, want := range map[wire.Verdict]int{wire.Alive: 0, wire.Silent: 0, wire.Dead: 1} {
		tracker := track(3)
		tracker.Disconnected(1)
		tracker.Probed(tracker.StartProbes()[0], verdict)
		if got := tracker.Failures(); len(got) != want {
			t.Errorf("verdict %d: %+v", verdict, got)
		}
	}
}

func TestVerdictIsVoidAfterAHeartbeatOrARestart(t *testing.T) {
	for _, event := range []func(*Tracker){
		func(t *Tracker) { t.Heard(heartbeatOf(0)) },
		func(t *Tracker) { t.Sync([]*metadata.Broker{{ID: 0, Epoch: 2}}, 2) },
	} {
		tracker := track(1)
		tracker.Disconnected(0)
		probe := tracker.StartProbes()[0]
		event(tracker)
		tracker.Probed(probe, wire.Dead)
		if len(tracker.Failures()) > 0 {
			t.Error("an old verdict counted")
		}
	}
}

func TestFalseAlarmsLengthenTheWaitUntilTheyAreForgiven(t *testing.T) {
	tracker := track(3)
	alarm := func() time.Duration {
		defer tracker.Heard(heartbeatOf(0))
		return tracker.run(timeout, []int32{0}, wire.Silent, wire.Silent)
	}
	first, second := alarm(), alarm()
	if tracker.Settled(0, Tick) {
		t.Error("it counts as settled just after a failure")
	}
	tracker.run(forgiveAfter, nil, wire.Alive)
	if third := alarm(); second != first+graceStep || third != first {
		t.Errorf("failures came after %v, %v and %v", first, second, third)
	}
}

func TestControllersOwnBrokerNeedsNoHeartbeats(t *testing.T) {
	tracker := track(1)
	tracker.Heard(Heartbeat{Epoch: 1, Interval: interval, Applied: 1, Local: true})
	if tracker.Watching() || tracker.run(2*timeout, []int32{0}, wire.Dead) != never {
		t.Error("the controller watches its own process")
	}
}

func TestABrokerThatWithdrewSettlesOnlyAfterItsProbation(t *testing.T) {
	tracker := track(1)
	tracker.Withdrew(0)
	tracker.run(probation-Tick, nil, wire.Alive)
	if tracker.Settled(0, time.Second) {
		t.Error("settled during the probation")
	}
	tracker.run(Tick, nil, wire.Alive)
	if !tracker.Settled(0, time.Second) {
		t.Error("not settled after the probation")
	}
}
