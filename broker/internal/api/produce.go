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
	// Once a request has taken maxDecompressionTime, its remaining batches are refused if they would need
	// to be decompressed or rewritten.
	maxDecompressionTime = 30 * time.Second
	// maxListedRecords bounds the rejected records that one reply names.
	maxListedRecords = 1000
)

// errTooMuchWork refuses the remaining batches of a request that has used up its time or memory. Clients
// retry only the refused batches, so each retry makes progress.
var errTooMuchWork = fmt.Errorf("%w: the batches before this one took all that one request may: send it again",
	kerr.RequestTimedOut)

// A produceCall is a Produce request that is being served. Several can exist for one connection, because
// produces are pipelined, so they come from a pool.
//
// It has two phases. The appends run on the connection's reader goroutine, and read the records from the
// frame. The wait for acks runs on the replier goroutine, when the frame's buffer may have been reused.
// Nothing in a produceCall may point into the frame after the first phase.
type produceCall struct {
	call
	broker        *BrokerHandler
	acks          int16
	deadline      time.Time // from the request's timeout
	resp          kmsg.ProduceResponse
	results       []kmsg.ProduceResponseTopicPartition // backs the partitions of resp
	awaited       []awaitedWrite                       // writes whose acks are not satisfied yet
	listedRecords int                                  // rejected records that resp names
	delayedReply  server.DelayedReply                  // p.awaitAcks, kept to save an allocation
	tally         replica.Tally                        // collects the topics' metrics

	transactional bool             // the request has a transactional id, and the client may use it
	unverified    []validatedBatch // batches that wait for verifyAndAppend
	rebuiltBytes  int              // the memory of those in unverified that are rebuilt
}

var produceCalls = sync.Pool{New: func() any { return new(produceCall) }}

// recycle returns p to the pool with its slices, unless those are unusually long.
func (p *produceCall) recycle() {
	const maxReused = 2048
	if cap(p.resp.Topics)+cap(p.results) > maxReused {
		return
	}
	clear(p.resp.Topics)
	clear(p.results)
	clear(p.awaited)
	*p = produceCall{
		resp: kmsg.ProduceResponse{Topics: p.resp.Topics[:0]}, results: p.results[:0],
		awaited: p.awaited[:0], delayedReply: p.delayedReply,
	}
	produceCalls.Put(p)
}

// A validatedBatch has passed [record.Validate], and is ready to be appended to its partition.
type validatedBatch struct {
	topic     *metadata.Topic
	partition *replica.Partition
	batch     record.Batch
	rebuilt   bool                  // validation made a new batch, so it does not point into the frame
	guard     log.VerificationGuard // the verification guard (KIP-890) of a transactional batch
	result    *kmsg.ProduceResponseTopicPartition
}

// An awaitedWrite is a batch that has been appended, but whose acks are not satisfied yet.
type awaitedWrite struct {
	partition *replica.Partition
	pending   replica.PendingWrite
	deadline  time.Time
	result    *kmsg.ProduceResponseTopicPartition
}

// produce serves key 0. It appends every batch before it returns, so that a connection's batches reach
// the log in order. Only the wait for acks is left to a delayed reply.
func (b *BrokerHandler) produce(c call, body []byte, out *server.Output) (server.DelayedReply, error) {
	req := &c.produceRequest
	defer req.ReleaseFrame()
	if err := req.Decode(body, c.header.Version); err != nil {
		return nil, c.malformed(err)
	}
	c.charge(quota.Produce, len(body))
	p := produceCalls.Get().(*produceCall)
	p.call, p.broker = c, b
	p.acks = req.Acks
	p.deadline = c.received.Add(min(time.Duration(req.TimeoutMillis)*time.Millisecond, maxReplicaWait))
	p.transactional = req.TransactionalID != "" && p.may(acl.Write, acl.TransactionalID(req.TransactionalID))
	p.appendAll(req)
	// Verification blocks the reader goroutine. The wait is not charged as request time, and must not
	// delay the followers or the earlier replies.
	if len(p.unverified) > 0 {
		p.stopRequestTimer()
		p.BeforeBlocking()
		_ = out.Flush() // the request takes effect even if its sender has gone
		p.verifyAndAppend(req.TransactionalID)
	}
	p.tally.End()
	if len(p.awaited) == 0 {
		return nil, p.respond(out)
	}
	if p.delayedReply == nil {
		p.delayedReply = p.awaitAcks
	}
	return p.delayedReply, nil
}

