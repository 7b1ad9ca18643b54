package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
)

func authorizeCreatePartitions(
	c *call, req *kmsg.CreatePartitionsRequest, serve func() *kmsg.CreatePartitionsResponse,
) *kmsg.CreatePartitionsResponse {
	refused := removeRefused(&req.Topics, func(t kmsg.CreatePartitionsRequestTopic) *kmsg.CreatePartitionsResponseTopic {
		if c.may(acl.Alter, acl.Topic(t.Topic)) {
			return nil
		}
		return &kmsg.CreatePartitionsResponseTopic{
			Topic: t.Topic, ErrorCode: kerr.TopicAuthorizationFailed.Code,
		}
	})
	resp := serveUnlessEmpty(req, req.Topics, serve)
	resp.Topics = append(refused, resp.Topics...)
	return resp
}

// createPartitions forwards the topics that the mutation quota allows, and refuses the others.
func (m *mutation) createPartitions(
	ctx context.Context, req *kmsg.CreatePartitionsRequest,
) kmsg.Response {
	m.strict = req.Version >= 3
	refused := removeRefused(&req.Topics, func(t kmsg.CreatePartitionsRequestTopic) *kmsg.CreatePartitionsResponseTopic {
		topic := m.image.Topic(t.Topic)
		if req.ValidateOnly || topic == nil {
			return nil
		}
		if m.chargeTopic(t.Topic, int(t.Count)-int(topic.PartitionCount())) {
			return nil
		}
		return &kmsg.CreatePartitionsResponseTopic{
			Topic: t.Topic, ErrorCode: kerr.ThrottlingQuotaExceeded.Code, ErrorMessage: new(overQuota),
		}
	})
	resp, ok := m.sendToController(ctx, req).(*kmsg.CreatePartitionsResponse)
	if !ok {
		return nil
	}
	for _, t := range resp.Topics {
		m.noteResult(t.Topic, t.ErrorCode)
	}
	resp.Topics = append(resp.Topics, refused...)
	return resp
}
