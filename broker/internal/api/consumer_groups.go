package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/coordinator"
)

// consumerGroupHeartbeat serves key 68 (KIP-848).
func (b *BrokerHandler) consumerGroupHeartbeat(
	c *call, req *kmsg.ConsumerGroupHeartbeatRequest,
) kmsg.Response {
	client := coordinator.Client{ID: c.clientID, Host: c.host, MayDescribe: c.visibleTopics()}
	return b.Coordinator.ConsumerGroupHeartbeat(c.ctx, client, req)
}

// consumerGroupDescribe serves key 69.
func (b *BrokerHandler) consumerGroupDescribe(
	c *call, req *kmsg.ConsumerGroupDescribeRequest,
) kmsg.Response {
	resp := b.Coordinator.ConsumerGroupDescribe(c.ctx, req)
	for i := range resp.Groups {
		if group := &resp.Groups[i]; req.IncludeAuthorizedOperations && group.ErrorCode == 0 {
			group.AuthorizedOperations = groupOperations
		}
	}
	return resp
}

func authorizeConsumerGroupHeartbeat(
	c *call, req *kmsg.ConsumerGroupHeartbeatRequest, serve func() *kmsg.ConsumerGroupHeartbeatResponse,
) *kmsg.ConsumerGroupHeartbeatResponse {
	hidden := func(topic string) bool { return !c.may(acl.Describe, acl.Topic(topic)) }
	switch {
	case !c.may(acl.Read, acl.Group(req.Group)):
		return &kmsg.ConsumerGroupHeartbeatResponse{ErrorCode: kerr.GroupAuthorizationFailed.Code}
	case slices.ContainsFunc(req.SubscribedTopicNames, hidden):
		return &kmsg.ConsumerGroupHeartbeatResponse{ErrorCode: kerr.TopicAuthorizationFailed.Code}
	}
	return serve()
}

// visibleTopics returns a function that reports whether the client may describe a topic. The coordinator
// uses it to filter the topics that a regular expression matches. The function sees later changes to the
// ACLs, and may be called from any goroutine, also after the connection has ended.
func (c *call) visibleTopics() func(topic string) bool {
	h, client := c.Handler, c.client
	return func(topic string) bool {
		return h.Authorizer == nil || h.role.allows(client, acl.Describe, acl.Topic(topic))
	}
}

// authorizeConsumerGroupDescribe refuses a whole group if its assignments name a topic that the client
// may not describe.
func authorizeConsumerGroupDescribe(
	c *call, req *kmsg.ConsumerGroupDescribeRequest, serve func() *kmsg.ConsumerGroupDescribeResponse,
) *kmsg.ConsumerGroupDescribeResponse {
	refuse := func(id string, cause *kerr.Error) kmsg.ConsumerGroupDescribeResponseGroup {
		answer := kmsg.NewConsumerGroupDescribeResponseGroup()
		answer.Group, answer.ErrorCode = id, cause.Code
		return answer
	}
	refused := removeRefused(&req.Groups, func(id string) *kmsg.ConsumerGroupDescribeResponseGroup {
		if c.may(acl.Describe, acl.Group(id)) {
			return nil
		}
		return new(refuse(id, kerr.GroupAuthorizationFailed))
	})
	hidden := func(t kmsg.AssignmentTopicPartition) bool {
		return !c.may(acl.Describe, acl.Topic(t.Topic))
	}
	hasHidden := func(m kmsg.ConsumerGroupDescribeResponseGroupMember) bool {
		return slices.ContainsFunc(m.Assignment.TopicPartitions, hidden) ||
			slices.ContainsFunc(m.TargetAssignment.TopicPartitions, hidden)
	}
	resp := serve()
	for i := range resp.Groups {
		g := &resp.Groups[i]
		g.AuthorizedOperations = c.authorizedOperations(g.AuthorizedOperations, acl.Group(g.Group))
		if slices.ContainsFunc(g.Members, hasHidden) {
			*g = refuse(g.Group, kerr.TopicAuthorizationFailed)
			g.ErrorMessage = new("The group has described topic(s) that the client is not authorized to describe.")
		}
	}
	resp.Groups = append(refused, resp.Groups...)
	return resp
}
