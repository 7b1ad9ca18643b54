package sim

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/ottla-dev/ottla/protocol"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/sim/memnet"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/coordinator"
	"github.com/ottla-dev/ottla/internal/history"
	"github.com/ottla-dev/ottla/protocol/record"
)

// A client speaks the protocol itself and never retries on its own, so that it knows exactly
// what was sent and what became of it. One goroutine uses it.
type client struct {
	*world
	ctx     context.Context
	name    string
	random  *rand.Rand
	process *memnet.Process
	timeout time.Duration // of a request; some clients give up long before others

	strays sync.WaitGroup // of requests sent by double
	conns  map[int32]*connection
	routes map[place]route
	epochs map[history.Key]int32 // the highest leader epoch seen: older metadata is ignored
}

// A place is a partition of whichever topic has the name now.
type place struct {
	topic string
	index int32
}

func (at place) String() string { return fmt.Sprintf("%s-%d", at.topic, at.index) }

// IsZero leaves a place out of a plan that does not name one.
func (at place) IsZero() bool { return at == place{} }

func (at place) MarshalText() ([]byte, error) { return []byte(at.String()), nil }

func (at *place) UnmarshalText(text []byte) error {
	cut := bytes.LastIndexByte(text, '-')
	index, err := strconv.ParseUint(string(text[cut+1:]), 10, 31)
	if cut < 1 || err != nil {
		return fmt.Errorf("%q is not a partition, such as orders-0", text)
	}
	*at = place{string(text[:cut]), int32(index)}
	return nil
}

// groupPlace is the partition that holds a group.
func (c Cluster) groupPlace(group string) place {
	return place{config.OffsetsTopic, coordinator.PartitionFor(group, c.number(offsetsPartitionsSetting))}
}

// transactionPlace is the partition that holds a transactional id.
func (c Cluster) transactionPlace(id string) place {
	return place{config.TransactionsTopic, coordinator.PartitionFor(id, c.number(transactionPartitionsSetting))}
}

func (at place) compare(other place) int {
	return cmp.Or(cmp.Compare(at.topic, other.topic), cmp.Compare(at.index, other.index))
}

const readCommitted = 1

// isolation is read_committed for the topics whose transactions are checked.
func (at place) isolation() int8 {
	if at.topic == journalTopic || at.topic == tableTopic {
		return readCommitted
	}
	return 0
}

// A route says where a place is served, as far as a client knows.
type route struct {
	place
	key                 history.Key
	topicID             protocol.TopicID
	leader, leaderEpoch int32
	replicas            []int32
}

func (c *client) close() {
	for _, conn := range c.conns {
		conn.Close()
	}
	c.strays.Wait()
}

// rest waits for about the given time, and reports whether the client should go on.
func (c *client) rest(about time.Duration) bool { return sleep(c.ctx, upTo(c.random, 2*about)) }

func (c *client) anyBroker() int32 { return pick(c.random, c.plan.brokerIDs()...) }

// A connection goes to one broker.
type connection struct {
	io.Closer
	*protocol.Client
}

func (c *client) connect(ctx context.Context, broker int32) (*connection, error) {
	const maxReplyBytes = 64 << 20
	socket, err := c.process.Dial(ctx, address(broker, brokerPort))
	if err != nil {
		return nil, err
	}
	return &connection{socket, protocol.NewClient(socket, c.name, maxReplyBytes)}, nil
}

// call writes all the requests and then reads their responses. After an error it returns those
// that it got.
func (c *client) call(broker int32, requests ...kmsg.Request) (responses []kmsg.Response, err error) {
	ctx, cancel := context.WithTimeout(c.ctx, c.timeout)
	defer cancel()
	conn := c.conns[broker]
	if conn == nil {
		conn, err = c.connect(ctx, broker)
		if err != nil {
			return nil, err
		}
		c.conns[broker] = conn
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	defer func() {
		if !stop() || err != nil {
			conn.Close()
			delete(c.conns, broker)
		}
	}()
	sent := make([]protocol.Sent, len(requests))
	for i, request := range requests {
		sent[i], err = conn.Send(request)
		if err != nil {
			return nil, err
		}
	}
	for i, request := range requests {
		response := request.ResponseKind()
		err := conn.ReceiveResponse(sent[i], response)
		if errors.Is(err, protocol.ErrNotKafka) {
			c.failf("bad-response: broker %d answered %T: %v", broker, request, err)
		}
		if err != nil {
			return responses, err
		}
		responses = append(responses, response)
	}
	return responses, nil
}

// double now and then has a copy of a request arrive late, and reports whether it did. That is what
// becomes of an attempt which times out in a slow network and is repeated on another connection.
func (c *client) double(broker int32, request kmsg.Request) bool {
	if c.random.IntN(20) > 0 {
		return false
	}
	delay := upTo(c.random, pick(c.random, 5*time.Millisecond, 100*time.Millisecond, 300*time.Millisecond))
	stray := &client{world: c.world, ctx: c.ctx, name: c.name, process: c.process, timeout: c.timeout, conns: map[int32]*connection{}}
	c.strays.Go(func() {
		defer stray.close()
		if sleep(c.ctx, delay) {
			_, _ = stray.call(broker, request)
		}
	})
	return true
}

// ask is call for one request.
func ask[R kmsg.Response](c *client, broker int32, request kmsg.Request) (response R, err error) {
	responses, err := c.call(broker, request)
	if err != nil {
		return response, err
	}
	return responses[0].(R), nil
}

// check turns a code into an error, and fails the run if a real client would not retry it and
// it is not among those expected.
func (c *client) check(api string, code int16, expected ...error) error {
	err := kerr.ErrorForCode(code)
	for _, e := range expected {
		if errors.Is(err, e) {
			return err
		}
	}
	if err != nil && !kerr.IsRetriable(err) {
		c.failf("fatal-error: %s got %v from %s", c.name, err, api)
	}
	return err
}

// mayRetry reports whether an error is one that clients answer by trying again.
func mayRetry(err error) bool {
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		return code.Retriable
	}
	return err != nil && !errors.Is(err, errImpatient)
}

