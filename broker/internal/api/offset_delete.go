package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
)

// offsetDelete serves key 47.
func (b *BrokerHandler) offsetDelete(c *call, req *kmsg.OffsetDeleteRequest) kmsg.Response {
	return b.Coordinator.OffsetDelete(c.ctx, req)
}

func authorizeOffsetDelete(
	c *call, req *kmsg.OffsetDeleteRequest, serve func() *kmsg.OffsetDeleteResponse,
) *kmsg.OffsetDeleteResponse {
	if code := c.groupRefusal(acl.Delete, req.Group); code != 0 {
		return &kmsg.OffsetDeleteResponse{ErrorCode: code}
	}
	refused := removeRefused(&req.Topics, func(t kmsg.OffsetDeleteRequestTopic) *kmsg.OffsetDeleteResponseTopic {
		if c.may(acl.Read, acl.Topic(t.Topic)) {
			return nil
		}
		return &kmsg.OffsetDeleteResponseTopic{Topic: t.Topic, Partitions: mapSlice(t.Partitions,
			func(p kmsg.OffsetDeleteRequestTopicPartition) kmsg.OffsetDeleteResponseTopicPartition {
				return kmsg.OffsetDeleteResponseTopicPartition{
					Partition: p.Partition, ErrorCode: kerr.TopicAuthorizationFailed.Code,
				}
			})}
	})
	resp := serve()
	if resp.ErrorCode == 0 {
		resp.Topics = append(refused, resp.Topics...)
	}
	return resp
}
