package conformance

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type committedOffset = kmsg.OffsetFetchResponseGroupTopicPartition

// outsider commits without joining, as a consumer with manual assignment or an admin tool does.
func (c *client) outsider(group string) *member {
	return &member{client: c, group: group, generation: -1}
}

func (m *member) commitRequest(t topic, offsets ...partitionOffset) *kmsg.OffsetCommitRequest {
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group, request.Generation, request.MemberID = m.group, m.generation, m.id
	request.InstanceID, request.RetentionTimeMillis = m.instanceID, -1
	request.Topics = []kmsg.OffsetCommitRequestTopic{{
		Topic: t.name, TopicID: t.id,
		Partitions: mapped(offsets, func(at partitionOffset) kmsg.OffsetCommitRequestTopicPartition {
			return kmsg.OffsetCommitRequestTopicPartition{
				Partition: at.partition, Offset: at.offset, Timestamp: -1, LeaderEpoch: -1,
			}
		}),
	}}
	return request
}

// commitCodes returns the error code of each partition of a request's one topic.
func (c *client) commitCodes(request *kmsg.OffsetCommitRequest) map[int32]int16 {
	c.Helper()
	codes := map[int32]int16{}
	for _, p := range only(c, call[*kmsg.OffsetCommitResponse](c, request).Topics).Partitions {
		codes[p.Partition] = p.ErrorCode
	}
	equal(c, "partitions answered", len(codes), len(request.Topics[0].Partitions))
	return codes
}

func (m *member) commit(t topic, partition int32, offset int64) int16 {
	m.Helper()
	return m.commitCodes(m.commitRequest(t, partitionOffset{partition, offset}))[partition]
}

// groupOffsets is a reply to OffsetFetch in the shape of v8 and later.
type groupOffsets struct {
	code   int16
	topics []kmsg.OffsetFetchResponseGroupTopic
}

// fetchOffsets asks for the given topics, or with nil for all that the group has committed.
func (c *client) fetchOffsets(group string, topics []kmsg.OffsetFetchRequestGroupTopic) groupOffsets {
	c.Helper()
	request := &kmsg.OffsetFetchRequest{
		Group: group, RequireStable: true,
		Groups: []kmsg.OffsetFetchRequestGroup{{Group: group, MemberEpoch: -1, Topics: topics}},
	}
	if topics != nil {
		request.Topics = []kmsg.OffsetFetchRequestTopic{}
	}
	for _, t := range topics {
		request.Topics = append(request.Topics, kmsg.OffsetFetchRequestTopic{Topic: t.Topic, Partitions: t.Partitions})
	}
	response := call[*kmsg.OffsetFetchResponse](c, request)
	if response.Version >= 8 {
		reply := only(c, response.Groups)
		equal(c, "group", reply.Group, group)
		return groupOffsets{reply.ErrorCode, reply.Topics}
	}
	offsets := groupOffsets{code: response.ErrorCode}
	for _, t := range response.Topics {
		offsets.topics = append(offsets.topics, kmsg.OffsetFetchResponseGroupTopic{
			Topic: t.Topic,
			Partitions: mapped(t.Partitions, func(p kmsg.OffsetFetchResponseTopicPartition) committedOffset {
				return committedOffset{
					Partition: p.Partition, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch,
					Metadata: p.Metadata, ErrorCode: p.ErrorCode,
				}
			}),
		})
	}
	return offsets
}

func (c *client) committed(group string, t topic, partition int32) committedOffset {
	c.Helper()
	offsets := c.fetchOffsets(group, []kmsg.OffsetFetchRequestGroupTopic{
		{Topic: t.name, TopicID: t.id, Partitions: []int32{partition}},
	})
	c.ok("OffsetFetch", offsets.code)
	return only(c, only(c, offsets.topics).Partitions)
}

// noOffset has empty metadata, since sarama cannot read a null there.
func noOffset(partition int32) committedOffset {
	return committedOffset{Partition: partition, Offset: -1, LeaderEpoch: -1, Metadata: new("")}
}

func TestOffsetCommitStoresOffsetEpochAndMetadata(t *testing.T) {
	all(kmsg.OffsetCommit).each(t, func(c *client) {
		topic, m := c.newTopic(1), c.outsider(c.newGroup())
		request := m.commitRequest(topic, partitionOffset{0, 1000})
		request.Topics[0].Partitions[0].Metadata = new("note")
		request.Topics[0].Partitions[0].LeaderEpoch = 3
		reply := only(c, call[*kmsg.OffsetCommitResponse](c, request).Topics)
		c.ok("commit", only(c, reply.Partitions).ErrorCode)
		c.check(topic.is(reply.Topic, reply.TopicID), "the reply names %q, %x", reply.Topic, reply.TopicID)
		equal(c, "committed", c.committed(m.group, topic, 0),
			committedOffset{Offset: 1000, LeaderEpoch: since[int32](c, 6, 3, -1), Metadata: new("note")})

		c.ok("commit a lower offset", m.commit(topic, 0, 5))
		equal(c, "null metadata", c.committed(m.group, topic, 0),
			committedOffset{Offset: 5, LeaderEpoch: -1, Metadata: new("")})
		c.code("with an instance id", m.static("stranger").commit(topic, 0, 6), nil)
	})
}

