package conformance

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The timestamps that ask for something other than a time.
const (
	latestOffset, earliestOffset, maxTimestamp         = -1, -2, -3
	earliestLocal, latestTiered, earliestPendingUpload = -4, -5, -6
)

type listed = kmsg.ListOffsetsResponseTopicPartition

func listOffsetsRequest(name string, partition int32, timestamp int64) *kmsg.ListOffsetsRequest {
	p := kmsg.NewListOffsetsRequestTopicPartition()
	p.Partition, p.Timestamp, p.MaxNumOffsets = partition, timestamp, 1
	request := kmsg.NewPtrListOffsetsRequest()
	request.ReplicaID, request.TimeoutMillis = -1, forever
	request.Topics = []kmsg.ListOffsetsRequestTopic{
		{Topic: name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{p}},
	}
	return request
}

func (c *client) list(request *kmsg.ListOffsetsRequest) listed {
	c.Helper()
	return only(c, only(c, call[*kmsg.ListOffsetsResponse](c, request).Topics).Partitions)
}

func (c *client) offsetAt(t topic, partition int32, timestamp int64) int64 {
	c.Helper()
	result := c.list(listOffsetsRequest(t.name, partition, timestamp))
	c.ok("ListOffsets", result.ErrorCode)
	if c.versionOf(kmsg.ListOffsets) == 0 {
		return only(c, result.OldStyleOffsets)
	}
	return result.Offset
}

func (c *client) start(t topic, partition int32) int64 {
	c.Helper()
	return c.offsetAt(t, partition, earliestOffset)
}

func (c *client) end(t topic, partition int32) int64 {
	c.Helper()
	return c.offsetAt(t, partition, latestOffset)
}

// lookUp checks a whole answer of v1 or later for partition 0.
func (c *client) lookUp(what string, t topic, timestamp, wantOffset, wantTimestamp int64) {
	c.Helper()
	want := listed{Offset: wantOffset, Timestamp: wantTimestamp, LeaderEpoch: -1}
	if c.version >= 4 && wantOffset >= 0 {
		want.LeaderEpoch = 0
	}
	for _, isolation := range []int8{0, 1} {
		request := listOffsetsRequest(t.name, 0, timestamp)
		request.IsolationLevel = isolation
		equal(c, what, c.list(request), want)
	}
}

func TestListOffsetsFindsBothEnds(t *testing.T) {
	all(kmsg.ListOffsets).each(t, func(c *client) {
		topic := c.newTopic(1)
		ends := func() []int64 { return []int64{c.start(topic, 0), c.end(topic, 0)} }
		equal(c, "empty log", ends(), []int64{0, 0})
		c.store(topic, 0, valued("a", "b", "c"))
		equal(c, "three records", ends(), []int64{0, 3})
		c.ok("delete records", c.deleteRecords(topic.name, 0, 2).ErrorCode)
		equal(c, "two deleted", ends(), []int64{2, 3})
		if c.version >= 1 {
			c.lookUp("earliest", topic, earliestOffset, 2, -1)
			c.lookUp("latest", topic, latestOffset, 3, -1)
		}
	})
}

func TestListOffsetsFindsTheFirstRecordAtOrAfterATime(t *testing.T) {
	all(kmsg.ListOffsets).since(1).each(t, func(c *client) {
		topic, base := c.newTopic(1), now()
		c.lookUp("empty log", topic, base, -1, -1)
		c.store(topic, 0, withTimestamps(base+10, base+30, base+20))
		compressed := newBatch(withTimestamps(base+15, base+50, base+40)).compressed(lz4ID)
		c.ok("produce", c.produce(topic, 0, compressed.encode()).ErrorCode)

		c.lookUp("time zero", topic, 0, 0, base+10)
		c.lookUp("exact", topic, base+10, 0, base+10)
		c.lookUp("out of order", topic, base+20, 1, base+30)
		c.lookUp("inside a compressed batch", topic, base+31, 4, base+50)
		c.lookUp("after the last", topic, base+51, -1, -1)
		c.ok("delete records", c.deleteRecords(topic.name, 0, 2).ErrorCode)
		c.lookUp("below the log start", topic, 0, 2, base+20)
	})
}

func TestListOffsetsFindsTheFirstRecordWithTheHighestTimestamp(t *testing.T) {
	all(kmsg.ListOffsets).since(7).each(t, func(c *client) {
		topic, base := c.newTopic(1), now()
		c.lookUp("empty log", topic, maxTimestamp, -1, -1)
		c.store(topic, 0, withTimestamps(base, base+9, base+9, base+1))
		c.store(topic, 0, withTimestamps(base+9, base+2))
		c.lookUp("max timestamp", topic, maxTimestamp, 1, base+9)
	})
}

