package consumer

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/coordinator/internal/assign"
	"github.com/ottla-dev/ottla/coordinator/internal/group"
	"github.com/ottla-dev/ottla/coordinator/internal/group/classic"
	"github.com/ottla-dev/ottla/internal/refusal"
	"github.com/ottla-dev/ottla/protocol"
)

// A Group is a group's membership under the consumer protocol (KIP-848).
//
// Three epochs chase each other. The group's rises when the members, their subscriptions or the
// topics change (target.go). The target's catches up once the assignor has run. A member's catches
// up with that once it has given up what is no longer its own (reconcile.go).
//
// All of it is durable, one record for each fact. A change may take more records than a batch
// holds, so they are written in an order in which a failover may strike anywhere.
type Group struct {
	state *Type
	group *group.Group

	// live says that the group has its epoch record. Without that, the rest is left over from an
	// interrupted deletion or change of protocol, and only waits for its tombstones.
	live        bool
	epoch       int32
	fingerprint uint64 // of the subscriptions and topics as of that epoch
	targetEpoch int32
	assignedAt  int64 // when the target was set, in Unix milliseconds
	members     map[string]*member
	patterns    map[string]*pattern // by regular expression

	// Sums over members, so that a request need not visit them all.
	byInstance map[string]*member
	holders    map[assign.Partition]int // above 1 only during a replay of a compacted log
	names      map[string]int           // subscribers, by topic
	regexes    map[string]int           // subscribers, by regular expression
	assignors  map[string]int           // votes
	support    map[string]int           // classic members, by protocol name
	classics   int
	bytes      int // with those of the patterns
	digest     uint64

	// The subscribed topics that exist, as of a version of the metadata.
	topics     map[string]assign.Topic
	topicNames map[protocol.TopicID]string
	version    uint64
	fresh      bool // no subscription has changed since they were looked up
	mustBump   bool // the epoch rises even if the fingerprint is the same
}

// firstEpoch is that of a new group, with nothing to assign. No member is ever at epoch 0, which
// asks to join.
const firstEpoch = 1

func newGroup(s *Type, g *group.Group) *Group {
	return &Group{
		state: s, group: g,
		members: map[string]*member{}, patterns: map[string]*pattern{},
		byInstance: map[string]*member{}, holders: map[assign.Partition]int{},
		names: map[string]int{}, regexes: map[string]int{},
		assignors: map[string]int{}, support: map[string]int{},
	}
}

// Live implements [group.Membership].
func (c *Group) Live() bool { return c.live }

// HasMembers implements [classic.Host].
func (c *Group) HasMembers() bool { return len(c.members) > 0 }

// Start implements [group.Membership].
func (c *Group) Start() {
	c.startTimers()
	c.downgradeIfReady()
}

// Status implements [group.Membership].
func (c *Group) Status() group.Status {
	return group.Status{
		Kind:         group.Kind{Type: "consumer", State: c.phase()},
		ProtocolType: classic.ConsumerProtocolType, Members: len(c.members),
	}
}

// The states of a group that has members, spelled as on the wire.
const (
	assigning   = "Assigning"
	reconciling = "Reconciling"
	stable      = "Stable"
)

func (c *Group) phase() string {
	switch {
	case len(c.members) == 0:
		return group.Empty
	case c.epoch > c.targetEpoch:
		return assigning
	}
	for _, m := range c.members {
		if h := &m.current; h.epoch != c.targetEpoch || h.waiting || len(h.revoking) > 0 {
			return reconciling
		}
	}
	return stable
}

// changeMember applies a record that sets or clears one part of a member. The member exists for
// as long as any part does, since compaction lets them arrive in any order.
func (c *Group) changeMember(id string, part memberRecords, present bool, change func(*member)) {
	m := c.members[id]
	if m == nil {
		m = &member{id: id}
		c.members[id] = m
	}
	change(m)
	m.records &^= part
	if present {
		m.records |= part
	}
	if m.records == 0 {
		c.state.Env.Cancel(&m.session)
		c.state.Env.Cancel(&m.revocation)
		delete(c.members, id)
	}
}

