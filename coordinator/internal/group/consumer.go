package group

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/coordinator/internal/assign"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// A consumerGroup is a group's membership under the consumer protocol (KIP-848).
//
// Three epochs chase each other. The group's rises when the members, their subscriptions or the
// topics change (target.go). The target's catches up once the assignor has run. A member's catches
// up with that once it has given up what is no longer its own (reconcile.go).
//
// All of it is durable, one record for each fact. A change may take more records than a batch
// holds, so they are written in an order in which a failover may strike anywhere.
type consumerGroup struct {
	state *State
	group *group

	// live says that the group has its epoch record. Without that, the rest is left over from an
	// interrupted deletion or change of protocol, and only waits for its tombstones.
	live        bool
	epoch       int32
	fingerprint uint64 // of the subscriptions and topics as of that epoch
	targetEpoch int32
	assignedAt  int64 // when the target was set, in Unix milliseconds
	members     map[string]*consumer
	patterns    map[string]*pattern // by regular expression

	// Sums over members, so that a request need not visit them all.
	byInstance map[string]*consumer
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
	topicNames map[assign.TopicID]string
	version    uint64
	fresh      bool // no subscription has changed since they were looked up
	mustBump   bool // the epoch rises even if the fingerprint is the same
}

// A consumer is a member of a consumer group, whichever protocol it speaks.
type consumer struct {
	id      string
	records memberRecords // which of the three below are in the log
	profile profile
	target  assign.Set
	holding holding

	digest uint64 // of what the assignor is told about the member
	view   view

	session    shard.Timer
	revocation shard.Timer // for a classic member, the deadline of the request that it owes
	mustSync   bool        // a classic member between its JoinGroup and its SyncGroup

	awaitedSince time.Time // for the history: when the rebalance began that has it revoking
}

type memberRecords uint8

const (
	hasProfile memberRecords = 1 << iota
	hasTarget
	hasHolding
)

// A profile is what a member has said about itself.
type profile struct {
	instanceID, rackID     *string
	clientID, clientHost   string
	topics                 []string // sorted, each once
	regex, assignor        string   // empty for none
	rebalanceTimeoutMillis int32
	classic                *terms // nil unless it speaks the classic protocol
}

// A holding is where a member stands. It is never changed after it is made.
type holding struct {
	epoch, previousEpoch int32
	assigned             assign.Set // it may read these
	revoking             assign.Set // it has been told to stop, and has not confirmed
	waiting              bool       // others still hold part of its target
	// since has the epoch at which it got each partition of either set (KIP-1251).
	since map[assign.Partition]int32
}

// The epochs with which a member leaves.
const (
	leaveEpoch = -1
	awayEpoch  = -2 // a static member that will be back
)

// firstEpoch is that of a new group, with nothing to assign. No member is ever at epoch 0, which
// asks to join.
const firstEpoch = 1

func newConsumerGroup(s *State, g *group) *consumerGroup {
	return &consumerGroup{
		state: s, group: g,
		members: map[string]*consumer{}, patterns: map[string]*pattern{},
		byInstance: map[string]*consumer{}, holders: map[assign.Partition]int{},
		names: map[string]int{}, regexes: map[string]int{},
		assignors: map[string]int{}, support: map[string]int{},
	}
}

// modern returns the consumer group under g's id, or nil if g is nil or a classic group.
func (g *group) modern() *consumerGroup {
	if g != nil && g.consumers != nil && g.consumers.live {
		return g.consumers
	}
	return nil
}

// changeMember applies a record that sets or clears one part of a member. The member exists for
// as long as any part does, since compaction lets them arrive in any order.
func (c *consumerGroup) changeMember(id string, part memberRecords, present bool, change func(*consumer)) {
	m := c.members[id]
	if m == nil {
		m = &consumer{id: id}
		c.members[id] = m
	}
	change(m)
	if m.records &^= part; present {
		m.records |= part
	}
	if m.records == 0 {
		c.state.env.Cancel(&m.session)
		c.state.env.Cancel(&m.revocation)
		delete(c.members, id)
	}
}

