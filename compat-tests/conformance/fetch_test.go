package conformance

import (
	"bytes"
	"crypto/rand"
	"math"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type fetched = kmsg.FetchResponseTopicPartition

// A partitionOffset is an offset in one partition, to fetch from or to commit.
type partitionOffset struct {
	partition int32
	offset    int64
}

// fetchRequest asks for the given offsets, without a session and without waiting.
func fetchRequest(t topic, offsets ...partitionOffset) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.ReplicaID, request.MaxBytes, request.SessionEpoch = -1, 50<<20, -1
	if len(offsets) > 0 {
		request.Topics = []kmsg.FetchRequestTopic{{Topic: t.name, TopicID: t.id}}
	}
	for _, at := range offsets {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = at.partition, at.offset, 10<<20
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, p)
	}
	return request
}

func waiting(request *kmsg.FetchRequest, minBytes int32) *kmsg.FetchRequest {
	request.MinBytes, request.MaxWaitMillis = minBytes, forever
	return request
}

func (c *client) receiveFetch() *kmsg.FetchResponse {
	c.Helper()
	response := receive[*kmsg.FetchResponse](c)
	for _, p := range partitionsOf(response) {
		c.check(p.RecordBatches != nil, "partition %d has null records, which librdkafka cannot parse",
			p.Partition)
	}
	return response
}

func (c *client) fetch(request *kmsg.FetchRequest) *kmsg.FetchResponse {
	c.Helper()
	c.send(request)
	return c.receiveFetch()
}

func partitionsOf(response *kmsg.FetchResponse) []fetched {
	var partitions []fetched
	for _, t := range response.Topics {
		partitions = append(partitions, t.Partitions...)
	}
	return partitions
}

func (c *client) fetchAt(t topic, partition int32, offset int64) fetched {
	c.Helper()
	return only(c, partitionsOf(c.fetch(fetchRequest(t, partitionOffset{partition, offset}))))
}

func (c *client) values(p fetched) []string {
	c.Helper()
	c.ok("fetch", p.ErrorCode)
	return valuesOf(c.records(c.batches(p.RecordBatches)...))
}

// readBatches reads a partition from its start to its end, as a consumer would.
func (c *client) readBatches(t topic, partition int32) []batch {
	c.Helper()
	var read []batch
	for offset, end := c.start(t, partition), c.end(t, partition); offset < end; {
		result := c.fetchAt(t, partition, offset)
		c.ok("fetch", result.ErrorCode)
		batches := c.batches(result.RecordBatches)
		if len(batches) == 0 {
			c.Fatalf("nothing at offset %d, below the end %d", offset, end)
		}
		last := batches[len(batches)-1]
		read, offset = append(read, batches...), last.FirstOffset+int64(last.LastOffsetDelta)+1
	}
	return read
}

func (c *client) readAll(t topic, partition int32) []record {
	c.Helper()
	return c.records(c.readBatches(t, partition)...)
}

func TestFetchReturnsBatchesWithTheLogsOffsets(t *testing.T) {
	all(kmsg.Fetch).each(t, func(c *client) {
		topic, records := c.newTopic(1), variedRecords()
		c.store(topic, 0, records)
		for _, isolation := range []int8{0, 1} {
			request := fetchRequest(topic, partitionOffset{0, 0})
			request.IsolationLevel, request.Rack = isolation, "nowhere"
			response := c.fetch(request)
			c.ok("fetch", response.ErrorCode)
			equal(c, "session", response.SessionID, 0)
			reply := only(c, response.Topics)
			equal(c, "topic", reply.Topic, since(c, 13, "", topic.name))
			equal(c, "topic id", reply.TopicID, since(c, 13, topic.id, [16]byte{}))

			got := only(c, reply.Partitions)
			equal(c, "records", c.records(c.batches(got.RecordBatches)...), records)
			want := kmsg.NewFetchResponseTopicPartition()
			want.HighWatermark, want.LastStableOffset = 4, 4
			want.LogStartOffset = since[int64](c, 5, 0, -1)
			if isolation == 1 {
				want.AbortedTransactions = []kmsg.FetchResponseTopicPartitionAbortedTransaction{}
			}
			got.RecordBatches = nil
			equal(c, "reply", got, want)
			equal(c, "aborted list is null", got.AbortedTransactions == nil, isolation == 0)
		}
	})
}

