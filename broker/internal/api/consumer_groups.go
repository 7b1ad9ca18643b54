package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator"
)

// consumerGroupHeartbeat serves key 68 (KIP-848).
func consumerGroupHeartbeat(c *call, req *kmsg.ConsumerGroupHeartbeatRequest) kmsg.Response {
	client := coordinator.Client{ID: c.clientID, Host: c.host, MayDescribe: c.visibleTopics()}
	return c.Coordinator.ConsumerGroupHeartbeat(c.ctx, client, req)
}

// consumerGroupDescribe serves key 69.
func consumerGroupDescribe(c *call, req *kmsg.ConsumerGroupDescribeRequest) kmsg.Response {
	resp := c.Coordinator.ConsumerGroupDescribe(c.ctx, req)
	for i := range resp.Groups {
		if group := &resp.Groups[i]; req.IncludeAuthorizedOperations && group.ErrorCode == 0 {
			group.AuthorizedOperations = groupOperations
		}
	}
	return resp
}
