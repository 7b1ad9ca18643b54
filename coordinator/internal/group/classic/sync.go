package classic

import (
	"bytes"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/group/history"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// SyncRefusal is the answer to a SyncGroup that failed.
func SyncRefusal(err error) *kmsg.SyncGroupResponse {
	return &kmsg.SyncGroupResponse{ErrorCode: shard.Code(err)}
}

// Sync implements [Server].
func (c *Group) Sync(req *kmsg.SyncGroupRequest, reply func(*kmsg.SyncGroupResponse)) {
	m, err := c.findCurrent(req.MemberID, req.InstanceID, req.Generation)
	switch {
	case err != nil:
		reply(SyncRefusal(err))
	case req.ProtocolType != nil && *req.ProtocolType != c.protocolType,
		req.Protocol != nil && *req.Protocol != c.protocol && c.protocol != "":
		reply(SyncRefusal(kerr.InconsistentGroupProtocol))
	case c.phase == preparingRebalance:
		reply(SyncRefusal(kerr.RebalanceInProgress))
	case c.phase == stable:
		c.syncReceived(m)
		c.renewSession(m) // the client counts its session from this answer
		reply(c.syncAnswer(m))
	default:
		c.syncReceived(m)
		// Answer a SyncGroup that is already parked. It would otherwise block its connection for ever.
		c.answerSync(m, SyncRefusal(kerr.RebalanceInProgress))
		m.syncReply = reply
		if m.ID == c.leader && !c.storingAssignment {
			c.storeAssignment(req.GroupAssignment)
		}
	}
}

// storeAssignment writes the leader's assignment to the log, and answers the parked syncs once it is
// replicated. A member that the leader left out gets an empty assignment.
func (c *Group) storeAssignment(assignments []kmsg.SyncGroupRequestGroupAssignment) {
	c.recordWait(c.byID[c.leader], history.Answered)
	byMember := map[string][]byte{}
	for _, a := range assignments {
		byMember[a.MemberID] = a.MemberAssignment
	}
	value := c.snapshot(c.members, c.leader)
	for i := range value.Members {
		value.Members[i].Assignment = bytes.Clone(byMember[value.Members[i].MemberID])
	}
	finish := func(err error) {
		switch {
		case c.phase != completingRebalance || c.generation != value.Generation:
			// A newer rebalance has answered the members already.
		case err != nil:
			c.resetAssignment(err)
			c.rebalance(cause{reason: "the assignment could not be stored: " + err.Error()})
		default:
			c.becomeStable(value)
		}
	}
	if err := c.state.store(c.group.ID, value); err != nil {
		finish(err)
		return
	}
	c.storingAssignment = true
	c.state.Env.AfterCommit(finish)
}

// becomeStable sends the members an assignment that has been replicated. The snapshot lists the same
// members in the same order as c.members, because any change of members would have started a new
// rebalance.
func (c *Group) becomeStable(value *kmsg.GroupMetadataValue) {
	c.enter(stable)
	c.state.rebalances.Add(1)
	for i, m := range c.members {
		m.Assignment = value.Members[i].Assignment
		c.answerSyncAndRenewSession(m, c.syncAnswer(m))
	}
	c.state.Logger.Info("group is stable", "group", c.group.ID, "generation", c.generation,
		"members", len(c.members), "protocol", c.protocol)
}

// resetAssignment clears every member's assignment, and fails the parked syncs with err.
func (c *Group) resetAssignment(err error) {
	for _, m := range c.members {
		m.Assignment = nil
		c.answerSyncAndRenewSession(m, SyncRefusal(err))
	}
}

func (c *Group) syncAnswer(m *member) *kmsg.SyncGroupResponse {
	return &kmsg.SyncGroupResponse{
		ProtocolType: new(c.protocolType), Protocol: new(c.protocol), MemberAssignment: m.Assignment,
	}
}

// answerSyncAndRenewSession answers the parked sync of a member that stays in the group. The session
// timeout does not apply while a request is parked, so it restarts here.
func (c *Group) answerSyncAndRenewSession(m *member, answer *kmsg.SyncGroupResponse) {
	if m.syncReply != nil {
		c.answerSync(m, answer)
		c.renewSession(m)
	}
}

// answerSync answers m's parked sync, if it has one.
func (c *Group) answerSync(m *member, answer *kmsg.SyncGroupResponse) {
	if m.syncReply != nil {
		m.syncReply(answer)
		m.syncReply = nil
	}
}

// syncReceived records that m has sent SyncGroup, and stops phaseTimer once every member has.
func (c *Group) syncReceived(m *member) {
	c.clearPendingSync(m)
	if c.pendingSyncs == 0 {
		c.state.Env.Cancel(&c.phaseTimer)
	}
}

func (c *Group) setPendingSync(m *member) {
	if !m.pendingSync {
		m.pendingSync = true
		c.pendingSyncs++
	}
}

func (c *Group) clearPendingSync(m *member) {
	if m.pendingSync {
		m.pendingSync = false
		c.pendingSyncs--
	}
}