// deposed reports whether a route's leader has been replaced. Until it finds out, a coordinator
// answers from what it last knew, and the protocol gives its clients no epoch to tell by.
func (c *client) deposed(r route) bool {
	return c.monitor.image().TopicByID(r.topicID).Partition(r.index).Leader != r.leader
}

// route finds the leader of a place, asking some broker if it has to.
func (c *client) route(at place) (route, bool) {
	if r, ok := c.routes[at]; ok {
		return r, true
	}
	request := &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: &at.topic}}}
	response, err := ask[*kmsg.MetadataResponse](c, c.anyBroker(), request)
	if err != nil {
		return route{}, false
	}
	topic := response.Topics[0]
	for _, p := range topic.Partitions {
		key := keyOf(at.topic, topic.TopicID, p.Partition)
		if p.Partition == at.index && p.Leader >= 0 && p.LeaderEpoch >= c.epochs[key] {
			c.epochs[key] = p.LeaderEpoch
			c.routes[at] = route{at, key, topic.TopicID, p.Leader, p.LeaderEpoch, p.Replicas}
			return c.routes[at], true
		}
	}
	return route{}, false
}

// failed forgets the route if there was an error, and reports whether there was.
func (c *client) failed(r route, err error) bool {
	if err != nil {
		delete(c.routes, r.place)
	}
	return err != nil
}

// begin starts an operation. Until a response says more, its outcome is unknown.
func (c *client) begin(kind history.Kind, r route) history.Op {
	return history.Op{Process: c.name, Kind: kind, Key: r.key, Outcome: history.Unknown, Start: time.Now()}
}

func (c *client) finish(op history.Op, outcome history.Outcome) {
	op.Outcome, op.End = outcome, time.Now()
	c.history.Add(op)
}

// A receipt is the answer to one batch.
type receipt struct {
	offset int64
	err    error
}

// outcome says what the answer proves. NOT_LEADER_OR_FOLLOWER and timeouts prove nothing.
func (r receipt) outcome() history.Outcome {
	switch {
	case r.err == nil:
		return history.OK
	case errors.Is(r.err, kerr.NotEnoughReplicas), errors.Is(r.err, kerr.UnknownTopicID),
		errors.Is(r.err, kerr.UnknownTopicOrPartition):
		return history.Failed
	}
	return history.Unknown
}

// produce sends each batch in a request of its own, without waiting in between.
func (c *client) produce(r route, acks int16, batches ...[]byte) []receipt {
	requests := make([]kmsg.Request, len(batches))
	for i, batch := range batches {
		requests[i] = c.produceRequest(r, acks, batch)
	}
	responses, err := c.call(r.leader, requests...)
	receipts := make([]receipt, len(batches))
	for i := range receipts {
		receipts[i].err = err
		if i < len(responses) {
			p := responses[i].(*kmsg.ProduceResponse).Topics[0].Partitions[0]
			receipts[i] = receipt{p.BaseOffset, c.check("Produce", p.ErrorCode, kerr.OutOfOrderSequenceNumber)}
		}
		c.failed(r, receipts[i].err)
	}
	return receipts
}

func (c *client) produceRequest(r route, acks int16, batch []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{
		Version: 13, Acks: acks, TimeoutMillis: int32(c.timeout.Milliseconds() * 3 / 4),
		Topics: []kmsg.ProduceRequestTopic{{
			Topic: r.topic, TopicID: r.topicID,
			Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: r.index, Records: batch}},
		}},
	}
}

func (r route) fetchTopic(offset int64) kmsg.FetchRequestTopic {
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.CurrentLeaderEpoch, p.FetchOffset, p.PartitionMaxBytes = r.index, r.leaderEpoch, offset, 8<<10
	return kmsg.FetchRequestTopic{TopicID: r.topicID, Partitions: []kmsg.FetchRequestTopicPartition{p}}
}

