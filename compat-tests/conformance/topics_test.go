package conformance

import (
	"crypto/rand"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type topic struct {
	name string
	id   [16]byte
}

// is reports whether a reply, which carries a name or an id by its version, means t.
func (t topic) is(name string, id [16]byte) bool { return name == t.name || id == t.id }

func missingTopic() topic {
	t := topic{name: uniqueName()}
	rand.Read(t.id[:])
	return t
}

type created = kmsg.CreateTopicsResponseTopic

// topicSpec describes a topic with one replica and settings of the form name=value.
func topicSpec(name string, partitions int32, settings ...string) kmsg.CreateTopicsRequestTopic {
	spec := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: 1}
	for _, setting := range settings {
		name, value := splitSetting(setting)
		spec.Configs = append(spec.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: value})
	}
	return spec
}

// splitSetting reads name=value. A name alone has a null value.
func splitSetting(setting string) (string, *string) {
	if name, value, ok := strings.Cut(setting, "="); ok {
		return name, &value
	}
	return setting, nil
}

func assignedSpec(replicas map[int32][]int32) kmsg.CreateTopicsRequestTopic {
	spec := kmsg.CreateTopicsRequestTopic{Topic: uniqueName(), NumPartitions: -1, ReplicationFactor: -1}
	for partition, brokers := range replicas {
		spec.ReplicaAssignment = append(spec.ReplicaAssignment,
			kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: partition, Replicas: brokers})
	}
	return spec
}

func createTopicsRequest(specs ...kmsg.CreateTopicsRequestTopic) *kmsg.CreateTopicsRequest {
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics, request.TimeoutMillis = specs, forever
	return request
}

func (c *client) create(specs ...kmsg.CreateTopicsRequestTopic) []created {
	c.Helper()
	return call[*kmsg.CreateTopicsResponse](c, createTopicsRequest(specs...)).Topics
}

func (c *client) createTopic(spec kmsg.CreateTopicsRequestTopic) topic {
	c.Helper()
	c.ok("create a topic", only(c, c.create(spec)).ErrorCode)
	return c.served(spec.Topic, max(spec.NumPartitions, int32(len(spec.ReplicaAssignment)), 1))
}

func (c *client) newTopic(partitions int32, settings ...string) topic {
	c.Helper()
	return c.createTopic(topicSpec(uniqueName(), partitions, settings...))
}

// served checks that a topic has just been given this many partitions, all ready for use.
func (c *client) served(name string, partitions int32) topic {
	c.Helper()
	c = c.unpinned()
	var described kmsg.MetadataResponseTopic
	c.applied("the topic is served", func() bool {
		described = c.describe(name)
		if len(described.Partitions) != int(partitions) {
			return false
		}
		for partition := range partitions {
			if c.list(listOffsetsRequest(name, partition, latestOffset)).ErrorCode != 0 {
				return false
			}
		}
		return true
	})
	return topic{name, described.TopicID}
}

// absent checks that a refused or validated request did not create a topic.
func (c *client) absent(names ...string) {
	c.Helper()
	c.newTopic(1) // once this is served, so is anything created before it
	for _, name := range names {
		c.check(!c.exists(name), "topic %q exists", name)
	}
}

func TestCreateTopicsCreatesWhatItReports(t *testing.T) {
	all(kmsg.CreateTopics).each(t, func(c *client) {
		name := uniqueName()
		got := only(c, c.create(topicSpec(name, 3, "retention.ms=12345678")))
		c.ok("create", got.ErrorCode)
		topic := c.served(name, 3)
		equal(c, "name", got.Topic, name)
		equal(c, "message", got.ErrorMessage, nil)
		equal(c, "id", got.TopicID, since(c, 7, topic.id, [16]byte{}))
		equal(c, "setting", c.topicConfig(topic, "retention.ms"), "12345678")
		if c.version < 5 {
			return
		}
		equal(c, "partitions", got.NumPartitions, 3)
		equal(c, "replication factor", got.ReplicationFactor, 1)
		type config = kmsg.CreateTopicsResponseTopicConfig
		for _, want := range []config{
			{Name: "retention.ms", Value: new("12345678"), Source: int8(kmsg.ConfigSourceDynamicTopicConfig)},
			{Name: "cleanup.policy", Value: new("delete"), Source: int8(kmsg.ConfigSourceDefaultConfig)},
		} {
			equal(c, want.Name, find(c, got.Configs, func(e config) bool { return e.Name == want.Name }), want)
		}
		for _, entry := range got.Configs {
			c.check(entry.Source > 0, "%s has source %d, on which Java throws", entry.Name, entry.Source)
		}
	})
}