func (c *Group) applyMetadata(id string, p *memberMetadata) {
	c.changeMember(id, hasMetadata, p != nil, func(m *member) {
		if m.records&hasMetadata != 0 {
			c.tally(m, -1)
		}
		if p == nil || p.regex != m.metadata.regex {
			m.view = view{}
		}
		m.metadata, c.fresh = (memberMetadata{}), false
		if p != nil {
			m.metadata = *p
			c.tally(m, +1)
		}
	})
}

func (c *Group) applyTarget(id string, target *assign.Set) {
	c.changeMember(id, hasTarget, target != nil, func(m *member) {
		m.target = nil
		if target != nil {
			m.target = *target
		}
	})
}

func (c *Group) applyAssignment(id string, h *currentAssignment) {
	c.changeMember(id, hasAssignment, h != nil, func(m *member) {
		for p := range m.current.since {
			count(c.holders, p, -1)
		}
		m.current = (currentAssignment{})
		if h != nil {
			m.current = *h
		}
		for p := range m.current.since {
			count(c.holders, p, +1)
		}
	})
}

func (c *Group) tally(m *member, sign int) {
	p := &m.metadata
	c.bytes += sign * p.size()
	for _, name := range p.topics {
		count(c.names, name, sign)
	}
	if p.regex != "" {
		count(c.regexes, p.regex, sign)
	}
	if p.assignor != "" {
		count(c.assignors, p.assignor, sign)
	}
	if p.classic != nil {
		c.classics += sign
		for _, offered := range p.classic.Protocols {
			count(c.support, offered.Name, sign)
		}
	}
	switch {
	case p.instanceID == nil:
	case sign > 0:
		c.byInstance[*p.instanceID] = m
	case c.byInstance[*p.instanceID] == m:
		delete(c.byInstance, *p.instanceID)
	}
	if sign > 0 {
		c.redigest(m)
	} else {
		c.digest, m.digest = c.digest-m.digest, 0
	}
}

// redigest keeps the member's share of the group's fingerprint current. A static member goes by
// its instance id, so that its restart changes nothing.
func (c *Group) redigest(m *member) {
	p, identity := &m.metadata, "member "+m.id
	if p.instanceID != nil {
		identity = "instance " + *p.instanceID
	}
	old := m.digest
	m.digest = digestOf(fmt.Appendf(nil, "%q%q%q%q%q", identity, p.topics, p.regex, p.assignor, m.view.hidden))
	c.digest += m.digest - old
}

func digestOf(data []byte) uint64 {
	sum := sha256.Sum256(data)
	return binary.BigEndian.Uint64(sum[:])
}

// count keeps no entry at zero.
func count[K comparable](counts map[K]int, key K, change int) {
	counts[key] += change
	if counts[key] == 0 {
		delete(counts, key)
	}
}

func text(optional *string) string {
	if optional == nil {
		return ""
	}
	return *optional
}

// find identifies the sender of a request.
func (c *Group) find(memberID string, instanceID *string) (*member, error) {
	if instanceID == nil {
		if m := c.members[memberID]; m != nil {
			return m, nil
		}
		return nil, refusal.New(kerr.UnknownMemberID, "Member %s is not a member of group %s.",
			memberID, c.group.ID)
	}
	switch m := c.byInstance[*instanceID]; {
	case m == nil:
		return nil, refusal.New(kerr.UnknownMemberID, "Instance id %s is unknown.", *instanceID)
	case m.id != memberID:
		return nil, refusal.New(kerr.FencedInstanceID, "Instance id %s now belongs to member %s.",
			*instanceID, m.id)
	default:
		return m, nil
	}
}

func has(sorted []string, name string) bool {
	_, found := slices.BinarySearch(sorted, name)
	return found
}

func (c *Group) log(message string, why string, m *member) {
	c.state.Logger.Info(message, "group", c.group.ID, "epoch", c.epoch, "reason", why,
		"member", m.id, "host", m.metadata.clientHost)
}
