package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
)

// mayCreate reports whether the client may create a topic, by request or by asking for it.
func (c *call) mayCreate(topic string) bool {
	return c.holds(acl.Create, acl.Cluster()) || c.may(acl.Create, acl.Topic(topic))
}

func guardCreateTopics(
	c *call, req *kmsg.CreateTopicsRequest, serve func() *kmsg.CreateTopicsResponse,
) *kmsg.CreateTopicsResponse {
	refused := sift(&req.Topics, func(t kmsg.CreateTopicsRequestTopic) *kmsg.CreateTopicsResponseTopic {
		if c.mayCreate(t.Topic) {
			return nil
		}
		answer := kmsg.NewCreateTopicsResponseTopic()
		answer.Topic, answer.ErrorCode = t.Topic, kerr.TopicAuthorizationFailed.Code
		answer.ErrorMessage, answer.Configs = new("Authorization failed."), []kmsg.CreateTopicsResponseTopicConfig{}
		return &answer
	})
	resp := serveAny(req, req.Topics, serve)
	for i := range resp.Topics {
		if t := &resp.Topics[i]; t.ErrorCode == 0 && !c.holds(acl.DescribeConfigs, acl.Topic(t.Topic)) {
			t.ConfigErrorCode = kerr.TopicAuthorizationFailed.Code
			t.Configs, t.NumPartitions, t.ReplicationFactor = []kmsg.CreateTopicsResponseTopicConfig{}, -1, -1
		}
	}
	resp.Topics = append(resp.Topics, refused...)
	return resp
}

func (m *mutation) createTopics(ctx context.Context, req *kmsg.CreateTopicsRequest) kmsg.Response {
	m.strict = req.Version >= 6
	refused := sift(&req.Topics, func(t kmsg.CreateTopicsRequestTopic) *kmsg.CreateTopicsResponseTopic {
		partitions := max(int(t.NumPartitions), len(t.ReplicaAssignment))
		if partitions == 0 {
			partitions = int(m.Config.NumPartitions)
		}
		if req.ValidateOnly || m.image.Topic(t.Topic) != nil || m.pay(t.Topic, partitions) {
			return nil
		}
		answer := kmsg.NewCreateTopicsResponseTopic()
		answer.Topic, answer.ErrorCode, answer.ErrorMessage = t.Topic, kerr.ThrottlingQuotaExceeded.Code, new(overQuota)
		return &answer
	})
	resp, ok := m.admin(ctx, req).(*kmsg.CreateTopicsResponse)
	if !ok {
		return nil
	}
	for _, t := range resp.Topics {
		m.answered(t.Topic, t.ErrorCode)
	}
	resp.Topics = append(resp.Topics, refused...)
	return resp
}