func TestCreateTopicsTakesDefaultsAssignmentsAndAnyLegalName(t *testing.T) {
	all(kmsg.CreateTopics).each(t, func(c *client) {
		c.createTopic(kmsg.CreateTopicsRequestTopic{
			Topic: uniqueName(), NumPartitions: -1, ReplicationFactor: -1,
		})
		c.createTopic(assignedSpec(map[int32][]int32{0: {nodeID}, 1: {nodeID}}))
		longest := (uniqueName() + strings.Repeat("aZ9._-", 50))[:249]
		topic := c.createTopic(topicSpec(longest, 1))
		equal(c, "offset", c.store(topic, 0, valued("a")), 0)
		c.deleteTopic(topic)
	})
}

func TestCreateTopicsAcceptsTheSettingsOfKafkaStreamsAndConnect(t *testing.T) {
	latest(kmsg.CreateTopics).each(t, func(c *client) {
		topic := c.newTopic(1, "cleanup.policy=compact,delete", "message.timestamp.type=CreateTime",
			"segment.bytes=52428800", "retention.ms=-1", "min.compaction.lag.ms=86400000")
		equal(c, "policy", c.topicConfig(topic, "cleanup.policy"), "compact,delete")
	})
}

func TestCreateTopicsRefusals(t *testing.T) {
	all(kmsg.CreateTopics).each(t, func(c *client) {
		taken := c.createTopic(topicSpec(uniqueName()+".x", 1))
		replicated := func(factor int16) kmsg.CreateTopicsRequestTopic {
			return kmsg.CreateTopicsRequestTopic{Topic: uniqueName(), NumPartitions: 1, ReplicationFactor: factor}
		}
		countedToo := assignedSpec(map[int32][]int32{0: {nodeID}})
		countedToo.NumPartitions = 1
		var refused []string
		for _, bad := range []struct {
			what string
			spec kmsg.CreateTopicsRequestTopic
			want *kerr.Error
		}{
			{"exists", topicSpec(taken.name, 1), kerr.TopicAlreadyExists},
			{"collides", topicSpec(strings.ReplaceAll(taken.name, ".", "_"), 1), kerr.InvalidTopicException},
			{"empty name", topicSpec("", 1), kerr.InvalidTopicException},
			{"dot", topicSpec(".", 1), kerr.InvalidTopicException},
			{"two dots", topicSpec("..", 1), kerr.InvalidTopicException},
			{"slash", topicSpec("a/b", 1), kerr.InvalidTopicException},
			{"not ASCII", topicSpec("café", 1), kerr.InvalidTopicException},
			{"long name", topicSpec(strings.Repeat("x", 250), 1), kerr.InvalidTopicException},
			{"metadata log", topicSpec("__cluster_metadata", 1), kerr.InvalidRequest},
			{"no partitions", topicSpec(uniqueName(), 0), kerr.InvalidPartitions},
			{"negative partitions", topicSpec(uniqueName(), -2), kerr.InvalidPartitions},
			{"two billion partitions", topicSpec(uniqueName(), 2e9), kerr.PolicyViolation},
			{"no replicas", replicated(0), kerr.InvalidReplicationFactor},
			{"more replicas than brokers", replicated(2), kerr.InvalidReplicationFactor},
			{"unknown setting", topicSpec(uniqueName(), 1, "no.such=1"), kerr.InvalidConfig},
			{"bad value", topicSpec(uniqueName(), 1, "retention.ms=soon"), kerr.InvalidConfig},
			{"null value", topicSpec(uniqueName(), 1, "retention.ms"), kerr.InvalidConfig},
			{"assignment and count", countedToo, kerr.InvalidRequest},
			{"unknown broker", assignedSpec(map[int32][]int32{0: {7}}), kerr.InvalidReplicaAssignment},
			{"broker twice", assignedSpec(map[int32][]int32{0: {1, 1}}), kerr.InvalidReplicaAssignment},
			{"no brokers", assignedSpec(map[int32][]int32{0: {}}), kerr.InvalidReplicaAssignment},
			{"gap", assignedSpec(map[int32][]int32{1: {nodeID}}), kerr.InvalidReplicaAssignment},
		} {
			got := only(c, c.create(bad.spec))
			c.code(bad.what, got.ErrorCode, bad.want)
			if c.version >= 1 {
				c.explained(bad.what, got.ErrorMessage)
			}
			refused = append(refused, bad.spec.Topic)
		}
		c.absent(refused[1:]...)
	})
}

