package api

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/broker/internal/server"
	"github.com/ottla-dev/ottla/broker/internal/session"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/protocol"
)

// maxReusedPartitions is the most partitions for which a connection keeps a response's slices for its
// next fetch.
const maxReusedPartitions = 1024

// A fetchCall is a Fetch request that is being served. A connection serves one at a time, and reuses this
// struct for the next. It supplies the client's rights to package session, and the records to the
// response encoder.
type fetchCall struct {
	call
	broker        *BrokerHandler
	fetch         session.Fetch
	readCommitted bool

	resp       kmsg.FetchResponse
	partitions []kmsg.FetchResponseTopicPartition // of all topics; the topics in resp are slices of it
	records    []log.Range                        // one for each of partitions
	out        *server.Output                     // where Append puts the records
}

// fetch serves key 1, for consumers and followers. It reads the partitions once, and responds at once if
// that found enough. Otherwise it returns longPoll as the delayed reply.
func (b *BrokerHandler) fetch(c call, body []byte, out *server.Output) (server.DelayedReply, error) {
	var req kmsg.FetchRequest
	if err := c.decode(&req, body); err != nil {
		return nil, err
	}
	f := &c.fetchCall
	f.call, f.broker = c, b
	f.readCommitted = req.IsolationLevel == 1
	var rights session.Rights
	if c.Authorizer != nil {
		rights = f
	}
	if err := b.Sessions.Begin(&f.fetch, &req, rights, c.received); err != nil {
		return nil, c.countAndReply(&kmsg.FetchResponse{ErrorCode: err.Code}, out)
	}
	f.applyQuota()
	// Read calls package replica for each partition, and reports whether the response is ready.
	if f.fetch.Read(c.received) {
		return nil, f.respond(out)
	}
	return f.longPoll, nil
}

// longPoll waits until the fetch has enough to return or its time is up, and then responds. It is the
// counterpart of Kafka's DelayedFetch. Even if the client has gone, it must call respond, which releases
// the fetch session.
func (f *fetchCall) longPoll(ctx context.Context, out *server.Output) error {
	if out.Flush() == nil {
		ctx, cancel := f.whileLoggedIn(ctx)
		f.fetch.Wait(ctx, f.socket.Queued)
		cancel()
	}
	f.resumeRequestTimer()
	defer f.meters.ChargeRequestTime(f.resumed)
	if err := f.respond(out); err != nil {
		return err
	}
	// The client's credential may have been revoked during the wait, and the records may have been
	// written after that. An error closes the connection before the reply is flushed.
	return f.checkRevoked()
}

// respond ends the fetch on its session, charges the client's quota, and encodes the response into out.
func (f *fetchCall) respond(out *server.Output) error {
	f.resp = kmsg.FetchResponse{Version: f.header.Version, Topics: f.resp.Topics[:0]}
	f.resp.SessionID = f.fetch.Finish(time.Now(), f.fillResponse)
	f.chargeRecords()
	f.resp.ThrottleMillis = f.throttle(out)
	f.out = out
	frame := out.Begin(f.header, f.flexible())
	bytes := protocol.AppendFetchResponse(out.Bytes(), &f.resp, f)
	clear(f.records)
	f.fetch = (session.Fetch{})
	if cap(f.partitions) > maxReusedPartitions {
		f.resp, f.partitions, f.records = kmsg.FetchResponse{}, nil, nil
	}
	f.countServed()
	return out.End(frame, bytes)
}