func (c *consumerGroup) applyProfile(id string, p *profile) {
	c.changeMember(id, hasProfile, p != nil, func(m *consumer) {
		if m.records&hasProfile != 0 {
			c.tally(m, -1)
		}
		if p == nil || p.regex != m.profile.regex {
			m.view = view{}
		}
		if m.profile, c.fresh = (profile{}), false; p != nil {
			m.profile = *p
			c.tally(m, +1)
		}
	})
}

func (c *consumerGroup) applyTarget(id string, target *assign.Set) {
	c.changeMember(id, hasTarget, target != nil, func(m *consumer) {
		if m.target = nil; target != nil {
			m.target = *target
		}
	})
}

func (c *consumerGroup) applyHolding(id string, h *holding) {
	c.changeMember(id, hasHolding, h != nil, func(m *consumer) {
		for p := range m.holding.since {
			count(c.holders, p, -1)
		}
		if m.holding = (holding{}); h != nil {
			m.holding = *h
		}
		for p := range m.holding.since {
			count(c.holders, p, +1)
		}
	})
}

func (c *consumerGroup) tally(m *consumer, sign int) {
	p := &m.profile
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
		for _, protocol := range p.classic.protocols {
			count(c.support, protocol.name, sign)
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
func (c *consumerGroup) redigest(m *consumer) {
	p, identity := &m.profile, "member "+m.id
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
	if counts[key] += change; counts[key] == 0 {
		delete(counts, key)
	}
}

// size estimates the memory that a member with this profile holds.
func (p *profile) size() int {
	const perMember = 1024
	size := perMember + len(p.clientID) + len(p.regex) + len(text(p.instanceID)) + len(text(p.rackID)) +
		sizeOfNames(p.topics)
	if p.classic != nil {
		size += p.classic.size()
	}
	return size
}

func sizeOfNames(names []string) (size int) {
	const perName = 32
	for _, name := range names {
		size += perName + len(name)
	}
	return size
}

func text(optional *string) string {
	if optional == nil {
		return ""
	}
	return *optional
}

// subscription returns topic names in the form that a profile keeps.
func subscription(names []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// find identifies the sender of a request.
func (c *consumerGroup) find(memberID string, instanceID *string) (*consumer, error) {
	if instanceID == nil {
		if m := c.members[memberID]; m != nil {
			return m, nil
		}
		return nil, Refuse(kerr.UnknownMemberID, "Member %s is not a member of group %s.", memberID, c.group.id)
	}
	switch m := c.byInstance[*instanceID]; {
	case m == nil:
		return nil, Refuse(kerr.UnknownMemberID, "Instance id %s is unknown.", *instanceID)
	case m.id != memberID:
		return nil, Refuse(kerr.FencedInstanceID, "Instance id %s now belongs to member %s.", *instanceID, m.id)
	default:
		return m, nil
	}
}

// phase is the group's state, spelled as on the wire.
func (c *consumerGroup) phase() phase {
	switch {
	case len(c.members) == 0:
		return empty
	case c.epoch > c.targetEpoch:
		return assigning
	}
	for _, m := range c.members {
		if h := &m.holding; h.epoch != c.targetEpoch || h.waiting || len(h.revoking) > 0 {
			return reconciling
		}
	}
	return stable
}

// consumes reports whether any member subscribes to the topic.
func (c *consumerGroup) consumes(topic string) bool {
	if c.names[topic] > 0 {
		return true
	}
	for _, p := range c.patterns {
		if has(p.topics, topic) {
			return true
		}
	}
	return false
}

func has(sorted []string, name string) bool {
	_, found := slices.BinarySearch(sorted, name)
	return found
}

func (c *consumerGroup) log(message string, why string, m *consumer) {
	c.state.logger.Info(message, "group", c.group.id, "epoch", c.epoch, "reason", why,
		"member", m.id, "host", m.profile.clientHost)
}