func TestFetchStartsAtTheBatchThatHoldsTheOffset(t *testing.T) {
	all(kmsg.Fetch).each(t, func(c *client) {
		topic := c.newTopic(2)
		c.store(topic, 0, valued("a", "b"))
		c.store(topic, 0, valued("c", "d"))
		equal(c, "inside the first", c.values(c.fetchAt(topic, 0, 1)), []string{"a", "b", "c", "d"})
		equal(c, "inside the second", c.values(c.fetchAt(topic, 0, 3)), []string{"c", "d"})
		equal(c, "at the end", c.values(c.fetchAt(topic, 0, 4)), nil)
		equal(c, "empty partition", c.values(c.fetchAt(topic, 1, 0)), nil)
	})
}

func TestFetchErrorsBelongToTheirPartitionAndDoNotWait(t *testing.T) {
	all(kmsg.Fetch).each(t, func(c *client) {
		topic := c.newTopic(2)
		c.store(topic, 0, valued("a"))
		refused := func(what string, request *kmsg.FetchRequest, want *kerr.Error) {
			got := only(c, partitionsOf(c.fetch(waiting(request, 1))))
			c.code(what, got.ErrorCode, want)
			equal(c, what+": offsets", []int64{got.HighWatermark, got.LastStableOffset, got.LogStartOffset},
				[]int64{-1, -1, -1})
		}
		refused("past the end", fetchRequest(topic, partitionOffset{0, 2}), kerr.OffsetOutOfRange)
		refused("negative offset", fetchRequest(topic, partitionOffset{0, -1}), kerr.OffsetOutOfRange)
		refused("missing partition", fetchRequest(topic, partitionOffset{2, 0}), kerr.UnknownTopicOrPartition)
		refused("missing topic", fetchRequest(missingTopic(), partitionOffset{0, 0}),
			since(c, 13, kerr.UnknownTopicID, kerr.UnknownTopicOrPartition))
		if c.version >= 9 {
			request := fetchRequest(topic, partitionOffset{0, 0})
			request.Topics[0].Partitions[0].CurrentLeaderEpoch = 1
			refused("future leader epoch", request, kerr.UnknownLeaderEpoch)
			request.Topics[0].Partitions[0].CurrentLeaderEpoch = 0
			equal(c, "current epoch", c.values(only(c, partitionsOf(c.fetch(request)))), []string{"a"})
		}

		both := partitionsOf(c.fetch(fetchRequest(topic, partitionOffset{1, 9}, partitionOffset{0, 0})))
		equal(c, "codes", mapped(both, func(p fetched) int16 { return p.ErrorCode }),
			[]int16{kerr.OffsetOutOfRange.Code, 0})
		equal(c, "no partitions", len(c.fetch(waiting(fetchRequest(topic), 1)).Topics), 0)
	})
}

func TestFetchLimitsSpareOnlyTheFirstBatch(t *testing.T) {
	all(kmsg.Fetch).each(t, func(c *client) {
		topic, records := c.newTopic(3), valued("twenty bytes of text")
		size := int32(len(newBatch(records).encode()))
		for range 3 {
			c.store(topic, 1, records)
			c.store(topic, 2, records)
		}
		for _, limits := range []struct {
			total, partition int32
			want             []int // whole batches of the empty partition 0, then of 2 and 1
		}{
			{1 << 20, 1, []int{0, 1, 0}},
			{1, 1 << 20, []int{0, 1, 0}},
			{0, 0, []int{0, 1, 0}},
			{math.MaxInt32, math.MaxInt32, []int{0, 3, 3}},
			{1 << 20, 2*size + 30, []int{0, 2, 2}},
			{4 * size, 1 << 20, []int{0, 3, 1}},
		} {
			request := fetchRequest(topic, partitionOffset{0, 0}, partitionOffset{2, 0}, partitionOffset{1, 0})
			request.MaxBytes = limits.total
			for i := range request.Topics[0].Partitions {
				request.Topics[0].Partitions[i].PartitionMaxBytes = limits.partition
			}
			var got []int
			var total int32
			for _, p := range partitionsOf(c.fetch(request)) {
				whole, length := len(c.values(p)), int32(len(p.RecordBatches))
				got, total = append(got, whole), total+length
				c.check(length <= max(limits.partition, size), "%+v: a partition has %d bytes", limits, length)
				c.check(whole > 0 || length == 0, "%+v: only part of a batch, on which Java throws", limits)
			}
			equal(c, "batches within "+show(limits), got, limits.want)
			c.check(total <= max(limits.total, size), "%+v: %d bytes in all", limits, total)
		}
	})
}

