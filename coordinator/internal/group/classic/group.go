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

// A phase is a group's state, spelled as on the wire.
type phase string

const (
	empty      phase = group.Empty
	preparing  phase = "PreparingRebalance"  // collecting joins
	completing phase = "CompletingRebalance" // waiting for the leader's assignment
	stable     phase = "Stable"
)

// ConsumerProtocolType is the protocol type of a group whose members are Kafka consumers.
const ConsumerProtocolType = group.ConsumerProtocolType

// A Group is a group's membership under the JoinGroup and SyncGroup protocol. Eager and
// cooperative rebalancing differ only in the members' opaque metadata.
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
	subscribed   map[string]bool // as of this generation; nil if not known

	// deadline ends the initial delay, the join phase or the wait for SyncGroup requests.
	deadline shard.Timer
	delaying bool // in the initial delay
	grew     bool // a member arrived during this part of the initial delay
	storing  bool // the leader's assignment is written and not yet committed

	members    []*member // oldest first
	byID       map[string]*member
	byInstance map[string]*member
	pending    map[string]*pendingMember

	// Sums over members, so that a request need not visit them all.
	support  map[string]int // by protocol name
	bytes    int
	joined   int
	unsynced int
}

func newGroup(s *Type, g *group.Group) *Group {
	return &Group{
		state: s, group: g, phase: empty, since: -1,
		byID: map[string]*member{}, byInstance: map[string]*member{},
		pending: map[string]*pendingMember{}, support: map[string]int{},
	}
}

func (c *Group) enter(p phase) {
	c.phase, c.since = p, c.state.Env.Now().UnixMilli()
	c.delaying, c.storing = false, false
	if p == stable || p == empty {
		c.group.History.End(c.state.Env.Now())
	}
	c.state.Changed(c.group)
}

// find identifies the sender of a request.
func (c *Group) find(memberID string, instanceID *string) (*member, error) {
	m := c.byID[memberID]
	if instanceID != nil {
		holder := c.byInstance[*instanceID]
		if holder == nil {
			return nil, kerr.UnknownMemberID
		}
		if holder != m {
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
	c.tally(m.Terms, +1)
	if c.leader == "" {
		c.leader = m.ID
	}
}

// remove forgets a member and answers its parked requests. The caller sees to the rebalance.
func (c *Group) remove(m *member) {
	c.recordWait(m, history.Gone)
	c.answerJoin(m, JoinRefusal("", kerr.UnknownMemberID))
	c.answerSync(m, SyncRefusal(kerr.UnknownMemberID))
	c.setMustSync(m, false)
	c.state.Env.Cancel(&m.session)
	c.tally(m.Terms, -1)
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

func (c *Group) setTerms(m *member, t Terms) {
	c.tally(m.Terms, -1)
	m.Terms = t
	c.tally(m.Terms, +1)
}

func (c *Group) tally(t Terms, sign int) {
	c.bytes += sign * t.Size()
	for _, p := range t.Protocols {
		c.support[p.Name] += sign
		if c.support[p.Name] == 0 {
			delete(c.support, p.Name)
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

// Live is always true. The classic type is registered last, so it has every id that no other claims.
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
