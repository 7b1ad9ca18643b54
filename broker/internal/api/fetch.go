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

// keptPartitions is the longest reply whose lists a connection keeps for the next.
const keptPartitions = 1024

// A fetchState is a connection's Fetch request, of which it has one at a time.
type fetchState struct {
	call
	broker        *BrokerHandler
	fetch         session.Fetch
	readCommitted bool

	resp       kmsg.FetchResponse
	partitions []kmsg.FetchResponseTopicPartition // of all topics
	records    []log.Range                        // one for each of partitions
	out        *server.Output
}

// fetch serves key 1. It answers inline if there is enough to say, and otherwise waits.
func (b *BrokerHandler) fetch(c call, body []byte, out *server.Output) (server.Wait, error) {
	var req kmsg.FetchRequest
	if err := c.decode(&req, body); err != nil {
		return nil, err
	}
	f := &c.fetchState
	f.call, f.broker, f.readCommitted = c, b, req.IsolationLevel == 1
	var rights session.Rights
	if c.Authorizer != nil {
		rights = f
	}
	if err := b.Sessions.Begin(&f.fetch, &req, rights, c.received); err != nil {
		return nil, c.countAndReply(&kmsg.FetchResponse{ErrorCode: err.Code}, out)
	}
	f.applyQuota()
	if f.fetch.Read(c.received) {
		return nil, f.finish(out)
	}
	return f.wait, nil
}

func (f *fetchState) wait(ctx context.Context, out *server.Output) error {
	if out.Flush() == nil {
		ctx, cancel := f.whileLoggedIn(ctx)
		f.fetch.Wait(ctx, f.socket.Queued)
		cancel()
	}
	f.resumeWorking()
	defer f.meters.Worked(f.resumed)
	if err := f.finish(out); err != nil {
		return err
	}
	return f.revoked() // an error drops the reply, whose records may be newer than the revocation
}

func (f *fetchState) finish(out *server.Output) error {
	f.resp = kmsg.FetchResponse{Version: f.header.Version, Topics: f.resp.Topics[:0]}
	f.resp.SessionID = f.fetch.Finish(time.Now(), f.describe)
	f.chargeRecords()
	f.resp.ThrottleMillis = f.throttle(out)
	f.out = out
	frame := out.Begin(f.header, f.flexible())
	bytes := protocol.AppendFetchResponse(out.Bytes(), &f.resp, f)
	clear(f.records)
	f.fetch = (session.Fetch{})
	if cap(f.partitions) > keptPartitions {
		f.resp, f.partitions, f.records = kmsg.FetchResponse{}, nil, nil
	}
	f.done()
	return out.End(frame, bytes)
}

// describe fills the response. Entries of one topic that follow each other share its header.
func (f *fetchState) describe(entries []*session.Entry) {
	if cap(f.partitions) < len(entries) {
		f.partitions = make([]kmsg.FetchResponseTopicPartition, len(entries))
		f.records = make([]log.Range, len(entries))
	}
	f.partitions, f.records = f.partitions[:len(entries)], f.records[:len(entries)]
	first := 0
	for i, e := range entries {
		f.describeEntry(&f.partitions[i], e)
		f.records[i] = e.Records
		if i+1 == len(entries) || entries[i+1].Topic != e.Topic || entries[i+1].TopicID != e.TopicID {
			f.resp.Topics = append(f.resp.Topics,
				kmsg.FetchResponseTopic{Topic: e.Topic, TopicID: e.TopicID, Partitions: f.partitions[first : i+1]})
			first = i + 1
		}
	}
}

func (f *fetchState) describeEntry(p *kmsg.FetchResponseTopicPartition, e *session.Entry) {
	*p = kmsg.NewFetchResponseTopicPartition()
	p.Partition, p.HighWatermark = e.Partition, -1
	if e.Err != nil {
		f.describeError(p, e)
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
	if e.RemovalLimit >= 0 {
		protocol.SetOffsetTag(&p.UnknownTags, protocol.CompactionTag, e.RemovalLimit)
	}
	if e.Removed > 0 {
		protocol.SetOffsetTag(&p.UnknownTags, protocol.RemovedTag, e.Removed)
	}
	if e.Appended > 0 {
		protocol.SetOffsetTag(&p.UnknownTags, protocol.AppendedTag, e.Appended)
	}
}

func (f *fetchState) describeError(p *kmsg.FetchResponseTopicPartition, e *session.Entry) {
	p.ErrorCode = forOldClient(f.code(e.Err), f.header.Version >= 6)
	f.route.stats.Failed(p.ErrorCode)
	if f.fetch.FromFollower() {
		p.LogStartOffset = e.LogStart // where a follower that is out of range starts again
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
func (f *fetchState) Principal() string { return f.client.Principal }

// MayRead implements [session.Rights].
func (f *fetchState) MayRead(topic string) bool { return f.may(acl.Read, acl.Topic(topic)) }

// MayReplicate implements [session.Rights].
func (f *fetchState) MayReplicate() bool { return f.may(acl.ClusterAction, acl.Cluster()) }

// Length implements [protocol.Records].
func (f *fetchState) Length(partition int) int { return f.records[partition].Length }

// Append implements [protocol.Records].
func (f *fetchState) Append(dst []byte, partition int) []byte {
	return f.out.AppendRecords(dst, f.records[partition])
}
