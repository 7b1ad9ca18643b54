package conformance

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestConsumerJoinsGetsItsPartitionsAndLeaves(t *testing.T) {
	all(kmsg.ConsumerGroupHeartbeat).each(t, func(c *client) {
		m := c.newConsumer(c.newConsumerGroup(), c.newTopic(2))
		if c.version == 0 {
			m.id = "" // the broker chooses one
		}
		joined := m.heartbeat(m.joinRequest())
		c.check(m.id != "" && joined.Assignment != nil, "joined with %+v", joined)
		epoch := m.await(2).epoch
		quiet := m.confirm()
		equal(c, "interval", quiet.HeartbeatIntervalMillis, 5000)
		equal(c, "an assignment that has not changed", quiet.Assignment, nil)

		full := m.joinRequest()
		full.MemberEpoch = m.epoch
		c.check(m.heartbeat(full).Assignment != nil, "a heartbeat with every field got no assignment")
		m.join()
		equal(c, "after a repeated join", []int32{int32(len(c.describeConsumers(m.group).Members)), m.epoch}, []int32{1, epoch})

		equal(c, "epoch after leaving", m.heartbeat(m.request(-1)).MemberEpoch, -1)
		c.code("after leaving", m.try(m.request(epoch)).ErrorCode, kerr.UnknownMemberID)
		c.code("leaving again", m.try(m.request(-1)).ErrorCode, kerr.UnknownMemberID)
		equal(c, "state", c.describeConsumers(m.group).State, "Empty")
	})
}

func TestConsumerGetsAPartitionOnlyOnceItIsReleased(t *testing.T) {
	all(kmsg.ConsumerGroupHeartbeat).each(t, func(c *client) {
		first := c.loneConsumer()
		before := first.epoch
		second := c.newConsumer(first.group, first.topic).join()
		first.await(1)
		first.heartbeat(first.request(first.epoch))
		first.heartbeat(first.owning(first.epoch, 0, 1))
		equal(c, "epoch until it has revoked", first.epoch, before)
		waiting := second.confirm()
		equal(c, "the newcomer's partitions", second.assigned, nil)
		equal(c, "its interval while it waits", waiting.HeartbeatIntervalMillis, differs[int32](5000, 250))
		equal(c, "state", c.describeConsumers(first.group).State, "Reconciling")

		first.confirm()
		second.confirm()
		equal(c, "epochs", []int32{first.epoch, second.epoch}, []int32{before + 1, before + 1})
		sameItems(c, "partitions", slices.Concat(first.assigned, second.assigned), []int32{0, 1})
		equal(c, "state", c.describeConsumers(first.group).State, "Stable")
	})
}

func TestConsumerThatMissedAnAnswerIsNotFenced(t *testing.T) {
	all(kmsg.ConsumerGroupHeartbeat).each(t, func(c *client) {
		m := c.loneConsumer()
		m.addPeer()
		for what, request := range map[string]*heartbeatRequest{
			"a later epoch":                  m.owning(m.epoch+1, m.assigned...),
			"the last one, with no report":   m.request(m.epoch - 1),
			"the last one, owning too much":  m.owning(m.epoch-1, 0, 1),
			"the one before, owning nothing": m.owning(m.epoch - 2),
		} {
			c.code(what, m.try(request).ErrorCode, kerr.FencedMemberEpoch)
		}
		current := m.epoch
		equal(c, "epoch", m.heartbeat(m.owning(current-1, m.assigned...)).MemberEpoch, current)
	})
}

func TestConsumerIsRemovedWhenItsTimeIsUp(t *testing.T) {
	latest(kmsg.ConsumerGroupHeartbeat).each(t, func(c *client) {
		c.part("session", func(c *client) {
			group := c.newConsumerGroup("consumer.session.timeout.ms=200", "consumer.heartbeat.interval.ms=50")
			m := c.newConsumer(group, c.newTopic(1))
			equal(c, "interval", m.heartbeat(m.joinRequest()).HeartbeatIntervalMillis, 50)
			c.eventually("the group is empty", func() bool { return c.describeConsumers(group).State == "Empty" })
			c.code("heartbeat", m.try(m.request(m.epoch)).ErrorCode, kerr.UnknownMemberID)
		})
		c.part("revocation", func(c *client) {
			m := c.loneConsumer()
			hasty := m.request(m.epoch)
			hasty.RebalanceTimeoutMillis = 100
			m.heartbeat(hasty)
			heir := c.newConsumer(m.group, m.topic).join()
			m.await(1)
			heir.await(2)
			c.code("heartbeat", m.try(m.request(m.epoch)).ErrorCode, kerr.UnknownMemberID)
		})
	})
}

