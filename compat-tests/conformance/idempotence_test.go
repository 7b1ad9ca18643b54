package conformance

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type producer struct {
	id    int64
	epoch int16
}

func (b batch) from(p producer, sequence int32) batch {
	b.ProducerID, b.ProducerEpoch, b.FirstSequence = p.id, p.epoch, sequence
	return b
}

func (c *client) initProducer(current producer, transactionalID *string) *kmsg.InitProducerIDResponse {
	c.Helper()
	request := kmsg.NewPtrInitProducerIDRequest()
	request.TransactionalID, request.TransactionTimeoutMillis = transactionalID, 60_000
	request.ProducerID, request.ProducerEpoch = current.id, current.epoch
	var response *kmsg.InitProducerIDResponse
	c.eventually("the broker has producer ids to give", func() bool {
		response = call[*kmsg.InitProducerIDResponse](c, request)
		return !kerr.IsRetriable(kerr.ErrorForCode(response.ErrorCode))
	})
	return response
}

func (c *client) newProducer() producer {
	c.Helper()
	response := c.initProducer(producer{-1, -1}, nil)
	c.ok("InitProducerId", response.ErrorCode)
	return producer{response.ProducerID, response.ProducerEpoch}
}

// sequenced produces two records to partition 0, and checks where they land or why they do not.
func (c *client) sequenced(t topic, p producer, sequence int32, offset int64, want *kerr.Error) {
	c.Helper()
	result := c.produce(t, 0, batchOf("a", "b").from(p, sequence).encode())
	what := fmt.Sprintf("epoch %d, sequence %d", p.epoch, sequence)
	c.code(what, result.ErrorCode, want)
	equal(c, what+": offset", result.BaseOffset, offset)
}

func TestInitProducerIDNeverRepeatsAnID(t *testing.T) {
	all(kmsg.InitProducerID).each(t, func(c *client) {
		first, second := c.newProducer(), c.newProducer()
		c.check(first.id >= 0 && second.id >= 0 && first.id != second.id, "ids %v, %v", first, second)
		equal(c, "epoch", first.epoch, 0)

		// Without a transactional id, a producer that asks for a new epoch gets a new id.
		third := c.initProducer(first, nil)
		c.ok("second init", third.ErrorCode)
		c.check(third.ProducerID != first.id && third.ProducerID != second.id, "id %d", third.ProducerID)
		equal(c, "epoch", third.ProducerEpoch, 0)
	})
}

func TestInitProducerIDRefusesBadArguments(t *testing.T) {
	all(kmsg.InitProducerID).each(t, func(c *client) {
		response := c.initProducer(producer{-1, -1}, new(""))
		c.code("empty transactional id", response.ErrorCode, kerr.InvalidRequest)
		equal(c, "producer", producer{response.ProducerID, response.ProducerEpoch}, producer{-1, -1})
		if c.version >= 3 {
			c.code("id alone", c.initProducer(producer{5, -1}, nil).ErrorCode, kerr.InvalidRequest)
			c.code("epoch alone", c.initProducer(producer{-1, 5}, nil).ErrorCode, kerr.InvalidRequest)
		}
	})
}

func TestRetriesOfTheLastFiveBatchesGetTheirOriginalOffsets(t *testing.T) {
	all(kmsg.Produce).since(3).each(t, func(c *client) {
		topic, p := c.newTopic(1), c.newProducer()
		for i := range int32(6) {
			c.sequenced(topic, p, 2*i, int64(2*i), nil)
		}
		retrying := c.another()
		for i := int32(5); i >= 1; i-- {
			retrying.sequenced(topic, p, 2*i, int64(2*i), nil)
		}
		retrying.sequenced(topic, p, 0, -1, kerr.OutOfOrderSequenceNumber)
		equal(c, "end offset", c.end(topic, 0), 12)
	})
}

func TestSequencesMustFollowOn(t *testing.T) {
	all(kmsg.Produce).since(3).each(t, func(c *client) {
		topic, p, other := c.newTopic(1), c.newProducer(), c.newProducer()
		c.sequenced(topic, p, 0, 0, nil)
		c.sequenced(topic, p, 3, -1, kerr.OutOfOrderSequenceNumber)
		c.sequenced(topic, p, 1, -1, kerr.OutOfOrderSequenceNumber)
		c.sequenced(topic, other, 0, 2, nil)
		c.sequenced(topic, p, 2, 4, nil)
	})
}

