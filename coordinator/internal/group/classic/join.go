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

	// newMemberTimeout ends a first join that is still parked: its client has given up by then.
	newMemberTimeout = 5 * time.Minute
	// maxPending bounds the member ids that a shard has handed out and not seen again.
	maxPending = 10_000
	// A group's members may hold minGroupBytes of metadata, or this many batches if that is more.
	// A group anywhere near the limit could not be stored.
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

// A pendingMember has been given an id and is expected to join with it.
type pendingMember struct {
	since   int64 // Unix milliseconds
	id      string
	group   *Group
	timeout shard.Timer
	place   *list.Element
}

// JoinRefusal is the answer to a join that failed.
func JoinRefusal(memberID string, err error) *kmsg.JoinGroupResponse {
	return &kmsg.JoinGroupResponse{ErrorCode: shard.Code(err), Generation: -1, MemberID: memberID}
}

// Join implements [Server].
func (c *Group) Join(j Join) {
	t := NewTerms(j.SessionTimeoutMillis, j.RebalanceTimeoutMillis, j.Protocols)
	var holder *member
	if j.InstanceID != nil {
		holder = c.byInstance[*j.InstanceID]
	}
	switch {
	case !c.hasPlaceFor(j.MemberID, holder):
		c.turnAway(j)
	case !c.supports(j.ProtocolType, t):
		j.Reply(JoinRefusal(j.MemberID, kerr.InconsistentGroupProtocol))
	case !c.hasMemoryFor(t, j.MemberID, holder):
		c.state.Logger.Warn("refused a join: the group's members hold too much metadata",
			"group", j.Group, "held", c.bytes, "offered", t.Size())
		j.Reply(JoinRefusal("", kerr.GroupMaxSizeReached))
	case j.MemberID == "" && holder != nil:
		c.replace(holder, j, t)
	case j.MemberID == "" && j.InstanceID == nil && j.Version >= MemberIDRequiredVersion:
		c.addPending(j.NewMemberID, t.SessionTimeout)
		j.Reply(JoinRefusal(j.NewMemberID, kerr.MemberIDRequired))
	case j.MemberID == "":
		c.admit(j.NewMemberID, j, t)
	case c.pending[j.MemberID] != nil && j.InstanceID == nil:
		c.removePending(c.pending[j.MemberID])
		c.admit(j.MemberID, j, t)
	default:
		c.rejoin(j, t)
	}
}

// hasPlaceFor applies group.max.size. During a rebalance the places go to whoever joins first,
// which is how a group shrinks to a lowered limit.
func (c *Group) hasPlaceFor(memberID string, holder *member) bool {
	m := c.byID[memberID]
	if memberID == "" {
		m = holder // a restarted static member takes its own place
	}
	if c.phase == preparing {
		return m != nil && m.joining != nil || c.joined < c.state.settings.MaxSize
	}
	return m != nil || len(c.members) < c.state.settings.MaxSize
}

func (c *Group) hasMemoryFor(t Terms, memberID string, holder *member) bool {
	total := c.bytes + t.Size()
	if m := cmp.Or(c.byID[memberID], holder); m != nil {
		total -= m.Size()
	}
	return total <= max(minGroupBytes, groupBatches*c.state.Env.Capacity())
}

func (c *Group) turnAway(j Join) {
	if m := c.byID[j.MemberID]; m != nil {
		c.remove(m)
	} else if p := c.pending[j.MemberID]; p != nil {
		c.removePending(p)
	}
	j.Reply(JoinRefusal("", kerr.GroupMaxSizeReached))
	c.endJoinPhaseIfReady()
}

// supports reports whether the members would still have a protocol in common.
func (c *Group) supports(protocolType string, t Terms) bool {
	if c.phase == empty {
		return protocolType != "" && len(t.Protocols) > 0
	}
	return protocolType == c.protocolType && slices.ContainsFunc(t.Protocols, func(p Protocol) bool {
		return c.support[p.Name] == len(c.members)
	})
}

func (c *Group) addPending(id string, timeout time.Duration) {
	s := c.state
	p := &pendingMember{id: id, group: c, since: s.Env.Now().UnixMilli()}
	c.pending[id], p.place = p, s.pending.PushBack(p)
	s.Env.Schedule(&p.timeout, timeout, p.abandon)
	if s.pending.Len() > maxPending {
		s.pending.Front().Value.(*pendingMember).abandon()
	}
}

