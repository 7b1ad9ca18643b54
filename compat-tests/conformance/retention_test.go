package conformance

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (c *client) deleteRecords(name string, partition int32, before int64) kmsg.DeleteRecordsResponseTopicPartition {
	c.Helper()
	request := kmsg.NewPtrDeleteRecordsRequest()
	request.TimeoutMillis = forever
	request.Topics = []kmsg.DeleteRecordsRequestTopic{{
		Topic:      name,
		Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: partition, Offset: before}},
	}}
	return only(c, only(c, call[*kmsg.DeleteRecordsResponse](c, request).Topics).Partitions)
}

func TestDeleteRecordsMovesTheLogStartForward(t *testing.T) {
	all(kmsg.DeleteRecords).each(t, func(c *client) {
		topic := c.newTopic(1)
		c.store(topic, 0, valued("a", "b"))
		c.store(topic, 0, valued("c", "d"))
		deleteBefore := func(offset, wantStart int64) {
			result := c.deleteRecords(topic.name, 0, offset)
			c.ok("delete", result.ErrorCode)
			equal(c, "low watermark", result.LowWatermark, wantStart)
			equal(c, "earliest offset", c.start(topic, 0), wantStart)
		}
		deleteBefore(3, 3)
		c.code("fetch below the start", c.fetchAt(topic, 0, 2).ErrorCode, kerr.OffsetOutOfRange)
		atStart := c.fetchAt(topic, 0, 3)
		equal(c, "the batch that holds the start", c.values(atStart), []string{"c", "d"})
		equal(c, "log start in a fetch", atStart.LogStartOffset, 3)

		deleteBefore(1, 3)
		deleteBefore(latestOffset, 4)
		next := c.produce(topic, 0, batchOf("e").encode())
		equal(c, "next offset and log start", []int64{next.BaseOffset, next.LogStartOffset}, []int64{4, 4})
	})
}

func TestDeleteRecordsRefusals(t *testing.T) {
	all(kmsg.DeleteRecords).each(t, func(c *client) {
		topic, compacted := c.newTopic(1), c.newTopic(1, "cleanup.policy=compact")
		c.store(topic, 0, valued("a"))
		refused := func(what, name string, partition int32, offset int64, want *kerr.Error) {
			result := c.deleteRecords(name, partition, offset)
			c.code(what, result.ErrorCode, want)
			equal(c, what+": low watermark", result.LowWatermark, -1)
		}
		refused("past the end", topic.name, 0, 2, kerr.OffsetOutOfRange)
		refused("negative", topic.name, 0, -2, kerr.OffsetOutOfRange)
		refused("missing partition", topic.name, 1, 0, kerr.UnknownTopicOrPartition)
		refused("missing topic", uniqueName(), 0, 0, kerr.UnknownTopicOrPartition)
		refused("compacted topic", compacted.name, 0, 0, kerr.PolicyViolation)
		refused("internal topic", c.offsetsTopic().name, 0, 0, kerr.InvalidTopicException)
		equal(c, "earliest offset", c.start(topic, 0), 0)
	})
}

func TestRetentionByTimeNeverResetsOffsets(t *testing.T) {
	latest(kmsg.Fetch).each(t, func(c *client) {
		topic := c.newTopic(1, "retention.ms=-1")
		c.store(topic, 0, withTimestamps(now()-2*hour, now()-2*hour))
		equal(c, "records", len(c.readAll(topic, 0)), 2)

		c.setTopicConfig(topic, "retention.ms", "1")
		c.eventually("the records have expired", func() bool { return c.start(topic, 0) == 2 })
		c.code("fetch", c.fetchAt(topic, 0, 0).ErrorCode, kerr.OffsetOutOfRange)
		equal(c, "next offset", c.store(topic, 0, valued("a")), 2)
	})
}

func TestRetentionOfRecordsWithOldTimestamps(t *testing.T) {
	latest(kmsg.Fetch).each(t, func(c *client) {
		topic, control := c.newTopic(1, "retention.ms=3600000"), c.newTopic(1, "retention.ms=1")
		c.store(topic, 0, withTimestamps(now()-2*hour))
		for end := int64(1); end <= 3; end++ { // so a whole check has passed over the first topic
			c.store(control, 0, withTimestamps(now()-2*hour))
			c.eventually("retention has run", func() bool { return c.start(control, 0) == end })
		}
		equal(c, "earliest offset", c.start(topic, 0), differs[int64](1, 0))
	})
}

func TestRetentionOfCommittedOffsetsByDefault(t *testing.T) {
	latest(kmsg.DescribeConfigs).each(t, func(c *client) {
		minutes := c.config(brokerResource("1"), "offsets.retention.minutes").Value
		equal(c, "offsets expire after 7 days", text(minutes) == "10080", differs(true, false))
		equal(c, "no retention is set", minutes == nil, differs(false, true))
	})
}

