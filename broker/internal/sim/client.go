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

// A client speaks the Kafka protocol itself and never retries on its own, so that it knows exactly what
// was sent and what became of it. It must be used by only one goroutine.
type client struct {
	*world
	ctx     context.Context
	name    string
	random  *rand.Rand
	process *memnet.Process
	timeout time.Duration // of a request; some clients give up long before others

	lateCopies sync.WaitGroup // the goroutines of maybeSendLateCopy
	conns      map[int32]*connection
	routes     map[topicPartition]route
	epochs     map[history.Key]int32 // the highest leader epoch seen: older metadata is ignored
}

// A topicPartition names a partition by its topic's name. If the topic is deleted and created again, it
// means the partition of the new topic. A history.Key tells the two apart.
type topicPartition struct {
	topic string
	index int32
}

func (tp topicPartition) String() string { return fmt.Sprintf("%s-%d", tp.topic, tp.index) }

// IsZero lets the YAML encoder omit the partition of a fault that has none.
func (tp topicPartition) IsZero() bool { return tp == topicPartition{} }

func (tp topicPartition) MarshalText() ([]byte, error) { return []byte(tp.String()), nil }

func (tp *topicPartition) UnmarshalText(text []byte) error {
	cut := bytes.LastIndexByte(text, '-')
	index, err := strconv.ParseUint(string(text[cut+1:]), 10, 31)
	if cut < 1 || err != nil {
		return fmt.Errorf("%q is not a partition, such as orders-0", text)
	}
	*tp = topicPartition{string(text[:cut]), int32(index)}
	return nil
}

// groupPartition returns the partition of __consumer_offsets that holds a group.
func (c Cluster) groupPartition(group string) topicPartition {
	return topicPartition{config.OffsetsTopic, coordinator.PartitionFor(group, c.number(offsetsPartitionsSetting))}
}

// transactionPartition returns the partition of __transaction_state that holds a transactional id.
func (c Cluster) transactionPartition(id string) topicPartition {
	return topicPartition{config.TransactionsTopic, coordinator.PartitionFor(id, c.number(transactionPartitionsSetting))}
}

func (tp topicPartition) compare(other topicPartition) int {
	return cmp.Or(cmp.Compare(tp.topic, other.topic), cmp.Compare(tp.index, other.index))
}

const readCommitted = 1

// isolation is read_committed for the topics whose transactions are checked.
func (tp topicPartition) isolation() int8 {
	if tp.topic == journalTopic || tp.topic == tableTopic {
		return readCommitted
	}
	return 0
}

// A route is what a client's metadata says about one partition.
type route struct {
	topicPartition
	key                 history.Key
	topicID             protocol.TopicID
	leader, leaderEpoch int32
	replicas            []int32
}

func (c *client) close() {
	for _, conn := range c.conns {
		conn.Close()
	}
	c.lateCopies.Wait()
}

// sleepAbout sleeps for a random time whose mean is about. It reports false if the client has to stop.
func (c *client) sleepAbout(about time.Duration) bool { return sleep(c.ctx, upTo(c.random, 2*about)) }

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

// call writes all the requests and then reads their responses. After an error it also returns the
// responses that it had read by then.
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

// maybeSendLateCopy, one time in twenty, sends a copy of a request on another connection after a delay,
// and reports whether it does. The copy stands for an attempt that timed out in a slow network, and still
// arrives after the client has retried.
func (c *client) maybeSendLateCopy(broker int32, request kmsg.Request) bool {
	if c.random.IntN(20) > 0 {
		return false
	}
	delay := upTo(c.random, pick(c.random, 5*time.Millisecond, 100*time.Millisecond, 300*time.Millisecond))
	sender := &client{world: c.world, ctx: c.ctx, name: c.name, process: c.process, timeout: c.timeout, conns: map[int32]*connection{}}
	c.lateCopies.Go(func() {
		defer sender.close()
		if sleep(c.ctx, delay) {
			_, _ = sender.call(broker, request)
		}
	})
	return true
}

// ask sends one request, and returns its response.
func ask[R kmsg.Response](c *client, broker int32, request kmsg.Request) (response R, err error) {
	responses, err := c.call(broker, request)
	if err != nil {
		return response, err
	}
	return responses[0].(R), nil
}

// check turns an error code into an error. It fails the run if the error is neither retriable nor among
// those expected, since it would be fatal to a real client.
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
	return err != nil && !errors.Is(err, errGaveUp)
}

// leaderChanged reports whether the newest metadata has another leader than the route. Clients use it to
// ignore a replaced coordinator, which answers from its old state until it learns of the change. The
// protocol has no epoch by which a real client could tell.
func (c *client) leaderChanged(r route) bool {
	return c.monitor.image().TopicByID(r.topicID).Partition(r.index).Leader != r.leader
}