func (p *pendingMember) abandon() {
	p.group.group.History.Note(p.waitFor(history.Gone))
	p.group.removePending(p)
	p.group.endJoinPhaseIfReady()
}

func (c *Group) removePending(p *pendingMember) {
	delete(c.pending, p.id)
	c.state.pending.Remove(p.place)
	c.state.Env.Cancel(&p.timeout)
	c.state.Changed(c.group)
}

func (c *Group) admit(id string, j Join, t Terms) {
	m := &member{
		Member: Member{
			ID: id, InstanceID: j.InstanceID, ClientID: j.ClientID, ClientHost: j.ClientHost, Terms: t,
		},
		isNew: true,
	}
	c.protocolType, c.grew = j.ProtocolType, true
	c.add(m)
	c.state.Env.Schedule(&m.session, newMemberTimeout, func() {
		c.evict(m, "a new member waited too long for the rebalance")
	})
	c.parkJoin(m, j.Reply)
	c.rebalance(j.cause("a member joined", m))
}

func (c *Group) rejoin(j Join, t Terms) {
	m, err := c.find(j.MemberID, j.InstanceID)
	if err != nil {
		j.Reply(JoinRefusal(j.MemberID, err))
		return
	}
	reason := "a member changed its subscription or metadata"
	if c.phase != preparing && m.sameProtocols(t) {
		// The leader joins again to have partitions reassigned. Anyone else just lost an answer.
		if c.phase == completing || m.ID != c.leader {
			j.Reply(c.joinAnswer(m))
			return
		}
		reason = "the leader joined again"
	}
	c.setTerms(m, t)
	c.parkJoin(m, j.Reply)
	c.rebalance(j.cause(reason, m))
}

// replace gives a restarted static member a new id, which fences the process that had the old
// one. A stable group carries on undisturbed unless its protocol would change.
func (c *Group) replace(m *member, j Join, t Terms) {
	successor := &member{Member: m.Member, mustSync: m.mustSync}
	successor.ID, successor.Terms = j.NewMemberID, t
	members := slices.Clone(c.members)
	members[slices.Index(members, m)] = successor
	oldLeader, leader := c.leader, c.leader
	if leader == m.ID {
		leader = successor.ID
	}
	undisturbed := c.phase == stable && electProtocol(members) == c.protocol
	if undisturbed {
		if err := c.state.store(c.group.ID, c.snapshot(members, leader)); err != nil {
			j.Reply(JoinRefusal("", err))
			return
		}
	}

	c.answerJoin(m, JoinRefusal(m.ID, kerr.FencedInstanceID))
	c.answerSync(m, SyncRefusal(kerr.FencedInstanceID))
	c.state.Env.Cancel(&m.session)
	c.tally(m.Terms, -1)
	c.tally(t, +1)
	delete(c.byID, m.ID)
	c.members, c.leader = members, leader
	c.byID[successor.ID], c.byInstance[*m.InstanceID] = successor, successor
	c.renewSession(successor)

	if !undisturbed {
		reason := "a static member restarted with other protocols"
		if c.phase == completing {
			reason = "a static member restarted while the leader was assigning"
		}
		c.parkJoin(successor, j.Reply)
		c.rebalance(j.cause(reason, successor))
		return
	}
	c.readSubscriptions()
	answer := c.joinAnswer(successor)
	if j.Version >= skipAssignmentVersion {
		answer.SkipAssignment = leader == successor.ID
	} else {
		// An assignment would be ignored now, so an old client must not learn that it leads.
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

func (c *Group) parkJoin(m *member, reply func(*kmsg.JoinGroupResponse)) {
	c.recordWait(m, history.Answered)
	// An earlier join would otherwise hold its connection for ever.
	c.answerJoin(m, JoinRefusal(m.ID, kerr.RebalanceInProgress))
	m.joining = reply
	c.joined++
}

func (c *Group) answerJoin(m *member, answer *kmsg.JoinGroupResponse) {
	if m.joining != nil {
		m.joining(answer)
		m.joining = nil
		c.joined--
	}
}