func TestListOffsetsKnowsEachSpecialTimestampFromItsVersion(t *testing.T) {
	all(kmsg.ListOffsets).since(1).each(t, func(c *client) {
		topic := c.newTopic(1)
		c.store(topic, 0, valued("a"))
		for _, special := range []struct {
			timestamp int64
			since     int16
			offset    int64
		}{
			{maxTimestamp, 7, 0},
			{earliestLocal, 8, 0},
			{latestTiered, 9, -1},
			{earliestPendingUpload, 11, -1},
			{-7, 12, -1},
		} {
			got, what := c.list(listOffsetsRequest(topic.name, 0, special.timestamp)), show(special.timestamp)
			c.code(what, got.ErrorCode, since(c, special.since, nil, kerr.UnsupportedVersion))
			equal(c, what, got.Offset, since(c, special.since, special.offset, -1))
		}
	})
}

func TestListOffsetsVersion0ListsSegmentsBackwards(t *testing.T) {
	all(kmsg.ListOffsets).until(0).each(t, func(c *client) {
		topic := c.newTopic(1)
		c.store(topic, 0, valued("a", "b", "c"))
		before := func(timestamp int64, count int32) []int64 {
			request := listOffsetsRequest(topic.name, 0, timestamp)
			request.Topics[0].Partitions[0].MaxNumOffsets = count
			return c.list(request).OldStyleOffsets
		}
		equal(c, "latest", before(latestOffset, 10), []int64{3, 0})
		equal(c, "earliest", before(earliestOffset, 10), []int64{0})
		equal(c, "before an hour from now", before(now()+hour, 10), []int64{3, 0})
		equal(c, "before the log existed", len(before(now()-hour, 10)), 0)
		equal(c, "none wanted", len(before(latestOffset, 0)), 0)
	})
}

func TestListOffsetsRefusals(t *testing.T) {
	all(kmsg.ListOffsets).each(t, func(c *client) {
		topic := c.newTopic(1)
		refused := func(what string, request *kmsg.ListOffsetsRequest, want *kerr.Error) {
			answers := only(c, call[*kmsg.ListOffsetsResponse](c, request).Topics).Partitions
			c.check(len(answers) > 0, "%s: no partition is answered", what)
			for _, got := range answers {
				c.code(what, got.ErrorCode, want)
				equal(c, what, []int64{got.Offset, got.Timestamp, int64(len(got.OldStyleOffsets))},
					[]int64{-1, -1, 0})
			}
		}
		refused("missing topic", listOffsetsRequest(uniqueName(), 0, latestOffset),
			kerr.UnknownTopicOrPartition)
		refused("missing partition", listOffsetsRequest(topic.name, 1, latestOffset),
			kerr.UnknownTopicOrPartition)
		if c.version >= 1 {
			twice := listOffsetsRequest(topic.name, 0, latestOffset)
			twice.Topics[0].Partitions = append(twice.Topics[0].Partitions, twice.Topics[0].Partitions[0])
			refused("partition named twice", twice, kerr.InvalidRequest)
		}
		if c.version >= 4 {
			request := listOffsetsRequest(topic.name, 0, latestOffset)
			request.Topics[0].Partitions[0].CurrentLeaderEpoch = 1
			refused("future leader epoch", request, kerr.UnknownLeaderEpoch)
		}
	})
}

func TestOffsetForLeaderEpochSaysWhereAnEpochEnds(t *testing.T) {
	type answer = kmsg.OffsetForLeaderEpochResponseTopicPartition
	all(kmsg.OffsetForLeaderEpoch).each(t, func(c *client) {
		ask := func(name string, partition, epoch, currentEpoch int32) answer {
			request := kmsg.NewPtrOffsetForLeaderEpochRequest()
			request.ReplicaID = -1
			request.Topics = []kmsg.OffsetForLeaderEpochRequestTopic{{
				Topic: name,
				Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{
					{Partition: partition, LeaderEpoch: epoch, CurrentLeaderEpoch: currentEpoch},
				},
			}}
			return only(c, only(c, call[*kmsg.OffsetForLeaderEpochResponse](c, request).Topics).Partitions)
		}
		topic, epoch := c.newTopic(1), since[int32](c, 1, 0, -1)
		equal(c, "empty log", ask(topic.name, 0, 0, -1), answer{LeaderEpoch: epoch, EndOffset: 0})
		c.store(topic, 0, valued("a", "b"))
		equal(c, "current epoch", ask(topic.name, 0, 0, 0), answer{LeaderEpoch: epoch, EndOffset: 2})
		equal(c, "future epoch", ask(topic.name, 0, 1, -1), answer{LeaderEpoch: -1, EndOffset: -1})
		equal(c, "no epoch", ask(topic.name, 0, -1, -1), answer{LeaderEpoch: -1, EndOffset: -1})

		unknown := kerr.UnknownTopicOrPartition
		equal(c, "missing partition", ask(topic.name, 1, 0, -1),
			answer{ErrorCode: unknown.Code, Partition: 1, LeaderEpoch: -1, EndOffset: -1})
		c.code("missing topic", ask(uniqueName(), 0, 0, -1).ErrorCode, unknown)
		c.code("future leader", ask(topic.name, 0, 0, 1).ErrorCode, since(c, 2, kerr.UnknownLeaderEpoch, nil))
	})
}
