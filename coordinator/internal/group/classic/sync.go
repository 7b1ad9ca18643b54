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
	case c.phase == preparing:
		reply(SyncRefusal(kerr.RebalanceInProgress))
	case c.phase == stable:
		c.noteSync(m)
		c.renewSession(m) // the client counts its session from this answer
		reply(c.syncAnswer(m))
	default:
		c.noteSync(m)
		// An earlier request would otherwise hold its connection for ever.
		c.answerSync(m, SyncRefusal(kerr.RebalanceInProgress))
		m.syncing = reply
		if m.ID == c.leader && !c.storing {
			c.storeAssignment(req.GroupAssignment)
		}
	}
}

// storeAssignment writes the leader's decision. No member learns of it before it is committed.
// A member that the leader left out gets an empty assignment.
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
		case c.phase != completing || c.generation != value.Generation:
			// A newer rebalance has answered the members already.
		case err != nil:
			c.abandonAssignment(err)
			c.rebalance(cause{reason: "the assignment could not be stored: " + err.Error()})
		default:
			c.becomeStable(value)
		}
	}
	if err := c.state.store(c.group.ID, value); err != nil {
		finish(err)
		return
	}
	c.storing = true
	c.state.Env.AfterCommit(finish)
}

// becomeStable hands out a stored assignment. Any change of members would have ended the
// generation, so the snapshot lists the same ones in the same order.
func (c *Group) becomeStable(value *kmsg.GroupMetadataValue) {
	c.enter(stable)
	c.state.rebalances.Add(1)
	for i, m := range c.members {
		m.Assignment = value.Members[i].Assignment
		c.releaseSync(m, c.syncAnswer(m))
	}
	c.state.Logger.Info("group is stable", "group", c.group.ID, "generation", c.generation,
		"members", len(c.members), "protocol", c.protocol)
}

func (c *Group) abandonAssignment(err error) {
	for _, m := range c.members {
		m.Assignment = nil
		c.releaseSync(m, SyncRefusal(err))
	}
}

func (c *Group) syncAnswer(m *member) *kmsg.SyncGroupResponse {
	return &kmsg.SyncGroupResponse{
		ProtocolType: new(c.protocolType), Protocol: new(c.protocol), MemberAssignment: m.Assignment,
	}
}

// releaseSync answers a member that stays. Its session did not run while it was parked.
func (c *Group) releaseSync(m *member, answer *kmsg.SyncGroupResponse) {
	if m.syncing != nil {
		c.answerSync(m, answer)
		c.renewSession(m)
	}
}

func (c *Group) answerSync(m *member, answer *kmsg.SyncGroupResponse) {
	if m.syncing != nil {
		m.syncing(answer)
		m.syncing = nil
	}
}

func (c *Group) noteSync(m *member) {
	c.setMustSync(m, false)
	if c.unsynced == 0 {
		c.state.Env.Cancel(&c.deadline)
	}
}

func (c *Group) setMustSync(m *member, must bool) {
	switch {
	case must && !m.mustSync:
		c.unsynced++
	case !must && m.mustSync:
		c.unsynced--
	}
	m.mustSync = must
}
