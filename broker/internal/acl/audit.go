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

// What the audit log writes in one window. A principal has a share of its own, so that one which
// floods the log hides nobody else.
const (
	auditWindow         = 10 * time.Second
	denialsPerPrincipal = 20
	changesPerPrincipal = 1000
	principalsPerWindow = 100

	maxAuditedText = 512
)

// An Audit writes denials and changes to the node's log, each with the attribute "audit".
type Audit struct {
	logger           *slog.Logger
	denials, omitted atomic.Int64

	mu     sync.Mutex
	shares map[string]*share // by principal, for this window; "" is for those beyond the bound
	timer  *time.Timer       // ends the window; nil while there is none
}

// A share is what one principal has had logged, and left out, in this window.
type share struct {
	denials                        map[Denial]bool
	changes                        int
	omittedDenials, omittedChanges int
}

// A Denial is a refused attempt.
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
	return &Audit{logger: logger, shares: make(map[string]*share)}
}

// Denials counts every denial, logged or not.
func (a *Audit) Denials() int64 { return a.denials.Load() }

// Omitted counts the denials and changes that were not logged.
func (a *Audit) Omitted() int64 { return a.omitted.Load() }

// Denied logs d unless it repeats within the window. It keeps no reference to d's resource name.
func (a *Audit) Denied(d Denial) {
	a.denials.Add(1)
	if d, ok := a.admitDenial(d); ok {
		a.logger.Warn("denied a request", "audit", "denied", "principal", clip(d.Principal), "host", d.Host,
			"api", d.API, "operation", d.Operation.String(),
			"resource_type", d.Resource.Type.String(), "resource", d.Resource.Name)
	}
}

func (a *Audit) admitDenial(d Denial) (Denial, bool) {
	d.Resource.Name = clip(d.Resource.Name)
	a.mu.Lock()
	defer a.mu.Unlock()
	s := a.shareLocked(d.Principal)
	if s.denials[d] || len(s.denials) == denialsPerPrincipal {
		s.omittedDenials++
		a.omitted.Add(1)
		return d, false
	}
	d.Resource.Name = strings.Clone(d.Resource.Name)
	s.denials[d] = true
	return d, true
}

// Changed logs c. A change to the cluster itself, such as to its ACLs or users, is never left out:
// only administrators can make one, and none of them may hide it behind a flood.
func (a *Audit) Changed(c Change) {
	if c.Resource == Cluster() || a.admitChange(c.Principal) {
		a.logger.Info("changed by request", "audit", "changed", "principal", clip(c.Principal), "host", c.Host,
			"api", c.API, "resource_type", c.Resource.Type.String(), "resource", clip(c.Resource.Name),
			"detail", c.Detail, "result", c.Result)
	}
}

func (a *Audit) admitChange(principal string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	s := a.shareLocked(principal)
	if s.changes == changesPerPrincipal {
		s.omittedChanges++
		a.omitted.Add(1)
		return false
	}
	s.changes++
	return true
}

func (a *Audit) shareLocked(principal string) *share {
	if a.timer == nil {
		a.timer = time.AfterFunc(auditWindow, a.endWindow)
	}
	if a.shares[principal] == nil && len(a.shares) >= principalsPerWindow {
		principal = ""
	}
	if a.shares[principal] == nil {
		a.shares[principal] = &share{denials: make(map[Denial]bool)}
	}
	return a.shares[principal]
}

func (a *Audit) endWindow() {
	a.mu.Lock()
	if a.timer != nil {
		a.timer.Stop()
	}
	shares := a.shares
	a.shares, a.timer = make(map[string]*share), nil
	a.mu.Unlock()
	for _, principal := range slices.Sorted(maps.Keys(shares)) {
		if s := shares[principal]; s.omittedDenials+s.omittedChanges > 0 {
			a.logger.Warn("left repeats out of the audit log", "audit", "omitted", "principal", clip(principal),
				"denials", s.omittedDenials, "changes", s.omittedChanges)
		}
	}
}

// Close logs how much the last window left out. Nothing may be audited afterwards.
func (a *Audit) Close() { a.endWindow() }

func clip(text string) string { return text[:min(len(text), maxAuditedText)] }