// fetch reads from one of the route's replicas, and also returns the offset to fetch next.
func (c *client) fetch(r route, broker int32, offset int64) (contents, int64, error) {
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.MinBytes, request.MaxWaitMillis = 13, 1, int32(c.timeout.Milliseconds()/2)
	request.IsolationLevel = r.isolation()
	request.Topics = []kmsg.FetchRequestTopic{r.fetchTopic(offset)}
	sent := time.Now()
	response, err := ask[*kmsg.FetchResponse](c, broker, request)
	if err == nil {
		err = c.check("Fetch", response.ErrorCode)
	}
	if err != nil {
		return nil, 0, err
	}
	return c.unpack(fetchPosition{r, offset}, broker, response.Topics[0].Partitions[0], sent)
}

// unpack returns the records in the answer to a fetch, and the offset to fetch next.
func (c *client) unpack(
	from fetchPosition, broker int32, answer kmsg.FetchResponseTopicPartition, sent time.Time,
) (contents, int64, error) {
	if err := c.check("Fetch", answer.ErrorCode, kerr.OffsetOutOfRange); err != nil {
		return nil, 0, err
	}
	var got contents
	next, err := got.addAll(answer.RecordBatches, from.offset, answer.AbortedTransactions)
	damage := c.monitor.damageSince(from.route, broker, sent)
	switch excused := damage != nil && !sent.After(damage.servedUntil); {
	case excused && damage.position < baseOffsetEnd:
		return nil, 0, record.ErrCorrupt // which no real client could tell
	case !excused && err != nil:
		c.failf("bad-response: %s fetched %s at %d from broker %d: %v", c.name, from.key, from.offset, broker, err)
	}
	return got, next, err
}

// The timestamps that ask ListOffsets for the ends of a log.
const (
	latest   = -1
	earliest = -2
)

func (c *client) listOffset(r route, timestamp int64) (int64, error) {
	response, err := ask[*kmsg.ListOffsetsResponse](c, r.leader, &kmsg.ListOffsetsRequest{
		Version: 7, ReplicaID: -1, IsolationLevel: r.isolation(),
		Topics: []kmsg.ListOffsetsRequestTopic{{Topic: r.topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{
			{Partition: r.index, CurrentLeaderEpoch: r.leaderEpoch, Timestamp: timestamp},
		}}},
	})
	if err != nil {
		return 0, err
	}
	p := response.Topics[0].Partitions[0]
	return p.Offset, c.check("ListOffsets", p.ErrorCode)
}

func (c *client) deleteRecords(r route, offset int64) error {
	response, err := ask[*kmsg.DeleteRecordsResponse](c, r.leader, &kmsg.DeleteRecordsRequest{
		Version: 2, TimeoutMillis: int32(c.timeout.Milliseconds() / 2),
		Topics: []kmsg.DeleteRecordsRequestTopic{{Topic: r.topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{
			{Partition: r.index, Offset: offset},
		}}},
	})
	if err != nil {
		return err
	}
	return c.check("DeleteRecords", response.Topics[0].Partitions[0].ErrorCode, kerr.OffsetOutOfRange)
}

func (c *client) initProducer() (int64, error) {
	response, err := ask[*kmsg.InitProducerIDResponse](c, c.anyBroker(),
		&kmsg.InitProducerIDRequest{Version: 4, ProducerID: -1, ProducerEpoch: -1})
	if err != nil {
		return 0, err
	}
	return response.ProducerID, c.check("InitProducerId", response.ErrorCode)
}

// The kinds of coordinator.
const (
	groupCoordinator       = 0
	transactionCoordinator = 1
)

// findCoordinator is only for its effect of creating an internal topic.
func (c *client) findCoordinator(kind int8) {
	c.administer(&kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: c.name, CoordinatorType: kind})
}

// commit uses a group of the client's name, which has no members.
func (c *client) commit(r route, at place, offset int64) error {
	response, err := ask[*kmsg.OffsetCommitResponse](c, r.leader, &kmsg.OffsetCommitRequest{
		Version: 8, Group: c.name, Generation: -1,
		Topics: []kmsg.OffsetCommitRequestTopic{{Topic: at.topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{
			{Partition: at.index, Offset: offset, LeaderEpoch: -1},
		}}},
	})
	if err != nil {
		return err
	}
	return c.check("OffsetCommit", response.Topics[0].Partitions[0].ErrorCode)
}

// committed returns a group's stable offset, or 0 if it has none.
func (c *client) committed(r route, group string, at place) (int64, error) {
	present := c.watchTopic(r.leader, at)
	response, err := ask[*kmsg.OffsetFetchResponse](c, r.leader, &kmsg.OffsetFetchRequest{
		Version: 7, Group: group, RequireStable: true,
		Topics: []kmsg.OffsetFetchRequestTopic{{Topic: at.topic, Partitions: []int32{at.index}}},
	})
	if err == nil {
		err = c.check("OffsetFetch", response.ErrorCode)
	}
	if err == nil && c.deposed(r) {
		err = errDeposed
	}
	if err != nil {
		return 0, err
	}
	p := response.Topics[0].Partitions[0]
	if p.Offset < 0 && !present() {
		return 0, errTopicAway
	}
	return max(0, p.Offset), c.check("OffsetFetch", p.ErrorCode)
}
