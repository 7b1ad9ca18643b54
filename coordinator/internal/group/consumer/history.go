package consumer

import (
	"cmp"
	"time"

	"github.com/ottla-dev/ottla/coordinator/internal/group/history"
	"github.com/ottla-dev/ottla/protocol"
)

func (c *Group) recordRebalance(why string, m *member) {
	var by *protocol.GroupMember
	if why != becauseTopics { // the member did not cause a change of topics, it only noticed it
		by = new(history.Member(m.id, m.metadata.clientID, m.metadata.clientHost))
	}
	c.group.History.Begin(c.state.Env.Now(), why, "", by)
}

// recordStep updates the history. Call it just before m moves to its next assignment.
func (c *Group) recordStep(m *member, next currentAssignment) {
	r := c.group.History.Current()
	switch {
	case r == nil:
	case len(next.pendingRevocation) == 0:
		c.group.History.RecordWait(c.waitFor(m, history.Answered))
		m.revokingSince = time.Time{}
	case m.revokingSince.IsZero():
		m.revokingSince = r.Started
	}
}

func (c *Group) endRebalanceIfDone() {
	if c.live && c.group.History.Current() != nil && (len(c.members) == 0 || c.phase() == stable) {
		c.group.History.End(c.state.Env.Now())
	}
}

// waitFor describes the group's wait for m to revoke partitions. It returns the zero value if m holds
// none outside its target assignment. The wait may have begun in an earlier rebalance than the current
// one.
func (c *Group) waitFor(m *member, outcome string) protocol.MemberWait {
	r := c.group.History.Current()
	if r == nil || len(m.current.pendingRevocation) == 0 && len(m.current.assigned.Without(m.target)) == 0 {
		return protocol.MemberWait{}
	}
	return protocol.MemberWait{
		Member: history.Member(m.id, m.metadata.clientID, m.metadata.clientHost),
		For:    history.ToRevoke, Outcome: outcome,
		Millis: c.state.Env.Now().Sub(cmp.Or(m.revokingSince, r.Started)).Milliseconds(),
	}
}

// Waits implements [group.Membership].
func (c *Group) Waits() (waits []protocol.MemberWait) {
	for _, id := range sortedKeys(c.members) {
		waits = append(waits, c.waitFor(c.members[id], history.StillWaiting))
	}
	return waits
}
