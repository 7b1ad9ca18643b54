package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/protocol"
)

func guardDeleteTopics(
	c *call, req *kmsg.DeleteTopicsRequest, serve func() *kmsg.DeleteTopicsResponse,
) *kmsg.DeleteTopicsResponse {
	if c.holds(acl.Delete, acl.Cluster()) {
		return serve()
	}
	refused := append(sift(&req.TopicNames, c.refuseDeletion), sift(&req.Topics,
		func(t kmsg.DeleteTopicsRequestTopic) *kmsg.DeleteTopicsResponseTopic {
			switch hasID := t.TopicID != (protocol.TopicID{}); {
			case t.Topic != nil && !hasID:
				return c.refuseDeletion(*t.Topic)
			case t.Topic == nil && hasID:
				return c.refuseDeletionByID(t.TopicID)
			}
			return &kmsg.DeleteTopicsResponseTopic{
				Topic: t.Topic, TopicID: t.TopicID, ErrorCode: kerr.InvalidRequest.Code,
				ErrorMessage: new("Give either the name of a topic or its id."),
			}
		})...)
	resp := kmsg.NewPtrDeleteTopicsResponse()
	if len(req.TopicNames)+len(req.Topics) > 0 {
		resp = serve()
	}
	resp.Topics = append(resp.Topics, refused...)
	return resp
}

func (c *call) refuseDeletion(name string) *kmsg.DeleteTopicsResponseTopic {
	visible := c.holds(acl.Describe, acl.Topic(name))
	switch {
	case c.may(acl.Delete, acl.Topic(name)) && c.may(acl.Describe, acl.Topic(name)):
		return nil
	case visible && c.image().Topic(name) == nil:
		return &kmsg.DeleteTopicsResponseTopic{Topic: &name, ErrorCode: kerr.UnknownTopicOrPartition.Code}
	}
	cause := kerr.TopicAuthorizationFailed
	return &kmsg.DeleteTopicsResponseTopic{
		Topic: &name, ErrorCode: cause.Code, ErrorMessage: new(denialMessage(cause)),
	}
}

func (c *call) refuseDeletionByID(id protocol.TopicID) *kmsg.DeleteTopicsResponseTopic {
	code := c.topicRefusal(acl.Delete, "", id)
	if code == 0 {
		return nil
	}
	answer := &kmsg.DeleteTopicsResponseTopic{TopicID: id, ErrorCode: code}
	if topic := c.image().TopicByID(id); topic != nil && c.holds(acl.Describe, acl.Topic(topic.Name)) {
		answer.Topic = &topic.Name
	}
	return answer
}

func (m *mutation) deleteTopics(ctx context.Context, req *kmsg.DeleteTopicsRequest) kmsg.Response {
	m.strict = req.Version >= 5
	refuse := func(t kmsg.DeleteTopicsRequestTopic) *kmsg.DeleteTopicsResponseTopic {
		topic := m.image.TopicByID(t.TopicID)
		if t.Topic != nil {
			topic = m.image.Topic(*t.Topic)
		}
		if topic == nil || m.pay(topic.Name, int(topic.PartitionCount())) {
			return nil
		}
		return &kmsg.DeleteTopicsResponseTopic{
			Topic: t.Topic, TopicID: t.TopicID, ErrorCode: kerr.ThrottlingQuotaExceeded.Code, ErrorMessage: new(overQuota),
		}
	}
	refused := append(sift(&req.Topics,
		refuse), sift(&req.TopicNames, func(name string) *kmsg.DeleteTopicsResponseTopic {
		return refuse(kmsg.DeleteTopicsRequestTopic{Topic: &name})
	})...)
	resp, ok := m.admin(ctx, req).(*kmsg.DeleteTopicsResponse)
	if !ok {
		return nil
	}
	for _, t := range resp.Topics {
		if t.Topic != nil {
			m.answered(*t.Topic, t.ErrorCode)
		}
	}
	resp.Topics = append(resp.Topics, refused...)
	return resp
}
