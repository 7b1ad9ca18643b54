package conformance

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	transactionKey = 1 // FindCoordinator's type for a transactional id
	readCommitted  = 1
	commit, abort  = true, false
)

// lastOfFirstProtocol is the highest version of an API that a producer sends unless it speaks the
// second transaction protocol (KIP-890).
var lastOfFirstProtocol = map[kmsg.Key]int16{
	kmsg.Produce: 11, kmsg.EndTxn: 4, kmsg.TxnOffsetCommit: 4, kmsg.AddPartitionsToTxn: 3, kmsg.AddOffsetsToTxn: 4,
}

// A transactionProtocol is one of the two protocols of transactions.
type transactionProtocol int

const (
	firstProtocol  transactionProtocol = iota
	secondProtocol                     // KIP-890's transaction.version 2
)

// A transactor is a transactional producer.
type transactor struct {
	*client
	producer
	name      string
	bumps     bool // it speaks the second protocol, in which each EndTxn bumps the epoch
	timeout   int32
	sequences map[topic]int32 // of partition 0
}

// eachProtocol runs body with a new producer of each protocol that the pinned version belongs to.
func (c *client) eachProtocol(body func(*transactor)) {
	last, decides := lastOfFirstProtocol[c.key]
	if !decides || c.version <= last {
		c.part("first protocol", func(c *client) { body(c.newTransactor(firstProtocol)) })
	}
	if !decides || c.version > last {
		c.part("second protocol", func(c *client) { body(c.newTransactor(secondProtocol)) })
	}
}

// uninitialized returns a producer that has not asked for an id.
func (c *client) uninitialized(protocol transactionProtocol) *transactor {
	c.Helper()
	x := &transactor{
		client: c, producer: producer{-1, -1}, name: uniqueName(), bumps: protocol == secondProtocol, timeout: forever,
	}
	c.eventually("the transaction coordinator is known", func() bool {
		return c.unpinned().findCoordinator(transactionKey, x.name).ErrorCode == 0
	})
	return x
}

func (c *client) newTransactor(protocol transactionProtocol) *transactor {
	c.Helper()
	return c.uninitialized(protocol).successor()
}

// successor starts another instance with the same transactional id.
func (x *transactor) successor() *transactor {
	x.Helper()
	next := x.as(producer{-1, -1})
	x.ok("InitProducerId", next.init())
	return next
}

// as returns a copy that uses p's id and epoch.
func (x *transactor) as(p producer) *transactor {
	other := *x
	other.producer, other.sequences = p, map[topic]int32{}
	return &other
}

// speaking returns a client that sends key at a version of the producer's protocol.
func (x *transactor) speaking(key kmsg.Key) *client {
	if key == x.key || x.bumps && key != kmsg.AddPartitionsToTxn {
		return x.client
	}
	return &client{x.T, x.link, key, lastOfFirstProtocol[key]}
}

// persist repeats a request for as long as its error is one after which a producer backs off and retries.
func (c *client) persist(try func() int16) (code int16) {
	c.Helper()
	c.eventually("the coordinator gives a final answer", func() bool {
		code = try()
		return !slices.Contains([]*kerr.Error{
			kerr.ConcurrentTransactions, kerr.CoordinatorLoadInProgress, kerr.CoordinatorNotAvailable,
			kerr.NotCoordinator, kerr.NotEnoughReplicas,
		}, kerr.TypedErrorForCode(code))
	})
	return code
}

// init asks for an id and epoch, and adopts them.
func (x *transactor) init() int16 {
	x.Helper()
	return x.persist(func() int16 {
		response := call[*kmsg.InitProducerIDResponse](x.client, &kmsg.InitProducerIDRequest{
			TransactionalID: &x.name, TransactionTimeoutMillis: x.timeout, ProducerID: x.id, ProducerEpoch: x.epoch,
		})
		if response.ErrorCode == 0 {
			*x = *x.as(producer{response.ProducerID, response.ProducerEpoch})
		}
		return response.ErrorCode
	})
}

// addCodes adds partitions of one topic as a producer does, and returns the code of each.
func (x *transactor) addCodes(name string, partitions ...int32) map[int32]int16 {
	x.Helper()
	codes := map[int32]int16{}
	x.persist(func() int16 {
		response := call[*kmsg.AddPartitionsToTxnResponse](x.speaking(kmsg.AddPartitionsToTxn), &kmsg.AddPartitionsToTxnRequest{
			TransactionalID: x.name, ProducerID: x.id, ProducerEpoch: x.epoch,
			Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: name, Partitions: partitions}},
		})
		for _, p := range only(x.client, response.Topics).Partitions {
			codes[p.Partition] = p.ErrorCode
		}
		return codes[partitions[0]]
	})
	return codes
}

func (x *transactor) add(t topic) int16 {
	x.Helper()
	return x.addCodes(t.name, 0)[0]
}

// produceRequest carries the producer's next batch for partition 0.
func (x *transactor) produceRequest(t topic, value string) *kmsg.ProduceRequest {
	b := batchOf(value).from(x.producer, x.sequences[t])
	b.Attributes |= transactionalFlag
	request := produceRequest(t, 0, b.encode())
	request.TransactionID = &x.name
	return request
}

