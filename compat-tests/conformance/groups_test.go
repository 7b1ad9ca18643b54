package conformance

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type joinedMember = kmsg.JoinGroupResponseMember

// findCoordinator returns the answer for one key in the shape of v4 and later.
func (c *client) findCoordinator(keyType int8, key string) kmsg.FindCoordinatorResponseCoordinator {
	c.Helper()
	r := call[*kmsg.FindCoordinatorResponse](c, &kmsg.FindCoordinatorRequest{
		CoordinatorType: keyType, CoordinatorKey: key, CoordinatorKeys: []string{key},
	})
	if r.Version >= 4 {
		return only(c, r.Coordinators)
	}
	return kmsg.FindCoordinatorResponseCoordinator{
		Key: key, NodeID: r.NodeID, Host: r.Host, Port: r.Port, ErrorCode: r.ErrorCode,
	}
}

func TestFindCoordinatorNamesTheBroker(t *testing.T) {
	all(kmsg.FindCoordinator).each(t, func(c *client) {
		for _, group := range []string{c.newGroup(), "", "ünï/code \n"} {
			got := c.findCoordinator(0, group)
			c.ok("find", got.ErrorCode)
			equal(c, "key", got.Key, group)
			equal(c, "node", got.NodeID, nodeID)
			equal(c, "address", hostPort(got.Host, got.Port), target.bootstrap)
		}
		if c.version >= 1 {
			got := c.findCoordinator(9, "key")
			c.code("unknown key type", got.ErrorCode, kerr.InvalidRequest)
			equal(c, "its node", got.NodeID, -1)
		}
		if c.version >= 4 {
			keys := []string{"b", "a", "c"}
			found := call[*kmsg.FindCoordinatorResponse](c, &kmsg.FindCoordinatorRequest{CoordinatorKeys: keys})
			sameItems(c, "keys", mapped(found.Coordinators,
				func(r kmsg.FindCoordinatorResponseCoordinator) string { return r.Key }), keys)
		}
	})
}

func TestTheFirstMemberLeadsGenerationOne(t *testing.T) {
	all(kmsg.JoinGroup).each(t, func(c *client) {
		m := c.newMember(c.newGroup())
		got := m.join()
		c.check(strings.HasPrefix(m.id, clientID+"-"), "member id %q does not start with the client id", m.id)
		equal(c, "reply", got, &kmsg.JoinGroupResponse{
			Version: c.version, Generation: 1, LeaderID: m.id, MemberID: m.id,
			ProtocolType: since(c, 7, new("workers"), nil), Protocol: new("first"),
			Members: []joinedMember{{MemberID: m.id, ProtocolMetadata: []byte("first")}},
		})
	})
}

func TestOnlyTheLeaderLearnsTheMembersAndTheirCommonProtocol(t *testing.T) {
	all(kmsg.JoinGroup).each(t, func(c *client) {
		group := c.newGroup()
		leader, follower := c.newMember(group), c.newMember(group)
		leader.protocols, follower.protocols = protocols("mine", "shared"), protocols("yours", "shared")
		follower.protocols[1].Metadata = []byte{}
		toLeader, toFollower := leader.joinAlone().admit(follower)
		for _, got := range []*kmsg.JoinGroupResponse{toLeader, toFollower} {
			equal(c, "generation", got.Generation, 2)
			equal(c, "leader", got.LeaderID, leader.id)
			equal(c, "protocol", got.Protocol, new("shared"))
		}
		sameItems(c, "the leader's list", toLeader.Members, []joinedMember{
			{MemberID: leader.id, ProtocolMetadata: []byte("shared")}, {MemberID: follower.id},
		})
		equal(c, "the follower's list", len(toFollower.Members), 0)
	})
}

func TestRejoiningRebalancesOnlyForTheLeaderOrNewMetadata(t *testing.T) {
	all(kmsg.JoinGroup).each(t, func(c *client) {
		leader, follower := c.stablePair()
		equal(c, "generation after an idle rejoin", follower.join().Generation, 2)
		c.code("the leader's heartbeat", leader.heartbeat(), nil)

		// This is how a cooperative consumer reports the partitions that it has given up.
		follower.protocols[0].Metadata = []byte("revoked")
		toLeader, _ := leader.admit(follower)
		equal(c, "generation after new metadata", toLeader.Generation, 3)
		equal(c, "the follower's metadata", string(find(c, toLeader.Members,
			func(m joinedMember) bool { return m.MemberID == follower.id }).ProtocolMetadata), "revoked")
		c.ok("sync", leader.sync(leader, follower).ErrorCode)

		_, toLeader = follower.admit(leader)
		equal(c, "generation after the leader's rejoin", toLeader.Generation, 4)
	})
}