func TestRetentionBySizeRemovesWholeSegmentsAndKeepsAtLeastTheLimit(t *testing.T) {
	latest(kmsg.Fetch).each(t, func(c *client) {
		topic := c.newTopic(1, "segment.bytes=1048576", "retention.bytes=1048576")
		for range 4 { // one batch a segment
			c.store(topic, 0, valued(strings.Repeat("x", 600<<10)))
		}
		c.eventually("two segments are gone", func() bool { return c.start(topic, 0) == 2 })
		equal(c, "records", len(c.readAll(topic, 0)), 2)
	})
}

func TestCompactionKeepsEachKeysLastValueAtItsOffset(t *testing.T) {
	latest(kmsg.Fetch).each(t, func(c *client) {
		// Compaction starts only once all is written, so that its first pass sees everything.
		topic := c.newTopic(1, "segment.ms=1000", "min.cleanable.dirty.ratio=0")
		written := now() - hour
		write := func(codecID int16, pairs ...string) {
			var records []record
			for i, pair := range pairs {
				r := record{offset: int64(i), timestamp: written, key: []byte(pair[:1])}
				if len(pair) > 1 {
					r.value = []byte(pair[2:])
				}
				records = append(records, r)
			}
			c.ok("produce", c.produce(topic, 0, newBatch(records).compressed(codecID).encode()).ErrorCode)
		}
		write(0, "a=1", "b=1")
		write(0, "a=2")
		write(gzipID, "a=3", "c=1", "d=1")
		write(0, "b", "d=")
		written += 2000 // rolls the segment
		write(0, "z=active")

		c.setTopicConfig(topic, "cleanup.policy", "compact")
		c.eventually("old values are gone", func() bool {
			return slices.Equal(offsetsOf(c.readAll(topic, 0)), []int64{3, 4, 6, 7, 8})
		})
		equal(c, "a fetch in the gap", c.values(c.fetchAt(topic, 0, 1))[:2], []string{"3", "1"})
		for _, r := range c.readAll(topic, 0)[:4] {
			equal(c, "timestamp", r.timestamp, written-2000)
		}
		equal(c, "earliest offset", c.start(topic, 0), 0)
	})
}

func TestCompactionKeepsProducersAndReadersGoing(t *testing.T) {
	latest(kmsg.Fetch).each(t, func(c *client) {
		topic := c.newTopic(1, "segment.ms=1000", "min.cleanable.dirty.ratio=0")
		write := func(p producer, timestamp int64) int64 {
			sent := newBatch([]record{{0, timestamp, []byte("k"), []byte("v"), nil}}).from(p, 0)
			result := c.produce(topic, 0, sent.encode())
			c.ok("produce", result.ErrorCode)
			return result.BaseOffset
		}
		first, written := c.newProducer(), now()-hour
		for _, p := range []producer{first, c.newProducer(), c.newProducer(), c.newProducer()} {
			write(p, written)
		}
		write(c.newProducer(), written+2000) // rolls the segment

		c.setTopicConfig(topic, "cleanup.policy", "compact")
		c.eventually("old values are gone", func() bool {
			return slices.Equal(offsetsOf(c.readAll(topic, 0)), []int64{3, 4})
		})
		equal(c, "offset of a retry", write(first, written), 0)
		// Each producer's last batch stays, without its records. Ottla does not serve a run of such
		// empty batches, because that crashes kafka-go.
		equal(c, "records in each batch",
			mapped(c.readBatches(topic, 0), func(b batch) int32 { return b.NumRecords }),
			differs([]int32{0, 0, 0, 1, 1}, []int32{1, 1}))
	})
}

func TestTombstonesGoAfterTheirRetention(t *testing.T) {
	latest(kmsg.Fetch).each(t, func(c *client) {
		topic := c.newTopic(1, "cleanup.policy=compact", "segment.ms=1000",
			"min.cleanable.dirty.ratio=0", "delete.retention.ms=0")
		old := now() - hour
		c.store(topic, 0, []record{
			{0, old, []byte("gone"), []byte("v"), nil},
			{1, old, []byte("gone"), nil, nil},
			{2, old, []byte("kept"), []byte{}, nil},
		})
		c.eventually("the tombstone is gone", func() bool {
			// Kafka cleans a log only when it has a new segment.
			old += 2000
			c.store(topic, 0, []record{{0, old, []byte("filler"), []byte("v"), nil}})
			return string(c.readAll(topic, 0)[0].key) != "gone"
		})
		equal(c, "first key", string(c.readAll(topic, 0)[0].key), "kept")
	})
}