// tryWrite produces a record to partition 0 without adding that first.
func (x *transactor) tryWrite(t topic, value string) int16 {
	x.Helper()
	c := x.speaking(kmsg.Produce)
	code := x.persist(func() int16 {
		c.send(x.produceRequest(t, value))
		return c.receiveProduced().ErrorCode
	})
	if code == 0 {
		x.sequences[t]++
	}
	return code
}

// write produces a record to partition 0 as a producer of its protocol does.
func (x *transactor) write(t topic, value string) {
	x.Helper()
	if !x.bumps {
		x.ok("AddPartitionsToTxn", x.add(t))
	}
	x.ok("produce", x.tryWrite(t, value))
}

// tryEnd ends the transaction, and adopts the epoch that the second protocol answers with.
func (x *transactor) tryEnd(outcome bool) int16 {
	x.Helper()
	return x.persist(func() int16 {
		response := call[*kmsg.EndTxnResponse](x.speaking(kmsg.EndTxn), &kmsg.EndTxnRequest{
			TransactionalID: x.name, ProducerID: x.id, ProducerEpoch: x.epoch, Commit: outcome,
		})
		if response.ErrorCode == 0 && x.bumps {
			*x = *x.as(producer{response.ProducerID, response.ProducerEpoch})
		}
		return response.ErrorCode
	})
}

// finish ends the transaction and waits for its markers.
func (x *transactor) finish(outcome bool) {
	x.Helper()
	x.ok("EndTxn", x.tryEnd(outcome))
	x.awaitState(map[bool]string{commit: "CompleteCommit", abort: "CompleteAbort"}[outcome])
}

func (x *transactor) addOffsets(group string) int16 {
	x.Helper()
	return x.persist(func() int16 {
		return call[*kmsg.AddOffsetsToTxnResponse](x.speaking(kmsg.AddOffsetsToTxn), &kmsg.AddOffsetsToTxnRequest{
			TransactionalID: x.name, ProducerID: x.id, ProducerEpoch: x.epoch, Group: group,
		}).ErrorCode
	})
}

// tryStage commits an offset of partition 0 for m, without adding its group first.
func (x *transactor) tryStage(m *member, t topic, offset int64) int16 {
	x.Helper()
	return x.persist(func() int16 {
		response := call[*kmsg.TxnOffsetCommitResponse](x.speaking(kmsg.TxnOffsetCommit), &kmsg.TxnOffsetCommitRequest{
			TransactionalID: x.name, ProducerID: x.id, ProducerEpoch: x.epoch,
			Group: m.group, Generation: m.generation, MemberID: m.id, InstanceID: m.instanceID,
			Topics: []kmsg.TxnOffsetCommitRequestTopic{{
				Topic: t.name, TopicID: t.id,
				Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: 3, Metadata: new("m")}},
			}},
		})
		return only(x.client, only(x.client, response.Topics).Partitions).ErrorCode
	})
}

// stage commits an offset as a producer of its protocol does.
func (x *transactor) stage(m *member, t topic, offset int64) int16 {
	x.Helper()
	if !x.bumps {
		x.ok("AddOffsetsToTxn", x.addOffsets(m.group))
	}
	return x.tryStage(m, t, offset)
}

type describedTransaction = kmsg.DescribeTransactionsResponseTransactionState

func (c *client) describeTransaction(name string) (described describedTransaction) {
	c.Helper()
	c.persist(func() int16 {
		request := &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{name}}
		described = only(c, call[*kmsg.DescribeTransactionsResponse](c, request).TransactionStates)
		return described.ErrorCode
	})
	return described
}

func (x *transactor) awaitState(state string) {
	x.Helper()
	x.eventually("the transaction is in "+state, func() bool { return x.describeTransaction(x.name).State == state })
}

// fenced is what a replaced producer is told by an API that learnt PRODUCER_FENCED in a version.
func (x *transactor) fenced(version int16) *kerr.Error {
	return since(x.client, version, kerr.ProducerFenced, kerr.InvalidProducerEpoch)
}

func (c *client) fetchCommitted(t topic, offset int64) fetched {
	c.Helper()
	request := fetchRequest(t, partitionOffset{0, offset})
	request.IsolationLevel = readCommitted
	result := only(c, partitionsOf(c.fetch(request)))
	c.ok("fetch", result.ErrorCode)
	return result
}

// visible returns what a read_committed consumer is given from partition 0.
func (c *client) visible(t topic) []string {
	c.Helper()
	result := c.fetchCommitted(t, 0)
	var values []string
	aborting := map[int64]bool{}
	for _, b := range c.batches(result.RecordBatches) {
		for _, aborted := range result.AbortedTransactions {
			if aborted.FirstOffset == b.FirstOffset {
				aborting[aborted.ProducerID] = true
			}
		}
		if b.Attributes&controlFlag != 0 {
			delete(aborting, b.ProducerID)
		} else if !aborting[b.ProducerID] {
			values = append(values, valuesOf(c.records(b))...)
		}
	}
	return values
}