func TestOffsetCommitAnswersEachPartitionSeparately(t *testing.T) {
	all(kmsg.OffsetCommit).each(t, func(c *client) {
		topic, m := c.newTopic(2), c.outsider(c.newGroup())
		request := m.commitRequest(topic, partitionOffset{0, 5}, partitionOffset{1, 5}, partitionOffset{2, 5})
		request.Topics[0].Partitions[0].Metadata = new(strings.Repeat("x", 4096))
		request.Topics[0].Partitions[1].Metadata = new(strings.Repeat("x", 4097))
		equal(c, "codes", c.commitCodes(request),
			map[int32]int16{0: 0, 1: kerr.OffsetMetadataTooLarge.Code, 2: kerr.UnknownTopicOrPartition.Code})
		equal(c, "accepted", c.committed(m.group, topic, 0).Offset, 5)
		equal(c, "refused", c.committed(m.group, topic, 1), noOffset(1))
		c.code("missing topic", m.commit(missingTopic(), 0, 5),
			since(c, 10, kerr.UnknownTopicID, kerr.UnknownTopicOrPartition))
	})
}

func TestOffsetCommitNeedsACurrentMemberOnceTheGroupHasOne(t *testing.T) {
	all(kmsg.OffsetCommit).since(1).each(t, func(c *client) {
		topic, m := c.newTopic(1), c.newMember(c.newGroup()).static("one")
		commit := func(m *member) int16 { return m.commit(topic, 0, 99) }
		m.join()
		c.code("before the sync", commit(m), kerr.RebalanceInProgress)
		c.ok("sync", m.sync(m).ErrorCode)
		c.code("stable", m.commit(topic, 0, 1), nil)
		m.impostors(7, commit)
		c.code("outsider", commit(c.outsider(m.group)), kerr.UnknownMemberID)
		c.code("unknown group", commit(m.with(func(m *member) { m.group = c.newGroup() })),
			since(c, 9, kerr.GroupIDNotFound, kerr.IllegalGeneration))
		equal(c, "offset", c.committed(m.group, topic, 0).Offset, 1)

		// Consumers commit as they give up their partitions.
		c.newMember(m.group).startJoin()
		m.awaitRebalance()
		c.code("as a rebalance starts", m.commit(topic, 0, 2), nil)
		equal(c, "offset", c.committed(m.group, topic, 0).Offset, 2)
	})
}

// Old consumers that assign their own partitions commit under the empty group id.
func TestTheEmptyGroupIDHoldsOffsets(t *testing.T) {
	all(kmsg.OffsetCommit).each(t, func(c *client) {
		topic := c.newTopic(1)
		c.awaitCoordinator("")
		c.ok("commit", c.outsider("").commit(topic, 0, 5))
		equal(c, "offset", c.committed("", topic, 0).Offset, 5)
		equal(c, "state", c.describeGroup("").State, "Empty")
	})
}

func TestOffsetFetchTellsCommittedFromNot(t *testing.T) {
	all(kmsg.OffsetFetch).each(t, func(c *client) {
		topic, m := c.newTopic(2), c.outsider(c.newGroup())
		equal(c, "unknown group", c.committed(m.group, topic, 0), noOffset(0))
		request := m.commitRequest(topic, partitionOffset{0, 7})
		request.Topics[0].Partitions[0].Metadata = new("note")
		request.Topics[0].Partitions[0].LeaderEpoch = 3
		c.ok("commit", c.commitCodes(request)[0])

		equal(c, "committed", c.committed(m.group, topic, 0),
			committedOffset{Offset: 7, LeaderEpoch: since[int32](c, 5, 3, -1), Metadata: new("note")})
		equal(c, "not committed", c.committed(m.group, topic, 1), noOffset(1))
		equal(c, "missing partition", c.committed(m.group, topic, 9), noOffset(9))
		equal(c, "another group", c.committed(c.newGroup(), topic, 0), noOffset(0))
		want := noOffset(0)
		want.ErrorCode = since(c, 10, kerr.UnknownTopicID.Code, 0)
		equal(c, "missing topic", c.committed(m.group, missingTopic(), 0), want)
	})
}

func TestOffsetFetchTellsAllTopicsFromNone(t *testing.T) {
	all(kmsg.OffsetFetch).since(2).each(t, func(c *client) {
		first, second, m := c.newTopic(2), c.newTopic(1), c.outsider(c.newGroup())
		equal(c, "unknown group", len(c.fetchOffsets(m.group, nil).topics), 0)
		c.ok("commit", m.commit(first, 1, 10))
		c.ok("commit", m.commit(second, 0, 20))
		everything := c.fetchOffsets(m.group, nil)
		for t, want := range map[topic]partitionOffset{first: {1, 10}, second: {0, 20}} {
			got := only(c, find(c, everything.topics, func(r kmsg.OffsetFetchResponseGroupTopic) bool {
				return t.is(r.Topic, r.TopicID)
			}).Partitions)
			equal(c, "offset", partitionOffset{got.Partition, got.Offset}, want)
		}
		equal(c, "empty list", len(c.fetchOffsets(m.group, []kmsg.OffsetFetchRequestGroupTopic{}).topics), 0)
	})
}

