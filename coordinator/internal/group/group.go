package group

import (
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/coordinator/internal/group/history"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
	"github.com/ottla-dev/ottla/protocol"
)

// A Type is a group type, such as classic or consumer. One value of it handles all groups of that type
// in a shard. It serves the requests of its own protocol, and keeps its state for each group as a
// [Membership] in the [Group].
type Type interface {
	// Owns reports whether records with this key type belong to the group type.
	Owns(keyType uint16) bool
	// Replay applies a record that the type owns. It must not keep the record's bytes.
	Replay(shard.Record) error
	// Erase writes a tombstone for every key that g may have under this type, and stops the type's
	// timers for g. It is called only when g has no members. If it fails halfway, another call must be
	// able to finish the job.
	Erase(g *Group) error
}

// A Membership is the state that one [Type] keeps for one group: its members and their assignments.
type Membership interface {
	// Live reports whether this membership is the group's current one. One that is not live is left
	// over from an interrupted deletion or change of type, and only Stored is called on it.
	Live() bool
	// Stored reports whether the log holds any record of it.
	Stored() bool
	// Start is called once after loading, on the current membership if it is Stored. The membership
	// sets its timers here.
	Start()
	Status() Status
	// Waits returns the members that the current rebalance is waiting for.
	Waits() []protocol.MemberWait

	// The Validate methods return the error for a request that the group refuses, or nil.
	ValidateOffsetCommit(Commit) error
	ValidateOffsetFetch(memberID *string, epoch int32) error
	ValidateOffsetDelete() error
	// IsSubscribedTo reports whether a member may be reading a topic. OffsetDelete is refused for such
	// a topic.
	IsSubscribedTo(topic string) bool
	// Subscriptions returns the topics that the members are known to subscribe to, in no order.
	Subscriptions() []string
	// Unused reports whether the offsets of a topic may expire. See [offsets.Usage].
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

// A Kind is a group's type and state, spelled as in ListGroups.
type Kind struct{ Type, State string }

// A Status is a summary of a membership.
type Status struct {
	Kind
	ProtocolType string
	Members      int
	Pending      int // clients that have been given a member id, and may yet join with it
}

// A Group is everything that is kept under one group id, except its offsets.
//
// It can hold memberships of several types at once. A change of type takes many batches, and after
// compaction a replay can meet their records in any order. [Group.Membership] returns the one that
// counts.
type Group struct {
	ID      string
	History history.History

	state       *State
	memberships []Membership // indexed like state.types; nil for a type that has no state here
	expiry      shard.Timer
}

// Of returns g's membership of type t, whether it is live or not. It returns nil if there is none.
func (g *Group) Of(t Type) Membership { return g.memberships[slices.Index(g.state.types, t)] }

// Set stores g's membership of type t. A nil m removes it.
func (g *Group) Set(t Type, m Membership) { g.memberships[slices.Index(g.state.types, t)] = m }

// Membership returns the group's current membership: the first live one, in the order in which the
// types were registered. It returns nil if g is nil or has only offsets.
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

// membershipOrNone is like Membership, but returns [noMembers] in place of nil.
func (g *Group) membershipOrNone() Membership {
	if m := g.Membership(); m != nil {
		return m
	}
	return noMembers{}
}

// hasNoMembers reports whether the group has neither members nor pending members.
func (g *Group) hasNoMembers() bool {
	status := g.membershipOrNone().Status()
	return status.State == Empty && status.Pending == 0
}

// noMembers is the membership of a group whose clients assign their own partitions and only commit
// offsets. Kafka calls that a simple group.
type noMembers struct{}

func (noMembers) Live() bool                               { return true }
func (noMembers) Stored() bool                             { return false }
func (noMembers) Start()                                   {}
func (noMembers) Status() Status                           { return Status{Kind: Kind{Classic, Empty}} }
func (noMembers) Waits() []protocol.MemberWait             { return nil }
func (noMembers) ValidateOffsetFetch(*string, int32) error { return nil }
func (noMembers) ValidateOffsetDelete() error              { return nil }
func (noMembers) IsSubscribedTo(string) bool               { return false }
func (noMembers) Subscriptions() []string                  { return nil }
func (noMembers) Unused(string) (bool, int64)              { return true, math.MinInt64 }

func (noMembers) ValidateOffsetCommit(commit Commit) error {
	if commit.Generation >= 0 {
		return kerr.UnknownMemberID
	}
	return nil
}
