package group

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// A phase is a group's state, spelled as on the wire.
type phase string

const (
	empty      phase = "Empty"
	preparing  phase = "PreparingRebalance"  // collecting joins
	completing phase = "CompletingRebalance" // waiting for the leader's assignment
	stable     phase = "Stable"

	// A consumer group has these two in place of the second and third.
	assigning   phase = "Assigning"
	reconciling phase = "Reconciling"
)

const consumerProtocolType = "consumer"

// classic is a group's membership under the JoinGroup and SyncGroup protocol. Eager and
// cooperative rebalancing differ only in the members' opaque metadata.
type classic struct {
	state *State
	group *group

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

func newClassic(s *State, g *group) *classic {
	return &classic{
		state: s, group: g, phase: empty, since: -1,
		byID: map[string]*member{}, byInstance: map[string]*member{},
		pending: map[string]*pendingMember{}, support: map[string]int{},
	}
}

func (c *classic) enter(p phase) {
	c.phase, c.since = p, c.state.env.Now().UnixMilli()
	c.delaying, c.storing = false, false
	if p == stable || p == empty {
		c.group.history.end(c.state.env.Now(), done)
	}
	c.state.watchExpiry(c.group)
}

// find identifies the sender of a request.
func (c *classic) find(memberID string, instanceID *string) (*member, error) {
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
func (c *classic) findCurrent(memberID string, instanceID *string, generation int32) (*member, error) {
	m, err := c.find(memberID, instanceID)
	if err == nil && generation != c.generation {
		return nil, kerr.IllegalGeneration
	}
	return m, err
}

func (c *classic) add(m *member) {
	c.members = append(c.members, m)
	c.byID[m.id] = m
	if m.instanceID != nil {
		c.byInstance[*m.instanceID] = m
	}
	c.tally(m.terms, +1)
	if c.leader == "" {
		c.leader = m.id
	}
}

// remove forgets a member and answers its parked requests. The caller sees to the rebalance.
func (c *classic) remove(m *member) {
	c.recordWait(m, gone)
	c.answerJoin(m, JoinRefusal("", kerr.UnknownMemberID))
	c.answerSync(m, SyncRefusal(kerr.UnknownMemberID))
	c.setMustSync(m, false)
	c.state.env.Cancel(&m.session)
	c.tally(m.terms, -1)
	c.members = slices.DeleteFunc(c.members, func(other *member) bool { return other == m })
	delete(c.byID, m.id)
	if m.instanceID != nil {
		delete(c.byInstance, *m.instanceID)
	}
	if c.leader == m.id {
		c.leader = ""
		if len(c.members) > 0 {
			c.leader = c.members[0].id
		}
	}
}

func (c *classic) setTerms(m *member, t terms) {
	c.tally(m.terms, -1)
	m.terms = t
	c.tally(m.terms, +1)
}

func (c *classic) tally(t terms, sign int) {
	c.bytes += sign * t.size()
	for _, p := range t.protocols {
		count(c.support, p.name, sign)
	}
}

func (c *classic) rebalanceTimeout() time.Duration {
	var longest time.Duration
	for _, m := range c.members {
		longest = max(longest, m.rebalanceTimeout)
	}
	return longest
}

// readSubscriptions notes which topics the members consume, if they are consumers.
func (c *classic) readSubscriptions() {
	c.subscribed = nil
	if c.protocolType != consumerProtocolType {
		return
	}
	topics := map[string]bool{}
	for _, m := range c.members {
		if !addSubscription(topics, m.metadata(c.protocol)) {
			return
		}
	}
	c.subscribed = topics
}

// consumes errs towards yes, since that protects the topic's offsets.
func (c *classic) consumes(topic string) bool {
	if c.subscribed == nil {
		return c.protocolType == consumerProtocolType
	}
	return c.subscribed[topic]
}

// snapshot describes the group as it would be with these members and this leader.
func (c *classic) snapshot(members []*member, leader string) *kmsg.GroupMetadataValue {
	value := &kmsg.GroupMetadataValue{
		Version: groupVersion, ProtocolType: c.protocolType, Generation: c.generation,
		CurrentStateTimestamp: c.since,
	}
	if len(members) > 0 {
		value.Protocol, value.Leader = new(c.protocol), &leader
	}
	for _, m := range members {
		value.Members = append(value.Members, kmsg.GroupMetadataValueMember{
			MemberID: m.id, InstanceID: m.instanceID, ClientID: m.clientID, ClientHost: m.clientHost,
			RebalanceTimeoutMillis: int32(m.rebalanceTimeout.Milliseconds()),
			SessionTimeoutMillis:   int32(m.sessionTimeout.Milliseconds()),
			Subscription:           m.metadata(c.protocol),
			Assignment:             m.assignment,
		})
	}
	return value
}

// restore is the inverse of snapshot. Sessions start again in full, because the members could
// not reach a coordinator while it was loading.
func (c *classic) restore(value *kmsg.GroupMetadataValue) {
	c.protocolType, c.generation = value.ProtocolType, value.Generation
	c.since = value.CurrentStateTimestamp
	if value.Protocol != nil {
		c.protocol = *value.Protocol
	}
	for _, stored := range value.Members {
		m := &member{
			id: stored.MemberID, instanceID: stored.InstanceID, assignment: stored.Assignment,
			clientID: stored.ClientID, clientHost: stored.ClientHost,
			terms: newTerms(stored.SessionTimeoutMillis, stored.RebalanceTimeoutMillis, nil),
		}
		m.protocols = []memberProtocol{{c.protocol, stored.Subscription}}
		c.add(m)
		c.renewSession(m)
		c.phase = stable
		if value.Leader != nil && *value.Leader == m.id {
			c.leader = m.id
		}
	}
	c.readSubscriptions()
	switch {
	case len(c.members) > c.state.settings.MaxSize:
		c.rebalance(cause{reason: "the group is larger than group.max.size"})
	case len(c.members) > 0 && value.Leader == nil:
		c.rebalance(cause{reason: "the last member of the consumer protocol is gone"})
	}
}
