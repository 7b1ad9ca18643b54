package api

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/broker/internal/quota"
	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/broker/internal/server"
	"github.com/ottla-dev/ottla/broker/internal/socket"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/protocol"
	"github.com/ottla-dev/ottla/protocol/record"
)

const (
	// maxReplicaWait bounds the wait for replicas, whatever the client asks for.
	maxReplicaWait = 10 * time.Minute
	// maxInflating bounds the time that one request spends on batches that inflate.
	maxInflating = 30 * time.Second
	// maxListedRecords bounds the rejected records that one reply names.
	maxListedRecords = 1000
)

// errTooMuchWork is retriable, and a retry lacks the batches that were stored.
var errTooMuchWork = fmt.Errorf("%w: the batches before this one took all that one request may: send it again",
	kerr.RequestTimedOut)

// A producing is a Produce request after its appends. It no longer refers to the frame.
type producing struct {
	call
	broker   *BrokerHandler
	acks     int16
	deadline time.Time
	resp     kmsg.ProduceResponse
	results  []kmsg.ProduceResponseTopicPartition // of all topics in resp
	awaited  []awaitedWrite
	listed   int         // rejected records in resp
	rest     server.Wait // wait, which is kept for the next request since making it allocates
	tally    replica.Tally

	transactional bool       // it names a transactional id that its client may use
	unverified    []admitted // these wait for the coordinator, before the request is done with the frame
	rebuiltBytes  int        // of those among them that are copies
}

var producings = sync.Pool{New: func() any { return new(producing) }}

// recycle keeps p's lists for another request, unless they are unusually long.
func (p *producing) recycle() {
	const kept = 2048
	if cap(p.resp.Topics)+cap(p.results) > kept {
		return
	}
	clear(p.resp.Topics)
	clear(p.results)
	clear(p.awaited)
	*p = producing{
		resp: kmsg.ProduceResponse{Topics: p.resp.Topics[:0]}, results: p.results[:0], awaited: p.awaited[:0], rest: p.rest,
	}
	producings.Put(p)
}

// An admitted is a valid batch on its way to a partition.
type admitted struct {
	topic     *metadata.Topic
	partition *replica.Partition
	batch     record.Batch
	rebuilt   bool      // the batch is not in the frame
	guard     log.Guard // if it is transactional
	result    *kmsg.ProduceResponseTopicPartition
}

// An awaitedWrite is appended, but may not be acknowledged yet.
type awaitedWrite struct {
	partition *replica.Partition
	promise   replica.Promise
	deadline  time.Time
	result    *kmsg.ProduceResponseTopicPartition
}

// produce serves key 0. It appends inline, so that a connection's batches keep their order, and
// leaves only the wait for the replicas, or for the disk, to later.
func (b *BrokerHandler) produce(c call, body []byte, out *server.Output) (server.Wait, error) {
	req := &c.produceRequest
	defer req.Forget()
	if err := req.Decode(body, c.header.Version); err != nil {
		return nil, c.malformed(err)
	}
	c.charge(quota.Produce, len(body))
	p := producings.Get().(*producing)
	p.call, p.broker, p.acks = c, b, req.Acks
	p.deadline = c.received.Add(min(time.Duration(req.TimeoutMillis)*time.Millisecond, maxReplicaWait))
	p.transactional = req.TransactionalID != "" && p.may(acl.Write, acl.TransactionalID(req.TransactionalID))
	p.appendAll(req)
	if len(p.unverified) > 0 {
		p.stopWorking()
		p.Pause()
		_ = out.Flush() // the request takes effect even if its sender has gone
		p.verify(req.TransactionalID)
	}
	p.tally.End()
	if len(p.awaited) == 0 {
		return nil, p.finish(out)
	}
	if p.rest == nil {
		p.rest = p.wait
	}
	return p.rest, nil
}

// Pause implements [server.Session].
func (c *connection) Pause() { c.burst.End() }

