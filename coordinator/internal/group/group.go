package group

import (
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/coordinator/internal/group/history"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
	"github.com/ottla-dev/ottla/protocol"
)

// A Type is one way for the members of a group to come together, for all the groups of a shard. It
// serves its own requests, and keeps a [Membership] in each [Group] that it has a part in.
type Type interface {
	// Owns reports whether records with this type of key are the type's own.
	Owns(keyType uint16) bool
	// Replay applies one of those. It must not keep the record's bytes.
	Replay(shard.Record) error
	// Erase writes a tombstone for every key of the type's that g may have, and stops its timers.
	// g has no members. After an error, what is left must be something that Erase can finish.
	Erase(g *Group) error
}

// A Membership is the members of one group under one [Type].
type Membership interface {
	// Live reports whether it claims the group's id. One that does not is left over from an
	// interrupted deletion or change of type, and is only asked whether it is Stored.
	Live() bool
	// Stored reports whether the log holds any record of it.
	Stored() bool
	// Start is called once after loading, if it is Stored. It is the place to restart timers.
	Start()
	Status() Status
	// Waits returns the members whom the running rebalance waits for.
	Waits() []protocol.MemberWait

	// AdmitCommit, AdmitFetch and AdmitOffsetDelete return why a request is refused, or nil.
	AdmitCommit(Commit) error
	AdmitFetch(memberID *string, epoch int32) error
	AdmitOffsetDelete() error
	// Consumes reports whether a member may be reading a topic, whose offsets then cannot be deleted.
	Consumes(topic string) bool
	// Subscriptions returns the topics that the members are known to subscribe to, in no order.
	Subscriptions() []string
	// Unused decides when offsets expire. It is an [offsets.Usage].
	Unused(topic string) (unused bool, emptySince int64)
}

const (
	// Empty is the state of a group of any type that has no members.
	Empty = "Empty"
	// Classic is the name of the type that Kafka gives a group which has only offsets.
	Classic = "classic"
	// ConsumerProtocolType is the protocol type of a group whose members are Kafka consumers.
	ConsumerProtocolType = "consumer"
)

// A Kind is a group's type and state, spelled as ListGroups does.
type Kind struct{ Type, State string }

// A Status sums up a membership.
type Status struct {
	Kind
	ProtocolType string
	Members      int
	Pending      int // clients that have been given a member id, and may yet join with it
}

// A Group is what is kept under one group id, other than its offsets.
//
// It can have memberships of several types at once, because a change of type takes many batches and
// compaction lets their records arrive in any order. Only one of them has the id.
type Group struct {
	ID      string
	History history.History

	state       *State
	memberships []Membership // in the order of state.types; nil where a type has no part
	expiry      shard.Timer
}

// Of returns the membership of a type, live or not, or nil.
func (g *Group) Of(t Type) Membership { return g.memberships[slices.Index(g.state.types, t)] }

// Set gives g the membership of a type, or takes that away if m is nil.
func (g *Group) Set(t Type, m Membership) { g.memberships[slices.Index(g.state.types, t)] = m }

// Membership returns the one that has the id. It is nil if g is nil, or has only offsets.
func (g *Group) Membership() Membership {
	if g == nil {
		return nil
	}
	for _, m := range g.memberships {
		if m != nil && m.Live() {
			return m
		}
	}
	return nil
}

// rules returns what decides about the group's offsets, and is never nil.
func (g *Group) rules() Membership {
	if m := g.Membership(); m != nil {
		return m
	}
	return noMembers{}
}

// isVacant reports that the group has no members, and that none is about to join.
func (g *Group) isVacant() bool {
	status := g.rules().Status()
	return status.State == Empty && status.Pending == 0
}

// noMembers stands in for the membership of a group whose clients assign their own partitions, and
// only commit offsets.
type noMembers struct{}

func (noMembers) Live() bool                      { return true }
func (noMembers) Stored() bool                    { return false }
func (noMembers) Start()                          {}
func (noMembers) Status() Status                  { return Status{Kind: Kind{Classic, Empty}} }
func (noMembers) Waits() []protocol.MemberWait    { return nil }
func (noMembers) AdmitFetch(*string, int32) error { return nil }
func (noMembers) AdmitOffsetDelete() error        { return nil }
func (noMembers) Consumes(string) bool            { return false }
func (noMembers) Subscriptions() []string         { return nil }
func (noMembers) Unused(string) (bool, int64)     { return true, math.MinInt64 }

func (noMembers) AdmitCommit(commit Commit) error {
	if commit.Generation >= 0 {
		return kerr.UnknownMemberID
	}
	return nil
}
