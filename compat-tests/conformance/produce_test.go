package conformance

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type produced = kmsg.ProduceResponseTopicPartition

func produceRequest(t topic, partition int32, data []byte) *kmsg.ProduceRequest {
	request := kmsg.NewPtrProduceRequest()
	request.Acks, request.TimeoutMillis = -1, forever
	request.Topics = []kmsg.ProduceRequestTopic{{
		Topic: t.name, TopicID: t.id,
		Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: data}},
	}}
	return request
}

func (c *client) receiveProduced() produced {
	c.Helper()
	return only(c, only(c, receive[*kmsg.ProduceResponse](c).Topics).Partitions)
}

func (c *client) produce(t topic, partition int32, data []byte) produced {
	c.Helper()
	c.send(produceRequest(t, partition, data))
	return c.receiveProduced()
}

// encode writes records in the format that clients send with the Produce version in use.
func (c *client) encode(records []record) []byte {
	switch c.versionOf(kmsg.Produce) {
	case 0, 1:
		return messageSet(0, records)
	case 2:
		return messageSet(1, records)
	}
	return newBatch(records).encode()
}

// store appends one batch to a partition, and returns its offset.
func (c *client) store(t topic, partition int32, records []record) int64 {
	c.Helper()
	result := c.produce(t, partition, c.encode(records))
	c.ok("produce", result.ErrorCode)
	return result.BaseOffset
}

func TestProduceAssignsConsecutiveOffsetsFromZero(t *testing.T) {
	all(kmsg.Produce).each(t, func(c *client) {
		topic := c.newTopic(1)
		for i, acks := range []int16{-1, 1} {
			request := produceRequest(topic, 0, c.encode(valued("a", "b", "c")))
			request.Acks = acks
			response := call[*kmsg.ProduceResponse](c, request)
			reply := only(c, response.Topics)
			equal(c, "topic", reply.Topic, since(c, 13, "", topic.name))
			equal(c, "topic id", reply.TopicID, since(c, 13, topic.id, [16]byte{}))

			want := kmsg.NewProduceResponseTopicPartition()
			want.BaseOffset, want.LogAppendTime = int64(3*i), -1
			want.LogStartOffset = since[int64](c, 5, 0, -1)
			got := only(c, reply.Partitions)
			c.check(len(got.ErrorRecords) == 0, "error records: %v", got.ErrorRecords)
			got.ErrorRecords = nil
			equal(c, "reply", got, want)
			equal(c, "leader hints", len(response.Brokers), 0)
		}
		equal(c, "log", valuesOf(c.readAll(topic, 0)), []string{"a", "b", "c", "a", "b", "c"})
	})
}

func TestProduceAnswersEachPartitionSeparately(t *testing.T) {
	all(kmsg.Produce).each(t, func(c *client) {
		first, second := c.newTopic(2), c.newTopic(1)
		data := c.encode(valued("a"))
		damaged := slices.Clone(data)
		damaged[len(damaged)-2] ^= 1
		request := produceRequest(first, 0, damaged)
		request.Topics[0].Partitions = append(request.Topics[0].Partitions,
			kmsg.ProduceRequestTopicPartition{Partition: 1, Records: data},
			kmsg.ProduceRequestTopicPartition{Partition: 2, Records: data})
		request.Topics = append(request.Topics, produceRequest(second, 0, data).Topics...)

		response := call[*kmsg.ProduceResponse](c, request)
		result := func(t topic, partition int32) produced {
			reply := find(c, response.Topics, func(r kmsg.ProduceResponseTopic) bool {
				return t.is(r.Topic, r.TopicID)
			})
			return find(c, reply.Partitions, func(p produced) bool { return p.Partition == partition })
		}
		c.code("damaged batch", result(first, 0).ErrorCode, kerr.CorruptMessage)
		c.code("its neighbour", result(first, 1).ErrorCode, nil)
		c.code("missing partition", result(first, 2).ErrorCode, kerr.UnknownTopicOrPartition)
		c.code("other topic", result(second, 0).ErrorCode, nil)
		equal(c, "end offsets", []int64{c.end(first, 0), c.end(first, 1), c.end(second, 0)},
			[]int64{0, 1, 1})
	})
}

func TestProduceRefusesWhatItCannotWriteTo(t *testing.T) {
	all(kmsg.Produce).each(t, func(c *client) {
		topic, missing, data := c.newTopic(1), missingTopic(), c.encode(valued("a"))
		result := c.produce(missing, 0, data)
		c.code("missing topic", result.ErrorCode,
			since(c, 13, kerr.UnknownTopicID, kerr.UnknownTopicOrPartition))
		equal(c, "offsets of a refusal",
			[]int64{result.BaseOffset, result.LogAppendTime, result.LogStartOffset}, []int64{-1, -1, -1})
		c.check(!c.exists(missing.name), "a produce created its topic")

		c.code("negative partition", c.produce(topic, -1, data).ErrorCode, kerr.UnknownTopicOrPartition)
		c.code("internal topic", c.produce(c.offsetsTopic(), 0, data).ErrorCode,
			kerr.InvalidTopicException)

		request := produceRequest(topic, 0, data)
		request.Acks = 2
		c.send(request)
		c.code("acks=2", c.receiveProduced().ErrorCode, kerr.InvalidRequiredAcks)
		equal(c, "end offset", c.end(topic, 0), 0)
	})
}

