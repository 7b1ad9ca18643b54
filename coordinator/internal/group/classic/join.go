package classic

import (
	"cmp"
	"container/list"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/group/history"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

const (
	// MemberIDRequiredVersion is the first JoinGroup in which a new member asks for its id (KIP-394).
	MemberIDRequiredVersion = 4
	skipAssignmentVersion   = 9 // KIP-814

	// newMemberTimeout is how long a new member's first join may stay parked. After that its client has
	// probably given up, so the member is removed. Kafka has the same limit.
	newMemberTimeout = 5 * time.Minute
	// maxPending bounds the pending members of a shard. Beyond it, the oldest is dropped.
	maxPending = 10_000
	// The members of one group may together hold minGroupBytes of metadata, or groupBatches times the
	// largest batch if that is more. A group's snapshot has to fit in one batch, so a group near this
	// limit could not be stored anyway.
	minGroupBytes, groupBatches = 32 << 20, 8
)

// A Join is a JoinGroup request and what the broker knows about its sender.
type Join struct {
	*kmsg.JoinGroupRequest
	ClientID, ClientHost string
	// NewMemberID is a fresh id, for a sender that has none.
	NewMemberID string
	// Reply is called exactly once.
	Reply func(*kmsg.JoinGroupResponse)
}

func (j Join) cause(reason string, m *member) cause {
	return cause{reason: reason, member: m, clientReason: j.Reason}
}

// A pendingMember is a client that got a member id with MEMBER_ID_REQUIRED, and has not yet joined with
// it (KIP-394). The join phase waits for it, for at most its session timeout.
type pendingMember struct {
	since   int64 // Unix milliseconds
	id      string
	group   *Group
	timeout shard.Timer
	element *list.Element
}

// JoinRefusal is the answer to a join that failed.
func JoinRefusal(memberID string, err error) *kmsg.JoinGroupResponse {
	return &kmsg.JoinGroupResponse{ErrorCode: shard.Code(err), Generation: -1, MemberID: memberID}
}

// Join implements [Server].
func (c *Group) Join(j Join) {
	params := NewJoinParams(j.SessionTimeoutMillis, j.RebalanceTimeoutMillis, j.Protocols)
	var static *member
	if j.InstanceID != nil {
		static = c.byInstance[*j.InstanceID]
	}
	switch {
	case !c.fitsMaxSize(j.MemberID, static):
		c.rejectAsFull(j)
	case !c.supports(j.ProtocolType, params):
		j.Reply(JoinRefusal(j.MemberID, kerr.InconsistentGroupProtocol))
	case !c.hasMemoryFor(params, j.MemberID, static):
		c.state.Logger.Warn("refused a join: the group's members hold too much metadata",
			"group", j.Group, "held", c.bytes, "offered", params.Size())
		j.Reply(JoinRefusal("", kerr.GroupMaxSizeReached))
	case j.MemberID == "" && static != nil:
		c.replaceStaticMember(static, j, params)
	case j.MemberID == "" && j.InstanceID == nil && j.Version >= MemberIDRequiredVersion:
		c.addPending(j.NewMemberID, params.SessionTimeout)
		j.Reply(JoinRefusal(j.NewMemberID, kerr.MemberIDRequired))
	case j.MemberID == "":
		c.addNewMember(j.NewMemberID, j, params)
	case c.pending[j.MemberID] != nil && j.InstanceID == nil:
		c.removePending(c.pending[j.MemberID])
		c.addNewMember(j.MemberID, j, params)
	default:
		c.rejoin(j, params)
	}
}

// fitsMaxSize reports whether group.max.size lets the sender join. During a rebalance only the members
// that have already rejoined count, so the first to join get in. That is how a group shrinks after the
// limit is lowered.
func (c *Group) fitsMaxSize(memberID string, static *member) bool {
	m := c.byID[memberID]
	if memberID == "" {
		m = static // a restarted static member replaces itself, and does not grow the group
	}
	if c.phase == preparingRebalance {
		return m != nil && m.joinReply != nil || c.parkedJoins < c.state.settings.MaxSize
	}
	return m != nil || len(c.members) < c.state.settings.MaxSize
}

func (c *Group) hasMemoryFor(params JoinParams, memberID string, static *member) bool {
	total := c.bytes + params.Size()
	if m := cmp.Or(c.byID[memberID], static); m != nil {
		total -= m.Size()
	}
	return total <= max(minGroupBytes, groupBatches*c.state.Env.Capacity())
}

// rejectAsFull answers a join with GROUP_MAX_SIZE_REACHED, and removes the sender from the group.
func (c *Group) rejectAsFull(j Join) {
	if m := c.byID[j.MemberID]; m != nil {
		c.remove(m)
	} else if p := c.pending[j.MemberID]; p != nil {
		c.removePending(p)
	}
	j.Reply(JoinRefusal("", kerr.GroupMaxSizeReached))
	c.endJoinPhaseIfReady()
}

// supports reports whether all members would still have a protocol in common if the sender joined.
func (c *Group) supports(protocolType string, params JoinParams) bool {
	if c.phase == empty {
		return protocolType != "" && len(params.Protocols) > 0
	}
	return protocolType == c.protocolType && slices.ContainsFunc(params.Protocols, func(p Protocol) bool {
		return c.supportedProtocols[p.Name] == len(c.members)
	})
}

func (c *Group) addPending(id string, timeout time.Duration) {
	s := c.state
	p := &pendingMember{id: id, group: c, since: s.Env.Now().UnixMilli()}
	c.pending[id] = p
	p.element = s.pending.PushBack(p)
	s.Env.Schedule(&p.timeout, timeout, p.expire)
	if s.pending.Len() > maxPending {
		s.pending.Front().Value.(*pendingMember).expire()
	}
}

func (p *pendingMember) expire() {
	p.group.group.History.RecordWait(p.waitFor(history.Gone))
	p.group.removePending(p)
	p.group.endJoinPhaseIfReady()
}

func (c *Group) removePending(p *pendingMember) {
	delete(c.pending, p.id)
	c.state.pending.Remove(p.element)
	c.state.Env.Cancel(&p.timeout)
	c.state.ScheduleExpiryCheck(c.group)
}

func (c *Group) addNewMember(id string, j Join, params JoinParams) {
	m := &member{
		Member: Member{
			ID: id, InstanceID: j.InstanceID, ClientID: j.ClientID, ClientHost: j.ClientHost, JoinParams: params,
		},
		isNew: true,
	}
	c.protocolType = j.ProtocolType
	c.newMemberAdded = true
	c.add(m)
	c.state.Env.Schedule(&m.sessionTimer, newMemberTimeout, func() {
		c.expireMember(m, "a new member waited too long for the rebalance")
	})
	c.parkJoin(m, j.Reply)
	c.rebalance(j.cause("a member joined", m))
}

// rejoin serves a JoinGroup from an existing member.
func (c *Group) rejoin(j Join, params JoinParams) {
	m, err := c.find(j.MemberID, j.InstanceID)
	if err != nil {
		j.Reply(JoinRefusal(j.MemberID, err))
		return
	}
	reason := "a member changed its subscription or metadata"
	if c.phase != preparingRebalance && m.sameProtocols(params) {
		// With unchanged metadata, only the leader of a stable group starts a rebalance: that is how it
		// asks for a new assignment. Any other such join is a retry after a lost response, and gets
		// that response again.
		if c.phase == completingRebalance || m.ID != c.leader {
			j.Reply(c.joinAnswer(m))
			return
		}
		reason = "the leader joined again"
	}
	c.setJoinParams(m, params)
	c.parkJoin(m, j.Reply)
	c.rebalance(j.cause(reason, m))
}

// replaceStaticMember gives a restarted static member a new member id, which fences the process that
// had the old one (KIP-345). A stable group does not rebalance, unless its selected protocol would
// change.
func (c *Group) replaceStaticMember(m *member, j Join, params JoinParams) {
	restarted := &member{Member: m.Member, pendingSync: m.pendingSync}
	restarted.ID, restarted.JoinParams = j.NewMemberID, params
	members := slices.Clone(c.members)
	members[slices.Index(members, m)] = restarted
	oldLeader, leader := c.leader, c.leader
	if leader == m.ID {
		leader = restarted.ID
	}
	staysStable := c.phase == stable && selectProtocol(members) == c.protocol
	if staysStable {
		if err := c.state.store(c.group.ID, c.snapshot(members, leader)); err != nil {
			j.Reply(JoinRefusal("", err))
			return
		}
	}

	c.answerJoin(m, JoinRefusal(m.ID, kerr.FencedInstanceID))
	c.answerSync(m, SyncRefusal(kerr.FencedInstanceID))
	c.state.Env.Cancel(&m.sessionTimer)
	c.updateTotals(m.JoinParams, -1)
	c.updateTotals(params, +1)
	delete(c.byID, m.ID)
	c.members, c.leader = members, leader
	c.byID[restarted.ID], c.byInstance[*m.InstanceID] = restarted, restarted
	c.renewSession(restarted)

	if !staysStable {
		reason := "a static member restarted with other protocols"
		if c.phase == completingRebalance {
			reason = "a static member restarted while the leader was assigning"
		}
		c.parkJoin(restarted, j.Reply)
		c.rebalance(j.cause(reason, restarted))
		return
	}
	c.readSubscriptions()
	answer := c.joinAnswer(restarted)
	if j.Version >= skipAssignmentVersion {
		answer.SkipAssignment = leader == restarted.ID
	} else {
		// A stable group ignores a new assignment, and an old client cannot be told to skip it. So name
		// the previous leader id, which keeps the client from acting as the leader.
		answer.LeaderID, answer.Members = oldLeader, nil
	}
	j.Reply(answer)
}

func (c *Group) joinAnswer(m *member) *kmsg.JoinGroupResponse {
	answer := &kmsg.JoinGroupResponse{
		Generation: c.generation, ProtocolType: new(c.protocolType), Protocol: new(c.protocol),
		LeaderID: c.leader, MemberID: m.ID,
	}
	if m.ID == c.leader {
		for _, m := range c.members {
			answer.Members = append(answer.Members, kmsg.JoinGroupResponseMember{
				MemberID: m.ID, InstanceID: m.InstanceID, ProtocolMetadata: m.Metadata(c.protocol),
			})
		}
	}
	return answer
}

// parkJoin keeps reply until the join phase ends.
func (c *Group) parkJoin(m *member, reply func(*kmsg.JoinGroupResponse)) {
	c.recordWait(m, history.Answered)
	// Answer a join that is already parked. It would otherwise block its connection for ever.
	c.answerJoin(m, JoinRefusal(m.ID, kerr.RebalanceInProgress))
	m.joinReply = reply
	c.parkedJoins++
}

// answerJoin answers m's parked join, if it has one.
func (c *Group) answerJoin(m *member, answer *kmsg.JoinGroupResponse) {
	if m.joinReply != nil {
		m.joinReply(answer)
		m.joinReply = nil
		c.parkedJoins--
	}
}