func TestCreateTopicsAnswersEachTopicSeparately(t *testing.T) {
	all(kmsg.CreateTopics).each(t, func(c *client) {
		good, bad, twice := uniqueName(), uniqueName(), uniqueName()
		replies := c.create(topicSpec(twice, 1), topicSpec(bad, 0), topicSpec(good, 1), topicSpec(twice, 1))
		for name, want := range map[string]*kerr.Error{
			good: nil, bad: kerr.InvalidPartitions, twice: kerr.InvalidRequest,
		} {
			c.code(name, find(c, replies, func(r created) bool { return r.Topic == name }).ErrorCode, want)
		}
		c.served(good, 1)
		c.absent(bad, twice)
	})
}

func TestCollidingNamesAreRefusedWithinOneRequestToo(t *testing.T) {
	latest(kmsg.CreateTopics).each(t, func(c *client) {
		prefix := uniqueName()
		codes := mapped(c.create(topicSpec(prefix+".x", 1), topicSpec(prefix+"_x", 1)),
			func(r created) int16 { return r.ErrorCode })
		sameItems(c, "codes", codes, []int16{0, differs(0, kerr.InvalidTopicException.Code)})
	})
}

// Some clients leave the timeout at 0. Kafka's controller then races against it.
func TestTopicsAreCreatedWithoutATimeout(t *testing.T) {
	latest(kmsg.CreateTopics).each(t, func(c *client) {
		for _, timeout := range []int32{0, -1} {
			request := createTopicsRequest(topicSpec(uniqueName(), 1))
			request.TimeoutMillis = timeout
			got := only(c, call[*kmsg.CreateTopicsResponse](c, request).Topics)
			if !target.product.IsKafka() || got.ErrorCode != kerr.RequestTimedOut.Code {
				c.ok("create", got.ErrorCode)
				c.served(got.Topic, 1)
			}
		}
	})
}

func TestCreateTopicsCanValidateOnly(t *testing.T) {
	all(kmsg.CreateTopics).since(1).each(t, func(c *client) {
		validate := func(spec kmsg.CreateTopicsRequestTopic) created {
			request := createTopicsRequest(spec)
			request.ValidateOnly = true
			return only(c, call[*kmsg.CreateTopicsResponse](c, request).Topics)
		}
		name := uniqueName()
		got := validate(topicSpec(name, 2))
		c.code("good", got.ErrorCode, nil)
		equal(c, "partitions", got.NumPartitions, since[int32](c, 5, 2, -1))
		c.code("bad", validate(topicSpec(name, 0)).ErrorCode, kerr.InvalidPartitions)
		c.absent(name)
	})
}

type deleted = kmsg.DeleteTopicsResponseTopic

func (c *client) deleteTopics(topics ...kmsg.DeleteTopicsRequestTopic) []deleted {
	c.Helper()
	request := kmsg.NewPtrDeleteTopicsRequest()
	request.Topics, request.TimeoutMillis = topics, forever
	request.TopicNames = mapped(topics, func(t kmsg.DeleteTopicsRequestTopic) string { return text(t.Topic) })
	return call[*kmsg.DeleteTopicsResponse](c, request).Topics
}

func byName(name string) kmsg.DeleteTopicsRequestTopic {
	return kmsg.DeleteTopicsRequestTopic{Topic: &name}
}

func (c *client) deleteTopic(t topic) {
	c.Helper()
	c.ok("delete a topic", only(c, c.deleteTopics(byName(t.name))).ErrorCode)
	c.applied("the topic is gone", func() bool { return !c.exists(t.name) })
}

func TestARecreatedTopicStartsAfresh(t *testing.T) {
	all(kmsg.DeleteTopics).each(t, func(c *client) {
		old, p := c.newTopic(2, "retention.ms=12345678"), c.newProducer()
		c.sequenced(old, p, 0, 0, nil)
		c.sequenced(old, p, 2, 2, nil)
		c.deleteTopic(old)
		c.applied("its partitions are gone", func() bool {
			request := listOffsetsRequest(old.name, 0, latestOffset)
			return c.list(request).ErrorCode == kerr.UnknownTopicOrPartition.Code
		})

		fresh := c.createTopic(topicSpec(old.name, 1))
		c.check(fresh.id != old.id, "the topic id was used again")
		equal(c, "setting", c.topicConfig(fresh, "retention.ms"), "604800000")
		c.sequenced(fresh, p, 0, 0, nil)
		equal(c, "end offset", c.end(fresh, 0), 2)
	})
}

func TestDeleteTopicsAnswersEachTopicSeparately(t *testing.T) {
	all(kmsg.DeleteTopics).each(t, func(c *client) {
		good, twice, missing := c.newTopic(1), c.newTopic(1), uniqueName()
		replies := c.deleteTopics(byName(twice.name), byName(missing), byName(good.name), byName(twice.name))
		reply := func(name string) deleted {
			return find(c, replies, func(r deleted) bool { return text(r.Topic) == name })
		}
		c.code("good", reply(good.name).ErrorCode, nil)
		equal(c, "id", reply(good.name).TopicID, since(c, 6, good.id, [16]byte{}))
		c.code("missing", reply(missing).ErrorCode, kerr.UnknownTopicOrPartition)
		c.code("named twice", reply(twice.name).ErrorCode, kerr.InvalidRequest)
		c.applied("the topic is gone", func() bool { return !c.exists(good.name) })
		c.check(c.exists(twice.name), "the topic that was named twice is gone")
	})
}

