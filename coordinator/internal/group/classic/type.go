// Package classic implements groups of the classic protocol: members send JoinGroup and SyncGroup, and
// the group's leader assigns the partitions. It follows Kafka's ClassicGroup, with the same states:
//
//	Empty → PreparingRebalance → CompletingRebalance → Stable
//
// When a member joins or leaves, the group returns to PreparingRebalance, and from there goes to Empty
// if no members are left.
//
// Requests enter at the methods of [Type]. A rebalance runs through join.go, rebalance.go and sync.go,
// in that order. session.go has Heartbeat and LeaveGroup, and migrate.go the change to and from the
// consumer protocol.
//
// The log holds only a snapshot of each group, Kafka's GroupMetadataValue, which is written when a
// rebalance ends (records.go). A rebalance in progress exists only in memory. After a failover the new
// coordinator is at the snapshot's generation, and members that were rebalancing join again.
package classic

import (
	"container/list"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/group"
)

// Settings are the broker settings that classic groups follow.
type Settings struct {
	InitialRebalanceDelay time.Duration
	MaxSize               int
}

// Type handles all the classic groups of one shard. It is a [group.Type].
type Type struct {
	*group.State
	settings   Settings
	rebalances *atomic.Int64

	pending list.List // the *pendingMember values of all groups, oldest first
}

// New returns the classic type, which the caller must register with state. It adds one to rebalances
// for each completed rebalance.
func New(state *group.State, settings Settings, rebalances *atomic.Int64) *Type {
	return &Type{State: state, settings: settings, rebalances: rebalances}
}

// MaxSize is the most members that a classic group may have.
func (s *Type) MaxSize() int { return s.settings.MaxSize }

// IsClassic reports whether g is a classic group. A group that has only offsets counts as an empty
// classic group, and so does a nil g.
func IsClassic(g *group.Group) bool {
	_, ok := g.Membership().(*Group)
	return ok || g.Membership() == nil
}

// Of returns g's classic membership, or nil.
func (s *Type) Of(g *group.Group) *Group {
	c, _ := g.Of(s).(*Group)
	return c
}

func (s *Type) ensure(g *group.Group) *Group {
	c := s.Of(g)
	if c == nil {
		c = newGroup(s, g)
		g.Set(s, c)
	}
	return c
}

// A Server serves the requests of the classic protocol for one group. It is a [Group] or a
// [MixedGroup].
type Server interface {
	Join(Join)
	// Sync calls reply exactly once.
	Sync(req *kmsg.SyncGroupRequest, reply func(*kmsg.SyncGroupResponse))
	Heartbeat(*kmsg.HeartbeatRequest) error
	Leave([]kmsg.LeaveGroupRequestMember) []kmsg.LeaveGroupResponseMember
}

// server returns nil if there is no such group, or if its type does not allow classic members.
func (s *Type) server(id string) Server {
	server, _ := s.Find(id).Membership().(Server)
	return server
}

// Join serves JoinGroup. It creates the group if necessary. An empty consumer group becomes a classic
// group, and one that has members takes the sender in as a classic member.
func (s *Type) Join(j Join) {
	g := s.Find(j.Group)
	mixed, _ := g.Membership().(MixedGroup)
	switch {
	case g != nil && IsClassic(g):
		s.ensure(g).Join(j)
	case g != nil && mixed == nil:
		j.Reply(JoinRefusal(j.MemberID, kerr.InconsistentGroupProtocol))
	case mixed != nil && mixed.HasMembers():
		mixed.Join(j)
	case j.MemberID != "":
		j.Reply(JoinRefusal(j.MemberID, kerr.UnknownMemberID))
	default:
		c, err := s.create(j.Group, mixed)
		if err != nil {
			j.Reply(JoinRefusal("", err))
			return
		}
		c.enter(empty)
		c.Join(j)
	}
}

// create stores a new, empty classic group. If mixed is not nil, it is an empty group of another type,
// which the classic group replaces.
func (s *Type) create(id string, mixed MixedGroup) (*Group, error) {
	if err := s.MakeRoomForGroup(id); err != nil {
		return nil, err
	}
	first := &kmsg.GroupMetadataValue{
		Version: groupVersion, CurrentStateTimestamp: s.Env.Now().UnixMilli(),
	}
	if mixed == nil {
		if err := s.store(id, first); err != nil {
			return nil, err
		}
		return s.Of(s.Find(id)), nil
	}
	// The protocol type marks the group as one that has had members. The retention of its offsets then
	// counts from now, and not from their commits.
	first.ProtocolType = ConsumerProtocolType
	if err := mixed.Erase(groupRecord(id, first)); err != nil {
		return nil, err
	}
	c := s.Of(s.Find(id))
	c.restore(first)
	return c, nil
}

// Sync serves SyncGroup. It calls reply exactly once.
func (s *Type) Sync(req *kmsg.SyncGroupRequest, reply func(*kmsg.SyncGroupResponse)) {
	if server := s.server(req.Group); server != nil {
		server.Sync(req, reply)
	} else {
		reply(SyncRefusal(kerr.UnknownMemberID))
	}
}

// Heartbeat serves the Heartbeat API.
func (s *Type) Heartbeat(req *kmsg.HeartbeatRequest) error {
	if server := s.server(req.Group); server != nil {
		return server.Heartbeat(req)
	}
	return kerr.UnknownMemberID
}

// Leave serves LeaveGroup.
func (s *Type) Leave(id string, leavers []kmsg.LeaveGroupRequestMember) []kmsg.LeaveGroupResponseMember {
	if server := s.server(id); server != nil {
		return server.Leave(leavers)
	}
	answers := make([]kmsg.LeaveGroupResponseMember, len(leavers))
	for i, leaver := range leavers {
		answers[i] = LeaveAnswer(leaver, kerr.UnknownMemberID)
	}
	return answers
}