// BeforeBlocking implements [server.ConnHandler]. It wakes the followers of the partitions that were
// appended to. Waking them only now lets one follower fetch carry all the produces that arrived together.
func (c *connection) BeforeBlocking() { c.burst.End() }

// appendAll checks the client's right to each topic, appends each partition's batch, and fills in the
// response.
func (p *produceCall) appendAll(req *protocol.Produce) {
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
		// An unknown topic id has no name to authorize. validateAndAppend refuses it with
		// UNKNOWN_TOPIC_ID.
		allowed := topic == nil && p.header.Version >= 13 || p.may(acl.Write, acl.Topic(answer.Topic))
		for range named.Count {
			result := &p.results[next]
			result.Default()
			result.Partition = req.Partitions[next].Partition
			records := req.Partitions[next].Records
			switch {
			case !allowed && req.TransactionalID != "" && !p.transactional:
				p.setError(result, kerr.TransactionalIDAuthorizationFailed)
			case !allowed:
				p.setError(result, kerr.TopicAuthorizationFailed)
			default:
				if err := p.validateAndAppend(topic, records, result); err != nil {
					p.refuseBatch(topic, records, result, err)
				}
			}
			next++
		}
	}
}

// validateAndAppend finds the partition's replica on this broker, validates the records, and appends
// them. A batch that needs verification is only queued in p.unverified.
func (p *produceCall) validateAndAppend(
	topic *metadata.Topic, records []byte, result *kmsg.ProduceResponseTopicPartition,
) error {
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
	batch, err := p.validate(records, partition.Settings())
	v := validatedBatch{topic: topic, partition: partition, batch: batch, result: result}
	switch {
	case err != nil:
	case batch.IsTransactional():
		v.rebuilt = &batch[0] != &records[0]
		err = p.appendTransactional(v)
	default:
		err = p.appendBatch(v)
	}
	if err != nil {
		traffic.FailedProduces.Add(1)
	}
	return err
}

// appendBatch passes a batch to package replica, and records its offset in the response. If the acks are
// not satisfied yet, it adds the write to p.awaited.
func (p *produceCall) appendBatch(v validatedBatch) error {
	topic, partition, batch, result := v.topic, v.partition, v.batch, v.result
	var sequence batchSequence
	// The log accepts any sequence from a producer that it does not know. Tell it if an earlier batch was
	// refused, so that this one cannot be stored ahead of that one's retry.
	if len(p.refusedSequences) > 0 {
		sequence, _ = sequenceOf(topic, result.Partition, batch)
		v.guard.EarlierBatchRefused = p.refusedSequences.followsRefusal(sequence)
	}
	written, err := p.burst.Append(partition, batch, v.guard, p.requiredAcks(), p.received)
	if err != nil {
		return err
	}
	delete(p.refusedSequences, sequence.sequenceKey)
	if !written.Duplicate {
		p.tally.CountIn(partition.Traffic(), batch)
	}
	result.BaseOffset, result.LogStartOffset = written.BaseOffset, written.LogStart
	if batch.IsLogAppendTime() {
		result.LogAppendTime = written.Timestamp
	}
	if !written.AcksSatisfied && p.acks != 0 {
		write := awaitedWrite{partition: partition, pending: written.Pending, deadline: p.deadline, result: result}
		if p.acks == 1 || len(topic.Partition(result.Partition).Replicas) == 1 {
			// The client's timeout, which may be 0, applies only to an acks=all write that waits for
			// other replicas.
			write.deadline = p.received.Add(maxReplicaWait)
		}
		p.awaited = append(p.awaited, write)
	}
	return nil
}

func (p *produceCall) requiredAcks() replica.Acks {
	if p.acks == -1 {
		return replica.AcksAll
	}
	return replica.AcksLeader
}

// validate checks the records of one partition against the topic's settings, and returns the batch to
// append. It converts the old message formats of versions 0 to 2.
func (p *produceCall) validate(records []byte, settings *replica.Settings) (record.Batch, error) {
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
		if time.Since(p.received) > maxDecompressionTime {
			return nil, errTooMuchWork
		}
		socket.ExpectLongWork() // even a short batch may take long to decompress
	}
	if legacy {
		return record.Convert(records, rules)
	}
	return record.Validate(records, rules)
}