// route returns the cached route of a partition, or asks a random broker for it. It reports false if it
// finds no leader.
func (c *client) route(tp topicPartition) (route, bool) {
	if r, ok := c.routes[tp]; ok {
		return r, true
	}
	request := &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: &tp.topic}}}
	response, err := ask[*kmsg.MetadataResponse](c, c.anyBroker(), request)
	if err != nil {
		return route{}, false
	}
	topic := response.Topics[0]
	for _, p := range topic.Partitions {
		key := keyOf(tp.topic, topic.TopicID, p.Partition)
		if p.Partition == tp.index && p.Leader >= 0 && p.LeaderEpoch >= c.epochs[key] {
			c.epochs[key] = p.LeaderEpoch
			c.routes[tp] = route{tp, key, topic.TopicID, p.Leader, p.LeaderEpoch, p.Replicas}
			return c.routes[tp], true
		}
	}
	return route{}, false
}

// forgetRouteOnError makes the next request to the partition ask for metadata first, if err is not nil.
func (c *client) forgetRouteOnError(r route, err error) {
	if err != nil {
		delete(c.routes, r.topicPartition)
	}
}

// begin starts an operation. Until a response says more, its outcome is unknown.
func (c *client) begin(kind history.Kind, r route) history.Op {
	return history.Op{Process: c.name, Kind: kind, Key: r.key, Outcome: history.Unknown, Start: time.Now()}
}

func (c *client) finish(op history.Op, outcome history.Outcome) {
	op.Outcome, op.End = outcome, time.Now()
	c.history.Add(op)
}

// A produceResult is the broker's answer to one batch.
type produceResult struct {
	offset int64
	err    error
}

// outcome says whether the batch was written. After NOT_LEADER_OR_FOLLOWER or a timeout, for example, that
// is unknown.
func (r produceResult) outcome() history.Outcome {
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
func (c *client) produce(r route, acks int16, batches ...[]byte) []produceResult {
	requests := make([]kmsg.Request, len(batches))
	for i, batch := range batches {
		requests[i] = c.produceRequest(r, acks, batch)
	}
	responses, err := c.call(r.leader, requests...)
	results := make([]produceResult, len(batches))
	for i := range results {
		results[i].err = err
		if i < len(responses) {
			p := responses[i].(*kmsg.ProduceResponse).Topics[0].Partitions[0]
			results[i] = produceResult{p.BaseOffset, c.check("Produce", p.ErrorCode, kerr.OutOfOrderSequenceNumber)}
		}
		c.forgetRouteOnError(r, results[i].err)
	}
	return results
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
	return c.unpack(fetchCursor{r, offset}, broker, response.Topics[0].Partitions[0], sent)
}

// unpack returns the records in the answer to a fetch, and the offset to fetch next.
func (c *client) unpack(
	from fetchCursor, broker int32, answer kmsg.FetchResponseTopicPartition, sent time.Time,
) (contents, int64, error) {
	if err := c.check("Fetch", answer.ErrorCode, kerr.OffsetOutOfRange); err != nil {
		return nil, 0, err
	}
	var got contents
	next, err := got.addAll(answer.RecordBatches, from.offset, answer.AbortedTransactions)
	damage := c.monitor.damageSince(from.route, broker, sent)
	switch mayBeDamaged := damage != nil && !sent.After(damage.servedUntil); {
	case mayBeDamaged && damage.position < baseOffsetEnd:
		// The checksum does not cover the base offset, so a real client would take the wrong offsets.
		// Discard the response to keep them out of the history.
		return nil, 0, record.ErrCorrupt
	case !mayBeDamaged && err != nil:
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

// findCoordinator sends a FindCoordinator request, only to make the broker create the internal topic.
func (c *client) findCoordinator(kind int8) {
	c.administer(&kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: c.name, CoordinatorType: kind})
}

// commit commits an offset for the group that has the client's name. That group has no members.
func (c *client) commit(r route, tp topicPartition, offset int64) error {
	response, err := ask[*kmsg.OffsetCommitResponse](c, r.leader, &kmsg.OffsetCommitRequest{
		Version: 8, Group: c.name, Generation: -1,
		Topics: []kmsg.OffsetCommitRequestTopic{{Topic: tp.topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{
			{Partition: tp.index, Offset: offset, LeaderEpoch: -1},
		}}},
	})
	if err != nil {
		return err
	}
	return c.check("OffsetCommit", response.Topics[0].Partitions[0].ErrorCode)
}

// committed returns a group's stable offset, or 0 if it has none.
func (c *client) committed(r route, group string, tp topicPartition) (int64, error) {
	present := c.watchTopic(r.leader, tp)
	response, err := ask[*kmsg.OffsetFetchResponse](c, r.leader, &kmsg.OffsetFetchRequest{
		Version: 7, Group: group, RequireStable: true,
		Topics: []kmsg.OffsetFetchRequestTopic{{Topic: tp.topic, Partitions: []int32{tp.index}}},
	})
	if err == nil {
		err = c.check("OffsetFetch", response.ErrorCode)
	}
	if err == nil && c.leaderChanged(r) {
		err = errCoordinatorReplaced
	}
	if err != nil {
		return 0, err
	}
	p := response.Topics[0].Partitions[0]
	if p.Offset < 0 && !present() {
		return 0, errTopicMaybeDeleted
	}
	return max(0, p.Offset), c.check("OffsetFetch", p.ErrorCode)
}
