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

// A Group is the membership of one consumer group (KIP-848).
//
// # Epochs
//
//   - The group epoch rises when the members, their subscriptions or the subscribed topics change
//     (target.go).
//   - The assignment epoch, targetEpoch, is set to the group epoch when the assignor has computed a new
//     target assignment.
//   - A member's epoch is set to the assignment epoch once the member has revoked the partitions that
//     are not in its target (reconcile.go).
//
// # Invariants
//
// A partition is given to a member only when no other member has it assigned or pending revocation.
// holders enforces that.
//
// The epochs, members, assignments and resolved regular expressions change only through write, which
// appends a record and replays it. One change may need more records than fit in a batch. They are
// written in an order that leaves a valid group if a failover keeps only the first batches.
type Group struct {
	state *Type
	group *group.Group

	// live is set while the log has the group's epoch record. Without that record, the other fields are
	// left over from an interrupted deletion or conversion, and only need their tombstones.
	live            bool
	epoch           int32
	inputHash       uint64 // the hash of the assignor's input as of that epoch
	targetEpoch     int32
	assignedAt      int64 // when the target was set, in Unix milliseconds
	members         map[string]*member
	resolvedRegexes map[string]*resolvedRegex // by regular expression

	// Indexes and totals over the members, kept so that a request does not have to visit them all.
	byInstance        map[string]*member
	holders           map[assign.Partition]int // above 1 only while a compacted log is replayed
	subscribedTopics  map[string]int           // subscribers, by topic
	subscribedRegexes map[string]int           // subscribers, by regular expression
	assignorVotes     map[string]int           // members that ask for each assignor
	classicProtocols  map[string]int           // classic members that support each protocol
	classicMembers    int
	bytes             int // estimated memory of the members and resolvedRegexes
	membersHash       uint64

	// The subscribed topics that exist, as of topicsVersion.
	topics        map[string]assign.Topic
	topicNames    map[protocol.TopicID]string
	topicsVersion uint64
	inputChecked  bool // no subscription has changed since updateGroupEpoch last ran
	mustBump      bool // bump the group epoch even if the input hash is unchanged
}

// firstEpoch is the epoch of a new group that has nothing to assign. It is not 0, because a heartbeat
// with member epoch 0 is a request to join.
const firstEpoch = 1

func newGroup(s *Type, g *group.Group) *Group {
	return &Group{
		state: s, group: g,
		members: map[string]*member{}, resolvedRegexes: map[string]*resolvedRegex{},
		byInstance: map[string]*member{}, holders: map[assign.Partition]int{},
		subscribedTopics: map[string]int{}, subscribedRegexes: map[string]int{},
		assignorVotes: map[string]int{}, classicProtocols: map[string]int{},
	}
}

// Live implements [group.Membership].
func (c *Group) Live() bool { return c.live }

// HasMembers implements [classic.MixedGroup].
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

// phase returns what Kafka calls the group's state.
func (c *Group) phase() string {
	switch {
	case len(c.members) == 0:
		return group.Empty
	case c.epoch > c.targetEpoch:
		return assigning
	}
	for _, m := range c.members {
		if a := &m.current; a.epoch != c.targetEpoch || a.unreleased || len(a.pendingRevocation) > 0 {
			return reconciling
		}
	}
	return stable
}

// changeMember applies a record or tombstone for one of a member's three parts: its metadata, its
// target assignment or its current assignment. The member exists for as long as any part does, because
// after compaction a replay can meet them in any order.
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
		c.state.Env.Cancel(&m.sessionTimer)
		c.state.Env.Cancel(&m.rebalanceTimer)
		delete(c.members, id)
	}
}

func (c *Group) applyMetadata(id string, md *memberMetadata) {
	c.changeMember(id, hasMetadata, md != nil, func(m *member) {
		if m.records&hasMetadata != 0 {
			c.updateTotals(m, -1)
		}
		if md == nil || md.regex != m.metadata.regex {
			m.regexView = regexView{}
		}
		m.metadata = memberMetadata{}
		c.inputChecked = false
		if md != nil {
			m.metadata = *md
			c.updateTotals(m, +1)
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

func (c *Group) applyAssignment(id string, a *currentAssignment) {
	c.changeMember(id, hasAssignment, a != nil, func(m *member) {
		for p := range m.current.assignmentEpochs {
			count(c.holders, p, -1)
		}
		m.current = currentAssignment{}
		if a != nil {
			m.current = *a
		}
		for p := range m.current.assignmentEpochs {
			count(c.holders, p, +1)
		}
	})
}

// updateTotals adds a member's metadata to the group's indexes and totals if sign is +1, and removes it
// if sign is -1.
func (c *Group) updateTotals(m *member, sign int) {
	md := &m.metadata
	c.bytes += sign * md.size()
	for _, name := range md.topics {
		count(c.subscribedTopics, name, sign)
	}
	if md.regex != "" {
		count(c.subscribedRegexes, md.regex, sign)
	}
	if md.assignor != "" {
		count(c.assignorVotes, md.assignor, sign)
	}
	if md.classic != nil {
		c.classicMembers += sign
		for _, offered := range md.classic.Protocols {
			count(c.classicProtocols, offered.Name, sign)
		}
	}
	switch {
	case md.instanceID == nil:
	case sign > 0:
		c.byInstance[*md.instanceID] = m
	case c.byInstance[*md.instanceID] == m:
		delete(c.byInstance, *md.instanceID)
	}
	if sign > 0 {
		c.rehash(m)
	} else {
		c.membersHash -= m.hash
		m.hash = 0
	}
}

// rehash recomputes the member's share of the group's input hash. A static member is identified by its
// instance id, so that a restart with a new member id leaves the hash unchanged.
func (c *Group) rehash(m *member) {
	md, identity := &m.metadata, "member "+m.id
	if md.instanceID != nil {
		identity = "instance " + *md.instanceID
	}
	old := m.hash
	m.hash = hashOf(fmt.Appendf(nil, "%q%q%q%q%q",
		identity, md.topics, md.regex, md.assignor, m.regexView.hidden))
	c.membersHash += m.hash - old
}

func hashOf(data []byte) uint64 {
	sum := sha256.Sum256(data)
	return binary.BigEndian.Uint64(sum[:])
}

// count adds change to counts[key], and deletes the entry if it reaches zero.
func count[K comparable](counts map[K]int, key K, change int) {
	counts[key] += change
	if counts[key] == 0 {
		delete(counts, key)
	}
}

func valueOrEmpty(optional *string) string {
	if optional == nil {
		return ""
	}
	return *optional
}

// find returns the member that sent a request. If the request has an instance id that now belongs to
// another member id, the sender is fenced.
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

func containsSorted(sorted []string, name string) bool {
	_, found := slices.BinarySearch(sorted, name)
	return found
}

func (c *Group) log(message string, why string, m *member) {
	c.state.Logger.Info(message, "group", c.group.ID, "epoch", c.epoch, "reason", why,
		"member", m.id, "host", m.metadata.clientHost)
}
