package acl

import (
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// These limit what the audit log writes in each window of time. Each principal has its own limits, so
// that one which floods the log cannot hide what the others do.
const (
	auditWindow         = 10 * time.Second
	denialsPerPrincipal = 20
	changesPerPrincipal = 1000
	principalsPerWindow = 100

	maxAuditedText = 512
)

// An Audit writes denied requests and administrative changes to the node's log, each with the attribute
// "audit". It limits the lines for each principal in each window of 10 seconds. At the end of a window it
// logs how many it has left out. It is safe for concurrent use.
type Audit struct {
	logger           *slog.Logger
	denials, omitted atomic.Int64

	mu     sync.Mutex
	counts map[string]*principalCounts // by principal; those beyond principalsPerWindow share ""
	timer  *time.Timer                 // ends the window; nil while there is none
}

// principalCounts is what has been logged for one principal in the current window, and what was left out.
type principalCounts struct {
	denials                        map[Denial]bool
	changes                        int
	omittedDenials, omittedChanges int
}

// A Denial is an operation that a client was not authorized to do.
type Denial struct {
	Client
	API       string
	Operation Operation
	Resource  Resource
}

// A Change is something that an administrator's request did, or may yet do if it timed out.
type Change struct {
	Client
	API      string
	Resource Resource
	Detail   string // never a secret
	Result   string
}

// NewAudit returns an Audit, which must be closed.
func NewAudit(logger *slog.Logger) *Audit {
	return &Audit{logger: logger, counts: make(map[string]*principalCounts)}
}

// Denials counts every denial, logged or not.
func (a *Audit) Denials() int64 { return a.denials.Load() }

// Omitted counts the denials and changes that were not logged.
func (a *Audit) Omitted() int64 { return a.omitted.Load() }

// Denied logs d, unless the same denial has been logged in this window or the principal has reached its
// limit. It keeps no reference to d's resource name, which may point into a request's frame.
func (a *Audit) Denied(d Denial) {
	a.denials.Add(1)
	d, logged := a.countDenial(d)
	if logged {
		a.logger.Warn("denied a request", "audit", "denied", "principal", truncate(d.Principal), "host", d.Host,
			"api", d.API, "operation", d.Operation.String(),
			"resource_type", d.Resource.Type.String(), "resource", d.Resource.Name)
	}
}

// countDenial counts d in the current window. It returns d with its name truncated, and whether to log
// it.
func (a *Audit) countDenial(d Denial) (Denial, bool) {
	d.Resource.Name = truncate(d.Resource.Name)
	a.mu.Lock()
	defer a.mu.Unlock()
	s := a.countsLocked(d.Principal)
	if s.denials[d] || len(s.denials) == denialsPerPrincipal {
		s.omittedDenials++
		a.omitted.Add(1)
		return d, false
	}
	d.Resource.Name = strings.Clone(d.Resource.Name)
	s.denials[d] = true
	return d, true
}

// Changed logs c, unless the principal has reached its limit. A change to the cluster itself, such as to
// its ACLs or users, is always logged. Only administrators can make one, and they must not be able to
// hide it in a flood of other changes.
func (a *Audit) Changed(c Change) {
	logged := true
	if c.Resource != Cluster() {
		logged = a.countChange(c.Principal)
	}
	if logged {
		a.logger.Info("changed by request", "audit", "changed", "principal", truncate(c.Principal), "host", c.Host,
			"api", c.API, "resource_type", c.Resource.Type.String(), "resource", truncate(c.Resource.Name),
			"detail", c.Detail, "result", c.Result)
	}
}

// countChange counts a change in the current window, and reports whether to log it.
func (a *Audit) countChange(principal string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	s := a.countsLocked(principal)
	if s.changes == changesPerPrincipal {
		s.omittedChanges++
		a.omitted.Add(1)
		return false
	}
	s.changes++
	return true
}

// countsLocked returns the principal's counts, and starts a window if none is running.
func (a *Audit) countsLocked(principal string) *principalCounts {
	if a.timer == nil {
		a.timer = time.AfterFunc(auditWindow, a.endWindow)
	}
	if a.counts[principal] == nil && len(a.counts) >= principalsPerWindow {
		principal = ""
	}
	if a.counts[principal] == nil {
		a.counts[principal] = &principalCounts{denials: make(map[Denial]bool)}
	}
	return a.counts[principal]
}

func (a *Audit) endWindow() {
	a.mu.Lock()
	if a.timer != nil {
		a.timer.Stop()
	}
	counts := a.counts
	a.counts = make(map[string]*principalCounts)
	a.timer = nil
	a.mu.Unlock()
	for _, principal := range slices.Sorted(maps.Keys(counts)) {
		if s := counts[principal]; s.omittedDenials+s.omittedChanges > 0 {
			a.logger.Warn("left repeats out of the audit log", "audit", "omitted", "principal", truncate(principal),
				"denials", s.omittedDenials, "changes", s.omittedChanges)
		}
	}
}

// Close logs how much the last window left out. Nothing may be audited afterwards.
func (a *Audit) Close() { a.endWindow() }

func truncate(text string) string { return text[:min(len(text), maxAuditedText)] }
