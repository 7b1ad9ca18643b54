package conformance

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// operationsOn asks what the client may do with a topic, and returns 0 if it may not even ask.
func (c *client) operationsOn(name string) int32 {
	c.Helper()
	request := metadataRequest(name)
	request.IncludeTopicAuthorizedOperations = true
	described := only(c, c.metadata(request).Topics)
	if described.ErrorCode == kerr.TopicAuthorizationFailed.Code {
		return 0
	}
	return described.AuthorizedOperations
}

func (g *aclNode) testRules(t *testing.T) {
	g.each(t, latest(kmsg.Metadata), func(c *client) {
		name := c.newTopic(1).name
		on := func(op kmsg.ACLOperation) aclBinding { return allow(op, onTopic, name) }
		read, reader := on(mayRead), operations(mayRead, mayDescribe)
		for what, rule := range map[string]struct {
			acls []aclBinding
			want int32
		}{
			"no ACL":                    {nil, 0},
			"read implies describe":     {[]aclBinding{read}, reader},
			"write implies describe":    {[]aclBinding{on(mayWrite)}, operations(mayWrite, mayDescribe)},
			"delete implies describe":   {[]aclBinding{on(mayDelete)}, operations(mayDelete, mayDescribe)},
			"alter implies describe":    {[]aclBinding{on(mayAlter)}, operations(mayAlter, mayDescribe)},
			"create implies nothing":    {[]aclBinding{on(mayCreate)}, 0},
			"altering configs":          {[]aclBinding{read, on(mayAlterConfigs)}, reader | operations(mayAlterConfigs, mayDescribeConfigs)},
			"all":                       {[]aclBinding{on(mayAll)}, topicOperations()},
			"a denial implies nothing":  {[]aclBinding{on(mayAll), read.denied()}, topicOperations() &^ operations(mayRead)},
			"a denial of all":           {[]aclBinding{read, on(mayAll).denied()}, 0},
			"a denial of the implied":   {[]aclBinding{read, on(mayDescribe).denied()}, 0},
			"the wildcard":              {[]aclBinding{allow(mayRead, onTopic, "*")}, reader},
			"a prefix":                  {[]aclBinding{allow(mayRead, onTopic, name[:9]).asPrefix()}, reader},
			"the whole name as prefix":  {[]aclBinding{read.asPrefix()}, reader},
			"a longer prefix":           {[]aclBinding{allow(mayRead, onTopic, name+"x").asPrefix()}, 0},
			"a star as prefix":          {[]aclBinding{allow(mayRead, onTopic, "*").asPrefix()}, 0},
			"a literal is no prefix":    {[]aclBinding{allow(mayRead, onTopic, name[:9])}, 0},
			"a broader denial":          {[]aclBinding{read, allow(mayAll, onTopic, name[:3]).asPrefix().denied()}, 0},
			"a group of the same name":  {[]aclBinding{allow(mayRead, onGroup, name)}, 0},
			"all on the cluster":        {[]aclBinding{allow(mayAll, onCluster, clusterName)}, 0},
			"this host":                 {[]aclBinding{read.from("127.0.0.1")}, reader},
			"another host":              {[]aclBinding{read.from("192.0.2.7")}, 0},
			"this network":              {[]aclBinding{read.from("127.0.0.0/8")}, reader},
			"another network":           {[]aclBinding{read.from("192.0.2.0/24")}, 0},
			"a denial for another host": {[]aclBinding{read, on(mayAll).from("192.0.2.7").denied()}, reader},
		} {
			user, _ := g.as(c, rule.acls...)
			equal(c, what, user.operationsOn(name), rule.want)
		}

		user, _ := g.as(c, on(mayWrite))
		g.grant(c, read.of("User:*"), on(mayWrite).of("User:*").denied())
		equal(c, "ACLs for every user", user.operationsOn(name), reader)
		equal(c, "a super user", c.operationsOn(name), topicOperations())
		g.revoke(c, read.of("User:*"))
	})
}

