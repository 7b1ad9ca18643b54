package group

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// Heartbeat serves the request of that name.
func (s *State) Heartbeat(req *kmsg.HeartbeatRequest) error {
	g := s.groups[req.Group]
	if g == nil {
		return kerr.UnknownMemberID
	}
	if c := g.modern(); c != nil {
		return c.classicHeartbeat(req)
	}
	m, err := g.classic.findCurrent(req.MemberID, req.InstanceID, req.Generation)
	if err != nil {
		return err
	}
	g.classic.renewSession(m)
	if g.classic.phase == preparing {
		return kerr.RebalanceInProgress
	}
	return nil
}

func (c *classic) renewSession(m *member) {
	if m.isNew {
		return // it is under newMemberTimeout instead
	}
	c.state.env.Schedule(&m.session, m.sessionTimeout, func() {
		// A parked member cannot send heartbeats. Its session starts again with the answer.
		if m.joining == nil && m.syncing == nil {
			c.evict(m, "a member's session timed out")
		}
	})
}

func (c *classic) evict(m *member, reason string) {
	c.remove(m)
	why := cause{reason: reason, member: m}
	if c.phase == preparing {
		c.log("group lost a member", why)
	}
	c.rebalance(why)
}

// Leave serves LeaveGroup, with one rebalance however many members go.
func (s *State) Leave(
	id string, leavers []kmsg.LeaveGroupRequestMember,
) []kmsg.LeaveGroupResponseMember {
	g := s.groups[id]
	if c := g.modern(); c != nil {
		return c.classicLeave(leavers)
	}
	answers := make([]kmsg.LeaveGroupResponseMember, len(leavers))
	var why *cause
	for i, leaver := range leavers {
		err := error(kerr.UnknownMemberID)
		if g != nil {
			var m *member
			if m, err = g.classic.leave(leaver); err == nil && why == nil {
				why = &cause{reason: "a member left", member: m, clientReason: leaver.Reason}
			}
		}
		answers[i] = kmsg.LeaveGroupResponseMember{
			MemberID: leaver.MemberID, InstanceID: leaver.InstanceID, ErrorCode: shard.Code(err),
		}
	}
	if why != nil && g.classic.phase != empty {
		g.classic.rebalance(*why)
	}
	return answers
}

// leave returns the member that it removed, which is nil for one that was only pending.
func (c *classic) leave(leaver kmsg.LeaveGroupRequestMember) (*member, error) {
	if p := c.pending[leaver.MemberID]; p != nil {
		c.removePending(p)
		return nil, nil
	}
	memberID := leaver.MemberID
	if memberID == "" && leaver.InstanceID != nil {
		// An administrator knows a static member by its instance id alone.
		if holder := c.byInstance[*leaver.InstanceID]; holder != nil {
			memberID = holder.id
		}
	}
	m, err := c.find(memberID, leaver.InstanceID)
	if err == nil {
		c.remove(m)
	}
	return m, err
}