func TestStaticConsumerKeepsItsPartitionsAcrossARestart(t *testing.T) {
	all(kmsg.ConsumerGroupHeartbeat).each(t, func(c *client) {
		old := c.newConsumer(c.newConsumerGroup(), c.newTopic(2))
		old.instanceID = new("one")
		peer := old.join().await(2).addPeer()
		successor := c.newConsumer(old.group, old.topic)
		successor.instanceID = old.instanceID
		c.code("while the first is there", successor.try(successor.joinRequest()).ErrorCode, kerr.UnreleasedInstanceID)

		equal(c, "epoch after leaving", old.try(old.request(-2)).MemberEpoch, -2)
		peer.confirm()
		equal(c, "the peer's share", len(peer.assigned), 1)
		successor.join()
		equal(c, "partitions", successor.assigned, old.assigned)
		equal(c, "epoch", successor.epoch, old.epoch)
		c.code("the first again", old.try(old.request(old.epoch)).ErrorCode, kerr.FencedInstanceID)
		old.instanceID = new("unknown")
		c.code("another instance id", old.try(old.request(old.epoch)).ErrorCode, kerr.UnknownMemberID)

		admin := c.outsider(old.group).static("one")
		c.ok("removal by an administrator", admin.leave())
		peer.await(2)
	})
}

func TestConsumerFollowsChangesToItsTopic(t *testing.T) {
	latest(kmsg.ConsumerGroupHeartbeat).each(t, func(c *client) {
		m := c.loneConsumer()
		c.ok("grow", c.grow(growTo(m.topic.name, 3)).ErrorCode)
		m.await(3).confirm()
		c.deleteTopic(m.topic)
		m.await(0).confirm()
		m.topic = c.createTopic(topicSpec(m.topic.name, 1))
		m.await(1)
	})
}

func TestConsumerSubscribesByRegularExpression(t *testing.T) {
	all(kmsg.ConsumerGroupHeartbeat).since(1).each(t, func(c *client) {
		prefix := uniqueName()
		c.createTopic(topicSpec(prefix+"-1-not-whole", 1))
		m := c.newConsumer(c.newConsumerGroup(), c.createTopic(topicSpec(prefix+"-1", 2)))
		request := m.joinRequest()
		request.SubscribedTopicNames, request.SubscribedTopicRegex = nil, new("(")
		refused := m.try(request)
		c.code("bad syntax", refused.ErrorCode, kerr.InvalidRegularExpression)
		c.explained("bad syntax", refused.ErrorMessage)

		request.SubscribedTopicRegex = new(prefix + `-\d`)
		m.heartbeat(request)
		m.await(2).confirm()
		equal(c, "described", only(c, c.describeConsumers(m.group).Members).SubscribedTopicRegex, request.SubscribedTopicRegex)

		request = m.request(m.epoch)
		request.SubscribedTopicRegex = new("")
		m.heartbeat(request)
		m.await(0)
	})
}

func TestConsumersChooseTheRangeAssignor(t *testing.T) {
	latest(kmsg.ConsumerGroupHeartbeat).each(t, func(c *client) {
		group, topic := c.newConsumerGroup(), c.newTopic(5)
		members := []*consumer{c.newConsumer(group, topic), c.newConsumer(group, topic)}
		for i, instance := range []string{"b", "a"} {
			members[i].instanceID = &instance
			request := members[i].joinRequest()
			request.ServerAssignor = new("range")
			members[i].heartbeat(request)
			if i == 0 {
				members[i].await(5)
			}
		}
		members[0].await(2).confirm()
		equal(c, "ranges", [][]int32{members[1].await(3).assigned, members[0].assigned}, [][]int32{{0, 1, 2}, {3, 4}})
		equal(c, "assignor", c.describeConsumers(group).AssignorName, "range")
	})
}

