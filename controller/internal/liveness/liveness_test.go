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
	t.Sync(brokers(count))
	return t
}

// run keeps all but the quiet brokers sending heartbeats, answers each probe at once, and returns
// how long it took for a sentence to fall.
func (t *Tracker) run(limit time.Duration, quiet []int32, own wire.Verdict, seen ...wire.Verdict) time.Duration {
	for passed := Tick; passed <= limit; passed += Tick {
		t.Advance()
		for _, p := range t.StartProbes() {
			t.Probed(p, own)
		}
		for _, s := range t.sessions {
			if slices.Contains(quiet, s.ID) {
				continue
			}
			t.Heard(s.ID, 1, interval, false)
			for _, p := range t.ProbesFor(s.ID) {
				t.Testified(s.ID, p, seen[int(s.ID)%len(seen)])
			}
		}
		if len(t.Sentences()) > 0 {
			return passed
		}
	}
	return never
}

func TestWhatItTakesToSentenceAQuietBroker(t *testing.T) {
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
		if got := tracker.Sentences(); after != tt.after || len(got) != len(tt.quiet) || got[0].Certain != tt.certain {
			t.Errorf("%s: after %v: %+v", name, after, got)
		}
	}
}

func TestClosedConnectionIsProbedButProvesNothing(t *testing.T) {
	for verdict, want := range map[wire.Verdict]int{wire.Alive: 0, wire.Silent: 0, wire.Dead: 1} {
		tracker := track(3)
		tracker.Disconnected(1)
		tracker.Probed(tracker.StartProbes()[0], verdict)
		if got := tracker.Sentences(); len(got) != want {
			t.Errorf("verdict %d: %+v", verdict, got)
		}
	}
}

func TestVerdictIsVoidAfterAHeartbeatOrARestart(t *testing.T) {
	for _, event := range []func(*Tracker){
		func(t *Tracker) { t.Heard(0, 1, interval, false) },
		func(t *Tracker) { t.Sync([]*metadata.Broker{{ID: 0, Epoch: 2}}) },
	} {
		tracker := track(1)
		tracker.Disconnected(0)
		probe := tracker.StartProbes()[0]
		event(tracker)
		if tracker.Probed(probe, wire.Dead); len(tracker.Sentences()) > 0 {
			t.Error("an old verdict counted")
		}
	}
}

func TestFalseAlarmsLengthenTheWaitUntilTheyAreForgiven(t *testing.T) {
	tracker := track(3)
	alarm := func() time.Duration {
		defer tracker.Heard(0, 1, interval, false)
		return tracker.run(timeout, []int32{0}, wire.Silent, wire.Silent)
	}
	first, second := alarm(), alarm()
	if tracker.Settled(0, Tick) {
		t.Error("it counts as settled just after a sentence")
	}
	tracker.run(forgiveAfter, nil, wire.Alive)
	if third := alarm(); second != first+leniencyStep || third != first {
		t.Errorf("sentences came after %v, %v and %v", first, second, third)
	}
}

func TestControllersOwnBrokerNeedsNoHeartbeats(t *testing.T) {
	tracker := track(1)
	tracker.Heard(0, 1, interval, true)
	if tracker.Watching() || tracker.run(2*timeout, []int32{0}, wire.Dead) != never {
		t.Error("the controller watches its own process")
	}
}
