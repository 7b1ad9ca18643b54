package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/coordinator"
)

// joinGroup serves key 11.
func (b *BrokerHandler) joinGroup(c *call, req *kmsg.JoinGroupRequest) kmsg.Response {
	return b.Coordinator.JoinGroup(c.ctx, coordinator.Client{ID: c.clientID, Host: c.host}, req)
}

func authorizeJoinGroup(
	c *call, req *kmsg.JoinGroupRequest, serve func() *kmsg.JoinGroupResponse,
) *kmsg.JoinGroupResponse {
	if c.may(acl.Read, acl.Group(req.Group)) {
		return serve()
	}
	resp := &kmsg.JoinGroupResponse{ErrorCode: kerr.GroupAuthorizationFailed.Code, Generation: -1}
	if req.Version < 7 { // the protocol name cannot be null before version 7
		resp.Protocol = new("")
	}
	return resp
}

// syncGroup serves key 14.
func (b *BrokerHandler) syncGroup(c *call, req *kmsg.SyncGroupRequest) kmsg.Response {
	return b.Coordinator.SyncGroup(c.ctx, req)
}

func authorizeSyncGroup(
	c *call, req *kmsg.SyncGroupRequest, serve func() *kmsg.SyncGroupResponse,
) *kmsg.SyncGroupResponse {
	if code := c.groupRefusal(acl.Read, req.Group); code != 0 {
		return &kmsg.SyncGroupResponse{ErrorCode: code}
	}
	return serve()
}

// heartbeat serves key 12.
func (b *BrokerHandler) heartbeat(c *call, req *kmsg.HeartbeatRequest) kmsg.Response {
	return b.Coordinator.Heartbeat(c.ctx, req)
}

func authorizeHeartbeat(
	c *call, req *kmsg.HeartbeatRequest, serve func() *kmsg.HeartbeatResponse,
) *kmsg.HeartbeatResponse {
	if code := c.groupRefusal(acl.Read, req.Group); code != 0 {
		return &kmsg.HeartbeatResponse{ErrorCode: code}
	}
	return serve()
}

// leaveGroup serves key 13.
func (b *BrokerHandler) leaveGroup(c *call, req *kmsg.LeaveGroupRequest) kmsg.Response {
	return b.Coordinator.LeaveGroup(c.ctx, req)
}

func authorizeLeaveGroup(
	c *call, req *kmsg.LeaveGroupRequest, serve func() *kmsg.LeaveGroupResponse,
) *kmsg.LeaveGroupResponse {
	if code := c.groupRefusal(acl.Read, req.Group); code != 0 {
		return &kmsg.LeaveGroupResponse{ErrorCode: code}
	}
	return serve()
}