func TestNegativeFetchLimitsCountAsZero(t *testing.T) {
	latest(kmsg.Fetch).each(t, func(c *client) {
		topic := c.newTopic(1)
		c.store(topic, 0, valued("a"))
		request := fetchRequest(topic, partitionOffset{0, 0})
		request.MaxBytes, request.Topics[0].Partitions[0].PartitionMaxBytes = -1, -1
		got := only(c, partitionsOf(c.fetch(request)))
		c.code("fetch", got.ErrorCode, differs(kerr.UnknownServerError, nil))
		equal(c, "batches", len(c.batches(got.RecordBatches)), differs(0, 1))
	})
}

func TestFetchAnswersARepeatedPartitionOnce(t *testing.T) {
	all(kmsg.Fetch).each(t, func(c *client) {
		topic := c.newTopic(1)
		c.store(topic, 0, valued("a"))
		c.store(topic, 0, valued("b"))
		response := c.fetch(fetchRequest(topic, partitionOffset{0, 0}, partitionOffset{0, 1}))
		equal(c, "values at the later offset", c.values(only(c, partitionsOf(response))), []string{"b"})
	})
}

func TestFetchReturnsLargeRangesIntact(t *testing.T) {
	all(kmsg.Fetch).each(t, func(c *client) {
		topic := c.newTopic(3)
		want := make([][]byte, 3)
		for partition, size := range []int{300 << 10, 10, 70 << 10} {
			for offset := range int64(2) {
				value := make([]byte, size)
				rand.Read(value)
				sent := batchOf(string(value))
				c.ok("produce", c.produce(topic, int32(partition), sent.encode()).ErrorCode)
				sent.FirstOffset, sent.PartitionLeaderEpoch = offset, 0
				want[partition] = append(want[partition], sent.encode()...)
			}
		}
		got := partitionsOf(c.fetch(fetchRequest(topic, partitionOffset{0, 0}, partitionOffset{1, 0}, partitionOffset{2, 0})))
		equal(c, "partitions", len(got), 3)
		for _, p := range got {
			c.check(bytes.Equal(p.RecordBatches, want[p.Partition]), "partition %d differs", p.Partition)
		}
	})
}

func TestFetchServesZstdAtEveryVersion(t *testing.T) {
	all(kmsg.Fetch).each(t, func(c *client) {
		topic := c.newTopic(1, "compression.type=zstd")
		c.store(topic, 0, valued("a"))
		equal(c, "values", c.values(c.fetchAt(topic, 0, 0)), []string{"a"})
	})
}

func TestFetchReportsWhereALogDiverged(t *testing.T) {
	all(kmsg.Fetch).since(12).each(t, func(c *client) {
		topic := c.newTopic(1)
		c.store(topic, 0, valued("a", "b"))
		request := waiting(fetchRequest(topic, partitionOffset{0, 5}), 1)
		request.Topics[0].Partitions[0].LastFetchedEpoch = 0
		got := only(c, partitionsOf(c.fetch(request)))
		equal(c, "records", c.values(got), nil)
		equal(c, "diverging epoch", got.DivergingEpoch,
			kmsg.FetchResponseTopicPartitionDivergingEpoch{Epoch: 0, EndOffset: 2})
	})
}

