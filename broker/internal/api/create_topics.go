package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
)

// mayCreate reports whether the client may create a topic, whether explicitly or by auto-creation.
func (c *call) mayCreate(topic string) bool {
	return c.mayWithoutAudit(acl.Create, acl.Cluster()) || c.may(acl.Create, acl.Topic(topic))
}

func authorizeCreateTopics(
	c *call, req *kmsg.CreateTopicsRequest, serve func() *kmsg.CreateTopicsResponse,
) *kmsg.CreateTopicsResponse {
	refused := removeRefused(&req.Topics, func(t kmsg.CreateTopicsRequestTopic) *kmsg.CreateTopicsResponseTopic {
		if c.mayCreate(t.Topic) {
			return nil
		}
		answer := kmsg.NewCreateTopicsResponseTopic()
		answer.Topic, answer.ErrorCode = t.Topic, kerr.TopicAuthorizationFailed.Code
		answer.ErrorMessage, answer.Configs = new("Authorization failed."), []kmsg.CreateTopicsResponseTopicConfig{}
		return &answer
	})
	resp := serveUnlessEmpty(req, req.Topics, serve)
	for i := range resp.Topics {
		if t := &resp.Topics[i]; t.ErrorCode == 0 && !c.mayWithoutAudit(acl.DescribeConfigs, acl.Topic(t.Topic)) {
			t.ConfigErrorCode = kerr.TopicAuthorizationFailed.Code
			t.Configs, t.NumPartitions, t.ReplicationFactor = []kmsg.CreateTopicsResponseTopicConfig{}, -1, -1
		}
	}
	resp.Topics = append(resp.Topics, refused...)
	return resp
}

// createTopics forwards the topics that the mutation quota allows, and refuses the others.
func (m *mutation) createTopics(ctx context.Context, req *kmsg.CreateTopicsRequest) kmsg.Response {
	m.strict = req.Version >= 6
	refused := removeRefused(&req.Topics, func(t kmsg.CreateTopicsRequestTopic) *kmsg.CreateTopicsResponseTopic {
		partitions := max(int(t.NumPartitions), len(t.ReplicaAssignment))
		if partitions == 0 {
			partitions = int(m.Config.NumPartitions)
		}
		if req.ValidateOnly || m.image.Topic(t.Topic) != nil {
			return nil
		}
		if m.chargeTopic(t.Topic, partitions) {
			return nil
		}
		answer := kmsg.NewCreateTopicsResponseTopic()
		answer.Topic, answer.ErrorCode, answer.ErrorMessage = t.Topic, kerr.ThrottlingQuotaExceeded.Code, new(overQuota)
		return &answer
	})
	resp, ok := m.sendToController(ctx, req).(*kmsg.CreateTopicsResponse)
	if !ok {
		return nil
	}
	for _, t := range resp.Topics {
		m.noteResult(t.Topic, t.ErrorCode)
	}
	resp.Topics = append(resp.Topics, refused...)
	return resp
}
