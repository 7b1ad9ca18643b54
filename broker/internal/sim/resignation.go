package sim

import (
	"regexp"
	"sync"
	"time"
)

// A leader with a sound log resigns when its disk stalls or fills, or when it is cut off from its
// followers. impairments says whether any fault could have caused that. If none could, the resignation
// counts as planned, and must lose nothing.
type impairments struct {
	mu    sync.Mutex
	until time.Time
}

// soundResignation matches the controller's reason for the resignation of a replica that is not damaged.
var soundResignation = regexp.MustCompile(`^broker \d+ resigned(;|$)`)

// resignationSlack covers the wait for a leader's next scan, and its call to the controller.
const resignationSlack = 2 * time.Second

// impair notes a fault that keeps a node from its disk or its peers for a while.
func (w *world) impair(lasts time.Duration) {
	w.impairments.mu.Lock()
	defer w.impairments.mu.Unlock()
	if until := time.Now().Add(lasts + w.plan.lagTime() + resignationSlack); until.After(w.impairments.until) {
		w.impairments.until = until
	}
}

// failed reports whether a failure is behind the controller's reason for a new leader epoch.
func (w *world) failed(reason string) bool {
	if !soundResignation.MatchString(reason) {
		return failureReasons.MatchString(reason)
	}
	w.impairments.mu.Lock()
	defer w.impairments.mu.Unlock()
	return time.Now().Before(w.impairments.until)
}

// impairs reports whether a fault that lasts can keep a fetch from its leader for lagTime. A connection
// and its first fetch take a few round trips.
func (f Fault) impairs(lagTime time.Duration) bool { return f.Kind != delay || 8*f.By >= lagTime }
