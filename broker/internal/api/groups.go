package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator"
)

// The group APIs are the coordinator's, which has a file for each.

func joinGroup(c *call, req *kmsg.JoinGroupRequest) kmsg.Response {
	return c.Coordinator.JoinGroup(c.ctx, coordinator.Client{ID: c.clientID, Host: c.host}, req)
}

func syncGroup(c *call, req *kmsg.SyncGroupRequest) kmsg.Response {
	return c.Coordinator.SyncGroup(c.ctx, req)
}

func heartbeat(c *call, req *kmsg.HeartbeatRequest) kmsg.Response {
	return c.Coordinator.Heartbeat(c.ctx, req)
}

func leaveGroup(c *call, req *kmsg.LeaveGroupRequest) kmsg.Response {
	return c.Coordinator.LeaveGroup(c.ctx, req)
}

func offsetCommit(c *call, req *kmsg.OffsetCommitRequest) kmsg.Response {
	return c.Coordinator.OffsetCommit(c.ctx, req)
}

func offsetFetch(c *call, req *kmsg.OffsetFetchRequest) kmsg.Response {
	return c.Coordinator.OffsetFetch(c.ctx, req)
}

func offsetDelete(c *call, req *kmsg.OffsetDeleteRequest) kmsg.Response {
	return c.Coordinator.OffsetDelete(c.ctx, req)
}

func listGroups(c *call, req *kmsg.ListGroupsRequest) kmsg.Response {
	return c.Coordinator.ListGroups(c.ctx, req)
}

func deleteGroups(c *call, req *kmsg.DeleteGroupsRequest) kmsg.Response {
	return c.Coordinator.DeleteGroups(c.ctx, req)
}

func describeGroups(c *call, req *kmsg.DescribeGroupsRequest) kmsg.Response {
	resp := c.Coordinator.DescribeGroups(c.ctx, req)
	for i := range resp.Groups {
		if group := &resp.Groups[i]; req.IncludeAuthorizedOperations && group.ErrorCode == 0 {
			group.AuthorizedOperations = groupOperations
		}
	}
	return resp
}