func TestFetchFromABrokerThatIsNoReplicaIsRefused(t *testing.T) {
	all(kmsg.Fetch).each(t, func(c *client) {
		request := fetchRequest(c.newTopic(1), partitionOffset{0, 0})
		request.Topics[0].Partitions[0].CurrentLeaderEpoch = 0
		if c.version >= 15 {
			request.ReplicaState.ID, request.ReplicaState.Epoch = 7, 1
		} else {
			request.ReplicaID = 7
		}
		c.code("fetch", only(c, partitionsOf(c.fetch(request))).ErrorCode,
			since(c, 9, kerr.UnknownLeaderEpoch, kerr.NotLeaderForPartition))
	})
}

func TestLongPollWaitsForMinBytes(t *testing.T) {
	all(kmsg.Fetch).each(t, func(c *client) {
		topic, consumer := c.newTopic(2), c.another()
		size := int32(len(batchOf("a").encode()))
		consumer.send(waiting(fetchRequest(topic, partitionOffset{0, 0}, partitionOffset{1, 0}), size+1))
		consumer.expectParked()
		c.store(topic, 0, valued("a"))
		consumer.expectParked()
		c.store(topic, 1, valued("b"))
		equal(c, "values", mapped(partitionsOf(consumer.receiveFetch()), c.values), [][]string{{"a"}, {"b"}})
	})
}

func TestLongPollEndsWithWhatThereIs(t *testing.T) {
	all(kmsg.Fetch).each(t, func(c *client) {
		topic := c.newTopic(1)
		c.store(topic, 0, valued("a"))
		request := waiting(fetchRequest(topic, partitionOffset{0, 0}), 1<<20)
		request.MaxWaitMillis = 150
		start := time.Now()
		equal(c, "values", c.values(only(c, partitionsOf(c.fetch(request)))), []string{"a"})
		c.check(time.Since(start) >= 140*time.Millisecond, "answered after %v", time.Since(start))

		equal(c, "min bytes 0", c.values(only(c, partitionsOf(
			c.fetch(waiting(fetchRequest(topic, partitionOffset{0, 1}), 0))))), nil)
	})
}

func TestLongPollDoesNotWaitAtTheEndOfAnOldSegment(t *testing.T) {
	latest(kmsg.Fetch).each(t, func(c *client) {
		topic := c.newTopic(1, "segment.ms=1000")
		c.store(topic, 0, withTimestamps(now()-hour))
		c.store(topic, 0, withTimestamps(now()))
		response := c.fetch(waiting(fetchRequest(topic, partitionOffset{0, 0}), 1<<20))
		c.check(len(c.values(only(c, partitionsOf(response)))) > 0, "no records")
	})
}

func TestLongPollEndsWhenItsTopicIsDeleted(t *testing.T) {
	latest(kmsg.Fetch).each(t, func(c *client) {
		topic, consumer := c.newTopic(1), c.another()
		consumer.send(waiting(fetchRequest(topic, partitionOffset{0, 0}), 1))
		consumer.expectParked()
		c.deleteTopic(topic)
		// Which code it is depends on how far the deletion has got. All make a client ask again.
		code := only(c, partitionsOf(consumer.receiveFetch())).ErrorCode
		c.check(kerr.IsRetriable(kerr.ErrorForCode(code)), "got %s, want a retriable error", codeName(code))
	})
}

func TestRepliesWaitBehindALongPoll(t *testing.T) {
	latest(kmsg.Fetch).each(t, func(c *client) {
		topic, consumer := c.newTopic(1), c.another()
		consumer.send(metadataRequest(topic.name))
		consumer.send(waiting(fetchRequest(topic, partitionOffset{0, 0}), 1))
		consumer.send(metadataRequest(topic.name))
		receive[*kmsg.MetadataResponse](consumer)
		consumer.expectParked()
		c.store(topic, 0, valued("a"))
		equal(c, "values", c.values(only(c, partitionsOf(consumer.receiveFetch()))), []string{"a"})
		receive[*kmsg.MetadataResponse](consumer)
	})
}