func (g *aclNode) testLists(t *testing.T) {
	g.each(t, latest(kmsg.Metadata), func(c *client) {
		shown, hidden := c.newTopic(1), c.newTopic(1)
		group, otherGroup := c.newGroup(), c.newGroup()
		for _, id := range []string{group, otherGroup} {
			c.ok("commit", c.outsider(id).commit(shown, 0, 1))
			c.ok("commit", c.outsider(id).commit(hidden, 0, 1))
		}
		user, _ := g.as(c, allow(mayDescribe, onTopic, shown.name), allow(mayDescribe, onGroup, group))
		mine := func(names []string) []string { // another case may open its topic to everyone
			return slices.DeleteFunc(names, func(name string) bool { return name != shown.name && name != hidden.name })
		}

		everything := metadataRequest()
		everything.Topics = nil
		equal(c, "Metadata", mine(mapped(user.metadata(everything).Topics,
			func(t kmsg.MetadataResponseTopic) string { return text(t.Topic) })), []string{shown.name})
		pages := call[*kmsg.DescribeTopicPartitionsResponse](user, describeTopicPartitionsRequest())
		equal(c, "DescribeTopicPartitions", mine(mapped(pages.Topics,
			func(t kmsg.DescribeTopicPartitionsResponseTopic) string { return text(t.Topic) })), []string{shown.name})

		for user.key, user.version = kmsg.OffsetFetch, 2; user.version <= all(kmsg.OffsetFetch).to; user.version++ {
			offsets := only(c, user.fetchOffsets(group, nil).topics)
			c.check(shown.is(offsets.Topic, offsets.TopicID), "OffsetFetch v%d shows %+v", user.version, offsets)
		}
		groupsOf := func(c *client) []string {
			return mapped(call[*kmsg.ListGroupsResponse](c, kmsg.NewPtrListGroupsRequest()).Groups,
				func(g kmsg.ListGroupsResponseGroup) string { return g.Group })
		}
		equal(c, "ListGroups", groupsOf(user), []string{group})
		overseer, _ := g.as(c, allow(mayDescribe, onCluster, clusterName))
		c.check(slices.Contains(groupsOf(overseer), otherGroup), "Describe on the cluster does not show every group")

		id, otherID := uniqueName(), uniqueName()
		for _, id := range []string{id, otherID} {
			s := scene{admin: c, topic: hidden, transaction: id}
			s.begin()
		}
		user, _ = g.as(c, allow(mayDescribe, onTransaction, id))
		listed := call[*kmsg.ListTransactionsResponse](user, kmsg.NewPtrListTransactionsRequest())
		equal(c, "ListTransactions", only(c, listed.TransactionStates).TransactionalID, id)
		described := call[*kmsg.DescribeTransactionsResponse](user,
			&kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{id}})
		equal(c, "the topics of a transaction", len(only(c, described.TransactionStates).Topics), 0)
	})
}

func (g *aclNode) testAuthorizedOperations(t *testing.T) {
	g.each(t, latest(kmsg.DescribeGroups), func(c *client) {
		topic, group := c.newTopic(1), c.newGroup()
		c.ok("commit", c.outsider(group).commit(topic, 0, 1))
		user, _ := g.as(c, allow(mayRead, onGroup, group), allow(mayWrite, onTopic, topic.name),
			allow(mayCreate, onCluster, clusterName))

		described := call[*kmsg.DescribeGroupsResponse](user,
			&kmsg.DescribeGroupsRequest{Groups: []string{group}, IncludeAuthorizedOperations: true})
		equal(c, "group", only(c, described.Groups).AuthorizedOperations, operations(mayRead, mayDescribe))
		page := call[*kmsg.DescribeTopicPartitionsResponse](user, describeTopicPartitionsRequest(topic.name))
		equal(c, "topic", only(c, page.Topics).AuthorizedOperations, operations(mayWrite, mayDescribe))
		equal(c, "the cluster, without Describe", user.describeCluster(brokerEndpoints, withOperations).ClusterAuthorizedOperations, 0)
		operator, _ := g.as(c, allow(mayAlter, onCluster, clusterName))
		equal(c, "the cluster", operator.describeCluster(brokerEndpoints, withOperations).ClusterAuthorizedOperations,
			operations(mayAlter, mayDescribe))

		made := only(c, user.create(topicSpec(uniqueName(), 1)))
		c.ok("create", made.ErrorCode)
		c.code("the configs of a new topic", made.ConfigErrorCode, kerr.TopicAuthorizationFailed)
		equal(c, "what is shown of it", []int{len(made.Configs), int(made.NumPartitions)}, []int{0, -1})
	})
}

