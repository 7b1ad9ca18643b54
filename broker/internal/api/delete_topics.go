package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/protocol"
)

func authorizeDeleteTopics(
	c *call, req *kmsg.DeleteTopicsRequest, serve func() *kmsg.DeleteTopicsResponse,
) *kmsg.DeleteTopicsResponse {
	if c.mayWithoutAudit(acl.Delete, acl.Cluster()) {
		return serve()
	}
	refused := append(removeRefused(&req.TopicNames, c.refuseDeletion), removeRefused(&req.Topics,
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

// refuseDeletion returns nil if the client may delete the topic. Only a client that may describe the
// topic learns whether it exists.
func (c *call) refuseDeletion(name string) *kmsg.DeleteTopicsResponseTopic {
	visible := c.mayWithoutAudit(acl.Describe, acl.Topic(name))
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
	if topic := c.image().TopicByID(id); topic != nil && c.mayWithoutAudit(acl.Describe, acl.Topic(topic.Name)) {
		answer.Topic = &topic.Name
	}
	return answer
}

// deleteTopics forwards the topics that the mutation quota allows, and refuses the others.
func (m *mutation) deleteTopics(ctx context.Context, req *kmsg.DeleteTopicsRequest) kmsg.Response {
	m.strict = req.Version >= 5
	refuse := func(t kmsg.DeleteTopicsRequestTopic) *kmsg.DeleteTopicsResponseTopic {
		topic := m.image.TopicByID(t.TopicID)
		if t.Topic != nil {
			topic = m.image.Topic(*t.Topic)
		}
		if topic == nil {
			return nil
		}
		if m.chargeTopic(topic.Name, int(topic.PartitionCount())) {
			return nil
		}
		return &kmsg.DeleteTopicsResponseTopic{
			Topic: t.Topic, TopicID: t.TopicID, ErrorCode: kerr.ThrottlingQuotaExceeded.Code, ErrorMessage: new(overQuota),
		}
	}
	refuseByName := func(name string) *kmsg.DeleteTopicsResponseTopic {
		return refuse(kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	refused := append(removeRefused(&req.Topics, refuse), removeRefused(&req.TopicNames, refuseByName)...)
	resp, ok := m.sendToController(ctx, req).(*kmsg.DeleteTopicsResponse)
	if !ok {
		return nil
	}
	for _, t := range resp.Topics {
		if t.Topic != nil {
			m.noteResult(*t.Topic, t.ErrorCode)
		}
	}
	resp.Topics = append(resp.Topics, refused...)
	return resp
}