func TestOffsetFetchTakesSeveralGroups(t *testing.T) {
	all(kmsg.OffsetFetch).since(8).each(t, func(c *client) {
		topic, request := c.newTopic(1), kmsg.NewPtrOffsetFetchRequest()
		want, got := map[string]int64{c.newGroup(): 1, c.newGroup(): 2}, map[string]int64{}
		for group, offset := range want {
			c.ok("commit", c.outsider(group).commit(topic, 0, offset))
			request.Groups = append(request.Groups, kmsg.OffsetFetchRequestGroup{Group: group, MemberEpoch: -1})
		}
		for _, reply := range call[*kmsg.OffsetFetchResponse](c, request).Groups {
			got[reply.Group] = only(c, only(c, reply.Topics).Partitions).Offset
		}
		equal(c, "offsets", got, want)
	})
}

func TestARecreatedTopicInheritsNoOffsets(t *testing.T) {
	all(kmsg.OffsetFetch).each(t, func(c *client) {
		old, m := c.newTopic(1), c.outsider(c.newGroup())
		c.ok("commit", m.commit(old, 0, 5))
		c.deleteTopic(old)
		fresh := c.createTopic(topicSpec(old.name, 1))
		c.applied("the offset is gone", func() bool { return c.committed(m.group, fresh, 0).Offset == -1 })
	})
}

func TestCommitsAreKafkasRecordsInKafkasPartition(t *testing.T) {
	latest(kmsg.OffsetCommit).each(t, func(c *client) {
		topic, m := c.newTopic(1), c.outsider(c.newGroup())
		c.ok("commit", m.commit(topic, 0, 42))
		var hash int32 // Java's String.hashCode
		for _, char := range m.group {
			hash = 31*hash + char
		}
		key := kmsg.OffsetCommitKey{Version: 1, Group: m.group, Topic: topic.name}
		stored := find(c, c.readAll(c.offsetsTopic(), max(hash, -hash, 0)%50), func(r record) bool {
			return slices.Equal(r.key, key.AppendTo(nil))
		})
		var value kmsg.OffsetCommitValue
		if err := value.ReadFrom(stored.value); err != nil {
			c.Fatal(err)
		}
		equal(c, "offset", value.Offset, 42)
	})
}

// deleteOffset returns the group's error code and, if that is none, the partition's.
func (c *client) deleteOffset(group string, t topic, partition int32) (groupCode, partitionCode int16) {
	c.Helper()
	response := call[*kmsg.OffsetDeleteResponse](c, &kmsg.OffsetDeleteRequest{
		Group: group,
		Topics: []kmsg.OffsetDeleteRequestTopic{
			{Topic: t.name, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: partition}}},
		},
	})
	if response.ErrorCode != 0 {
		return response.ErrorCode, 0
	}
	return 0, only(c, only(c, response.Topics).Partitions).ErrorCode
}

func TestOffsetDeleteSparesWhatAGroupConsumes(t *testing.T) {
	all(kmsg.OffsetDelete).each(t, func(c *client) {
		expect := func(what, group string, t topic, partition int32, ofGroup, ofPartition *kerr.Error) {
			groupCode, partitionCode := c.deleteOffset(group, t, partition)
			c.code(what+": group", groupCode, ofGroup)
			c.code(what+": partition", partitionCode, ofPartition)
		}
		consumed, other, m := c.newTopic(1), c.newTopic(2), c.newMember(c.newGroup())
		subscription := kmsg.ConsumerMemberMetadata{Topics: []string{consumed.name}}
		m.protocolType, m.protocols[0].Metadata = "consumer", subscription.AppendTo(nil)
		c.ok("commit", m.joinAlone().commit(consumed, 0, 5))
		c.ok("commit", m.commit(other, 0, 5))

		expect("subscribed", m.group, consumed, 0, nil, kerr.GroupSubscribedToTopic)
		expect("not subscribed", m.group, other, 0, nil, nil)
		expect("not committed", m.group, other, 1, nil, nil)
		expect("missing partition", m.group, other, 2, nil, kerr.UnknownTopicOrPartition)
		expect("missing topic", m.group, missingTopic(), 0, nil, kerr.UnknownTopicOrPartition)
		equal(c, "kept", c.committed(m.group, consumed, 0).Offset, 5)
		equal(c, "deleted", c.committed(m.group, other, 0), noOffset(0))

		c.ok("leave", m.leave())
		expect("empty group", m.group, consumed, 0, nil, nil)
		equal(c, "deleted", c.committed(m.group, consumed, 0), noOffset(0))

		expect("not consumers", c.newMember(c.newGroup()).joinAlone().group, other, 0, kerr.NonEmptyGroup, nil)
		expect("unknown group", c.newGroup(), other, 0, kerr.GroupIDNotFound, nil)
		expect("empty group id", "", other, 0, kerr.InvalidGroupID, nil)
	})
}