func TestJoinGroupRefusals(t *testing.T) {
	all(kmsg.JoinGroup).each(t, func(c *client) {
		existing := c.newMember(c.newGroup()).joinAlone()
		refused := func(what string, want *kerr.Error, change func(*member)) {
			got := c.newMember(existing.group).with(change).tryJoin()
			c.code(what, got.ErrorCode, want)
			equal(c, what+": generation", got.Generation, -1)
			equal(c, what+": protocol", got.Protocol, since(c, 7, nil, new("")))
		}
		refused("empty group id", kerr.InvalidGroupID, func(m *member) { m.group = "" })
		refused("short session", kerr.InvalidSessionTimeout, func(m *member) { m.sessionTimeout = 99 })
		refused("long session", kerr.InvalidSessionTimeout, func(m *member) { m.sessionTimeout = 1800_001 })
		refused("unknown member", kerr.UnknownMemberID, func(m *member) { m.id = "stranger" })
		refused("member of no group", kerr.UnknownMemberID, func(m *member) {
			m.group, m.id = c.newGroup(), "stranger"
		})
		refused("other type", kerr.InconsistentGroupProtocol, func(m *member) { m.protocolType = "other" })
		refused("other protocol", kerr.InconsistentGroupProtocol, func(m *member) {
			m.protocols = protocols("other")
		})
		refused("no type", kerr.InconsistentGroupProtocol, func(m *member) {
			m.group, m.protocolType = c.newGroup(), ""
		})
		refused("no protocols", kerr.InconsistentGroupProtocol, func(m *member) {
			m.group, m.protocols = c.newGroup(), nil
		})
		c.code("the member's heartbeat", existing.heartbeat(), nil)
	})
}

func TestAMemberThatDoesNotRejoinInTimeIsDropped(t *testing.T) {
	all(kmsg.JoinGroup).each(t, func(c *client) {
		group := c.newGroup()
		idle, newcomer := c.newMember(group), c.newMember(group)
		for _, m := range []*member{idle, newcomer} {
			m.rebalanceTimeout = 300
			if c.version == 0 { // has no rebalance timeout, and the session timeout stands in
				m.sessionTimeout = 300
			}
		}
		// It need not have synced, so nothing here depends on being quick.
		idle.join()
		got := newcomer.join()
		equal(c, "leader", got.LeaderID, newcomer.id)
		equal(c, "members", len(got.Members), 1)
		c.code("the dropped member's heartbeat", idle.heartbeat(), kerr.UnknownMemberID)
	})
}

func TestASilentMemberIsDroppedButADisconnectedOneIsNot(t *testing.T) {
	latest(kmsg.Heartbeat).each(t, func(c *client) {
		leader, follower := c.stablePair()
		follower.link.close()
		follower.client = c
		c.code("heartbeat on a new connection", follower.heartbeat(), nil)

		follower.sessionTimeout, follower.protocols[0].Metadata = 200, []byte("about to fall silent")
		leader.admit(follower)
		leader.awaitRebalance()
		equal(c, "members", len(leader.join().Members), 1)
		c.code("the silent member's heartbeat", follower.heartbeat(), kerr.UnknownMemberID)
	})
}

func TestAStaticMemberReturnsWithoutARebalance(t *testing.T) {
	all(kmsg.JoinGroup).since(5).each(t, func(c *client) {
		group := c.newGroup()
		leader, old := c.newMember(group).static("one").joinWith(c.newMember(group).static("two"))
		c.check(strings.HasPrefix(old.id, "two-"), "member id %q does not start with the instance id", old.id)

		returned := c.newMember(group).static("two")
		got := returned.join()
		equal(c, "generation", got.Generation, 2)
		equal(c, "leader", got.LeaderID, leader.id)
		c.check(returned.id != old.id, "the member id was used again")
		equal(c, "assignment", string(returned.sync().MemberAssignment), old.id)
		c.code("the leader's heartbeat", leader.heartbeat(), nil)
		c.code("the old process's join", old.tryJoin().ErrorCode, kerr.FencedInstanceID)

		// A returning leader must not assign. Before v9 it can only be told that another leads.
		newLeader := c.newMember(group).static("one")
		got = newLeader.join()
		equal(c, "generation", got.Generation, 2)
		equal(c, "leader", got.LeaderID, since(c, 9, newLeader.id, leader.id))
		equal(c, "skip assignment", got.SkipAssignment, c.version >= 9)
		sameItems(c, "instances", mapped(got.Members, func(m joinedMember) string { return text(m.InstanceID) }),
			since(c, 9, []string{"one", "two"}, nil))
	})
}

// impostors calls an API in the name of members that the group must not recognise.
func (m *member) impostors(instancesSince int16, code func(*member) int16) {
	m.Helper()
	m.code("unknown member", code(m.with(func(m *member) { m.id, m.instanceID = "stranger", nil })),
		kerr.UnknownMemberID)
	m.code("old generation", code(m.with(func(m *member) { m.generation-- })), kerr.IllegalGeneration)
	m.code("future generation", code(m.with(func(m *member) { m.generation++ })), kerr.IllegalGeneration)
	if m.version >= instancesSince {
		m.code("replaced instance", code(m.with(func(m *member) { m.id = "replaced" })), kerr.FencedInstanceID)
		m.code("unknown instance", code(m.with(func(m *member) { m.static("stranger") })), kerr.UnknownMemberID)
	}
}

