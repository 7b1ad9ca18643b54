package sim

import (
	"regexp"
	"sync"
	"time"
)

// A disruptionWindow is the time until which an injected fault could make a leader resign.
//
// A leader with an intact log resigns when its disk stalls or fills, or when it is cut off from its
// followers. If it resigns outside the window, no fault explains that. The change of leader then counts as
// planned, and must lose nothing.
type disruptionWindow struct {
	mu    sync.Mutex
	until time.Time
}

// undamagedResignation matches the controller's reason for the resignation of a replica that is not damaged.
var undamagedResignation = regexp.MustCompile(`^broker \d+ resigned(;|$)`)

// resignationSlack covers the wait for a leader's next scan, and its call to the controller.
const resignationSlack = 2 * time.Second

// noteDisruption extends the window for a fault that keeps a node from its disk or its peers for a while.
func (w *world) noteDisruption(lasts time.Duration) {
	w.disruption.mu.Lock()
	defer w.disruption.mu.Unlock()
	if until := time.Now().Add(lasts + w.plan.lagTime() + resignationSlack); until.After(w.disruption.until) {
		w.disruption.until = until
	}
}

// causedByFailure reports whether a failure is behind the controller's reason for a new leader epoch.
func (w *world) causedByFailure(reason string) bool {
	if !undamagedResignation.MatchString(reason) {
		return failureReasons.MatchString(reason)
	}
	w.disruption.mu.Lock()
	defer w.disruption.mu.Unlock()
	return time.Now().Before(w.disruption.until)
}

// disrupts reports whether a lasting fault can keep a follower's fetch from its leader for lagTime. Only a
// short delay cannot. A delay counts eight times, since a connection and its first fetch take a few round
// trips.
func (f Fault) disrupts(lagTime time.Duration) bool { return f.Kind != delay || 8*f.By >= lagTime }
