package coordinator

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/group"
	"github.com/ottla-dev/ottla/coordinator/internal/group/machine"
	"github.com/ottla-dev/ottla/coordinator/internal/group/offsets"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
	"github.com/ottla-dev/ottla/protocol/record"
)

// An Appender appends a producer's batch to a partition of __consumer_offsets in the given leader
// epoch, and returns the new log end offset. It applies the checks that any transactional write gets.
type Appender = shard.Appender

// txnTopicIDVersion is the first version of TxnOffsetCommit that names topics by id, and that can
// return GROUP_ID_NOT_FOUND and STALE_MEMBER_EPOCH (KIP-1319).
const txnTopicIDVersion = 6

// TxnOffsetCommit serves key 28, v0-6. Before it writes, it calls verify with the group's partition of
// __consumer_offsets. verify must confirm that this partition is in the producer's transaction, and
// return the Appender to write with.
func (c *Coordinator) TxnOffsetCommit(
	ctx context.Context, req *kmsg.TxnOffsetCommitRequest, verify func(partition int32) (Appender, error),
) *kmsg.TxnOffsetCommitResponse {
	topics := make([]kmsg.OffsetCommitRequestTopic, len(req.Topics))
	for i, t := range req.Topics {
		topics[i] = kmsg.OffsetCommitRequestTopic{Topic: t.Topic, TopicID: t.TopicID}
		for _, p := range t.Partitions {
			topics[i].Partitions = append(topics[i].Partitions, kmsg.OffsetCommitRequestTopicPartition{
				Partition: p.Partition, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: p.Metadata,
			})
		}
	}
	answers := c.commitTopics(topics, req.Version >= txnTopicIDVersion, func(accepted []offsets.Offset) int16 {
		err := c.commitTransactional(ctx, req, accepted, verify)
		if req.Version < txnTopicIDVersion &&
			(errors.Is(err, kerr.GroupIDNotFound) || errors.Is(err, kerr.StaleMemberEpoch)) {
			return kerr.IllegalGeneration.Code
		}
		return shard.Code(err)
	})
	resp := &kmsg.TxnOffsetCommitResponse{Version: req.Version}
	for _, t := range answers {
		out := kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID}
		for _, p := range t.Partitions {
			out.Partitions = append(out.Partitions, kmsg.TxnOffsetCommitResponseTopicPartition(p))
		}
		resp.Topics = append(resp.Topics, out)
	}
	return resp
}

func (c *Coordinator) commitTransactional(
	ctx context.Context, req *kmsg.TxnOffsetCommitRequest, accepted []offsets.Offset,
	verify func(partition int32) (Appender, error),
) error {
	if req.Group == "" || !storable(req.Group) {
		return kerr.InvalidGroupID
	}
	s := c.shardOf(req.Group)
	if s == nil {
		return kerr.NotCoordinator
	}
	write, err := verify(s.Partition())
	if err != nil {
		return err
	}
	commit := group.Commit{
		Group: req.Group, MemberID: req.MemberID, InstanceID: req.InstanceID,
		Generation: req.Generation, RetentionMillis: -1, Offsets: accepted,
	}
	return shard.Produce(ctx, s, func(state *machine.Groups) (record.Batch, error) {
		return state.PrepareTransactional(commit, req.ProducerID, req.ProducerEpoch)
	}, write)
}

// WriteOffsetsMarker ends a transaction in a partition of __consumer_offsets. It returns once the
// marker is applied and replicated, so that the producer's next transaction cannot mix with this one.
//
// Markers must not be appended to the partition in any other way. The shard would not see them, and the
// transaction's offsets would stay staged.
func (c *Coordinator) WriteOffsetsMarker(
	ctx context.Context, partition int32, marker record.Batch, write Appender,
) error {
	return kerr.ErrorForCode(shard.Code(shard.Produce(ctx, c.groups.Get(partition),
		func(*machine.Groups) (record.Batch, error) { return marker, nil }, write)))
}