func TestConsumerGroupHeartbeatRefusals(t *testing.T) {
	all(kmsg.ConsumerGroupHeartbeat).each(t, func(c *client) {
		m := c.newConsumer(c.newGroup(), c.newTopic(1))
		for what, test := range map[string]struct {
			change func(*heartbeatRequest)
			want   *kerr.Error
		}{
			"no group id":          {func(r *heartbeatRequest) { r.Group = " " }, kerr.InvalidRequest},
			"no member id":         {func(r *heartbeatRequest) { r.MemberID, r.MemberEpoch = "", 1-int32(c.version) }, kerr.InvalidRequest},
			"empty instance id":    {func(r *heartbeatRequest) { r.InstanceID = new("") }, kerr.InvalidRequest},
			"empty rack":           {func(r *heartbeatRequest) { r.RackID = new("") }, kerr.InvalidRequest},
			"no rebalance timeout": {func(r *heartbeatRequest) { r.RebalanceTimeoutMillis = -1 }, kerr.InvalidRequest},
			"no report":            {func(r *heartbeatRequest) { r.Topics = nil }, kerr.InvalidRequest},
			"owning partitions":    {func(r *heartbeatRequest) { r.Topics = m.owning(0, 0).Topics }, kerr.InvalidRequest},
			"no subscription":      {func(r *heartbeatRequest) { r.SubscribedTopicNames = nil }, kerr.InvalidRequest},
			"away but not static":  {func(r *heartbeatRequest) { r.MemberEpoch = -2 }, kerr.InvalidRequest},
			"impossible epoch":     {func(r *heartbeatRequest) { r.MemberEpoch = -3 }, kerr.InvalidRequest},
			"unknown assignor":     {func(r *heartbeatRequest) { r.ServerAssignor = new("mine") }, kerr.UnsupportedAssignor},
			"unknown group":        {func(r *heartbeatRequest) { r.MemberEpoch = 1 }, kerr.GroupIDNotFound},
			"leaving no group":     {func(r *heartbeatRequest) { r.MemberEpoch = -1 }, kerr.GroupIDNotFound},
		} {
			request := m.joinRequest()
			test.change(request)
			response := m.try(request)
			c.code(what, response.ErrorCode, test.want)
			c.explained(what, response.ErrorMessage)
		}
	})
}

func TestConsumerGroupDescribeShowsMembersAndAssignments(t *testing.T) {
	all(kmsg.ConsumerGroupDescribe).each(t, func(c *client) {
		m := c.newConsumer(c.newConsumerGroup(), c.newTopic(1))
		m.instanceID = new("one")
		request := m.joinRequest()
		request.RackID = new("east")
		m.heartbeat(request)
		m.await(1)
		partitions := kmsg.Assignment{TopicPartitions: []kmsg.AssignmentTopicPartition{
			{TopicID: m.topic.id, Topic: m.topic.name, Partitions: []int32{0}},
		}}
		equal(c, "group", c.describeConsumers(m.group), kmsg.ConsumerGroupDescribeResponseGroup{
			Group: m.group, State: "Stable", Epoch: m.epoch, AssignmentEpoch: m.epoch, AssignorName: "uniform",
			AuthorizedOperations: notAsked,
			Members: []kmsg.ConsumerGroupDescribeResponseGroupMember{{
				MemberID: m.id, InstanceID: m.instanceID, RackID: request.RackID, MemberEpoch: m.epoch,
				ClientID: clientID, ClientHost: "/127.0.0.1", SubscribedTopics: []string{m.topic.name},
				SubscribedTopicRegex: new(""), Assignment: partitions, TargetAssignment: partitions,
				MemberType: since[int8](c, 1, 1, -1),
			}},
		})

		classic, unknown := c.newMember(c.newGroup()).joinAlone().group, c.newGroup()
		groups := call[*kmsg.ConsumerGroupDescribeResponse](c, &kmsg.ConsumerGroupDescribeRequest{
			Groups: []string{classic, unknown, "", m.group}, IncludeAuthorizedOperations: true,
		}).Groups
		for group, want := range map[string]*kerr.Error{
			classic: kerr.GroupIDNotFound, unknown: kerr.GroupIDNotFound, "": kerr.InvalidGroupID, m.group: nil,
		} {
			got := find(c, groups, func(g kmsg.ConsumerGroupDescribeResponseGroup) bool { return g.Group == group })
			c.code("group "+group, got.ErrorCode, want)
			equal(c, "has operations", got.AuthorizedOperations != notAsked, want == nil)
		}
	})
}

func TestConsumerGroupsAreListedAndDeletedLikeOthers(t *testing.T) {
	latest(kmsg.ListGroups).each(t, func(c *client) {
		m := c.loneConsumer()
		other := c.newTopic(1)
		c.ok("commit", m.committer(m.epoch).commit(m.topic, 0, 5))
		c.ok("commit", m.committer(m.epoch).commit(other, 0, 5))
		var listed *kmsg.ListGroupsResponse
		c.eventually("every coordinator has loaded", func() bool {
			listed = call[*kmsg.ListGroupsResponse](c, &kmsg.ListGroupsRequest{TypesFilter: []string{"Consumer"}})
			return listed.ErrorCode == 0
		})
		equal(c, "listed", find(c, listed.Groups, func(g kmsg.ListGroupsResponseGroup) bool { return g.Group == m.group }),
			kmsg.ListGroupsResponseGroup{Group: m.group, ProtocolType: "consumer", GroupState: "Stable", GroupType: "consumer"})
		c.code("DescribeGroups", c.describeGroup(m.group).ErrorCode, kerr.GroupIDNotFound)

		for t, want := range map[topic]*kerr.Error{m.topic: kerr.GroupSubscribedToTopic, other: nil} {
			groupCode, partitionCode := c.deleteOffset(m.group, t, 0)
			c.ok("OffsetDelete", groupCode)
			c.code("OffsetDelete", partitionCode, want)
		}
		remove := func() int16 {
			return only(c, call[*kmsg.DeleteGroupsResponse](c, &kmsg.DeleteGroupsRequest{Groups: []string{m.group}}).Groups).ErrorCode
		}
		c.code("deleting it with a member", remove(), kerr.NonEmptyGroup)
		m.heartbeat(m.request(-1))
		c.ok("deleting it empty", remove())
		c.code("deleted", c.describeConsumers(m.group).ErrorCode, kerr.GroupIDNotFound)
		equal(c, "its offset", c.committed(m.group, m.topic, 0).Offset, -1)
	})
}