func (g *aclNode) testIDsRevealNoNames(t *testing.T) {
	g.each(t, latest(kmsg.Metadata), func(c *client) {
		secret, visible := c.newTopic(1), c.newTopic(1)
		user, _ := g.as(c, allow(mayDescribe, onTopic, visible.name))
		equal(c, "the id, by name", user.describe(secret.name).TopicID, [16]byte{})
		for _, probe := range []struct {
			topic
			describe, remove *kerr.Error
			name             *string
		}{
			{secret, kerr.TopicAuthorizationFailed, kerr.TopicAuthorizationFailed, nil},
			{missingTopic(), kerr.UnknownTopicID, kerr.UnknownTopicID, nil},
			{visible, nil, kerr.TopicAuthorizationFailed, &visible.name},
		} {
			request := metadataRequest()
			request.Topics = []kmsg.MetadataRequestTopic{{TopicID: probe.id}}
			described := only(c, user.metadata(request).Topics)
			c.code("describe", described.ErrorCode, probe.describe)
			equal(c, "the name in Metadata", described.Topic, probe.name)
			deleted := only(c, user.deleteTopics(kmsg.DeleteTopicsRequestTopic{TopicID: probe.id}))
			c.code("delete", deleted.ErrorCode, probe.remove)
			equal(c, "the name in DeleteTopics", deleted.Topic, probe.name)
		}
	})
}

func (g *aclNode) testPartlyAllowed(t *testing.T) {
	g.each(t, latest(kmsg.Produce), func(c *client) {
		open, closed, group := c.newTopic(1), c.newTopic(1), c.newGroup()
		user, _ := g.as(c, allow(mayAll, onTopic, open.name).asPrefix(), allow(mayRead, onGroup, group))
		c.store(closed, 0, valued("secret"))

		produce := produceRequest(closed, 0, batchOf("a").encode())
		produce.Topics = append(produce.Topics, produceRequest(open, 0, batchOf("a").encode()).Topics...)
		equal(c, "produce", errorsIn(call[kmsg.Response](user, produce)), []*kerr.Error{kerr.TopicAuthorizationFailed})
		equal(c, "ends", []int64{c.end(open, 0), c.end(closed, 0)}, []int64{1, 1})

		fetch := fetchRequest(closed, partitionOffset{0, 0})
		fetch.Topics = append(fetch.Topics, fetchRequest(open, partitionOffset{0, 0}).Topics...)
		var values []string
		for _, p := range partitionsOf(user.fetch(fetch)) {
			values = append(values, valuesOf(c.records(c.batches(p.RecordBatches)...))...)
		}
		equal(c, "fetched", values, []string{"a"})

		commit := c.outsider(group).commitRequest(closed, partitionOffset{0, 1})
		commit.Topics = append(commit.Topics, c.outsider(group).commitRequest(open, partitionOffset{0, 1}).Topics...)
		equal(c, "commit", errorsIn(call[kmsg.Response](user, commit)), []*kerr.Error{kerr.TopicAuthorizationFailed})
		equal(c, "offsets", []int64{c.committed(group, open, 0).Offset, c.committed(group, closed, 0).Offset}, []int64{1, -1})

		forbidden := uniqueName()
		user.create(topicSpec(forbidden, 1), topicSpec(open.name+"-too", 1))
		c.served(open.name+"-too", 1)
		user.deleteTopics(byName(closed.name), byName(open.name))
		c.applied("the topic is gone", func() bool { return !c.exists(open.name) })
		equal(c, "created and kept", []bool{c.exists(forbidden), c.exists(closed.name)}, []bool{false, true})

		insider, _ := g.as(c, allow(mayAll, onTopic, "*"))
		c.code("an internal topic", insider.produce(c.offsetsTopic(), 0, batchOf("a").encode()).ErrorCode,
			kerr.InvalidTopicException)
	})
}