// fillResponse builds f.resp from the entries that the fetch session returns, and takes over their
// records. Consecutive entries of one topic are grouped under that topic.
func (f *fetchCall) fillResponse(entries []*session.Entry) {
	if cap(f.partitions) < len(entries) {
		f.partitions = make([]kmsg.FetchResponseTopicPartition, len(entries))
		f.records = make([]log.Range, len(entries))
	}
	f.partitions, f.records = f.partitions[:len(entries)], f.records[:len(entries)]
	first := 0
	for i, e := range entries {
		f.fillPartition(&f.partitions[i], e)
		f.records[i] = e.Records
		if i+1 == len(entries) || entries[i+1].Topic != e.Topic || entries[i+1].TopicID != e.TopicID {
			f.resp.Topics = append(f.resp.Topics,
				kmsg.FetchResponseTopic{Topic: e.Topic, TopicID: e.TopicID, Partitions: f.partitions[first : i+1]})
			first = i + 1
		}
	}
}

func (f *fetchCall) fillPartition(p *kmsg.FetchResponseTopicPartition, e *session.Entry) {
	*p = kmsg.NewFetchResponseTopicPartition()
	p.Partition, p.HighWatermark = e.Partition, -1
	if e.Err != nil {
		f.fillError(p, e)
		return
	}
	p.HighWatermark, p.LastStableOffset, p.LogStartOffset = e.HighWatermark, e.LastStable, e.LogStart
	p.PreferredReadReplica = e.PreferredReplica
	if e.Diverged {
		p.DivergingEpoch.Epoch, p.DivergingEpoch.EndOffset = e.Divergence.Epoch, e.Divergence.Offset
	}
	if f.readCommitted {
		p.AbortedTransactions = make([]kmsg.FetchResponseTopicPartitionAbortedTransaction, len(e.Aborted))
		for i, a := range e.Aborted {
			p.AbortedTransactions[i].ProducerID, p.AbortedTransactions[i].FirstOffset = a.ProducerID, a.First
		}
	}
	// These tagged fields are Ottla's own, and are only for followers.
	if e.RemovalLimit >= 0 {
		protocol.SetOffsetTag(&p.UnknownTags, protocol.CompactionTag, e.RemovalLimit)
	}
	if e.Removed > 0 {
		protocol.SetOffsetTag(&p.UnknownTags, protocol.RemovedTag, e.Removed)
	}
	if e.AppendTime > 0 {
		protocol.SetOffsetTag(&p.UnknownTags, protocol.AppendedTag, e.AppendTime)
	}
}

// fillError sets a partition's error code. If the leader has changed, a consumer is also told the new
// one.
func (f *fetchCall) fillError(p *kmsg.FetchResponseTopicPartition, e *session.Entry) {
	p.ErrorCode = translateStorageError(f.code(e.Err), f.header.Version >= 6)
	f.route.stats.Failed(p.ErrorCode)
	if f.fetch.FromFollower() {
		p.LogStartOffset = e.LogStart // a follower that is out of range starts again from here
		return
	}
	moved := p.ErrorCode == kerr.NotLeaderForPartition.Code || p.ErrorCode == kerr.FencedLeaderEpoch.Code
	if !moved || f.header.Version < 16 {
		return
	}
	image := f.image()
	state := f.broker.Replicas.LatestState(image.TopicByID(e.TopicID), e.Partition)
	if leader, ok := f.leaderOf(image, state); ok { // KIP-951
		p.CurrentLeader.LeaderID, p.CurrentLeader.LeaderEpoch = state.Leader, state.LeaderEpoch
		f.resp.Brokers = appendBroker(f.resp.Brokers, leader)
	}
}

// Principal implements [session.Rights].
func (f *fetchCall) Principal() string { return f.client.Principal }

// MayRead implements [session.Rights].
func (f *fetchCall) MayRead(topic string) bool { return f.may(acl.Read, acl.Topic(topic)) }

// MayReplicate implements [session.Rights].
func (f *fetchCall) MayReplicate() bool { return f.may(acl.ClusterAction, acl.Cluster()) }

// Length implements [protocol.Records].
func (f *fetchCall) Length(partition int) int { return f.records[partition].Length }

// Append implements [protocol.Records].
func (f *fetchCall) Append(dst []byte, partition int) []byte {
	return f.out.AppendRecords(dst, f.records[partition])
}
