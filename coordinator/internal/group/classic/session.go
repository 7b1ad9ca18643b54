package classic

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// Heartbeat implements [Server].
func (c *Group) Heartbeat(req *kmsg.HeartbeatRequest) error {
	m, err := c.findCurrent(req.MemberID, req.InstanceID, req.Generation)
	if err != nil {
		return err
	}
	c.renewSession(m)
	if c.phase == preparingRebalance {
		return kerr.RebalanceInProgress
	}
	return nil
}

// renewSession restarts m's session timeout.
func (c *Group) renewSession(m *member) {
	if m.isNew {
		return // newMemberTimeout applies until its first join is answered
	}
	c.state.Env.Schedule(&m.sessionTimer, m.SessionTimeout, func() {
		// A member with a parked request cannot send heartbeats. Its session restarts with the
		// response.
		if m.joinReply == nil && m.syncReply == nil {
			c.expireMember(m, "a member's session timed out")
		}
	})
}

func (c *Group) expireMember(m *member, reason string) {
	c.remove(m)
	why := cause{reason: reason, member: m}
	if c.phase == preparingRebalance {
		c.log("group lost a member", why)
	}
	c.rebalance(why)
}

// Leave implements [Server]. It causes one rebalance, however many members leave.
func (c *Group) Leave(leavers []kmsg.LeaveGroupRequestMember) []kmsg.LeaveGroupResponseMember {
	answers := make([]kmsg.LeaveGroupResponseMember, len(leavers))
	var why *cause
	for i, leaver := range leavers {
		m, err := c.leave(leaver)
		if err == nil && why == nil {
			why = &cause{reason: "a member left", member: m, clientReason: leaver.Reason}
		}
		answers[i] = LeaveAnswer(leaver, err)
	}
	if why != nil && c.phase != empty {
		c.rebalance(*why)
	}
	return answers
}

// LeaveAnswer is the answer for one member of a LeaveGroup. err may be nil.
func LeaveAnswer(leaver kmsg.LeaveGroupRequestMember, err error) kmsg.LeaveGroupResponseMember {
	return kmsg.LeaveGroupResponseMember{
		MemberID: leaver.MemberID, InstanceID: leaver.InstanceID, ErrorCode: shard.Code(err),
	}
}

// leave removes one member and returns it. For a pending member it returns nil.
func (c *Group) leave(leaver kmsg.LeaveGroupRequestMember) (*member, error) {
	if p := c.pending[leaver.MemberID]; p != nil {
		c.removePending(p)
		return nil, nil
	}
	memberID := leaver.MemberID
	if memberID == "" && leaver.InstanceID != nil {
		// An admin client may name a static member by its instance id alone.
		if static := c.byInstance[*leaver.InstanceID]; static != nil {
			memberID = static.ID
		}
	}
	m, err := c.find(memberID, leaver.InstanceID)
	if err == nil {
		c.remove(m)
	}
	return m, err
}
