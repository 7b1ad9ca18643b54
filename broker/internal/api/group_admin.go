package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
)

// listGroups serves key 16.
func (b *BrokerHandler) listGroups(c *call, req *kmsg.ListGroupsRequest) kmsg.Response {
	return b.Coordinator.ListGroups(c.ctx, req)
}

// authorizeListGroups shows every group to whoever may describe the cluster.
func authorizeListGroups(
	c *call, _ *kmsg.ListGroupsRequest, serve func() *kmsg.ListGroupsResponse,
) *kmsg.ListGroupsResponse {
	resp := serve()
	if !c.mayWithoutAudit(acl.Describe, acl.Cluster()) {
		resp.Groups = slices.DeleteFunc(resp.Groups, func(g kmsg.ListGroupsResponseGroup) bool {
			return !c.mayWithoutAudit(acl.Describe, acl.Group(g.Group))
		})
	}
	return resp
}

// describeGroups serves key 15.
func (b *BrokerHandler) describeGroups(c *call, req *kmsg.DescribeGroupsRequest) kmsg.Response {
	resp := b.Coordinator.DescribeGroups(c.ctx, req)
	for i := range resp.Groups {
		if group := &resp.Groups[i]; req.IncludeAuthorizedOperations && group.ErrorCode == 0 {
			group.AuthorizedOperations = groupOperations
		}
	}
	return resp
}

func authorizeDescribeGroups(
	c *call, req *kmsg.DescribeGroupsRequest, serve func() *kmsg.DescribeGroupsResponse,
) *kmsg.DescribeGroupsResponse {
	refused := removeRefused(&req.Groups, func(id string) *kmsg.DescribeGroupsResponseGroup {
		if c.may(acl.Describe, acl.Group(id)) {
			return nil
		}
		answer := kmsg.NewDescribeGroupsResponseGroup()
		answer.Group, answer.ErrorCode = id, kerr.GroupAuthorizationFailed.Code
		return &answer
	})
	resp := serve()
	for i, g := range resp.Groups {
		resp.Groups[i].AuthorizedOperations = c.authorizedOperations(g.AuthorizedOperations, acl.Group(g.Group))
	}
	resp.Groups = append(refused, resp.Groups...)
	return resp
}

// deleteGroups serves key 42.
func (b *BrokerHandler) deleteGroups(c *call, req *kmsg.DeleteGroupsRequest) kmsg.Response {
	return b.Coordinator.DeleteGroups(c.ctx, req)
}

func authorizeDeleteGroups(
	c *call, req *kmsg.DeleteGroupsRequest, serve func() *kmsg.DeleteGroupsResponse,
) *kmsg.DeleteGroupsResponse {
	refused := removeRefused(&req.Groups, func(id string) *kmsg.DeleteGroupsResponseGroup {
		if c.may(acl.Delete, acl.Group(id)) {
			return nil
		}
		return &kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: kerr.GroupAuthorizationFailed.Code}
	})
	resp := serve()
	resp.Groups = append(resp.Groups, refused...)
	return resp
}
