package coordinator

import (
	"cmp"
	"context"
	"errors"
	"unicode/utf16"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/group"
	"github.com/ottla-dev/ottla/coordinator/internal/group/machine"
	"github.com/ottla-dev/ottla/coordinator/internal/group/offsets"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// OffsetCommit and OffsetFetch support members of the consumer protocol (KIP-848) from v9, and name
// topics by id from v10.
const memberEpochVersion, topicIDVersion = 9, 10

// OffsetCommit serves key 8, v0-10. Version 0 is treated as a version 1 request from a client that is
// not a member of the group.
func (c *Coordinator) OffsetCommit(
	ctx context.Context, req *kmsg.OffsetCommitRequest,
) *kmsg.OffsetCommitResponse {
	topics := c.commitTopics(req.Topics, req.Version >= topicIDVersion, func(accepted []offsets.Offset) int16 {
		return c.commit(ctx, group.Commit{
			Group: req.Group, MemberID: req.MemberID, InstanceID: req.InstanceID,
			Generation: req.Generation, RetentionMillis: req.RetentionTimeMillis, Offsets: accepted,
			PredatesMemberEpochs: req.Version < memberEpochVersion,
		})
	})
	return &kmsg.OffsetCommitResponse{Version: req.Version, Topics: topics}
}

// commitTopics validates each partition of a commit, passes the valid ones to store, and builds the
// response. A partition is invalid if it does not exist or its metadata is too long. If store returns
// an error code, every partition that exists gets that code.
func (c *Coordinator) commitTopics(
	topics []kmsg.OffsetCommitRequestTopic, byID bool, store func([]offsets.Offset) int16,
) (answered []kmsg.OffsetCommitResponseTopic) {
	var accepted []offsets.Offset
	var existing []*kmsg.OffsetCommitResponseTopicPartition
	for _, t := range topics {
		name, unknown := t.Topic, kerr.UnknownTopicOrPartition
		if byID {
			var ok bool
			name, ok = c.topics.Name(t.TopicID)
			if !ok {
				unknown = kerr.UnknownTopicID
			}
		}
		id, count, _ := c.topics.Lookup(name)
		if byID {
			id = t.TopicID // a new topic may have taken the name between the two lookups
		}
		answers := make([]kmsg.OffsetCommitResponseTopicPartition, len(t.Partitions))
		for i, p := range t.Partitions {
			answers[i].Partition = p.Partition
			if p.Partition < 0 || p.Partition >= count {
				answers[i].ErrorCode = unknown.Code
				continue
			}
			existing = append(existing, &answers[i])
			offset := offsets.Offset{
				Topic: name, TopicID: id, Partition: p.Partition,
				Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Timestamp: p.Timestamp,
			}
			if p.Metadata != nil {
				offset.Metadata = *p.Metadata
			}
			if c.metadataFits(offset.Metadata) {
				accepted = append(accepted, offset)
			} else {
				answers[i].ErrorCode = kerr.OffsetMetadataTooLarge.Code
			}
		}
		answered = append(answered, kmsg.OffsetCommitResponseTopic{
			Topic: t.Topic, TopicID: t.TopicID, Partitions: answers,
		})
	}
	if len(existing) == 0 {
		return answered
	}
	if code := store(accepted); code != 0 {
		for _, answer := range existing {
			answer.ErrorCode = code
		}
	}
	return answered
}

func (c *Coordinator) commit(ctx context.Context, commit group.Commit) int16 {
	if !storable(commit.Group) {
		return kerr.InvalidGroupID.Code
	}
	refused, err := shard.Do(ctx, c.shardOf(commit.Group),
		func(s *machine.Groups) error { return s.Commit(commit) })
	if commit.PredatesMemberEpochs && errors.Is(refused, kerr.GroupIDNotFound) {
		return kerr.IllegalGeneration.Code
	}
	return shard.Code(cmp.Or(err, refused))
}

// metadataFits applies offset.metadata.max.bytes. Like Kafka, it counts UTF-16 code units and not
// bytes.
func (c *Coordinator) metadataFits(metadata string) bool {
	length := 0
	for _, r := range metadata {
		length += utf16.RuneLen(r)
	}
	return length <= c.config.OffsetMetadataMaxBytes && storable(metadata)
}

// OffsetFetch serves key 9, v0-10. Version 0 behaves as version 1.
func (c *Coordinator) OffsetFetch(
	ctx context.Context, req *kmsg.OffsetFetchRequest,
) *kmsg.OffsetFetchResponse {
	const batchedVersion = 8
	if req.Version < batchedVersion {
		return c.fetchOneGroup(ctx, req)
	}
	groups := distinct(req.Groups, func(g kmsg.OffsetFetchRequestGroup) string { return g.Group })
	return &kmsg.OffsetFetchResponse{Version: req.Version, Groups: c.fetch(ctx, req, groups)}
}

// fetchOneGroup translates the versions that carry a single group to and from the batched form.
func (c *Coordinator) fetchOneGroup(
	ctx context.Context, req *kmsg.OffsetFetchRequest,
) *kmsg.OffsetFetchResponse {
	// Versions 0 and 1 cannot ask for all topics, and their response has no error code for the whole
	// group.
	beforeV2 := req.Version < 2
	asked := kmsg.OffsetFetchRequestGroup{Group: req.Group}
	if req.Topics != nil || beforeV2 {
		asked.Topics = make([]kmsg.OffsetFetchRequestGroupTopic, len(req.Topics))
	}
	for i, t := range req.Topics {
		asked.Topics[i] = kmsg.OffsetFetchRequestGroupTopic{Topic: t.Topic, Partitions: t.Partitions}
	}
	answer := c.fetch(ctx, req, []kmsg.OffsetFetchRequestGroup{asked})[0]
	if beforeV2 && answer.ErrorCode != 0 {
		for _, t := range asked.Topics {
			answer.Topics = append(answer.Topics, refuseTopic(t, kerr.ErrorForCode(answer.ErrorCode)))
		}
	}
	resp := &kmsg.OffsetFetchResponse{Version: req.Version, ErrorCode: answer.ErrorCode}
	for _, t := range answer.Topics {
		out := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			out.Partitions = append(out.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		resp.Topics = append(resp.Topics, out)
	}
	return resp
}

func (c *Coordinator) fetch(
	ctx context.Context, req *kmsg.OffsetFetchRequest, groups []kmsg.OffsetFetchRequestGroup,
) []kmsg.OffsetFetchResponseGroup {
	ids := make([]string, len(groups))
	for i, g := range groups {
		ids[i] = g.Group
	}
	return serveGroups(ctx, c, ids,
		func(s *machine.Groups, i int) kmsg.OffsetFetchResponseGroup {
			if req.Version >= memberEpochVersion {
				if err := s.ValidateOffsetFetch(ids[i], groups[i].MemberID, groups[i].MemberEpoch); err != nil {
					return kmsg.OffsetFetchResponseGroup{Group: ids[i], ErrorCode: shard.Code(err)}
				}
			}
			known, refused := c.resolveTopics(groups[i].Topics, req.Version)
			return kmsg.OffsetFetchResponseGroup{
				Group: ids[i], Topics: append(s.Offsets().Fetch(ids[i], known, req.RequireStable),
					refused...),
			}
		},
		func(i int, code int16) kmsg.OffsetFetchResponseGroup {
			if code == kerr.CoordinatorNotAvailable.Code {
				// Old Java consumers treat COORDINATOR_NOT_AVAILABLE from OffsetFetch as fatal, but
				// retry after NOT_COORDINATOR.
				code = kerr.NotCoordinator.Code
			}
			return kmsg.OffsetFetchResponseGroup{Group: ids[i], ErrorCode: code}
		})
}

// resolveTopics looks up the names of topics that are given by id, and refuses unknown ids. It drops
// repeated partitions, because each repeat would add another copy of the offset's metadata to the
// response. A nil list, which asks for all topics, stays nil.
func (c *Coordinator) resolveTopics(topics []kmsg.OffsetFetchRequestGroupTopic, version int16) (
	known []kmsg.OffsetFetchRequestGroupTopic, refused []kmsg.OffsetFetchResponseGroupTopic,
) {
	if topics == nil {
		return nil, nil
	}
	type topicPartition struct {
		topic     string
		partition int32
	}
	seen := map[topicPartition]bool{}
	known = make([]kmsg.OffsetFetchRequestGroupTopic, 0, len(topics))
	for _, t := range topics {
		out := kmsg.OffsetFetchRequestGroupTopic{Topic: t.Topic, TopicID: t.TopicID}
		if version >= topicIDVersion {
			var ok bool
			out.Topic, ok = c.topics.Name(t.TopicID)
			if !ok {
				refused = append(refused, refuseTopic(t, kerr.UnknownTopicID))
				continue
			}
		}
		for _, partition := range t.Partitions {
			if key := (topicPartition{out.Topic, partition}); !seen[key] {
				seen[key] = true
				out.Partitions = append(out.Partitions, partition)
			}
		}
		known = append(known, out)
	}
	return known, refused
}

func refuseTopic(t kmsg.OffsetFetchRequestGroupTopic, err error) kmsg.OffsetFetchResponseGroupTopic {
	answer := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic, TopicID: t.TopicID}
	for _, partition := range t.Partitions {
		answer.Partitions = append(answer.Partitions, offsets.NoOffset(partition, err))
	}
	return answer
}

// OffsetDelete serves key 47, v0.
func (c *Coordinator) OffsetDelete(
	ctx context.Context, req *kmsg.OffsetDeleteRequest,
) *kmsg.OffsetDeleteResponse {
	if req.Group == "" {
		return &kmsg.OffsetDeleteResponse{Version: req.Version, ErrorCode: kerr.InvalidGroupID.Code}
	}
	resp, err := shard.Do(ctx, c.shardOf(req.Group),
		func(s *machine.Groups) *kmsg.OffsetDeleteResponse { return s.DeleteOffsets(req) })
	if err != nil {
		resp = &kmsg.OffsetDeleteResponse{ErrorCode: shard.Code(err)}
	}
	resp.Version = req.Version
	return resp
}
