package classic

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/group"
	"github.com/ottla-dev/ottla/coordinator/internal/group/history"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// A phase is what Kafka calls the group's state. The values are spelled as on the wire.
type phase string

const (
	empty               phase = group.Empty
	preparingRebalance  phase = "PreparingRebalance"  // collecting joins
	completingRebalance phase = "CompletingRebalance" // waiting for the leader's assignment
	stable              phase = "Stable"
)

// ConsumerProtocolType is the protocol type of a group whose members are Kafka consumers.
const ConsumerProtocolType = group.ConsumerProtocolType

// A Group is the membership of one classic group. Eager and cooperative rebalancing look the same to
// it, because they differ only in the members' opaque metadata.
//
// A JoinGroup or SyncGroup that cannot be answered yet is parked: its reply function is kept in the
// member. These invariants hold between operations, and [Type.Check] tests them:
//
//   - Joins are parked only in PreparingRebalance, and syncs only in CompletingRebalance.
//   - Every member has a running session timer or a parked request.
//   - phaseTimer runs exactly while the group is in PreparingRebalance or a member has yet to send
//     SyncGroup.
//   - Outside PreparingRebalance, the group has a leader unless it is Empty.
type Group struct {
	state  *Type
	group  *group.Group
	stored *kmsg.GroupMetadataValue // the snapshot in the log, if there is one

	phase        phase
	since        int64 // when the phase began, in Unix milliseconds; -1 if not known
	generation   int32
	protocolType string // empty until the first member joins
	protocol     string
	leader       string
	subscribed   map[string]bool // the members' topics as of this generation; nil if not known

	// phaseTimer ends the initial delay, the join phase or the wait for SyncGroup requests.
	phaseTimer        shard.Timer
	inInitialDelay    bool // the group is waiting out group.initial.rebalance.delay.ms
	newMemberAdded    bool // a member has joined since the initial delay was last extended
	storingAssignment bool // the leader's assignment is written but not yet replicated

	members    []*member // oldest first
	byID       map[string]*member
	byInstance map[string]*member
	pending    map[string]*pendingMember

	// Totals over the members, kept so that a request does not have to visit them all.
	supportedProtocols map[string]int // how many members support each protocol
	bytes              int
	parkedJoins        int
	pendingSyncs       int
}

func newGroup(s *Type, g *group.Group) *Group {
	return &Group{
		state: s, group: g, phase: empty, since: -1,
		byID: map[string]*member{}, byInstance: map[string]*member{},
		pending: map[string]*pendingMember{}, supportedProtocols: map[string]int{},
	}
}

// enter moves the group to a new phase.
func (c *Group) enter(p phase) {
	c.phase, c.since = p, c.state.Env.Now().UnixMilli()
	c.inInitialDelay, c.storingAssignment = false, false
	if p == stable || p == empty {
		c.group.History.End(c.state.Env.Now())
	}
	c.state.ScheduleExpiryCheck(c.group)
}

// find returns the member that sent a request. If the request has an instance id that now belongs to
// another member id, the sender is fenced (KIP-345).
func (c *Group) find(memberID string, instanceID *string) (*member, error) {
	m := c.byID[memberID]
	if instanceID != nil {
		static := c.byInstance[*instanceID]
		if static == nil {
			return nil, kerr.UnknownMemberID
		}
		if static != m {
			return nil, kerr.FencedInstanceID
		}
	}
	if m == nil {
		return nil, kerr.UnknownMemberID
	}
	return m, nil
}

// findCurrent is find for a request that must belong to the current generation.
func (c *Group) findCurrent(memberID string, instanceID *string, generation int32) (*member, error) {
	m, err := c.find(memberID, instanceID)
	if err == nil && generation != c.generation {
		return nil, kerr.IllegalGeneration
	}
	return m, err
}

func (c *Group) add(m *member) {
	c.members = append(c.members, m)
	c.byID[m.ID] = m
	if m.InstanceID != nil {
		c.byInstance[*m.InstanceID] = m
	}
	c.updateTotals(m.JoinParams, +1)
	if c.leader == "" {
		c.leader = m.ID
	}
}

// remove drops a member and fails its parked requests. The caller must start or advance the rebalance.
func (c *Group) remove(m *member) {
	c.recordWait(m, history.Gone)
	c.answerJoin(m, JoinRefusal("", kerr.UnknownMemberID))
	c.answerSync(m, SyncRefusal(kerr.UnknownMemberID))
	c.clearPendingSync(m)
	c.state.Env.Cancel(&m.sessionTimer)
	c.updateTotals(m.JoinParams, -1)
	c.members = slices.DeleteFunc(c.members, func(other *member) bool { return other == m })
	delete(c.byID, m.ID)
	if m.InstanceID != nil {
		delete(c.byInstance, *m.InstanceID)
	}
	if c.leader == m.ID {
		c.leader = ""
		if len(c.members) > 0 {
			c.leader = c.members[0].ID
		}
	}
}

func (c *Group) setJoinParams(m *member, params JoinParams) {
	c.updateTotals(m.JoinParams, -1)
	m.JoinParams = params
	c.updateTotals(m.JoinParams, +1)
}

// updateTotals adds a member's protocols and size to the group's totals if sign is +1, and subtracts
// them if it is -1.
func (c *Group) updateTotals(params JoinParams, sign int) {
	c.bytes += sign * params.Size()
	for _, p := range params.Protocols {
		c.supportedProtocols[p.Name] += sign
		if c.supportedProtocols[p.Name] == 0 {
			delete(c.supportedProtocols, p.Name)
		}
	}
}

func (c *Group) rebalanceTimeout() time.Duration {
	var longest time.Duration
	for _, m := range c.members {
		longest = max(longest, m.RebalanceTimeout)
	}
	return longest
}

// Live is always true. The classic type is registered last, so it owns a group id only if no other type
// does.
func (c *Group) Live() bool { return true }

// Stored implements [group.Membership].
func (c *Group) Stored() bool { return c.stored != nil }

// Start implements [group.Membership].
func (c *Group) Start() { c.restore(c.stored) }

// Status implements [group.Membership].
func (c *Group) Status() group.Status {
	return group.Status{
		Kind:         group.Kind{Type: group.Classic, State: string(c.phase)},
		ProtocolType: c.protocolType, Members: len(c.members), Pending: len(c.pending),
	}
}

func millis(n int32) time.Duration { return time.Duration(n) * time.Millisecond }
