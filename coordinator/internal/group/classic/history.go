package classic

import (
	"cmp"
	"maps"
	"slices"

	"github.com/ottla-dev/ottla/coordinator/internal/group/history"
	"github.com/ottla-dev/ottla/protocol"
)

func (c *Group) recordRebalance(why cause) {
	var by *protocol.GroupMember
	if m := why.member; m != nil {
		by = new(history.Member(m.ID, m.ClientID, m.ClientHost))
	}
	c.group.History.Begin(c.state.Env.Now(), why.reason, *cmp.Or(why.clientReason, new("")), by)
}

// recordWait records in the history how long the rebalance waited for m. Call it just before m sends
// the awaited request or is removed.
func (c *Group) recordWait(m *member, outcome string) {
	c.group.History.RecordWait(c.waitFor(m, outcome))
}

// waitFor describes the group's wait for m. It returns the zero value if the group is not waiting for
// m.
func (c *Group) waitFor(m *member, outcome string) protocol.MemberWait {
	var what string
	switch {
	case c.phase == preparingRebalance && m.joinReply == nil && !m.isNew:
		what = history.ToJoin
	case c.phase == completingRebalance && m.ID == c.leader && !c.storingAssignment:
		what = history.ToAssign
	default:
		return protocol.MemberWait{}
	}
	return protocol.MemberWait{
		Member: history.Member(m.ID, m.ClientID, m.ClientHost), For: what, Outcome: outcome,
		Millis: c.state.Env.Now().UnixMilli() - c.since,
	}
}

// waitFor describes the group's wait for a client that was given a member id and has not joined with
// it.
func (p *pendingMember) waitFor(outcome string) protocol.MemberWait {
	c := p.group
	if c.phase != preparingRebalance {
		return protocol.MemberWait{}
	}
	return protocol.MemberWait{
		Member: history.Member(p.id, "", ""), For: history.ToJoin, Outcome: outcome,
		Millis: c.state.Env.Now().UnixMilli() - max(c.since, p.since),
	}
}

// Waits implements [group.Membership].
func (c *Group) Waits() (waits []protocol.MemberWait) {
	for _, m := range c.members {
		waits = append(waits, c.waitFor(m, history.StillWaiting))
	}
	for _, id := range slices.Sorted(maps.Keys(c.pending)) {
		waits = append(waits, c.pending[id].waitFor(history.StillWaiting))
	}
	return waits
}