func (p *producing) appendAll(req *protocol.Produce) {
	image := p.image()
	p.resp.Topics = slices.Grow(p.resp.Topics, len(req.Topics))[:len(req.Topics)]
	p.results = slices.Grow(p.results, len(req.Partitions))[:len(req.Partitions)]
	next := 0
	for i, named := range req.Topics {
		answer := &p.resp.Topics[i]
		answer.TopicID, answer.Partitions = named.ID, p.results[next:next+named.Count]
		topic := image.Topic(named.Name)
		if p.header.Version >= 13 {
			topic = image.TopicByID(named.ID)
		}
		if topic != nil {
			answer.Topic = topic.Name
		} else {
			answer.Topic = strings.Clone(named.Name)
		}
		// An unknown id has no name to judge, and gets its own error.
		allowed := topic == nil && p.header.Version >= 13 || p.may(acl.Write, acl.Topic(answer.Topic))
		for range named.Count {
			result := &p.results[next]
			result.Default()
			result.Partition = req.Partitions[next].Partition
			if !allowed && req.TransactionalID != "" && !p.transactional {
				p.refuse(result, kerr.TransactionalIDAuthorizationFailed)
			} else if !allowed {
				p.refuse(result, kerr.TopicAuthorizationFailed)
			} else if err := p.append(topic, req.Partitions[next].Records, result); err != nil {
				p.turnAway(topic, req.Partitions[next].Records, result, err)
			}
			next++
		}
	}
}

func (p *producing) append(topic *metadata.Topic, records []byte, result *kmsg.ProduceResponseTopicPartition) error {
	partition, err := p.broker.Replicas.Partition(topic, result.Partition)
	switch {
	case topic == nil && p.header.Version >= 13:
		return kerr.UnknownTopicID
	case err != nil:
		return err
	case p.acks < -1 || p.acks > 1:
		return kerr.InvalidRequiredAcks
	case config.IsInternalTopic(topic.Name):
		return kerr.InvalidTopicException
	}
	traffic := partition.Traffic()
	p.tally.CountProduce(traffic)
	p.noteProducer(traffic)
	batch, err := p.admit(records, partition.Settings())
	switch a := (admitted{topic: topic, partition: partition, batch: batch, result: result}); {
	case err != nil:
	case batch.IsTransactional():
		a.rebuilt = &batch[0] != &records[0]
		err = p.storeTransactional(a)
	default:
		err = p.store(a)
	}
	if err != nil {
		traffic.FailedProduces.Add(1)
	}
	return err
}

func (p *producing) store(a admitted) error {
	topic, partition, batch, result := a.topic, a.partition, a.batch, a.result
	var at place
	if len(p.setbacks) > 0 {
		at, _ = placeOf(topic, result.Partition, batch)
		a.guard.Behind = p.setbacks.holdBack(at)
	}
	written, err := p.burst.Append(partition, batch, a.guard, p.requiredAcks(), p.received)
	if err != nil {
		return err
	}
	delete(p.setbacks, at.stream)
	if !written.Duplicate {
		p.tally.CountIn(partition.Traffic(), batch)
	}
	result.BaseOffset, result.LogStartOffset = written.BaseOffset, written.LogStart
	if batch.IsLogAppendTime() {
		result.LogAppendTime = written.Timestamp
	}
	if !written.Kept && p.acks != 0 {
		write := awaitedWrite{partition: partition, promise: written.Promise, deadline: p.deadline, result: result}
		if p.acks == 1 || len(topic.Partition(result.Partition).Replicas) == 1 {
			// The client's timeout is for replicas, and may be 0. Only our own disk is awaited.
			write.deadline = p.received.Add(maxReplicaWait)
		}
		p.awaited = append(p.awaited, write)
	}
	return nil
}

func (p *producing) requiredAcks() replica.Acks {
	if p.acks == -1 {
		return replica.AcksAll
	}
	return replica.AcksLeader
}