func TestConsumerCommitsPartitionsThatItHeldAtItsEpoch(t *testing.T) {
	all(kmsg.OffsetCommit).since(8).each(t, func(c *client) {
		m := c.loneConsumer()
		if c.version < 9 {
			c.code("old version", m.committer(m.epoch).commit(m.topic, 0, 1), kerr.UnsupportedVersion)
			return
		}
		old := m.epoch
		peer := m.addPeer()
		kept, moved := m.assigned[0], peer.assigned[0]
		c.code("kept, at the old epoch", m.committer(old).commit(m.topic, kept, 1), nil)
		c.code("given up, at the old epoch", m.committer(old).commit(m.topic, moved, 1), kerr.StaleMemberEpoch)
		c.code("gained, at the old epoch", peer.committer(old).commit(m.topic, moved, 1), kerr.StaleMemberEpoch)
		c.code("at a later epoch", m.committer(m.epoch+1).commit(m.topic, kept, 1), kerr.StaleMemberEpoch)
		c.code("from outside", c.outsider(m.group).commit(m.topic, kept, 1), kerr.UnknownMemberID)
		m.heartbeat(m.request(-1))
		peer.heartbeat(peer.request(-1))
		c.code("from outside, once empty", c.outsider(m.group).commit(m.topic, kept, 1), nil)
	})
}

func TestOffsetFetchChecksTheConsumerThatItNames(t *testing.T) {
	all(kmsg.OffsetFetch).since(9).each(t, func(c *client) {
		m := c.loneConsumer()
		fetch := func(id *string, epoch int32) int16 {
			return only(c, call[*kmsg.OffsetFetchResponse](c, &kmsg.OffsetFetchRequest{
				Groups: []kmsg.OffsetFetchRequestGroup{{Group: m.group, MemberID: id, MemberEpoch: epoch}},
			}).Groups).ErrorCode
		}
		c.code("the member", fetch(&m.id, m.epoch), nil)
		c.code("nobody", fetch(nil, -1), nil)
		c.code("an old epoch", fetch(&m.id, m.epoch-1), kerr.StaleMemberEpoch)
		c.code("a stranger", fetch(new("stranger"), m.epoch), kerr.UnknownMemberID)
	})
}

func TestGroupsHaveSettingsOfTheirOwn(t *testing.T) {
	all(kmsg.IncrementalAlterConfigs).each(t, func(c *client) {
		const name = "consumer.session.timeout.ms"
		group := groupResource(uniqueName())
		isListed := func() bool {
			return slices.ContainsFunc(c.listResources(int8(group.kind)).ConfigResources,
				func(r kmsg.ListConfigResourcesResponseConfigResource) bool { return r.Name == group.name })
		}
		c.becomes(group, name, "45000", kmsg.ConfigSourceDefaultConfig)
		c.ok("set", c.editConfigs(group, editOf(opSet, name+"=50000")))
		c.becomes(group, name, "50000", kmsg.ConfigSourceGroupConfig)
		c.applied("the group is listed", isListed)
		for _, bad := range []string{name + "=60001", name + "=5000", name + "=soon", "retention.ms=1"} {
			c.code(bad, c.editConfigs(group, editOf(opSet, bad)), kerr.InvalidConfig)
		}
		c.code("no name", c.editConfigs(groupResource(""), editOf(opSet, name+"=50000")), kerr.InvalidRequest)
		c.code("a share group's", c.editConfigs(groupResource(uniqueName()), editOf(opSet, "share.auto.offset.reset=earliest")),
			differs(nil, kerr.InvalidConfig))
		c.ok("delete", c.editConfigs(group, editOf(opDelete, name)))
		c.becomes(group, name, "45000", kmsg.ConfigSourceDefaultConfig)
	})
}
