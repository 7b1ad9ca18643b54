package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/config"
)

func guardFindCoordinator(
	c *call, req *kmsg.FindCoordinatorRequest, serve func() *kmsg.FindCoordinatorResponse,
) *kmsg.FindCoordinatorResponse {
	refuse := func(key string) *kmsg.FindCoordinatorResponseCoordinator {
		op, resource, cause := acl.ClusterAction, acl.Cluster(), kerr.ClusterAuthorizationFailed
		if internal, ok := config.CoordinatorTopic(req.CoordinatorType); ok {
			op, cause = acl.Describe, internal.Coordinator.Denied
			resource = acl.Resource{Type: internal.Coordinator.Resource, Name: key}
		}
		if c.may(op, resource) {
			return nil
		}
		return &kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1, ErrorCode: cause.Code}
	}
	if req.Version < 4 {
		if refused := refuse(req.CoordinatorKey); refused != nil {
			return &kmsg.FindCoordinatorResponse{ErrorCode: refused.ErrorCode, NodeID: -1, Port: -1}
		}
		return serve()
	}
	refused := sift(&req.CoordinatorKeys, refuse)
	resp := serveAny(req, req.CoordinatorKeys, serve) // or else a client without rights could create the internal topics
	resp.Coordinators = append(resp.Coordinators, refused...)
	return resp
}

func guardJoinGroup(c *call, req *kmsg.JoinGroupRequest, serve func() *kmsg.JoinGroupResponse) *kmsg.JoinGroupResponse {
	if c.may(acl.Read, acl.Group(req.Group)) {
		return serve()
	}
	resp := &kmsg.JoinGroupResponse{ErrorCode: kerr.GroupAuthorizationFailed.Code, Generation: -1}
	if req.Version < 7 { // not nullable before
		resp.Protocol = new("")
	}
	return resp
}

// guardListGroups shows every group to whoever may describe the cluster.
func guardListGroups(c *call, _ *kmsg.ListGroupsRequest, serve func() *kmsg.ListGroupsResponse) *kmsg.ListGroupsResponse {
	resp := serve()
	if !c.holds(acl.Describe, acl.Cluster()) {
		resp.Groups = slices.DeleteFunc(resp.Groups, func(g kmsg.ListGroupsResponseGroup) bool {
			return !c.holds(acl.Describe, acl.Group(g.Group))
		})
	}
	return resp
}

func guardDescribeGroups(
	c *call, req *kmsg.DescribeGroupsRequest, serve func() *kmsg.DescribeGroupsResponse,
) *kmsg.DescribeGroupsResponse {
	refused := sift(&req.Groups, func(id string) *kmsg.DescribeGroupsResponseGroup {
		if c.may(acl.Describe, acl.Group(id)) {
			return nil
		}
		answer := kmsg.NewDescribeGroupsResponseGroup()
		answer.Group, answer.ErrorCode = id, kerr.GroupAuthorizationFailed.Code
		return &answer
	})
	resp := serve()
	for i, g := range resp.Groups {
		resp.Groups[i].AuthorizedOperations = c.permitted(g.AuthorizedOperations, acl.Group(g.Group))
	}
	resp.Groups = append(refused, resp.Groups...)
	return resp
}

func guardDeleteGroups(
	c *call, req *kmsg.DeleteGroupsRequest, serve func() *kmsg.DeleteGroupsResponse,
) *kmsg.DeleteGroupsResponse {
	refused := sift(&req.Groups, func(id string) *kmsg.DeleteGroupsResponseGroup {
		if c.may(acl.Delete, acl.Group(id)) {
			return nil
		}
		return &kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: kerr.GroupAuthorizationFailed.Code}
	})
	resp := serve()
	resp.Groups = append(resp.Groups, refused...)
	return resp
}

func guardConsumerGroupHeartbeat(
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

// visibleTopics returns a test for the topics that a subscription by pattern may match. It follows
// later changes to the ACLs, outlives the connection, and is safe on any goroutine.
func (c *call) visibleTopics() func(topic string) bool {
	h, client := c.Handler, c.client
	return func(topic string) bool {
		return h.Authorizer == nil || h.allows(client, acl.Describe, acl.Topic(topic))
	}
}

// guardConsumerGroupDescribe refuses a whole group whose assignments name a topic that the client
// may not describe.
func guardConsumerGroupDescribe(
	c *call, req *kmsg.ConsumerGroupDescribeRequest, serve func() *kmsg.ConsumerGroupDescribeResponse,
) *kmsg.ConsumerGroupDescribeResponse {
	refuse := func(id string, cause *kerr.Error) kmsg.ConsumerGroupDescribeResponseGroup {
		answer := kmsg.NewConsumerGroupDescribeResponseGroup()
		answer.Group, answer.ErrorCode = id, cause.Code
		return answer
	}
	refused := sift(&req.Groups, func(id string) *kmsg.ConsumerGroupDescribeResponseGroup {
		if c.may(acl.Describe, acl.Group(id)) {
			return nil
		}
		return new(refuse(id, kerr.GroupAuthorizationFailed))
	})
	hidden := func(t kmsg.AssignmentTopicPartition) bool { return !c.may(acl.Describe, acl.Topic(t.Topic)) }
	hasHidden := func(m kmsg.ConsumerGroupDescribeResponseGroupMember) bool {
		return slices.ContainsFunc(m.Assignment.TopicPartitions, hidden) ||
			slices.ContainsFunc(m.TargetAssignment.TopicPartitions, hidden)
	}
	resp := serve()
	for i := range resp.Groups {
		g := &resp.Groups[i]
		g.AuthorizedOperations = c.permitted(g.AuthorizedOperations, acl.Group(g.Group))
		if slices.ContainsFunc(g.Members, hasHidden) {
			*g = refuse(g.Group, kerr.TopicAuthorizationFailed)
			g.ErrorMessage = new("The group has described topic(s) that the client is not authorized to describe.")
		}
	}
	resp.Groups = append(refused, resp.Groups...)
	return resp
}