func (g *aclNode) testRevokedRight(t *testing.T) {
	g.each(t, all(kmsg.Fetch).since(7), func(c *client) {
		topic := c.newTopic(1)
		right := allow(mayRead, onTopic, topic.name)
		user, u := g.as(c, right)
		request := fetchRequest(topic, partitionOffset{0, 0})
		request.SessionEpoch = 0
		opened := user.fetch(request)
		c.check(opened.SessionID != 0, "no session")
		next := func(epoch int32) fetched {
			request := fetchRequest(topic)
			request.SessionID, request.SessionEpoch = opened.SessionID, epoch
			return only(c, partitionsOf(user.fetch(request)))
		}

		g.revoke(c, right.of(u.principal()))
		c.code("an idle partition", next(1).ErrorCode, kerr.TopicAuthorizationFailed)
		c.store(topic, 0, valued("secret"))
		refused := next(2)
		c.code("a new record", refused.ErrorCode, kerr.TopicAuthorizationFailed)
		equal(c, "bytes and high watermark", []int64{int64(len(refused.RecordBatches)), refused.HighWatermark}, []int64{0, -1})
		g.grant(c, right.of(u.principal()))
		equal(c, "with the right again", c.values(next(3)), []string{"secret"})

		other, _ := g.as(c)
		borrowed := fetchRequest(topic)
		borrowed.SessionID, borrowed.SessionEpoch = opened.SessionID, 4
		equal(c, "another user", errorsIn(other.fetch(borrowed)),
			[]*kerr.Error{differs(kerr.TopicAuthorizationFailed, kerr.FetchSessionIDNotFound)})
	})
}

func (g *aclNode) testPatternSubscription(t *testing.T) {
	g.each(t, latest(kmsg.ConsumerGroupHeartbeat), func(c *client) {
		prefix, group := uniqueName(), c.newGroup()
		shown := c.createTopic(topicSpec(prefix+"-shown", 1))
		c.createTopic(topicSpec(prefix+"-hidden", 1))
		user, _ := g.as(c, allow(mayRead, onGroup, group), allow(mayDescribe, onTopic, shown.name))
		request := &kmsg.ConsumerGroupHeartbeatRequest{
			Group: group, MemberID: "member", RebalanceTimeoutMillis: forever,
			SubscribedTopicRegex: new(prefix + ".*"), Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
		}
		var assigned *kmsg.ConsumerGroupHeartbeatResponseAssignment
		c.eventually("the pattern is resolved", func() bool {
			response := call[*kmsg.ConsumerGroupHeartbeatResponse](user, request)
			c.ok("heartbeat", response.ErrorCode)
			assigned, request.MemberEpoch = response.Assignment, response.MemberEpoch
			return assigned != nil && len(assigned.Topics) > 0
		})
		equal(c, "assigned", only(c, assigned.Topics).TopicID, shown.id)
	})
}

// Before version 3 DescribeLogDirs has no error of its own.
func (g *aclNode) testOldDescribeLogDirs(t *testing.T) {
	g.each(t, all(kmsg.DescribeLogDirs).until(2), func(c *client) {
		count := func(acls ...aclBinding) int {
			user, _ := g.as(c, acls...)
			return len(call[*kmsg.DescribeLogDirsResponse](user, kmsg.NewPtrDescribeLogDirsRequest()).Dirs)
		}
		equal(c, "directories without and with the right", []int{count(), count(allow(mayDescribe, onCluster, clusterName))}, []int{0, 1})
	})
}
