package api

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
)

// offsetFetch serves key 9.
func (b *BrokerHandler) offsetFetch(c *call, req *kmsg.OffsetFetchRequest) kmsg.Response {
	return b.Coordinator.OffsetFetch(c.ctx, req)
}

// authorizeOffsetFetch gives an error for each named topic that the client may not describe. If the
// request asks for all topics, such topics are left out of the response instead.
func authorizeOffsetFetch(
	c *call, req *kmsg.OffsetFetchRequest, serve func() *kmsg.OffsetFetchResponse,
) *kmsg.OffsetFetchResponse {
	if req.Version < 8 {
		return authorizeOneGroupFetch(c, req, serve)
	}
	refusedGroups := removeRefused(&req.Groups, func(g kmsg.OffsetFetchRequestGroup) *kmsg.OffsetFetchResponseGroup {
		if code := c.groupRefusal(acl.Describe, g.Group); code != 0 {
			return &kmsg.OffsetFetchResponseGroup{Group: g.Group, ErrorCode: code}
		}
		return nil
	})
	refusedTopics := make(map[string][]kmsg.OffsetFetchResponseGroupTopic)
	for i, g := range req.Groups {
		refusedTopics[g.Group] = append(refusedTopics[g.Group], removeRefused(&req.Groups[i].Topics,
			func(t kmsg.OffsetFetchRequestGroupTopic) *kmsg.OffsetFetchResponseGroupTopic {
				code := c.topicRefusal(acl.Describe, t.Topic, t.TopicID)
				if code == 0 {
					return nil
				}
				return &kmsg.OffsetFetchResponseGroupTopic{
					Topic: t.Topic, TopicID: t.TopicID,
					Partitions: noOffsets[kmsg.OffsetFetchResponseGroupTopicPartition](t.Partitions, code),
				}
			})...)
	}
	resp := serve()
	for i := range resp.Groups {
		g := &resp.Groups[i]
		g.Topics = slices.DeleteFunc(g.Topics, func(t kmsg.OffsetFetchResponseGroupTopic) bool {
			if topic := c.image().TopicByID(t.TopicID); t.Topic == "" && topic != nil {
				t.Topic = topic.Name
			}
			return !c.mayWithoutAudit(acl.Describe, acl.Topic(t.Topic))
		})
		if g.ErrorCode == 0 {
			g.Topics = append(g.Topics, refusedTopics[g.Group]...)
		}
	}
	resp.Groups = append(resp.Groups, refusedGroups...)
	return resp
}

// authorizeOneGroupFetch is authorizeOffsetFetch for versions before 8, which name a single group.
func authorizeOneGroupFetch(
	c *call, req *kmsg.OffsetFetchRequest, serve func() *kmsg.OffsetFetchResponse,
) *kmsg.OffsetFetchResponse {
	requestCode := c.groupRefusal(acl.Describe, req.Group)
	if requestCode != 0 && req.Version >= 2 { // before that, each partition carries the group's error
		return &kmsg.OffsetFetchResponse{ErrorCode: requestCode}
	}
	refused := removeRefused(&req.Topics, func(t kmsg.OffsetFetchRequestTopic) *kmsg.OffsetFetchResponseTopic {
		if requestCode == 0 && c.may(acl.Describe, acl.Topic(t.Topic)) {
			return nil
		}
		code := cmp.Or(requestCode, kerr.TopicAuthorizationFailed.Code)
		return &kmsg.OffsetFetchResponseTopic{
			Topic: t.Topic, Partitions: noOffsets[kmsg.OffsetFetchResponseTopicPartition](t.Partitions, code),
		}
	})
	if requestCode != 0 {
		return &kmsg.OffsetFetchResponse{Topics: refused}
	}
	resp := serve()
	resp.Topics = slices.DeleteFunc(resp.Topics, func(t kmsg.OffsetFetchResponseTopic) bool {
		return !c.mayWithoutAudit(acl.Describe, acl.Topic(t.Topic))
	})
	if resp.ErrorCode == 0 {
		resp.Topics = append(resp.Topics, refused...)
	}
	return resp
}

func noOffsets[P kmsg.OffsetFetchResponseTopicPartition | kmsg.OffsetFetchResponseGroupTopicPartition](
	partitions []int32, code int16,
) []P {
	return mapSlice(partitions, func(partition int32) P {
		return P(kmsg.OffsetFetchResponseTopicPartition{
			Partition: partition, Offset: -1, LeaderEpoch: -1, Metadata: new(""), ErrorCode: code,
		})
	})
}