func TestProduceNeedsNoTimeoutWhenNoReplicaIsAwaited(t *testing.T) {
	latest(kmsg.Produce).each(t, func(c *client) {
		for _, topic := range []topic{c.newTopic(1), c.newTopic(1, "flush.messages=1")} {
			for _, acks := range []int16{1, -1} {
				request := produceRequest(topic, 0, batchOf("a").encode())
				request.Acks, request.TimeoutMillis = acks, 0
				c.send(request)
				c.code("acks="+show(acks), c.receiveProduced().ErrorCode, nil)
			}
		}
	})
}

func TestProduceWithoutAcksGetsNoReply(t *testing.T) {
	all(kmsg.Produce).each(t, func(c *client) {
		topic := c.newTopic(1)
		request := produceRequest(topic, 0, c.encode(valued("silent")))
		request.Acks = 0
		c.send(request)
		equal(c, "offset of the next produce", c.store(topic, 0, valued("loud")), 1)

		// Closing the connection is the only way to make such a producer refresh its metadata.
		request.Topics[0].Partitions[0].Partition = 1
		c.send(request)
		c.expectClosed()
	})
}

func TestProduceWithoutAcksSurvivesAnImmediateDisconnect(t *testing.T) {
	latest(kmsg.Produce).each(t, func(c *client) {
		topic, producer := c.newTopic(1), c.another()
		request := produceRequest(topic, 0, batchOf("last words").encode())
		request.Acks = 0
		producer.write(slices.Concat(producer.frame(request), producer.frame(request)))
		producer.link.close()
		c.eventually("both records are stored", func() bool { return c.end(topic, 0) == 2 })
	})
}

func TestPipelinedProducesKeepTheirOrder(t *testing.T) {
	all(kmsg.Produce).each(t, func(c *client) {
		topic := c.newTopic(1)
		var frames []byte
		var want []string
		for i := range 20 {
			want = append(want, strconv.Itoa(i))
			request := produceRequest(topic, 0, c.encode(valued(want[i])))
			request.Acks = []int16{-1, 1}[i%2]
			frames = append(frames, c.frame(request)...)
		}
		c.write(frames)
		for i := range want {
			equal(c, "offset", c.receiveProduced().BaseOffset, int64(i))
		}
		equal(c, "log", valuesOf(c.readAll(topic, 0)), want)
	})
}

func TestProduceEnforcesMaxMessageBytes(t *testing.T) {
	all(kmsg.Produce).since(3).each(t, func(c *client) {
		fits := batchOf(strings.Repeat("x", 500)).encode()
		topic := c.newTopic(1, "max.message.bytes="+strconv.Itoa(len(fits)))
		c.code("at the limit", c.produce(topic, 0, fits).ErrorCode, nil)
		over := batchOf(strings.Repeat("x", 501))
		c.code("one byte over", c.produce(topic, 0, over.encode()).ErrorCode, kerr.MessageTooLarge)
		c.code("the limit is on the compressed size",
			c.produce(topic, 0, over.compressed(gzipID).encode()).ErrorCode, nil)
		equal(c, "end offset", c.end(topic, 0), 2)
	})
}

func TestProduceRefusesABatchLargerThanASegment(t *testing.T) {
	latest(kmsg.Produce).each(t, func(c *client) {
		large := batchOf(strings.Repeat("x", 1100<<10)).encode()
		c.code("default limit", c.produce(c.newTopic(1), 0, large).ErrorCode, kerr.MessageTooLarge)
		topic := c.newTopic(1, "segment.bytes=1048576", "max.message.bytes=2000000")
		c.code("over segment.bytes", c.produce(topic, 0, large).ErrorCode, kerr.RecordListTooLarge)
	})
}

func TestMinInsyncReplicasIsCappedAtTheReplicationFactor(t *testing.T) {
	latest(kmsg.Produce).each(t, func(c *client) {
		topic := c.newTopic(1, "min.insync.replicas=2")
		c.store(topic, 0, valued("a"))
		equal(c, "end offset", c.end(topic, 0), 1)
	})
}

func TestProduceToAFlushedTopicIsReadableOnceAcknowledged(t *testing.T) {
	latest(kmsg.Produce).each(t, func(c *client) {
		topic := c.newTopic(1, "flush.messages=1")
		for i := range int64(3) {
			equal(c, "offset", c.store(topic, 0, valued("a")), i)
			equal(c, "end offset", c.end(topic, 0), i+1)
		}
	})
}
