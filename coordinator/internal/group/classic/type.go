// Package classic is the type of group whose members speak JoinGroup and SyncGroup, and whose leader
// assigns the partitions.
//
// Its members are durable only as a snapshot, written when a rebalance ends. A rebalance in progress
// lives in memory: after a failover the members find the last snapshot's generation and join again.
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

// Type is the classic groups of one shard. It is a [group.Type].
type Type struct {
	*group.State
	settings   Settings
	rebalances *atomic.Int64

	pending list.List // of *pendingMember, oldest first, over all groups
}

// New returns the type, for the caller to register with state. It counts completed rebalances.
func New(state *group.State, settings Settings, rebalances *atomic.Int64) *Type {
	return &Type{State: state, settings: settings, rebalances: rebalances}
}

// MaxSize is the most members that a classic group may have.
func (s *Type) MaxSize() int { return s.settings.MaxSize }

// IsClassic reports whether no group of another type has the id of g, which may be nil. A group
// with only offsets counts as an empty classic one.
func IsClassic(g *group.Group) bool {
	_, ok := g.Membership().(*Group)
	return ok || g.Membership() == nil
}

// Of returns what g has of this type, or nil.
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

// A Server serves the requests of the classic protocol. A [Group] is one, and so is a [Host].
type Server interface {
	Join(Join)
	// Sync calls reply exactly once.
	Sync(req *kmsg.SyncGroupRequest, reply func(*kmsg.SyncGroupResponse))
	Heartbeat(*kmsg.HeartbeatRequest) error
	Leave([]kmsg.LeaveGroupRequestMember) []kmsg.LeaveGroupResponseMember
}

// server returns nil if there is no such group, or it can have no classic members.
func (s *Type) server(id string) Server {
	server, _ := s.Find(id).Membership().(Server)
	return server
}

// Join serves JoinGroup.
func (s *Type) Join(j Join) {
	g := s.Find(j.Group)
	host, _ := g.Membership().(Host)
	switch {
	case g != nil && IsClassic(g):
		s.ensure(g).Join(j)
	case g != nil && host == nil:
		j.Reply(JoinRefusal(j.MemberID, kerr.InconsistentGroupProtocol))
	case host != nil && host.HasMembers():
		host.Join(j)
	case j.MemberID != "":
		j.Reply(JoinRefusal(j.MemberID, kerr.UnknownMemberID))
	default:
		c, err := s.create(j.Group, host)
		if err != nil {
			j.Reply(JoinRefusal("", err))
			return
		}
		c.enter(empty)
		c.Join(j)
	}
}

// create stores an empty classic group, in place of an empty host unless that is nil.
func (s *Type) create(id string, host Host) (*Group, error) {
	if err := s.RoomForGroup(id); err != nil {
		return nil, err
	}
	first := &kmsg.GroupMetadataValue{
		Version: groupVersion, CurrentStateTimestamp: s.Env.Now().UnixMilli(),
	}
	if host == nil {
		if err := s.store(id, first); err != nil {
			return nil, err
		}
		return s.Of(s.Find(id)), nil
	}
	first.ProtocolType = ConsumerProtocolType // it has had members, so its offsets count from now
	if err := host.Erase(groupRecord(id, first)); err != nil {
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

// Heartbeat serves the request of that name.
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