func TestAProducerMayRaiseItsOwnEpoch(t *testing.T) {
	all(kmsg.Produce).since(3).each(t, func(c *client) {
		topic, old := c.newTopic(1), c.newProducer()
		raised := producer{old.id, old.epoch + 1}
		c.sequenced(topic, old, 0, 0, nil)
		c.sequenced(topic, raised, 2, -1, kerr.OutOfOrderSequenceNumber)
		c.sequenced(topic, raised, 0, 2, nil)
		c.sequenced(topic, old, 2, -1, kerr.InvalidProducerEpoch)
		c.sequenced(topic, old, 0, -1, kerr.InvalidProducerEpoch)
	})
}

func TestAnUnknownProducerMayStartAnywhereUnlessTheLogIsNew(t *testing.T) {
	all(kmsg.Produce).since(3).each(t, func(c *client) {
		topic, p := c.newTopic(1), c.newProducer()
		// A new log has expired no producer, so the earlier batch must still be on its way. Kafka
		// takes the later one, and then refuses the earlier for ever.
		c.sequenced(c.newTopic(1), p, 7, differs[int64](0, -1), differs(nil, kerr.OutOfOrderSequenceNumber))
		c.store(topic, 0, valued("a"))
		c.sequenced(topic, p, 7, 1, nil)
		c.sequenced(topic, p, 9, 3, nil)
	})
}

func TestSequencesWrapToZero(t *testing.T) {
	all(kmsg.Produce).since(3).each(t, func(c *client) {
		topic, between, inside := c.newTopic(1), c.newProducer(), c.newProducer()
		c.store(topic, 0, valued("a"))
		c.sequenced(topic, between, math.MaxInt32-1, 1, nil)
		c.sequenced(topic, between, 0, 3, nil)
		c.sequenced(topic, inside, math.MaxInt32, 5, nil)
		c.sequenced(topic, inside, math.MaxInt32, 5, nil)
		c.sequenced(topic, inside, 1, 7, nil)
	})
}

func TestARetryReportsTheOriginalAppendTime(t *testing.T) {
	latest(kmsg.Produce).each(t, func(c *client) {
		topic := c.newTopic(1, "message.timestamp.type=LogAppendTime")
		data := batchOf("a").from(c.newProducer(), 0).encode()
		first := c.produce(topic, 0, data)
		c.ok("produce", first.ErrorCode)
		c.eventually("the clock has moved", func() bool { return now() > first.LogAppendTime })
		equal(c, "retry", c.produce(topic, 0, data), first)
	})
}

func TestDescribeProducersShowsEachProducersLastBatch(t *testing.T) {
	type partition = kmsg.DescribeProducersResponseTopicPartition
	type active = kmsg.DescribeProducersResponseTopicPartitionActiveProducer
	all(kmsg.DescribeProducers).each(t, func(c *client) {
		describe := func(name string, index int32) partition {
			request := kmsg.NewPtrDescribeProducersRequest()
			request.Topics = []kmsg.DescribeProducersRequestTopic{{Topic: name, Partitions: []int32{index}}}
			return only(c, only(c, call[*kmsg.DescribeProducersResponse](c, request).Topics).Partitions)
		}
		topic, start := c.newTopic(2), now()
		var want []active
		for i, p := range []producer{c.newProducer(), {c.newProducer().id, 3}} {
			timestamps := slices.Repeat([]int64{start + int64(i)}, i+2)
			c.ok("produce", c.produce(topic, 0, newBatch(withTimestamps(timestamps...)).from(p, 0).encode()).ErrorCode)
			want = append(want, active{
				ProducerID: p.id, ProducerEpoch: int32(p.epoch), LastSequence: int32(i + 1),
				LastTimestamp: timestamps[0], CoordinatorEpoch: -1, CurrentTxnStartOffset: -1,
			})
		}
		c.store(topic, 1, valued("anonymous"))

		sameItems(c, "producers", describe(topic.name, 0).ActiveProducers, want)
		sameItems(c, "producers without ids", describe(topic.name, 1).ActiveProducers, nil)
		c.code("missing partition", describe(topic.name, 2).ErrorCode, kerr.UnknownTopicOrPartition)
		c.code("missing topic", describe(uniqueName(), 0).ErrorCode, kerr.UnknownTopicOrPartition)
		c.code("illegal name", describe("no spaces", 0).ErrorCode, kerr.InvalidTopicException)
	})
}
