package consumer

import (
	"cmp"
	"time"

	"github.com/ottla-dev/ottla/coordinator/internal/group/history"
	"github.com/ottla-dev/ottla/protocol"
)

func (c *Group) recordRebalance(why string, m *member) {
	var by *protocol.GroupMember
	if why != becauseTopics { // which the member has only noticed
		by = new(history.Member(m.id, m.metadata.clientID, m.metadata.clientHost))
	}
	c.group.History.Begin(c.state.Env.Now(), why, "", by)
}

// recordStep is called just before a member moves on to its next assignment.
func (c *Group) recordStep(m *member, next currentAssignment) {
	r := c.group.History.Current()
	switch {
	case r == nil:
	case len(next.revoking) == 0:
		c.group.History.Note(c.waitFor(m, history.Answered))
		m.awaitedSince = time.Time{}
	case m.awaitedSince.IsZero():
		m.awaitedSince = r.Started
	}
}

func (c *Group) recordIfSettled() {
	if c.live && c.group.History.Current() != nil && (len(c.members) == 0 || c.phase() == stable) {
		c.group.History.End(c.state.Env.Now())
	}
}

// waitFor returns the zero value unless the member holds partitions that are no longer its own.
// The wait may have begun in an earlier rebalance than the one that is running.
func (c *Group) waitFor(m *member, outcome string) protocol.MemberWait {
	r := c.group.History.Current()
	if r == nil || len(m.current.revoking) == 0 && len(m.current.assigned.Without(m.target)) == 0 {
		return protocol.MemberWait{}
	}
	return protocol.MemberWait{
		Member: history.Member(m.id, m.metadata.clientID,
			m.metadata.clientHost), For: history.ToRevoke, Outcome: outcome,
		Millis: c.state.Env.Now().Sub(cmp.Or(m.awaitedSince, r.Started)).Milliseconds(),
	}
}

// Waits implements [group.Membership].
func (c *Group) Waits() (waits []protocol.MemberWait) {
	for _, id := range sortedKeys(c.members) {
		waits = append(waits, c.waitFor(c.members[id], history.StillWaiting))
	}
	return waits
}
