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

// recordWait is called just before a member does what the rebalance may be waiting for, or goes.
func (c *Group) recordWait(m *member, outcome string) { c.group.History.Note(c.waitFor(m, outcome)) }

// waitFor returns the zero value if the group does not wait for the member.
func (c *Group) waitFor(m *member, outcome string) protocol.MemberWait {
	var what string
	switch {
	case c.phase == preparing && m.joining == nil && !m.isNew:
		what = history.ToJoin
	case c.phase == completing && m.ID == c.leader && !c.storing:
		what = history.ToAssign
	default:
		return protocol.MemberWait{}
	}
	return protocol.MemberWait{
		Member: history.Member(m.ID, m.ClientID, m.ClientHost), For: what, Outcome: outcome,
		Millis: c.state.Env.Now().UnixMilli() - c.since,
	}
}

// waitFor covers a client that was given a member id, and has not come back with it.
func (p *pendingMember) waitFor(outcome string) protocol.MemberWait {
	c := p.group
	if c.phase != preparing {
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