// admit checks the records of one partition in place, and returns the batch to store.
func (p *producing) admit(records []byte, settings *replica.Settings) (record.Batch, error) {
	rules := record.Rules{
		Now:           p.received,
		LogAppendTime: settings.LogAppendTime,
		RequireKeys:   settings.Compact,
		AllowZstd:     p.header.Version >= 7,
		MaxBefore:     settings.TimestampBeforeMax,
		MaxAfter:      settings.TimestampAfterMax,
		MaxBytes:      settings.MaxMessageBytes,

		MaxInflatedRecord: settings.MaxDecompressedBytes,
		Levels:            record.Levels(settings.CompressionLevels),
	}
	rules.Codec, rules.Recompress = record.ParseCodec(settings.Compression)
	legacy := p.header.Version < 3
	if legacy || rules.Recompress || len(records) >= record.HeaderSize && record.Batch(records).Codec() != record.None {
		if time.Since(p.received) > maxInflating {
			return nil, errTooMuchWork
		}
		socket.ExpectLongWork() // a short batch may inflate to a long one
	}
	if legacy {
		return record.Convert(records, rules)
	}
	return record.Admit(records, rules)
}

// turnAway refuses a batch that was not appended.
func (p *producing) turnAway(topic *metadata.Topic, records []byte, result *kmsg.ProduceResponseTopicPartition, err error) {
	switch at, sequenced := placeOf(topic, result.Partition, records); {
	case !sequenced || p.header.Version < 3:
		p.refuse(result, err)
	case errors.Is(err, log.ErrSequence):
		p.refuse(result, p.setbacks.excuse(at, err))
	default:
		p.refuse(result, err)
		p.setbacks.note(at, result.ErrorCode)
	}
}

func (p *producing) refuse(result *kmsg.ProduceResponseTopicPartition, err error) {
	code := p.code(err)
	result.ErrorCode = forOldClient(code, p.header.Version >= 4)
	result.BaseOffset, result.LogAppendTime = -1, -1
	p.route.stats.Failed(result.ErrorCode)
	// A bare code has nothing to add, and a storage error or a bug is for the operator's eyes.
	internal := code == kerr.KafkaStorageError.Code || code == kerr.UnknownServerError.Code
	if errors.Unwrap(err) != nil && !internal {
		result.ErrorMessage = new(err.Error())
	}
	if rejected, ok := errors.AsType[*record.RejectedError](err); ok {
		for _, r := range rejected.Records[:min(len(rejected.Records), maxListedRecords-p.listed)] {
			p.listed++
			result.ErrorRecords = append(result.ErrorRecords,
				kmsg.ProduceResponseTopicPartitionErrorRecord{RelativeOffset: r.Index, ErrorMessage: &r.Reason})
		}
	}
}

func (p *producing) wait(ctx context.Context, out *server.Output) error {
	for _, write := range slices.Backward(p.awaited) { // the last is synced last, so one wait mostly does
		kept, err := write.partition.Kept(write.promise)
		if !kept && err == nil {
			if err := out.Flush(); err != nil {
				return err
			}
			err = p.waiter.Await(ctx, write.partition, write.promise, write.deadline)
		}
		if err != nil {
			p.refuse(write.result, err)
		}
	}
	return p.finish(out)
}

// finish replies, after which p must not be used.
func (p *producing) finish(out *server.Output) error {
	defer p.recycle()
	for i := range p.resp.Topics {
		topic := &p.resp.Topics[i]
		for j := range topic.Partitions {
			result := &topic.Partitions[j]
			switch {
			case result.ErrorCode != 0 && p.acks == 0:
				// Closing the connection is the only way to make this client look again.
				p.done()
				return fmt.Errorf("an acks=0 produce to partition %d of %q failed: %w",
					result.Partition, topic.Topic, kerr.ErrorForCode(result.ErrorCode))
			case result.ErrorCode == kerr.NotLeaderForPartition.Code && p.header.Version >= 10:
				p.pointToLeader(topic.Topic, result)
			}
		}
	}
	if p.acks == 0 {
		p.throttle(out)
		p.done()
		return nil
	}
	return p.reply(&p.resp, out)
}

// pointToLeader spares the client a Metadata request (KIP-951).
func (p *producing) pointToLeader(topic string, result *kmsg.ProduceResponseTopicPartition) {
	image := p.image()
	state := p.broker.Replicas.LatestState(image.Topic(topic), result.Partition)
	leader, ok := p.leaderOf(image, state)
	if !ok {
		return
	}
	result.CurrentLeader.LeaderID, result.CurrentLeader.LeaderEpoch = state.Leader, state.LeaderEpoch
	p.resp.Brokers = appendBroker(p.resp.Brokers, leader)
}