// refuseBatch sets the error for a batch that was not appended. For an idempotent producer it also
// consults and updates the connection's refusedSequences.
func (p *produceCall) refuseBatch(
	topic *metadata.Topic, records []byte, result *kmsg.ProduceResponseTopicPartition, err error,
) {
	sequence, sequenced := sequenceOf(topic, result.Partition, records)
	switch {
	case !sequenced || p.header.Version < 3:
		p.setError(result, err)
	case errors.Is(err, log.ErrSequence):
		p.setError(result, p.refusedSequences.errorForGap(sequence, err))
	default:
		p.setError(result, err)
		p.refusedSequences.remember(sequence, result.ErrorCode)
	}
}

// setError puts err into a partition's result, and counts it in the metrics.
func (p *produceCall) setError(result *kmsg.ProduceResponseTopicPartition, err error) {
	code := p.code(err)
	result.ErrorCode = translateStorageError(code, p.header.Version >= 4)
	result.BaseOffset, result.LogAppendTime = -1, -1
	p.route.stats.Failed(result.ErrorCode)
	// Only a wrapped error has a message that says more than its code. The details of a storage error or
	// a bug are for the operator, and are not sent to the client.
	internal := code == kerr.KafkaStorageError.Code || code == kerr.UnknownServerError.Code
	if errors.Unwrap(err) != nil && !internal {
		result.ErrorMessage = new(err.Error())
	}
	if rejected, ok := errors.AsType[*record.RejectedError](err); ok {
		for _, r := range rejected.Records[:min(len(rejected.Records), maxListedRecords-p.listedRecords)] {
			p.listedRecords++
			result.ErrorRecords = append(result.ErrorRecords,
				kmsg.ProduceResponseTopicPartitionErrorRecord{RelativeOffset: r.Index, ErrorMessage: &r.Reason})
		}
	}
}

// awaitAcks waits until each write has its acks or has failed, and then responds. It is the counterpart
// of Kafka's DelayedProduce.
func (p *produceCall) awaitAcks(ctx context.Context, out *server.Output) error {
	// Start with the last write. It usually completes last, so the others then need no wait of their own.
	for _, write := range slices.Backward(p.awaited) {
		satisfied, err := write.partition.AcksSatisfied(write.pending)
		if !satisfied && err == nil {
			if err := out.Flush(); err != nil {
				return err
			}
			err = p.waiter.Await(ctx, write.partition, write.pending, write.deadline)
		}
		if err != nil {
			p.setError(write.result, err)
		}
	}
	return p.respond(out)
}

// respond writes the reply, if the client expects one, and recycles p. The caller must not use p
// afterwards.
func (p *produceCall) respond(out *server.Output) error {
	defer p.recycle()
	for i := range p.resp.Topics {
		topic := &p.resp.Topics[i]
		for j := range topic.Partitions {
			result := &topic.Partitions[j]
			switch {
			case result.ErrorCode != 0 && p.acks == 0:
				// With acks=0 there is no reply. As in Kafka, closing the connection makes the client
				// refresh its metadata.
				p.countServed()
				return fmt.Errorf("an acks=0 produce to partition %d of %q failed: %w",
					result.Partition, topic.Topic, kerr.ErrorForCode(result.ErrorCode))
			case result.ErrorCode == kerr.NotLeaderForPartition.Code && p.header.Version >= 10:
				p.addLeaderHint(topic.Topic, result)
			}
		}
	}
	if p.acks == 0 {
		p.throttle(out)
		p.countServed()
		return nil
	}
	return p.reply(&p.resp, out)
}

// addLeaderHint names the partition's current leader in the response, which saves the client a Metadata
// request (KIP-951).
func (p *produceCall) addLeaderHint(topic string, result *kmsg.ProduceResponseTopicPartition) {
	image := p.image()
	state := p.broker.Replicas.LatestState(image.Topic(topic), result.Partition)
	leader, ok := p.leaderOf(image, state)
	if !ok {
		return
	}
	result.CurrentLeader.LeaderID, result.CurrentLeader.LeaderEpoch = state.Leader, state.LeaderEpoch
	p.resp.Brokers = appendBroker(p.resp.Brokers, leader)
}