func TestSyncGroupHoldsFollowersUntilTheLeaderAssigns(t *testing.T) {
	all(kmsg.SyncGroup).each(t, func(c *client) {
		group := c.newGroup()
		leader, follower := c.newMember(group).joinAlone(), c.newMember(group)
		leader.admit(follower)
		follower.send(follower.syncRequest())
		follower.expectParked()

		want := &kmsg.SyncGroupResponse{
			Version: c.version, MemberAssignment: []byte{},
			ProtocolType: since(c, 5, new("workers"), nil), Protocol: since(c, 5, new("first"), nil),
		}
		equal(c, "a member that was left out", leader.sync(follower), want)
		want.MemberAssignment = []byte(follower.id)
		equal(c, "the follower", receive[*kmsg.SyncGroupResponse](follower.client), want)
		equal(c, "a repeated sync", follower.sync(), want)
	})
}

func TestSyncGroupEndsWhenAnotherRebalanceStarts(t *testing.T) {
	all(kmsg.SyncGroup).each(t, func(c *client) {
		group := c.newGroup()
		leader, follower := c.newMember(group).joinAlone(), c.newMember(group)
		leader.admit(follower)
		follower.send(follower.syncRequest())
		follower.expectParked()
		c.newMember(group).startJoin()
		c.code("parked", receive[*kmsg.SyncGroupResponse](follower.client).ErrorCode, kerr.RebalanceInProgress)
		c.code("late", leader.sync(leader, follower).ErrorCode, kerr.RebalanceInProgress)
	})
}

func TestSyncGroupRefusals(t *testing.T) {
	all(kmsg.SyncGroup).each(t, func(c *client) {
		m := c.newMember(c.newGroup()).static("one").joinAlone()
		code := func(m *member) int16 { return m.sync().ErrorCode }
		m.impostors(3, code)
		c.code("unknown group", code(m.with(func(m *member) { m.group = c.newGroup() })), kerr.UnknownMemberID)
		c.code("empty group id", code(m.with(func(m *member) { m.group = "" })), kerr.InvalidGroupID)
		if c.version >= 5 {
			for what, change := range map[string]func(*member){
				"other type":     func(m *member) { m.protocolType = "other" },
				"other protocol": func(m *member) { m.protocol = new("other") },
				"no protocol":    func(m *member) { m.protocol = nil },
			} {
				c.code(what, code(m.with(change)), kerr.InconsistentGroupProtocol)
			}
		}
	})
}

func TestHeartbeatFollowsTheGroupsState(t *testing.T) {
	all(kmsg.Heartbeat).each(t, func(c *client) {
		m := c.newMember(c.newGroup()).static("one")
		m.join()
		c.code("before the sync", m.heartbeat(), nil)
		c.ok("sync", m.sync(m).ErrorCode)
		c.code("stable", m.heartbeat(), nil)
		m.impostors(3, (*member).heartbeat)
		c.code("unknown group", m.with(func(m *member) { m.group = c.newGroup() }).heartbeat(),
			kerr.UnknownMemberID)
		c.code("empty group id", m.with(func(m *member) { m.group = "" }).heartbeat(), kerr.InvalidGroupID)
		c.newMember(m.group).startJoin()
		m.awaitRebalance()
	})
}

func TestLeaveGroupRebalancesTheRest(t *testing.T) {
	all(kmsg.LeaveGroup).each(t, func(c *client) {
		leader, follower := c.stablePair()
		c.code("leave", leader.leave(), nil)
		c.code("leave again", leader.leave(), kerr.UnknownMemberID)
		c.code("the follower's heartbeat", follower.heartbeat(), kerr.RebalanceInProgress)
		equal(c, "new leader", follower.join().LeaderID, follower.id)
		c.code("the last member leaves", follower.leave(), nil)
		equal(c, "state", c.describeGroup(leader.group).State, "Empty")

		c.code("unknown group", leader.with(func(m *member) { m.group = c.newGroup() }).leave(),
			kerr.UnknownMemberID)
		c.code("empty group id", leader.with(func(m *member) { m.group = "" }).leave(), kerr.InvalidGroupID)
	})
}

func TestLeaveGroupRemovesStaticMembersByInstance(t *testing.T) {
	type result = kmsg.LeaveGroupResponseMember
	all(kmsg.LeaveGroup).since(3).each(t, func(c *client) {
		group := c.newGroup()
		leader, _ := c.newMember(group).static("one").joinWith(c.newMember(group).static("two"))
		response := call[*kmsg.LeaveGroupResponse](c, &kmsg.LeaveGroupRequest{
			Group: group,
			Members: []kmsg.LeaveGroupRequestMember{
				{MemberID: "replaced", InstanceID: new("one")},
				{InstanceID: new("two")},
				{InstanceID: new("three")},
			},
		})
		c.ok("leave", response.ErrorCode)
		for instance, want := range map[string]*kerr.Error{
			"one": kerr.FencedInstanceID, "two": nil, "three": kerr.UnknownMemberID,
		} {
			got := find(c, response.Members, func(r result) bool { return text(r.InstanceID) == instance })
			c.code(instance, got.ErrorCode, want)
		}
		equal(c, "who is left", only(c, leader.join().Members).InstanceID, new("one"))
	})
}
