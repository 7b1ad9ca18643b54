package conformance

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestAddOffsetsAddsTheGroupsPartition(t *testing.T) {
	all(kmsg.AddOffsetsToTxn).each(t, func(c *client) {
		group, x := c.newGroup(), c.newTransactor(firstProtocol)
		c.ok("add", x.addOffsets(group))
		added := only(c, c.describeTransaction(x.name).Topics)
		equal(c, "topic", added.Topic, c.offsetsTopic().name)
		only(c, added.Partitions)

		c.code("another epoch", x.as(producer{x.id, 1}).addOffsets(group), x.fenced(2))
		c.code("another id", x.as(producer{x.id + 1, 0}).addOffsets(group), kerr.InvalidProducerIDMapping)
		x.name = ""
		c.code("no name", x.addOffsets(group), kerr.InvalidRequest)
	})
}

func TestOffsetsTakeEffectWithTheirTransaction(t *testing.T) {
	all(kmsg.TxnOffsetCommit).each(t, func(c *client) {
		c.eachProtocol(func(x *transactor) {
			c, topic := x.client, x.newTopic(1)
			m := c.outsider(c.newGroup())
			c.ok("stage", x.stage(m, topic, 5))
			c.code("a stable fetch meanwhile", c.committed(m.group, topic, 0).ErrorCode, kerr.UnstableOffsetCommit)
			c.ok("commit", x.tryEnd(commit))
			c.ok("stage at once", x.stage(m, topic, 9))
			x.finish(abort)
			equal(c, "offset", c.committed(m.group, topic, 0),
				committedOffset{Offset: 5, LeaderEpoch: since[int32](c, 2, 3, -1), Metadata: new("m")})
		})
	})
}

// It runs alone, for the reason that TestALateWriteOpensNoTransaction does.
func TestOffsetsOutsideAnOpenTransactionAreRefused(t *testing.T) {
	all(kmsg.TxnOffsetCommit).run(t, func(c *client) {
		c.eachProtocol(func(x *transactor) {
			c, topic := x.client, x.newTopic(1)
			m := c.outsider(c.newGroup())
			if !x.bumps {
				c.code("not added", x.tryStage(m, topic, 1), since(c, 4, kerr.TransactionAbortable, kerr.InvalidTxnState))
			}
			c.code("another id", x.as(producer{x.id + 1<<40, 0}).tryStage(m, topic, 1), kerr.InvalidProducerIDMapping)
			c.code("missing topic", x.stage(m, missingTopic(), 1), since(c, 6, kerr.UnknownTopicID, kerr.UnknownTopicOrPartition))
			x.successor()
			c.code("fenced", x.tryStage(m, topic, 1), kerr.InvalidProducerEpoch)
			equal(c, "offset", c.committed(m.group, topic, 0), noOffset(0))
		})
	})
}

func TestOnlyACurrentMemberCommitsInATransaction(t *testing.T) {
	all(kmsg.TxnOffsetCommit).since(3).each(t, func(c *client) {
		c.eachProtocol(func(x *transactor) {
			c, topic := x.client, x.newTopic(1)
			m := c.newMember(c.newGroup()).static("one").joinAlone()
			c.code("old generation", x.stage(m.with(func(m *member) { m.generation-- }), topic, 1), kerr.IllegalGeneration)
			c.code("replaced", x.stage(m.with(func(m *member) { m.id = "other" }), topic, 2), kerr.FencedInstanceID)
			c.code("unknown", x.stage(m.with(func(m *member) { m.id, m.instanceID = "other", nil }), topic, 3),
				kerr.UnknownMemberID)
			c.ok("current", x.stage(m, topic, 4))
			x.finish(commit)
			equal(c, "offset", c.committed(m.group, topic, 0).Offset, 4)
		})
	})
}