func TestDeleteTopicsByID(t *testing.T) {
	type request = kmsg.DeleteTopicsRequestTopic
	all(kmsg.DeleteTopics).since(6).each(t, func(c *client) {
		topic := c.newTopic(1)
		code := func(r request) int16 { return only(c, c.deleteTopics(r)).ErrorCode }
		c.code("name and id", code(request{Topic: &topic.name, TopicID: topic.id}), kerr.InvalidRequest)
		c.code("neither", code(request{}), kerr.InvalidRequest)
		c.code("unknown id", code(request{TopicID: missingTopic().id}), kerr.UnknownTopicID)
		equal(c, "by id", only(c, c.deleteTopics(request{TopicID: topic.id})),
			deleted{Topic: &topic.name, TopicID: topic.id})
		c.applied("the topic is gone", func() bool { return !c.exists(topic.name) })
	})
}

type growth = kmsg.CreatePartitionsRequestTopic

func growTo(name string, count int32, replicas ...[]int32) growth {
	return growth{Topic: name, Count: count, Assignment: mapped(replicas,
		func(brokers []int32) kmsg.CreatePartitionsRequestTopicAssignment {
			return kmsg.CreatePartitionsRequestTopicAssignment{Replicas: brokers}
		})}
}

func growRequest(topics []growth) *kmsg.CreatePartitionsRequest {
	request := kmsg.NewPtrCreatePartitionsRequest()
	request.Topics, request.TimeoutMillis = topics, forever
	return request
}

func (c *client) grow(topics ...growth) kmsg.CreatePartitionsResponseTopic {
	c.Helper()
	return only(c, call[*kmsg.CreatePartitionsResponse](c, growRequest(topics)).Topics)
}

func (c *client) validateGrowth(topics ...growth) kmsg.CreatePartitionsResponseTopic {
	c.Helper()
	request := growRequest(topics)
	request.ValidateOnly = true
	return only(c, call[*kmsg.CreatePartitionsResponse](c, request).Topics)
}

func TestCreatePartitionsAddsEmptyPartitions(t *testing.T) {
	all(kmsg.CreatePartitions).each(t, func(c *client) {
		topic := c.newTopic(1, "max.message.bytes=200")
		c.store(topic, 0, valued("a"))
		c.ok("validate", c.validateGrowth(growTo(topic.name, 9)).ErrorCode)
		c.ok("grow", c.grow(growTo(topic.name, 2)).ErrorCode)
		c.ok("grow by assignment", c.grow(growTo(topic.name, 3, []int32{nodeID})).ErrorCode)
		equal(c, "topic", c.served(topic.name, 3), topic)
		equal(c, "ends", []int64{c.end(topic, 0), c.end(topic, 1), c.end(topic, 2)}, []int64{1, 0, 0})
		c.code("the topic's settings apply",
			c.produce(topic, 2, batchOf(strings.Repeat("x", 200)).encode()).ErrorCode, kerr.MessageTooLarge)
	})
}

func TestCreatePartitionsRefusals(t *testing.T) {
	all(kmsg.CreatePartitions).each(t, func(c *client) {
		name := c.newTopic(2).name
		refused := func(what string, want *kerr.Error, topics ...growth) {
			c.code(what, c.grow(topics...).ErrorCode, want)
		}
		refused("missing topic", kerr.UnknownTopicOrPartition, growTo(uniqueName(), 3))
		refused("same count", kerr.InvalidPartitions, growTo(name, 2))
		refused("fewer", kerr.InvalidPartitions, growTo(name, 1))
		refused("named twice", kerr.InvalidRequest, growTo(name, 3), growTo(name, 4))
		refused("too few assignments", kerr.InvalidReplicaAssignment, growTo(name, 4, []int32{nodeID}))
		refused("unknown broker", kerr.InvalidReplicaAssignment, growTo(name, 3, []int32{7}))
		refused("broker twice", kerr.InvalidReplicaAssignment, growTo(name, 3, []int32{1, 1}))
		c.served(name, 2)

		// Groups are hashed over this topic's partitions, and would lose their offsets.
		c.code("the offsets topic", c.validateGrowth(growTo(c.offsetsTopic().name, 51)).ErrorCode,
			differs(nil, kerr.InvalidPartitions))
	})
}
