package conformance

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type describedGroup = kmsg.DescribeGroupsResponseGroup

func (c *client) describeGroup(group string) describedGroup {
	c.Helper()
	return only(c, call[*kmsg.DescribeGroupsResponse](c, &kmsg.DescribeGroupsRequest{Groups: []string{group}}).Groups)
}

func TestDescribeGroupsShowsEachState(t *testing.T) {
	all(kmsg.DescribeGroups).each(t, func(c *client) {
		m := c.newMember(c.newGroup()).static("one")
		m.join()
		// Until the group is stable, its protocol and assignments are not shown.
		want := describedGroup{
			Group: m.group, State: "CompletingRebalance", ProtocolType: "workers",
			AuthorizedOperations: notAsked,
			Members: []kmsg.DescribeGroupsResponseGroupMember{{
				MemberID: m.id, InstanceID: since(c, 4, m.instanceID, nil),
				ClientID: clientID, ClientHost: "/127.0.0.1",
				ProtocolMetadata: []byte{}, MemberAssignment: []byte{},
			}},
		}
		equal(c, "before the sync", c.describeGroup(m.group), want)

		c.ok("sync", m.sync(m).ErrorCode)
		want.State, want.Protocol = "Stable", "first"
		want.Members[0].ProtocolMetadata, want.Members[0].MemberAssignment = []byte("first"), []byte(m.id)
		equal(c, "stable", c.describeGroup(m.group), want)

		second := c.newMember(m.group)
		second.startJoin()
		m.awaitRebalance()
		got := c.describeGroup(m.group)
		equal(c, "state", got.State, "PreparingRebalance")
		equal(c, "members", len(got.Members), 2)

		c.ok("leave", m.leave())
		second.finishJoin()
		c.ok("leave", second.leave())
		got = c.describeGroup(m.group)
		equal(c, "empty", []string{got.State, got.ProtocolType, got.Protocol}, []string{"Empty", "workers", ""})
		equal(c, "members", len(got.Members), 0)
	})
}

func TestDescribeGroupsAnswersEachGroupSeparately(t *testing.T) {
	all(kmsg.DescribeGroups).each(t, func(c *client) {
		known, unknown := c.newMember(c.newGroup()).joinAlone().group, c.newGroup()
		groups := call[*kmsg.DescribeGroupsResponse](c, &kmsg.DescribeGroupsRequest{
			Groups: []string{unknown, known}, IncludeAuthorizedOperations: true,
		}).Groups
		got := find(c, groups, func(g describedGroup) bool { return g.Group == known })
		equal(c, "operations", got.AuthorizedOperations, since(c, 3,
			operations(kmsg.ACLOperationRead, kmsg.ACLOperationDelete, kmsg.ACLOperationDescribe,
				kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs), notAsked))

		got = find(c, groups, func(g describedGroup) bool { return g.Group == unknown })
		c.code("unknown group", got.ErrorCode, since(c, 6, kerr.GroupIDNotFound, nil))
		equal(c, "its state", got.State, "Dead")
		if c.version >= 6 {
			c.explained("unknown group", got.ErrorMessage)
		}
	})
}

func TestListGroupsFiltersByStateAndType(t *testing.T) {
	type listedGroup = kmsg.ListGroupsResponseGroup
	all(kmsg.ListGroups).each(t, func(c *client) {
		stable := listedGroup{
			Group: c.newMember(c.newGroup()).joinAlone().group, ProtocolType: "workers",
			GroupState: since(c, 4, "Stable", ""), GroupType: since(c, 5, "classic", ""),
		}
		empty := listedGroup{Group: c.newGroup(), GroupState: since(c, 4, "Empty", ""), GroupType: stable.GroupType}
		c.ok("commit", c.outsider(empty.Group).commit(c.newTopic(1), 0, 1))
		ours := func(states, types []string) []listedGroup {
			var response *kmsg.ListGroupsResponse
			c.eventually("every coordinator has loaded", func() bool {
				response = call[*kmsg.ListGroupsResponse](c,
					&kmsg.ListGroupsRequest{StatesFilter: states, TypesFilter: types})
				return response.ErrorCode != kerr.CoordinatorLoadInProgress.Code
			})
			c.ok("list", response.ErrorCode)
			return slices.DeleteFunc(response.Groups, func(g listedGroup) bool {
				return g.Group != stable.Group && g.Group != empty.Group
			})
		}
		sameItems(c, "all", ours(nil, nil), []listedGroup{stable, empty})
		if c.version >= 4 {
			sameItems(c, "stable", ours([]string{"Stable"}, nil), []listedGroup{stable})
			sameItems(c, "any case", ours([]string{"EMPTY", "dead"}, nil), []listedGroup{empty})
			sameItems(c, "unknown state", ours([]string{"Asleep"}, nil), nil)
		}
		if c.version >= 5 {
			sameItems(c, "classic", ours(nil, []string{"Classic"}), []listedGroup{stable, empty})
			sameItems(c, "consumer", ours(nil, []string{"consumer"}), nil)
		}
	})
}

func TestDeleteGroupsRemovesOnlyEmptyGroupsWithTheirOffsets(t *testing.T) {
	type result = kmsg.DeleteGroupsResponseGroup
	all(kmsg.DeleteGroups).each(t, func(c *client) {
		topic, unknown := c.newTopic(1), c.newGroup()
		busy, left := c.newMember(c.newGroup()).joinAlone(), c.newMember(c.newGroup()).joinAlone()
		c.ok("commit", busy.commit(topic, 0, 5))
		c.ok("commit", left.commit(topic, 0, 5))
		c.ok("leave", left.leave())

		results := call[*kmsg.DeleteGroupsResponse](c,
			&kmsg.DeleteGroupsRequest{Groups: []string{busy.group, left.group, unknown}}).Groups
		for group, want := range map[string]*kerr.Error{
			busy.group: kerr.NonEmptyGroup, left.group: nil, unknown: kerr.GroupIDNotFound,
		} {
			c.code(group, find(c, results, func(r result) bool { return r.Group == group }).ErrorCode, want)
		}
		equal(c, "the busy group's offset", c.committed(busy.group, topic, 0).Offset, 5)
		equal(c, "the deleted group's offset", c.committed(left.group, topic, 0).Offset, -1)
		equal(c, "its state", c.describeGroup(left.group).State, "Dead")
		equal(c, "generation of its successor", c.newMember(left.group).join().Generation, 1)
	})
}
