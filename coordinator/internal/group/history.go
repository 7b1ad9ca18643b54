package group

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	wire "github.com/ottla-dev/ottla/protocol"
)

const (
	keptRebalances = 10
	keptWaits      = 3
	keptTextBytes  = 255 // of each name and reason, since clients choose them
)

// What a rebalance waits for a member to do.
const (
	toJoin   = "join"
	toAssign = "assign"
	toRevoke = "revoke"
)

// How a wait has ended.
const (
	stillWaiting = "waiting"
	answered     = "answered"
	gone         = "gone"
)

// The states of a rebalance.
const (
	running    = "running"
	done       = "done"
	superseded = "superseded"
)

// A history is a group's last rebalances under either protocol, oldest first. It is for people
// only: no decision depends on it, and it is not stored, so a new coordinator begins with none.
type history []wire.Rebalance

// current returns the rebalance that is running, or nil.
func (h history) current() *wire.Rebalance {
	if n := len(h); n > 0 && h[n-1].State == running {
		return &h[n-1]
	}
	return nil
}

func (h *history) begin(now time.Time, reason, clientReason string, by *wire.GroupMember) {
	h.end(now, superseded)
	if len(*h) == keptRebalances {
		*h = slices.Delete(*h, 0, 1)
	}
	*h = append(*h, wire.Rebalance{
		Started: now, State: running, Reason: clip(reason), ClientReason: clip(clientReason), CausedBy: by,
	})
}

func (h history) end(now time.Time, state string) {
	if r := h.current(); r != nil {
		r.State, r.Millis = state, now.Sub(r.Started).Milliseconds()
	}
}

// note keeps a wait if it is among the longest of the running rebalance.
func (h history) note(w wire.MemberWait) {
	r := h.current()
	if r == nil || w.Millis <= 0 {
		return
	}
	// A member that is waited for twice counts once, with its longer wait.
	waits := append(r.HeldUpBy, w)
	slices.SortStableFunc(waits, func(a, b wire.MemberWait) int { return cmp.Compare(b.Millis, a.Millis) })
	r.HeldUpBy = nil
	for _, w := range waits {
		repeated := slices.ContainsFunc(r.HeldUpBy, func(kept wire.MemberWait) bool { return kept.Member.ID == w.Member.ID })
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

func nameMember(id, clientID, host string) wire.GroupMember {
	return wire.GroupMember{ID: clip(id), ClientID: clip(clientID), Host: strings.TrimPrefix(host, "/")}
}

// Rebalances returns a copy of a group's history, with those whom it waits for now.
func (s *State) Rebalances(id string) wire.RebalancesReply {
	g := s.groups[id]
	if g == nil {
		return wire.RebalancesReply{ErrorCode: kerr.GroupIDNotFound.Code}
	}
	h := append(history{}, g.history...)
	for i := range h {
		h[i].HeldUpBy = append([]wire.MemberWait{}, h[i].HeldUpBy...)
	}
	if c := g.modern(); c != nil {
		for _, id := range sortedKeys(c.members) {
			h.note(c.waitFor(c.members[id], stillWaiting))
		}
	} else {
		for _, m := range g.classic.members {
			h.note(g.classic.waitFor(m, stillWaiting))
		}
		for _, id := range sortedKeys(g.classic.pending) {
			h.note(g.classic.pending[id].waitFor(stillWaiting))
		}
	}
	h.end(s.env.Now(), running) // which gives it its duration so far
	return wire.RebalancesReply{Rebalances: h}
}

func (c *classic) recordRebalance(why cause) {
	var by *wire.GroupMember
	if m := why.member; m != nil {
		by = new(nameMember(m.id, m.clientID, m.clientHost))
	}
	c.group.history.begin(c.state.env.Now(), why.reason, text(why.clientReason), by)
}

// recordWait is called just before a member does what the rebalance may be waiting for, or goes.
func (c *classic) recordWait(m *member, outcome string) { c.group.history.note(c.waitFor(m, outcome)) }

// waitFor returns the zero value if the group does not wait for the member.
func (c *classic) waitFor(m *member, outcome string) wire.MemberWait {
	var what string
	switch {
	case c.phase == preparing && m.joining == nil && !m.isNew:
		what = toJoin
	case c.phase == completing && m.id == c.leader && !c.storing:
		what = toAssign
	default:
		return wire.MemberWait{}
	}
	return wire.MemberWait{
		Member: nameMember(m.id, m.clientID, m.clientHost), For: what, Outcome: outcome,
		Millis: c.state.env.Now().UnixMilli() - c.since,
	}
}

// waitFor covers a client that was given a member id, and has not come back with it.
func (p *pendingMember) waitFor(outcome string) wire.MemberWait {
	c := p.classic
	if c.phase != preparing {
		return wire.MemberWait{}
	}
	return wire.MemberWait{
		Member: nameMember(p.id, "", ""), For: toJoin, Outcome: outcome,
		Millis: c.state.env.Now().UnixMilli() - max(c.since, p.since),
	}
}

func (c *consumerGroup) recordRebalance(why string, m *consumer) {
	var by *wire.GroupMember
	if why != becauseTopics { // which the member has only noticed
		by = new(nameMember(m.id, m.profile.clientID, m.profile.clientHost))
	}
	c.group.history.begin(c.state.env.Now(), why, "", by)
}

// recordStep is called just before a member moves on to its next holding.
func (c *consumerGroup) recordStep(m *consumer, next holding) {
	r := c.group.history.current()
	switch {
	case r == nil:
	case len(next.revoking) == 0:
		c.group.history.note(c.waitFor(m, answered))
		m.awaitedSince = time.Time{}
	case m.awaitedSince.IsZero():
		m.awaitedSince = r.Started
	}
}

func (c *consumerGroup) recordIfSettled() {
	if c.live && c.group.history.current() != nil && (len(c.members) == 0 || c.phase() == stable) {
		c.group.history.end(c.state.env.Now(), done)
	}
}

// waitFor returns the zero value unless the member holds partitions that are no longer its own.
// The wait may have begun in an earlier rebalance than the one that is running.
func (c *consumerGroup) waitFor(m *consumer, outcome string) wire.MemberWait {
	r := c.group.history.current()
	if r == nil || len(m.holding.revoking) == 0 && len(m.holding.assigned.Without(m.target)) == 0 {
		return wire.MemberWait{}
	}
	return wire.MemberWait{
		Member: nameMember(m.id, m.profile.clientID, m.profile.clientHost), For: toRevoke, Outcome: outcome,
		Millis: c.state.env.Now().Sub(cmp.Or(m.awaitedSince, r.Started)).Milliseconds(),
	}
}
