// Package history remembers a group's last rebalances, whatever its type, and who held each up.
package history

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/ottla-dev/ottla/protocol"
)

const (
	keptRebalances = 10
	keptWaits      = 3
	keptTextBytes  = 255 // of each name and reason, since clients choose them
)

// What a rebalance waits for a member to do.
const (
	ToJoin   = "join"
	ToAssign = "assign"
	ToRevoke = "revoke"
)

// How a wait has ended.
const (
	StillWaiting = "waiting"
	Answered     = "answered"
	Gone         = "gone"
)

// The states of a rebalance.
const (
	running    = "running"
	done       = "done"
	superseded = "superseded"
)

// A History is a group's last rebalances, oldest first. It is for people
// only: no decision depends on it, and it is not stored, so a new coordinator begins with none.
type History []protocol.Rebalance

// Current returns the rebalance that is running, or nil.
func (h History) Current() *protocol.Rebalance {
	if n := len(h); n > 0 && h[n-1].State == running {
		return &h[n-1]
	}
	return nil
}

// Begin starts a rebalance, which supersedes the one that is running. by may be nil.
func (h *History) Begin(now time.Time, reason, clientReason string, by *protocol.GroupMember) {
	h.end(now, superseded)
	if len(*h) == keptRebalances {
		*h = slices.Delete(*h, 0, 1)
	}
	*h = append(*h, protocol.Rebalance{
		Started: now, State: running, Reason: clip(reason), ClientReason: clip(clientReason), CausedBy: by,
	})
}

// End ends the running rebalance, if there is one.
func (h History) End(now time.Time) { h.end(now, done) }

func (h History) end(now time.Time, state string) {
	if r := h.Current(); r != nil {
		r.State, r.Millis = state, now.Sub(r.Started).Milliseconds()
	}
}

// Note keeps a wait if it is among the longest of the running rebalance.
func (h History) Note(w protocol.MemberWait) {
	r := h.Current()
	if r == nil || w.Millis <= 0 {
		return
	}
	// A member that is waited for twice counts once, with its longer wait.
	waits := append(r.HeldUpBy, w)
	slices.SortStableFunc(waits, func(a, b protocol.MemberWait) int {
		return cmp.Compare(b.Millis, a.Millis)
	})
	r.HeldUpBy = nil
	for _, w := range waits {
		repeated := slices.ContainsFunc(r.HeldUpBy, func(kept protocol.MemberWait) bool {
			return kept.Member.ID == w.Member.ID
		})
		if !repeated && len(r.HeldUpBy) < keptWaits {
			r.HeldUpBy = append(r.HeldUpBy, w)
		}
	}
}

func clip(s string) string {
	if len(s) <= keptTextBytes {
		return s
	}
	return strings.Clone(s[:keptTextBytes])
}

// Member names a member, within the bounds on what is kept.
func Member(id, clientID, host string) protocol.GroupMember {
	return protocol.GroupMember{
		ID: clip(id), ClientID: clip(clientID), Host: strings.TrimPrefix(host, "/"),
	}
}

// Report returns a copy in which the running rebalance has its duration so far, and the waits that
// have not ended.
func (h History) Report(now time.Time, waits []protocol.MemberWait) []protocol.Rebalance {
	report := append(History{}, h...)
	for i := range report {
		report[i].HeldUpBy = append([]protocol.MemberWait{}, report[i].HeldUpBy...)
	}
	for _, w := range waits {
		report.Note(w)
	}
	report.end(now, running)
	return report
}
