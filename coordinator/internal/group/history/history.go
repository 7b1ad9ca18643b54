// Package history remembers a group's last ten rebalances: why each began, how long it took, and which
// members delayed it. It serves groups of every type, and `ottla group describe` shows it.
package history

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/ottla-dev/ottla/protocol"
)

const (
	maxRebalances = 10
	maxWaits      = 3
	maxTextBytes  = 255 // for each id and reason, because clients choose them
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

// A History is a group's last rebalances, oldest first. It is only for operators: no decision depends
// on it. It is not written to the log, so a new coordinator starts with an empty one.
type History []protocol.Rebalance

// Current returns the rebalance that is running, or nil.
func (h History) Current() *protocol.Rebalance {
	if n := len(h); n > 0 && h[n-1].State == running {
		return &h[n-1]
	}
	return nil
}

// Begin records the start of a rebalance, which supersedes the one that is running. by is the member
// that caused it, or nil.
func (h *History) Begin(now time.Time, reason, clientReason string, by *protocol.GroupMember) {
	h.end(now, superseded)
	if len(*h) == maxRebalances {
		*h = slices.Delete(*h, 0, 1)
	}
	*h = append(*h, protocol.Rebalance{
		Started: now, State: running, Reason: truncate(reason), ClientReason: truncate(clientReason), CausedBy: by,
	})
}

// End ends the running rebalance, if there is one.
func (h History) End(now time.Time) { h.end(now, done) }

func (h History) end(now time.Time, state string) {
	if r := h.Current(); r != nil {
		r.State, r.Millis = state, now.Sub(r.Started).Milliseconds()
	}
}

// RecordWait adds a wait to the running rebalance, which keeps only its maxWaits longest. It ignores a
// wait of no duration, such as the zero value.
func (h History) RecordWait(w protocol.MemberWait) {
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
		if !repeated && len(r.HeldUpBy) < maxWaits {
			r.HeldUpBy = append(r.HeldUpBy, w)
		}
	}
}

func truncate(s string) string {
	if len(s) <= maxTextBytes {
		return s
	}
	return strings.Clone(s[:maxTextBytes])
}

// Member describes a member for the history, with its ids cut to maxTextBytes.
func Member(id, clientID, host string) protocol.GroupMember {
	return protocol.GroupMember{
		ID: truncate(id), ClientID: truncate(clientID), Host: strings.TrimPrefix(host, "/"),
	}
}

// Snapshot returns a copy of the history. In the copy, the running rebalance has its duration so far,
// and includes waits, which are the waits that have not ended yet.
func (h History) Snapshot(now time.Time, waits []protocol.MemberWait) []protocol.Rebalance {
	snapshot := append(History{}, h...)
	for i := range snapshot {
		snapshot[i].HeldUpBy = append([]protocol.MemberWait{}, snapshot[i].HeldUpBy...)
	}
	for _, w := range waits {
		snapshot.RecordWait(w)
	}
	snapshot.end(now, running)
	return snapshot
}
